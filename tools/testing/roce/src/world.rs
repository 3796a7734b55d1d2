// SPDX-License-Identifier: GPL-2.0

//! Endpoints, links and a clock.

use crate::{settings, Endpoint, Engine, Link, Random, SECOND};
use roce::{Changes, Nanos, QpType, Qpn};
use std::{cmp::Reverse, collections::BinaryHeap};

/// The most packets that an endpoint receives before it advances.
const BATCH: usize = 64;

/// What work costs on the one processor that all endpoints share.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    /// To run an endpoint at all.
    pub turn: Nanos,
    /// To send or to receive a packet.
    pub packet: Nanos,
}

/// When it arrives, its place in the order of sending, whether it is marked, and its bytes.
type Arrival = Reverse<(Nanos, u64, bool, Vec<u8>)>;

#[derive(Default)]
struct Port {
    inbox: BinaryHeap<Arrival>,
    wake: Option<Nanos>,
    /// How many requests the last doorbell covered.
    rung: usize,
}

impl Port {
    fn due(&self) -> Option<Nanos> {
        let arrival = self.inbox.peek().map(|Reverse((at, ..))| *at);
        arrival.into_iter().chain(self.wake).min()
    }
}

/// Connections from endpoints 0, 2, 4... to endpoints 1, 3, 5...
pub struct World {
    pub now: Nanos,
    pub ends: Vec<Endpoint>,
    /// Carries all that even endpoints send.
    pub forward: Link,
    /// Carries all that odd endpoints send.
    pub backward: Link,
    pub cpu: Cpu,
    pub random: Random,
    ports: Vec<Port>,
    sequence: u64,
}

impl World {
    /// One RC connection between two QPs of ours, on clean links.
    pub fn rc() -> Self {
        Self::new(0, [Engine::Ours(QpType::Rc); 2], &settings())
    }

    /// One connection on clean links.
    pub fn new(seed: u64, engines: [Engine; 2], settings: &Changes) -> Self {
        let mut world = Self {
            now: SECOND,
            ends: Vec::new(),
            forward: Link::clean(),
            backward: Link::clean(),
            cpu: Cpu::default(),
            random: Random(seed),
            ports: Vec::new(),
            sequence: 0,
        };
        world.connect(engines, settings);
        world
    }

    /// The QP number of an endpoint.
    pub fn number(end: usize) -> Qpn {
        Qpn::new(0x10 + end as u32)
    }

    pub fn connect(&mut self, engines: [Engine; 2], settings: &Changes) {
        for engine in engines {
            let end = self.ends.len();
            let settings = Changes {
                peer: Some(Self::number(end ^ 1)),
                ..*settings
            };
            let seed = self.random.word();
            self.ends
                .push(Endpoint::new(engine, Self::number(end), &settings, seed));
            self.ports.push(Port::default());
        }
    }

    /// Makes an endpoint advance, as after a verb. Posting a send does so by itself.
    pub fn kick(&mut self, end: usize) {
        self.ports[end].wake = Some(self.now);
    }

    /// Runs the endpoint that is due first, unless none is by `limit`.
    pub fn step(&mut self, limit: Nanos) -> bool {
        for (port, end) in self.ports.iter_mut().zip(&self.ends) {
            let posted = end.node.sent.len() + end.node.outstanding();
            if std::mem::replace(&mut port.rung, posted) != posted {
                port.wake = Some(port.wake.map_or(self.now, |at| at.min(self.now)));
            }
        }
        let due = (0..self.ends.len()).filter_map(|end| Some((self.ports[end].due()?, end)));
        let Some((at, end)) = due.min().filter(|&(at, _)| at.max(self.now) <= limit) else {
            return false;
        };
        self.now = self.now.max(at) + self.cpu.turn;
        let (port, start) = (&mut self.ports[end], self.now);
        let mut batch = Vec::new();
        for _ in 0..BATCH {
            if port
                .inbox
                .peek()
                .is_none_or(|Reverse((at, ..))| *at > start)
            {
                break;
            }
            let Reverse((_, _, marked, bytes)) = port.inbox.pop().expect("one was there");
            batch.push((bytes, marked));
            self.now += self.cpu.packet;
        }
        self.ends[end].receive(start, &batch);
        port.wake = self.ends[end].advance(self.now);
        self.dispatch(end);
        true
    }

    fn dispatch(&mut self, end: usize) {
        let link = if end % 2 == 0 {
            &mut self.forward
        } else {
            &mut self.backward
        };
        let mut dropped_locally = false;
        for (headers, bytes) in self.ends[end].node.outbox.drain(..) {
            self.now += self.cpu.packet;
            let fate = link.carry(self.now, &headers, bytes.len(), &mut self.random);
            dropped_locally |= fate.dropped_locally;
            for at in fate.arrivals {
                self.sequence += 1;
                let arrival = Reverse((at, self.sequence, fate.marked, bytes.clone()));
                self.ports[end ^ 1].inbox.push(arrival);
            }
        }
        if dropped_locally {
            self.ends[end].report_local_drop(self.now);
            self.kick(end);
        }
    }

    /// Runs for a time, calling `application` before each step.
    pub fn run_for(&mut self, time: Nanos, mut application: impl FnMut(&mut Self)) {
        let limit = self.now + time;
        application(self);
        while self.step(limit) {
            application(self);
        }
        self.now = self.now.max(limit);
    }

    /// Runs until every send has completed, and returns how long that took.
    pub fn complete(&mut self) -> Nanos {
        let start = self.now;
        while self.ends.iter().any(|end| end.node.outstanding() > 0) {
            assert!(
                self.step(start + 600 * SECOND),
                "stuck: {}",
                self.describe()
            );
        }
        self.now - start
    }

    /// Runs until every send has completed, and then until no packet or timer is left.
    pub fn finish(&mut self) -> Nanos {
        let time = self.complete();
        let limit = self.now + 10 * SECOND;
        while self.step(limit) {}
        assert!(
            self.ports.iter().all(|port| port.due().is_none()),
            "never idle"
        );
        time
    }

    pub fn describe(&self) -> String {
        let describe = |Endpoint { node, qp, .. }: &Endpoint| {
            let (done, counters) = (node.sent.len(), node.counters());
            format!("\n{done} done, {:?}\n{counters:?}\n{qp:?}\n", node.failures)
        };
        let latest = |link: &Link| {
            let packets = link.log.iter().rev().take(12).rev();
            format!(
                "{:?}\n",
                packets
                    .map(|h| (h.operation, h.psn.get()))
                    .collect::<Vec<_>>()
            )
        };
        self.ends
            .iter()
            .map(describe)
            .chain([&self.forward, &self.backward].map(latest))
            .collect()
    }
}
