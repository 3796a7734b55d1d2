// SPDX-License-Identifier: GPL-2.0

//! A random mix of every RC opcode, and what it must leave behind.

use crate::node::apply;
use crate::{Buffer, Node, Random, World};
use roce::{Access, Atomic, Flush, ImmOrInv, Local, Received, Request, Rkey, Status, WrOpcode};

/// What a buffer must hold in the end.
#[derive(Clone)]
struct Expected {
    buffer: Buffer,
    bytes: Vec<u8>,
}

/// A send request and its local buffer.
struct Posting {
    request: Request,
    buffer: Buffer,
}

/// What it takes to make up a request.
struct Sides<'a> {
    requester: &'a mut Node,
    responder: &'a mut Node,
    random: &'a mut Random,
}

/// The requests that one endpoint has posted, as they would turn out if run one at a time.
pub struct Workload {
    requester: usize,
    at_requester: Vec<Expected>,
    at_responder: Vec<Expected>,
    /// The receive completions that the responder must get.
    deliveries: Vec<Received>,
    /// The responder's receives, for the caller to post when it likes.
    pub receives: Vec<Buffer>,
    flushes: usize,
    /// Every atomic opcode acts on this one word, so any repeat or reordering shows.
    word: Buffer,
    /// What the word holds after the requests so far.
    value: u64,
    /// The requester keeps an ATOMIC WRITE behind a READ even without a fence.
    orders_atomic_writes: bool,
}

impl Workload {
    /// Posts at least `count` requests on endpoint `requester`.
    pub fn post(world: &mut World, requester: usize, count: usize) -> Self {
        let pair = requester.min(World::peer(requester));
        let [ours, theirs] = match &mut world.ends[pair..pair + 2] {
            [even, odd] if requester == pair => [even, odd],
            [even, odd] => [odd, even],
            _ => unreachable!("a connection has two ends"),
        };
        let mtu = ours.qp.attributes().mtu.bytes();
        let mut workload = Self {
            requester,
            at_requester: vec![],
            at_responder: vec![],
            deliveries: vec![],
            receives: vec![],
            flushes: 0,
            word: theirs.node.zeroed(8),
            value: 0,
            orders_atomic_writes: ours.is_ours(),
        };
        let mut sides = Sides {
            requester: &mut ours.node,
            responder: &mut theirs.node,
            random: &mut world.random,
        };
        for _ in 0..count {
            workload.post_one(&mut sides, mtu);
        }
        workload.at_responder.push(Expected {
            buffer: workload.word,
            bytes: workload.value.to_ne_bytes().to_vec(),
        });
        workload
    }

    fn post_one(&mut self, sides: &mut Sides<'_>, mtu: u32) {
        let len = any_len(sides.random, mtu);
        let data = sides.random.bytes(len as usize);
        let immediate = sides.random.word() as u32;
        let fence = sides.random.chance(0.05);
        let Posting {
            mut request,
            buffer,
        } = match sides.random.below(12) {
            0..=2 => self.send(sides, data, immediate),
            3..=5 => self.write(sides, data, immediate),
            6..=7 => self.read(sides, data),
            8 => self.atomic(sides),
            9 => self.atomic_write(sides, immediate.into()),
            10 => self.flush(sides),
            _ => {
                self.post_through_own_key(sides, data);
                return;
            }
        };
        request.fence |= fence;
        request.solicited = sides.random.chance(0.3);
        request.ack_optional = sides.random.chance(0.7);
        self.expect_delivery(&request);
        sides.requester.post(request, buffer);
    }

    /// Notes the receive completion that `request` causes, if any.
    fn expect_delivery(&mut self, request: &Request) {
        let imm_or_inv = match request.opcode {
            WrOpcode::Send(imm_or_inv) => imm_or_inv,
            WrOpcode::Write(Some(immediate)) => ImmOrInv::Immediate(immediate),
            _ => return,
        };
        self.deliveries.push(Received {
            len: request.len,
            is_write: matches!(request.opcode, WrOpcode::Write(_)),
            imm_or_inv,
            solicited: request.solicited,
            source: World::number(self.requester),
        });
    }

    /// An empty buffer of the responder's that must hold `bytes` in the end.
    fn responder_target(&mut self, sides: &mut Sides<'_>, bytes: Vec<u8>) -> Buffer {
        let buffer = sides.responder.zeroed(bytes.len() as u32);
        self.at_responder.push(Expected { buffer, bytes });
        buffer
    }

    /// An empty buffer of the requester's that must hold `bytes` in the end.
    fn requester_target(&mut self, sides: &mut Sides<'_>, bytes: Vec<u8>) -> Buffer {
        let buffer = sides.requester.zeroed(bytes.len() as u32);
        self.at_requester.push(Expected { buffer, bytes });
        buffer
    }

    fn send(&mut self, sides: &mut Sides<'_>, data: Vec<u8>, immediate: u32) -> Posting {
        let imm_or_inv = match sides.random.below(3) {
            0 => ImmOrInv::None,
            1 => ImmOrInv::Immediate(immediate),
            _ => ImmOrInv::Invalidate(Rkey(sides.responder.register(self.word, Access(0)).key)),
        };
        let buffer = sides.requester.allocate(&data);
        let target = self.responder_target(sides, data);
        self.receives.push(target);
        let request = Request::new(WrOpcode::Send(imm_or_inv), buffer.len);
        Posting { request, buffer }
    }

    fn write(&mut self, sides: &mut Sides<'_>, data: Vec<u8>, immediate: u32) -> Posting {
        let immediate = sides.random.chance(0.3).then_some(immediate);
        if immediate.is_some() {
            self.receives.push(Buffer::default());
        }
        let buffer = sides.requester.allocate(&data);
        let target = self.responder_target(sides, data);
        let request = target.remote(WrOpcode::Write(immediate));
        Posting { request, buffer }
    }

    fn read(&mut self, sides: &mut Sides<'_>, data: Vec<u8>) -> Posting {
        let source = match self.at_responder.last() {
            // Reading what the last SEND or WRITE wrote shows that it went first.
            Some(written) if sides.random.chance(0.5) => written.clone(),
            _ => Expected {
                buffer: sides.responder.allocate(&data),
                bytes: data,
            },
        };
        Posting {
            request: source.buffer.remote(WrOpcode::Read),
            buffer: self.requester_target(sides, source.bytes),
        }
    }

    fn atomic(&mut self, sides: &mut Sides<'_>) -> Posting {
        let compare_swap = Atomic::CompareSwap {
            // Half of them find the value that they expect.
            compare: self.value + sides.random.below(2),
            swap: sides.random.word() >> 8,
        };
        let atomic = sides.random.pick(&[compare_swap, Atomic::FetchAdd(3)]);
        let buffer = self.requester_target(sides, self.value.to_ne_bytes().to_vec());
        self.value = apply(atomic, self.value);
        let request = self.word.remote(WrOpcode::Atomic(atomic));
        Posting { request, buffer }
    }

    /// Half the time this first posts a READ of the word, which must not see the new `value`.
    fn atomic_write(&mut self, sides: &mut Sides<'_>, value: u64) -> Posting {
        let mut request = self.word.remote(WrOpcode::AtomicWrite(value.to_ne_bytes()));
        if sides.random.chance(0.5) {
            let target = self.requester_target(sides, self.value.to_ne_bytes().to_vec());
            sides
                .requester
                .post(self.word.remote(WrOpcode::Read), target);
            request.fence = !self.orders_atomic_writes;
        }
        self.value = value;
        let buffer = Buffer::default();
        Posting { request, buffer }
    }

    fn flush(&mut self, sides: &mut Sides<'_>) -> Posting {
        self.flushes += 1;
        let placement = 1 + sides.random.below(3) as u8;
        let level = sides.random.below(2) as u8;
        let flush = Flush::new(placement, level).expect("neither is reserved");
        Posting {
            request: self.word.remote(WrOpcode::Flush(flush)),
            buffer: Buffer::default(),
        }
    }

    /// Registers a key, writes from it and invalidates it, which must not break a retransmission.
    fn post_through_own_key(&mut self, sides: &mut Sides<'_>, data: Vec<u8>) {
        let source = sides.requester.allocate(&data);
        let source = sides.requester.reserve_key(source);
        let target = self.responder_target(sides, data);
        let requests = [
            Request::new(WrOpcode::Local(Local::Register), 0),
            target.remote(WrOpcode::Write(None)),
            Request::new(WrOpcode::Local(Local::Invalidate), 0),
        ];
        for request in requests {
            sides.requester.post(request, source);
        }
    }

    /// Panics unless everything has happened, exactly once and in order.
    pub fn verify(&self, world: &World) {
        let requester = &world.ends[self.requester].node;
        let responder = &world.ends[World::peer(self.requester)].node;
        let has_succeeded = requester.outstanding() == 0
            && requester
                .sent
                .iter()
                .all(|&status| status == Status::Success);
        assert!(has_succeeded, "{}", world.describe());
        verify_node(requester, &self.at_requester);
        verify_node(responder, &self.at_responder);
        let deliveries: Vec<_> = self.deliveries.iter().copied().map(Ok).collect();
        assert_eq!(responder.received, deliveries);
        assert_eq!(responder.flushes.len(), self.flushes);
        for received in &self.deliveries {
            if let ImmOrInv::Invalidate(rkey) = received.imm_or_inv {
                assert!(!responder.regions[&rkey.0].valid);
            }
        }
    }
}

/// A length for a message: often one at the edge of a packet, and now and then over a window.
fn any_len(random: &mut Random, mtu: u32) -> u32 {
    let most_packets = if random.chance(0.03) { 700 } else { 20 };
    let most = (most_packets * mtu).min(1 << 20);
    let tiny = random.below(8) as u32;
    let any = random.below(most.into()) as u32;
    random.pick(&[tiny, mtu - 1, mtu, mtu + 1, 2 * mtu, any, any])
}

/// Panics unless `node` has not failed, keeps no packet, and holds the expected bytes.
fn verify_node(node: &Node, expected: &[Expected]) {
    assert_eq!(node.kept(), 0);
    assert_eq!(node.failures, []);
    for Expected { buffer, bytes } in expected {
        assert!(node.contents(*buffer) == bytes, "wrong bytes in {buffer:?}");
    }
}
