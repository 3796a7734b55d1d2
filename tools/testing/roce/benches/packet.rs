// SPDX-License-Identifier: GPL-2.0

//! What the transport itself costs for each packet, natively: both ends, with headers encoded and
//! parsed and the ICRC seeded, but with no payload copied or summed.
//!
//! Prints a name and nanoseconds on each line.

use roce::{
    icrc::{Prefix, VARIANT_BYTE},
    wire::{padding, Headers, ICRC_LEN, MAX_HEADERS_LEN},
    *,
};
use std::{hint::black_box, time::Instant};

const DEPTH: u32 = 16;
const PACKETS: u64 = 200_000;
const ROUNDS: usize = 25;

/// A host that does as little as a host can.
struct Bare {
    config: Config,
    request: Request,
    /// How many requests it keeps posted.
    depth: u32,
    completed: u32,
    slots: [SendSlot; DEPTH as usize],
    resources: [ResponderResource; DEPTH as usize],
    prefix: Prefix,
    /// The headers and the length of each packet sent.
    wire: Vec<([u8; MAX_HEADERS_LEN], usize)>,
}

impl Memory for Bare {
    type Payload = ();

    fn check(&mut self, _: Range, _: Access) -> Result<(), Fault> {
        black_box(Ok(()))
    }

    fn place(&mut self, sink: Sink, _: &(), _: u32) -> Result<(), Fault> {
        black_box(&sink);
        black_box(Ok(()))
    }

    fn place_grh(&mut self, _: &Packet<()>) -> Result<(), Fault> {
        unreachable!()
    }

    fn place_atomic(&mut self, _: u32, _: u64) -> Result<(), Fault> {
        unreachable!()
    }

    fn atomic(&mut self, _: Range, _: Atomic) -> Result<u64, Fault> {
        unreachable!()
    }

    fn atomic_write(&mut self, _: Range, _: [u8; 8]) -> Result<(), Fault> {
        black_box(Ok(()))
    }

    fn flush(&mut self, _: Range, _: Flush) -> Result<(), Fault> {
        unreachable!()
    }

    fn invalidate(&mut self, _: Rkey) -> Result<(), Fault> {
        unreachable!()
    }

    fn execute(&mut self, _: u32) -> Result<(), Fault> {
        unreachable!()
    }
}

impl Queues for Bare {
    fn fetch(&mut self, index: u32) -> Option<Result<Request, Fault>> {
        (index - self.completed < self.depth).then_some(Ok(self.request))
    }

    fn slot(&mut self, index: u32) -> Option<&mut SendSlot> {
        self.slots.get_mut((index % DEPTH) as usize)
    }

    fn complete_send(&mut self, _: u32, status: Status) {
        assert_eq!(status, Status::Success);
        self.completed += 1;
    }

    fn take_receive(&mut self) -> Option<Result<u32, Fault>> {
        Some(Ok(self.request.len))
    }

    fn posted_receives(&mut self) -> u32 {
        DEPTH
    }

    fn complete_receive(&mut self, received: &Received, _: &Packet<()>) {
        black_box(received);
    }

    fn fail_receive(&mut self, _: Status) {
        unreachable!()
    }
}

impl Link for Bare {
    fn transmit(&mut self, headers: &Headers, source: Source, count: u32) -> Result<(), Unsent> {
        let mut headers = *headers;
        let len = black_box(&source).payload_len();
        for _ in 0..count {
            let id = self.wire.len() as u16;
            self.wire.push(([0; MAX_HEADERS_LEN], 0));
            let (bytes, packet_len) = self.wire.last_mut().unwrap();
            *packet_len = headers.encode(len, bytes) + (len + padding(len)) as usize + ICRC_LEN;
            black_box(self.prefix.seed(id, bytes[VARIANT_BYTE]));
            headers.psn = headers.psn.next();
        }
        Ok(())
    }

    fn recheck_neighbour(&mut self) {}

    fn confirm_neighbour(&mut self) {}
}

impl Store for Bare {
    fn keep(&mut self, _: PsnSpace, _: &Packet<()>) -> bool {
        unreachable!()
    }

    fn take(&mut self, _: PsnSpace, _: Psn) -> Option<Packet<()>> {
        unreachable!()
    }

    fn clear(&mut self, _: PsnSpace) {}

    fn responder_resources(&mut self) -> &mut [ResponderResource] {
        &mut self.resources
    }
}

impl Observer for Bare {
    fn count(&mut self, count: Count) {
        black_box(count);
    }

    fn event(&mut self, _: Event) {}

    fn failed(&mut self, cause: &Cause) {
        panic!("{cause}");
    }
}

impl Configured for Bare {
    fn config(&self) -> &Config {
        &self.config
    }
}

fn endpoint(request: Request, depth: u32) -> (Qp, Bare) {
    let mut host = Bare {
        config: Config::DEFAULT,
        request,
        depth,
        completed: 0,
        slots: Default::default(),
        resources: Default::default(),
        prefix: Prefix::ipv4(&[192, 0, 2, 1], &[192, 0, 2, 2], 0x4000, 0xc000, 1040),
        wire: Vec::new(),
    };
    let mut qp = Qp::new(QpType::Rc, Qpn::new(2), false);
    for state in [State::Init, State::Rtr, State::Rts] {
        qp.modify(
            &Changes {
                state: Some(state),
                ..simulator::settings()
            },
            &mut host,
        );
    }
    (qp, host)
}

/// Lets one end send, and the other receive it all.
fn turn(now: Nanos, (qp, host): &mut (Qp, Bare), (peer, peer_host): &mut (Qp, Bare)) {
    while qp.advance(now, 256, host).more {}
    for (id, (bytes, len)) in host.wire.iter().enumerate() {
        black_box(host.prefix.seed(id as u16, bytes[VARIANT_BYTE]));
        let parsed = Headers::parse(bytes, *len).unwrap();
        let packet = Packet {
            headers: parsed.headers,
            count: 1,
            len: parsed.payload_len,
            congested: false,
            payload: (),
        };
        peer.receive(now, &packet, peer_host).unwrap();
    }
    host.wire.clear();
}

/// Nanoseconds for each packet of a message, with its share of the acknowledgements.
fn measure(request: Request, depth: u32) -> f64 {
    let mut requester = endpoint(request, depth);
    let mut responder = endpoint(request, 0);
    let per_message = u64::from(requester.0.attributes().mtu.packets(request.len));
    let start = Instant::now();
    let mut now = 0;
    while u64::from(requester.1.completed) * per_message < PACKETS {
        now += 10_000;
        turn(now, &mut requester, &mut responder);
        turn(now, &mut responder, &mut requester);
    }
    start.elapsed().as_nanos() as f64 / (u64::from(requester.1.completed) * per_message) as f64
}

fn main() {
    let send = WrOpcode::Send(ImmOrInv::None);
    let write = WrOpcode::Write(None);
    for (name, opcode, len, depth) in [
        ("WRITE, 64 KiB at MTU 1024", write, 64 << 10, DEPTH),
        ("SEND, 64 KiB at MTU 1024", send, 64 << 10, DEPTH),
        ("READ, 64 KiB at MTU 1024", WrOpcode::Read, 64 << 10, DEPTH),
        ("WRITE, 64 B", write, 64, DEPTH),
        ("ATOMIC_WRITE", WrOpcode::AtomicWrite([0; 8]), 8, DEPTH),
        ("SEND, 8 B, one at a time", send, 8, 1),
    ] {
        let rounds = (0..ROUNDS).map(|_| measure(Request::new(opcode, len), depth));
        println!("{name}\t{:.1}", rounds.fold(f64::MAX, f64::min));
    }
}
