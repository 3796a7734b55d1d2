// SPDX-License-Identifier: GPL-2.0

//! What must hold for any input. The tests feed these seeded bytes, and the fuzzers their own.

use crate::{
    rxe::abi::{
        receive,
        ring::{offset, Geometry},
        send::{Data, Limits, SendWqe},
        sge::Sges,
    },
    settings, Buffer, Endpoint, Engine, Link, Workload, World, KEY, MS, SECOND, US,
};
use roce::{
    wire::{padding, Headers, ICRC_LEN, MAX_HEADERS_LEN},
    Atomic, Cause, Changes, Extra, Fault, Flush, Kind, Local, Mtu, Psn, Qpn, Reason, Request, Rkey,
    State, Verb, MAX_WINDOW,
};

/// Bytes read as choices. After the end, every choice is the first.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn byte(&mut self) -> u8 {
        let (&byte, rest) = self.0.split_first().unwrap_or((&0, &[]));
        self.0 = rest;
        byte
    }

    fn word(&mut self) -> u32 {
        u32::from_le_bytes([(); 4].map(|()| self.byte()))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Usually `usual`, and now and then anything.
    fn mostly(&mut self, usual: u32) -> u32 {
        if self.byte() < 250 {
            usual
        } else {
            self.word()
        }
    }
}

/// A packet that parses lies within its bytes, and means the same when written out again.
pub fn packet(bytes: &[u8]) {
    let start = &bytes[..bytes.len().min(MAX_HEADERS_LEN)];
    let result = Headers::parse(start, bytes.len());
    assert_eq!(result, Headers::parse(bytes, bytes.len()));
    let Ok(parsed) = result else {
        return;
    };
    let len = parsed.headers_len + parsed.payload_len as usize + ICRC_LEN;
    assert!((len..len + 4).contains(&bytes.len()));
    assert_eq!(
        Headers::peek_destination(start),
        Some(parsed.headers.destination)
    );
    let mut again = [0; MAX_HEADERS_LEN];
    assert_eq!(
        parsed.headers.encode(parsed.payload_len, &mut again),
        parsed.headers_len
    );
    assert_eq!(
        Headers::parse(&again, len + padding(parsed.payload_len) as usize),
        Ok(parsed)
    );
}

/// A work request that decodes keeps to its queue's limits, and survives being encoded again.
pub fn work_request(bytes: &[u8]) {
    let mut input = Input(bytes);
    let limits = Limits {
        max_sge: u32::from(input.byte() % 33),
        max_inline: u32::from(input.byte()) * 2,
        datagram: input.pick(&[false, true]),
        kernel: input.pick(&[false, true]),
    };
    let (offset, len) = (input.word(), input.word());
    let check = |sges: Sges<'_>| {
        assert!(sges.count() <= limits.max_sge as usize);
        let total: u64 = sges.map(|sge| u64::from(sge.len)).sum();
        let covered: u64 = sges.range(offset, len).map(|sge| u64::from(sge.len)).sum();
        assert_eq!(u64::from(sges.total()), total.min(u32::MAX.into()));
        assert_eq!(covered, total.saturating_sub(offset.into()).min(len.into()));
    };
    let mut copy = vec![0xee; limits.entry_len()];
    if let Ok(sges) = receive::decode(input.0, limits.max_sge) {
        check(sges);
        let used = receive::encode(receive::id(input.0), sges, limits.max_sge, &mut copy).unwrap();
        assert_eq!(receive::decode(&copy[..used], limits.max_sge), Ok(sges));
    }
    let Ok((wqe, data)) = SendWqe::decode(input.0, &limits) else {
        return;
    };
    assert!(limits.kernel || wqe.request.verb != Verb::Local(Local::Register));
    match data {
        Data::Sges(sges) => {
            check(sges);
            let used = wqe.encode(sges, &limits, &mut copy).unwrap();
            copy.truncate(used);
        }
        Data::Inline(bytes) => wqe
            .encode_inline(&limits, &mut copy)
            .unwrap()
            .copy_from_slice(bytes),
    }
    assert_eq!(SendWqe::decode(&copy, &limits), Ok((wqe, data)));
}

/// Whatever the indices, slots lie within the ring and it never seems fuller than it can be.
pub fn ring(bytes: &[u8]) {
    let mut input = Input(bytes);
    let entries = input.word() >> (input.byte() % 32);
    let entry_len = (input.word() >> (input.byte() % 32)) as usize;
    let Some(ring) = Geometry::new(entries, entry_len) else {
        return assert!((u64::from(entries) + 1) * entry_len.max(64) as u64 > 1 << 29);
    };
    assert!(ring.capacity() >= entries && ring.slot_len() >= entry_len);
    assert!(ring.size() <= u32::MAX as usize);
    let (producer, consumer, index) = (input.word(), input.word(), input.word());
    assert!((offset::DATA..=ring.size() - ring.slot_len()).contains(&ring.slot_offset(index)));
    let used = ring.used(producer, consumer);
    assert!(used <= ring.capacity());
    assert_eq!(ring.wrap(consumer.wrapping_add(used)), ring.wrap(producer));
    assert_eq!(ring.is_full(producer, consumer), used == ring.capacity());
    assert!(!ring.holds(consumer.wrapping_add(used), producer, consumer));
    assert_eq!(ring.holds(consumer, producer, consumer), used > 0);
}

fn any_settings(input: &mut Input<'_>, mtus: &[u32]) -> Changes {
    let psn = Some(Psn::new(input.pick(&[0, 0xff_ff80, 0xff_ffff, 0x7f_ff00])));
    let depth = Some(input.pick(&[16, 1, 2, 4, 128]));
    Changes {
        receive_psn: psn,
        send_psn: psn,
        mtu: Mtu::new(input.pick(mtus)),
        max_rd_atomic: depth,
        max_dest_rd_atomic: depth,
        min_rnr_timer: Some(input.pick(&[12, 1, 18])),
        ..settings()
    }
}

/// Every verb, both ways at once, has its effect exactly once and in order, on any path that
/// delivers some packets and against either kind of peer.
pub fn conversation(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (ours, c) = (Engine::Ours(Kind::Rc), Engine::CDriver);
    let engines = input.pick(&[[ours, ours], [ours, Engine::Shared], [ours, c]]);
    let settings = any_settings(&mut input, &[1024, 256, 256, 512, 4096, 1 << 18]);
    let mut world = World::new(input.word().into(), engines, &settings);
    // The C driver itself cannot take responses or repeated READs out of order.
    let reorders = engines[1] != c;
    for link in [&mut world.forward, &mut world.backward] {
        *link = Link {
            delay: input.pick(&[20 * US, US, MS, 30 * MS]),
            jitter: input.pick(&[0, 0, 50 * US, 3 * MS]) * u64::from(reorders),
            loss: input.pick(&[0.0, 0.01, 0.05, 0.15]),
            duplication: input.pick(&[0.0, 0.0, 0.05]),
            jumping: input.pick(&[0.0, 0.0, 0.02]) * f64::from(u8::from(reorders)),
            rate: input.pick(&[0, 0, 100 << 20]),
            queue: 12 * u64::from(settings.mtu.map_or(0, Mtu::bytes)),
            mark_above: input.pick(&[None, Some(2000)]),
            local: input.pick(&[false, true]),
            ..Link::default()
        };
    }
    for end in &mut world.ends {
        end.budget = input.pick(&[64, 1, 7, 1000]);
        end.node.blocking = input.pick(&[0.0, 0.0, 0.02, 0.5]);
        end.node.store_limit = input.pick(&[MAX_WINDOW as usize, MAX_WINDOW as usize, 5, 0]);
    }
    let count = if settings.mtu == Mtu::new(1 << 18) {
        10
    } else {
        80
    };
    let workloads = [0, 1].map(|end| Workload::post(&mut world, end, count));
    let pause = input.pick(&[0, 0, 300 * US, 20 * MS]);
    for turn in 0..count {
        for (end, workload) in [1, 0].into_iter().zip(&workloads) {
            if let Some(&receive) = workload.receives.get(turn) {
                world.ends[end].node.post_receive(Ok(receive));
            }
        }
        if pause > 0 {
            world.run_for(pause, |_| {});
        }
    }
    world.finish();
    workloads
        .iter()
        .for_each(|workload| workload.verify(&world));
}

const MEMORY: u32 = 1 << 18;

/// Whatever the peer sends and the application does, the transport keeps its promises to the host,
/// and in the end completes every request exactly once.
pub fn hostile_peer(bytes: &[u8]) {
    let mut input = Input(bytes);
    let kind = input.pick(&[Kind::Rc, Kind::Rc, Kind::Rc, Kind::Uc, Kind::Ud, Kind::Gsi]);
    let engine = input.pick(&[Engine::Ours(kind), Engine::Ours(kind), Engine::Shared]);
    let settings = any_settings(&mut input, &[256]);
    let mut end = Endpoint::new(engine, Qpn::new(2), &settings, 0);
    end.node.zeroed(MEMORY);
    end.node.blocking = input.pick(&[0.0, 0.2]);
    end.node.store_limit = input.pick(&[512, 512, 2]);
    end.budget = input.pick(&[64, 1]);
    let mut now = SECOND;
    while !input.0.is_empty() {
        match input.byte() % 32 {
            0..=17 => {
                let bytes = any_packet(&mut input, &end, kind);
                let (marked, copies) = (
                    input.byte() > 240,
                    input.pick(&[1, 1, 1, 1, 1, 2, 2, 3, 5, 70]),
                );
                let copies = if input.byte() == 255 { 600 } else { copies };
                let batch: Vec<_> = (0..copies)
                    .map(|step| (later(&bytes, step), marked))
                    .collect();
                end.receive(now, &batch);
            }
            18..=20 => post_any(&mut input, &mut end, kind),
            21..=22 => {
                let buffer = Buffer {
                    address: 0,
                    len: input.pick(&[4096, 300, 0]),
                    key: input.mostly(KEY),
                };
                let malformed = Fault::new(Reason::Malformed, 0);
                end.node
                    .post_receive((input.byte() < 250).then_some(buffer).ok_or(malformed));
            }
            23 => any_verb_on_qp(&mut input, &mut end, now),
            _ => {
                now += input.pick(&[0, US, 300 * US, 10 * MS, 300 * MS]);
                end.advance(now);
                end.node.outbox.clear();
                if end.qp.state() == State::Error {
                    assert_flushes(&mut end, engine, now);
                    end.bring_up(
                        &settings,
                        input.pick(&[State::Rts, State::Rts, State::Rts, State::Rtr]),
                    );
                }
            }
        }
        let snapshot = end.qp.snapshot();
        assert!(snapshot.send_psn.since(snapshot.unacknowledged_psn) <= MAX_WINDOW);
    }
    end.enter(State::Error);
    assert_flushes(&mut end, engine, now);
}

fn assert_flushes(end: &mut Endpoint, engine: Engine, now: u64) {
    while end.advance(now).is_some() {}
    assert_eq!((end.node.outstanding(), end.node.kept()), (0, 0));
    assert!(engine == Engine::Shared || end.node.unused_receives() == 0);
    assert!(end
        .node
        .failures
        .drain(..)
        .all(|cause| !cause.to_string().is_empty()));
}

fn any_verb_on_qp(input: &mut Input<'_>, end: &mut Endpoint, now: u64) {
    match (input.byte() % 8, end.qp.state()) {
        (_, State::Rtr | State::Sqd | State::Sqe) => end.enter(State::Rts),
        (0, State::Rts) => end.enter(State::Sqd),
        (1, _) => end.qp.fail(Cause::SourceAddressGone, &mut end.node),
        (2..=4, _) => end.qp.path_changed(),
        _ => end.qp.congested(now),
    }
}

fn post_any(input: &mut Input<'_>, end: &mut Endpoint, kind: Kind) {
    let datagram = Verb::Datagram {
        destination: Qpn::new(3),
        qkey: 1,
        immediate: None,
    };
    let verbs = [
        datagram,
        Verb::Send(Extra::None),
        Verb::Write(Some(1)),
        Verb::Write(None),
        Verb::Read,
        Verb::Atomic(Atomic::FetchAdd(1)),
        Verb::AtomicWrite([0; 8]),
        Verb::Flush(Flush {
            global: true,
            persistent: false,
            whole_region: false,
        }),
        Verb::Local(Local::Register),
    ];
    let suitable: Vec<_> = verbs.into_iter().filter(|verb| verb.suits(kind)).collect();
    let verb = if input.byte() < 250 {
        input.pick(&suitable)
    } else {
        input.pick(&verbs)
    };
    let len = input.pick(&[256, 8, 0, 512, 1024, 200_000]);
    let mut buffer = Buffer {
        address: 0,
        len,
        key: input.mostly(KEY),
    };
    if verb == Verb::Local(Local::Register) {
        buffer = end.node.register(buffer, roce::Access(0));
        end.node
            .regions
            .entry(buffer.key)
            .and_modify(|region| region.valid = false);
    }
    let request = Request {
        fence: input.byte() > 230,
        rkey: Rkey(KEY),
        ..Request::new(verb, len)
    };
    end.node.post(request, buffer);
}

/// The same packet, `step` PSNs later.
fn later(packet: &[u8], step: u32) -> Vec<u8> {
    let psn = Psn::new(u32::from_be_bytes([0, packet[9], packet[10], packet[11]])).plus(step);
    [&packet[..9], &psn.get().to_be_bytes()[1..], &packet[12..]].concat()
}

/// A packet that is near enough to what the QP expects to get past its first checks.
fn any_packet(input: &mut Input<'_>, end: &Endpoint, kind: Kind) -> Vec<u8> {
    let operation = input.byte() % 0x1e;
    let opcode = match kind {
        _ if input.byte() > 250 => input.pick(&[0x81, 0x04, 0x24, 0x64]),
        Kind::Rc => operation,
        Kind::Uc => 0x20 + operation % 12,
        Kind::Ud | Kind::Gsi => 0x64 + operation % 2,
    };
    let snapshot = end.qp.snapshot();
    let response = (0x0d..=0x12).contains(&opcode);
    let due = if response {
        snapshot.unacknowledged_psn
    } else {
        snapshot.receive_psn
    };
    let distance = input.pick(&[0, 0, 0, 1, 1, 2, 3, 9, 63, 511, 512, -1, -1, -2, -4, -600]);
    let psn = due.plus(input.mostly(distance as u32)).get() | (u32::from(input.byte() & 1) << 31);
    let (address, key) = (input.pick(&[0, 256, 512, 4, MEMORY]), input.mostly(KEY));
    let len = input.pick(&[256, 256, 512, 8, 0, 1024, 200_000]);
    let len = input.mostly(len);
    let aeth = input.pick(&[0x1f, 0x1f, 0x00, 0x02, 0x60, 0x60, 0x60, 0x21, 0x2c, 0x62]) << 24;
    let (extension, payload) = match opcode & 0x1f {
        _ if opcode == 0x81 => (vec![0; 4], 0),
        _ if opcode >= 0x64 => (vec![input.pick(&[0x1111, 0x8001_0000]), 7], 256),
        0x06 | 0x0a | 0x0b => (vec![0, address, key, len], len.min(256)),
        0x0c => (vec![0, address, key, len], 0),
        0x0d | 0x0f | 0x10 => (vec![aeth], input.pick(&[256, 256, 8, 0])),
        0x11 => (vec![aeth], 0),
        0x12 => (vec![aeth, 0, 0], 0),
        0x13 | 0x14 => (vec![0, address, key, 0, 1, 0, 0], 0),
        0x1c => (vec![1, 0, address, key, len], 0),
        0x1d => (vec![0, address, key, 8, 0, 1], 0),
        _ => (vec![], 256),
    };
    let trailer = matches!(opcode & 0x1f, 0x03 | 0x05 | 0x09 | 0x0b | 0x16 | 0x17).then_some(key);
    let bth = [
        (u32::from(opcode) << 24) | (input.mostly(0xffff) & 0xffff),
        2,
        psn,
    ];
    let words = bth.into_iter().chain(extension).chain(trailer);
    let mut bytes: Vec<u8> = words.flat_map(u32::to_be_bytes).collect();
    bytes.resize(
        bytes.len() + input.mostly(payload) as usize % 1024 + ICRC_LEN,
        0,
    );
    bytes
}
