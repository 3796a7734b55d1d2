// SPDX-License-Identifier: GPL-2.0

//! Endpoints, links and a clock.

use crate::{settings, Datagram, Endpoint, Engine, Link, Random, SECOND};
use roce::{Changes, Nanos, QpType, Qpn};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Write;

/// The most packets that an endpoint receives in one turn.
const TURN_PACKETS: usize = 64;

/// What work costs on the one processor that all endpoints share.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    /// The time to run an endpoint at all.
    pub turn: Nanos,
    /// The time to send or to receive a packet.
    pub packet: Nanos,
}

/// A packet on its way. They are ordered by the time of arrival, and then as they were sent.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Arrival {
    time: Nanos,
    sequence: u64,
    datagram: Datagram,
}

/// What the world knows of an endpoint.
#[derive(Default)]
struct Port {
    inbox: BinaryHeap<Reverse<Arrival>>,
    /// When the endpoint wants a turn, even if no packet comes.
    wake: Option<Nanos>,
    /// How many send requests had been posted at the last doorbell.
    posted: usize,
}

impl Port {
    fn next_arrival(&self) -> Option<Nanos> {
        self.inbox.peek().map(|Reverse(arrival)| arrival.time)
    }

    /// When the endpoint's next turn is.
    fn due(&self) -> Option<Nanos> {
        self.next_arrival().into_iter().chain(self.wake).min()
    }

    /// Takes one turn's worth of the packets that have arrived by `now`.
    fn take_arrived(&mut self, now: Nanos) -> Vec<Datagram> {
        let mut arrived = Vec::new();
        while arrived.len() < TURN_PACKETS && self.next_arrival().is_some_and(|time| time <= now) {
            let Reverse(arrival) = self.inbox.pop().expect("one was there");
            arrived.push(arrival.datagram);
        }
        arrived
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
    /// How many packets have been put on their way.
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

    /// The endpoint at the other end of a connection.
    pub fn peer(end: usize) -> usize {
        end ^ 1
    }

    /// Adds two endpoints that are connected to each other.
    pub fn connect(&mut self, engines: [Engine; 2], settings: &Changes) {
        for engine in engines {
            let end = self.ends.len();
            let settings = Changes {
                peer: Some(Self::number(Self::peer(end))),
                ..*settings
            };
            let endpoint = Endpoint::new(engine, Self::number(end), &settings, self.random.word());
            self.ends.push(endpoint);
            self.ports.push(Port::default());
        }
    }

    /// Gives an endpoint a turn at once, as after a verb. Posting a send does so by itself.
    pub fn kick(&mut self, end: usize) {
        self.ports[end].wake = Some(self.now);
    }

    /// Runs the endpoint that is due first. Returns false if none is due by `limit`.
    pub fn step(&mut self, limit: Nanos) -> bool {
        self.ring_doorbells();
        let turns = (0..self.ends.len()).filter_map(|end| Some((self.ports[end].due()?, end)));
        let Some((due, end)) = turns.min() else {
            return false;
        };
        if self.now.max(due) > limit {
            return false;
        }
        let start = self.now.max(due) + self.cpu.turn;
        let port = &mut self.ports[end];
        let arrived = port.take_arrived(start);
        self.now = start + self.cpu.packet * arrived.len() as u64;
        self.ends[end].receive(start, &arrived);
        port.wake = self.ends[end].advance(self.now);
        self.dispatch(end);
        true
    }

    /// Wakes each endpoint on which a send has been posted since the last step.
    fn ring_doorbells(&mut self) {
        for (port, end) in self.ports.iter_mut().zip(&self.ends) {
            let posted = end.node.sent.len() + end.node.outstanding();
            if port.posted != posted {
                port.posted = posted;
                port.wake = Some(port.wake.map_or(self.now, |wake| wake.min(self.now)));
            }
        }
    }

    /// Puts what an endpoint has sent on its link.
    fn dispatch(&mut self, end: usize) {
        let link = if end % 2 == 0 {
            &mut self.forward
        } else {
            &mut self.backward
        };
        let mut dropped_locally = false;
        for sent in self.ends[end].node.outbox.drain(..) {
            self.now += self.cpu.packet;
            let fate = link.carry(self.now, &sent.headers, sent.bytes.len(), &mut self.random);
            dropped_locally |= fate.dropped_locally;
            for time in fate.arrivals {
                self.sequence += 1;
                self.ports[Self::peer(end)].inbox.push(Reverse(Arrival {
                    time,
                    sequence: self.sequence,
                    datagram: Datagram {
                        bytes: sent.bytes.clone(),
                        is_marked: fate.marked,
                    },
                }));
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
            let has_run = self.step(start + 600 * SECOND);
            assert!(has_run, "stuck: {}", self.describe());
        }
        self.now - start
    }

    /// As [`World::complete`], and then runs on until no packet or timer is left.
    pub fn finish(&mut self) -> Nanos {
        let time = self.complete();
        let limit = self.now + 10 * SECOND;
        while self.step(limit) {}
        let is_idle = self.ports.iter().all(|port| port.due().is_none());
        assert!(is_idle, "never idle");
        time
    }

    /// The state of each endpoint and the last packets on each link, for a test that fails.
    pub fn describe(&self) -> String {
        let mut text = String::new();
        for Endpoint { node, qp, .. } in &self.ends {
            writeln!(text, "\n{} done, {:?}", node.sent.len(), node.failures).unwrap();
            writeln!(text, "{:?}\n{qp:?}", node.counters()).unwrap();
        }
        for link in [&self.forward, &self.backward] {
            for headers in &link.log[link.log.len().saturating_sub(12)..] {
                write!(text, "{:?} {}, ", headers.operation, headers.psn.get()).unwrap();
            }
            text.push('\n');
        }
        text
    }
}
