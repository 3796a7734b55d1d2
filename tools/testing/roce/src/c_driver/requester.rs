// SPDX-License-Identifier: GPL-2.0

//! The C driver as a requester: go-back-N, with no congestion control and no probes.

use crate::{model::Work, Node, Payload};
use roce::{
    wire::{Extension, Nak, Operation, Syndrome},
    Attributes, Local, Memory, Nanos, Packet, Psn, Queues, Sink, Status, WrOpcode,
};
use std::collections::VecDeque;

/// Habit: this many PSNs may be unacknowledged when a packet is sent, whatever its length.
const WINDOW: u32 = 128;
/// Habit: it asks for an ACK at the end of a message, and after this many packets.
const PACKETS_PER_ACK: u32 = 66;

/// Habit: a FLUSH does not count towards `max_rd_atomic`.
fn takes_resource(work: &Work) -> bool {
    work.fetches() || matches!(work.request.opcode, WrOpcode::AtomicWrite(_))
}

pub(super) struct Requester {
    attributes: Attributes,
    work: VecDeque<Work>,
    /// How many entries of `work` have been sent in full since the last retry.
    cursor: usize,
    /// How many entries of `work` have ever been sent in full.
    ever_sent: usize,
    fetched: u32,
    next: Psn,
    oldest: Psn,
    /// How many packets have been sent since one asked for an ACK.
    unrequested: u32,
    /// It has gone back, and has seen no progress since.
    retrying: bool,
    /// Nothing has been sent since the last retry.
    rewound: bool,
    timeout_at: Option<Nanos>,
    rnr_until: Option<Nanos>,
}

impl Requester {
    pub(super) fn new(attributes: Attributes, psn: Psn) -> Self {
        Self {
            attributes,
            work: VecDeque::new(),
            cursor: 0,
            ever_sent: 0,
            fetched: 0,
            next: psn,
            oldest: psn,
            unrequested: 0,
            retrying: false,
            rewound: false,
            timeout_at: None,
            rnr_until: None,
        }
    }

    pub(super) fn receive(&mut self, now: Nanos, packet: &Packet<Payload>, node: &mut Node) {
        let psn = packet.headers.psn;
        // Habit: a response is ignored if it is for a request that has not yet been sent again.
        if self.rewound {
            return;
        }
        while let Some(work) = self.work.front() {
            if work.sent == 0 && work.packets > 0 {
                return;
            } else if psn.is_before(work.end()) {
                self.receive_for_head(now, packet, node);
                return;
            } else if self.cursor == 0 {
                return;
            } else if work.fetches() {
                self.retry_once();
                return;
            }
            self.progress(work.end(), node);
        }
    }

    /// Handles an answer that is for the oldest request, or for one that has completed.
    fn receive_for_head(&mut self, now: Nanos, packet: &Packet<Payload>, node: &mut Node) {
        let work = &self.work[0];
        let psn = packet.headers.psn;
        // Habit: a gap in a READ's responses is left to the timeout.
        let stale = psn.is_before(self.oldest) && psn.next() != work.end();
        if stale || (work.fetches() && psn != self.oldest) {
            return;
        }
        match (packet.headers.extension, work.request.opcode) {
            (Extension::Ack(aeth), _) if packet.headers.operation == Operation::Acknowledge => {
                match aeth.syndrome {
                    Syndrome::Ack(_) => assert!(!work.fetches(), "an ACK stood in for data"),
                    Syndrome::RnrNak(timer) => {
                        self.rnr_until = Some(now + timer.delay());
                        return;
                    }
                    Syndrome::Nak(nak) => {
                        assert_eq!(nak, Nak::Sequence);
                        self.oldest = psn;
                        self.retry_once();
                        return;
                    }
                }
            }
            (Extension::AtomicAck(_, value), WrOpcode::Atomic(_)) => {
                node.place_atomic(work.index, value).unwrap();
            }
            (Extension::Ack(_), WrOpcode::AtomicWrite(_) | WrOpcode::Flush(_)) => {
                assert_eq!(packet.len, 0);
            }
            (Extension::None | Extension::Ack(_), WrOpcode::Read) => {
                let operation = packet.headers.operation;
                // Habit: the opcodes of READ responses must be in sequence.
                if operation.starts() {
                    assert_eq!(psn, work.restart);
                } else {
                    assert_ne!(psn, work.first);
                }
                assert_eq!(operation.ends(), psn.next() == work.end());
                let offset = self.attributes.mtu.span(psn.since(work.first));
                if packet.len > 0 {
                    let index = work.index;
                    let sink = Sink::Request { index, offset };
                    node.place(sink, &packet.payload, packet.len).unwrap();
                }
            }
            (_, opcode) => panic!("{:?} does not answer {opcode:?}", packet.headers),
        }
        self.progress(psn.next(), node);
    }

    /// Takes all before `oldest` as answered, and completes the requests that this finishes.
    fn progress(&mut self, oldest: Psn, node: &mut Node) {
        self.oldest = oldest;
        self.retrying = false;
        self.timeout_at = None;
        while self.cursor > 0 && !oldest.is_before(self.work[0].end()) {
            node.complete_send(self.work[0].index, Status::Success);
            self.work.pop_front();
            self.cursor -= 1;
            self.ever_sent -= 1;
        }
    }

    /// Habit: only progress or a timeout allows a second retry.
    fn retry_once(&mut self) {
        if !self.retrying {
            self.retrying = true;
            self.retry();
        }
    }

    fn retry(&mut self) {
        self.cursor = 0;
        self.rewound = true;
        for work in &mut self.work {
            work.sent = 0;
        }
        if let Some(head) = self.work.front_mut() {
            let answered = self.oldest.since(head.first);
            head.sent = answered.min(head.packets.saturating_sub(1));
        }
    }

    pub(super) fn advance(&mut self, now: Nanos, node: &mut Node) -> Option<Nanos> {
        let has_timed_out = self.timeout_at.take_if(|time| *time <= now).is_some();
        let has_waited = self.rnr_until.take_if(|time| *time <= now).is_some();
        if has_waited || (has_timed_out && self.rnr_until.is_none()) {
            self.retry();
        }
        while self.send_one(node) {}
        if !self.work.is_empty() {
            self.timeout_at
                .get_or_insert(now + (4096 << self.attributes.timeout));
        }
        self.rnr_until.or(self.timeout_at)
    }

    /// Takes the next request off the send queue. Returns false if there is none.
    fn fetch(&mut self, node: &mut Node) -> bool {
        let Some(work) = Work::fetch(node, self.fetched, self.next, self.attributes.mtu) else {
            return false;
        };
        self.fetched += 1;
        self.next = work.end();
        self.work.push_back(work);
        true
    }

    /// Sends a packet or carries out a local request. Returns false if nothing may go.
    fn send_one(&mut self, node: &mut Node) -> bool {
        if self.cursor == self.work.len() && !self.fetch(node) {
            return false;
        }
        let earlier = self.work.range(..self.cursor);
        let depth = earlier.filter(|work| takes_resource(work)).count();
        let work = &self.work[self.cursor];
        let psn = work.first.plus(work.sent);
        if (work.request.fence && depth > 0)
            || (takes_resource(work) && depth >= self.attributes.max_rd_atomic.into())
            || (work.request.opcode == WrOpcode::Local(Local::Invalidate) && self.cursor > 0)
            || self.oldest.plus(WINDOW).is_before(psn)
        {
            return false;
        }
        self.rewound = false;
        if work.packets > 0 {
            self.transmit(node);
        } else if self.cursor == self.ever_sent {
            node.execute(work.index).unwrap();
        }
        let work = &self.work[self.cursor];
        if work.sent == work.packets {
            self.cursor += 1;
            self.ever_sent = self.ever_sent.max(self.cursor);
            if self.work[0].packets == 0 {
                self.progress(self.oldest, node);
            }
        }
        true
    }

    fn transmit(&mut self, node: &mut Node) {
        self.unrequested += 1;
        let is_ack_due = self.unrequested == PACKETS_PER_ACK;
        let has_asked = self.work[self.cursor].transmit(&self.attributes, is_ack_due, node);
        if has_asked {
            self.unrequested = 0;
        }
    }
}
