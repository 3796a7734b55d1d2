// SPDX-License-Identifier: GPL-2.0

//! An adapter as a requester: every NAK and every timeout costs a retry, and sends it back N.

use crate::{model::Work, Node, Payload};
use roce::{
    wire::{Aeth, Extension, Headers, Nak, Operation, Syndrome},
    Attributes, Count, Local, Memory, Nanos, Observer, Packet, Psn, Queues, Sink, Status, WrOpcode,
};
use std::collections::VecDeque;

/// This many PSNs may be unacknowledged when a packet is sent.
const WINDOW: u32 = 128;

pub(super) struct Requester {
    attributes: Attributes,
    always_asks: bool,
    work: VecDeque<Work>,
    fetched: u32,
    /// How many requests have been begun, at any time.
    begun: u32,
    /// How many messages have completed.
    msn: u32,
    /// The oldest PSN that has not been answered.
    oldest: Psn,
    /// The first PSN that has never been sent.
    unsent: Psn,
    retries_left: u8,
    /// It has gone back for a missing response, and ignores those that were already on their way.
    awaits_response: bool,
    timeout_at: Option<Nanos>,
    rnr_until: Option<Nanos>,
}

/// Habit: no ACK stands in for the response to an ATOMIC WRITE or a FLUSH either.
fn has_response(work: &Work) -> bool {
    work.fetches()
        || matches!(
            work.request.opcode,
            WrOpcode::AtomicWrite(_) | WrOpcode::Flush(_)
        )
}

impl Requester {
    pub(super) fn new(attributes: Attributes, psn: Psn, always_asks: bool) -> Self {
        Self {
            attributes,
            always_asks,
            work: VecDeque::new(),
            fetched: 0,
            begun: 0,
            msn: 0,
            oldest: psn,
            unsent: psn,
            retries_left: attributes.retry_count,
            awaits_response: false,
            timeout_at: None,
            rnr_until: None,
        }
    }

    pub(super) fn receive(&mut self, now: Nanos, packet: &Packet<Payload>, node: &mut Node) {
        let headers = &packet.headers;
        let psn = headers.psn;
        if psn.since(self.oldest) >= self.unsent.since(self.oldest) {
            return;
        }
        let mut syndrome = None;
        if let Extension::Ack(aeth) | Extension::AtomicAck(aeth, _) = headers.extension {
            self.check_msn(headers, aeth);
            if headers.operation == Operation::Acknowledge {
                syndrome = Some(aeth.syndrome);
            }
        }
        let accepted = matches!(syndrome, Some(Syndrome::Ack(_)));
        let in_order = self.acknowledge(if accepted { psn.next() } else { psn }, node);
        match syndrome {
            Some(Syndrome::Nak(nak)) => {
                assert_eq!(nak, Nak::Sequence);
                node.count(Count::SequenceNakReceived);
                self.retry(node);
            }
            _ if !in_order => {
                if !self.awaits_response {
                    self.awaits_response = true;
                    node.count(Count::MissingResponse);
                    self.retry(node);
                }
            }
            Some(Syndrome::RnrNak(timer)) => self.rnr_until = Some(now + timer.delay()),
            Some(Syndrome::Ack(_)) => self.retries_left = self.attributes.retry_count,
            None => self.consume(packet, node),
        }
    }

    /// Habit: it completes requests by the MSN, so that must count just the messages up to the
    /// PSN (C9-148).
    fn check_msn(&self, headers: &Headers, aeth: Aeth) {
        let mut messages = self.work.iter().filter(|work| work.packets > 0).zip(0..);
        let (work, before) = messages
            .find(|(work, _)| headers.psn.is_before(work.end()))
            .expect("the PSN is in flight");
        let complete = matches!(aeth.syndrome, Syndrome::Ack(_))
            && (work.fetches() || headers.psn.next() == work.end());
        let due = self.msn + before + u32::from(complete);
        assert!(aeth.msn <= due, "{headers:?} runs ahead of MSN {due}");
        // A responder need not remember the MSN of an ATOMIC WRITE or a FLUSH.
        let exact = work.fetches() || headers.operation == Operation::Acknowledge;
        assert!(aeth.msn == due || !exact, "{headers:?} lags MSN {due}");
    }

    /// Takes all before `upto` as executed. Returns false if a response is missing from that.
    fn acknowledge(&mut self, upto: Psn, node: &mut Node) -> bool {
        while self.oldest != upto {
            if has_response(&self.work[0]) {
                return false;
            }
            self.progress(upto.earliest(self.work[0].end()), node);
        }
        true
    }

    /// Takes a response to the oldest request, which has come in order.
    fn consume(&mut self, packet: &Packet<Payload>, node: &mut Node) {
        let work = &self.work[0];
        let headers = &packet.headers;
        let mtu = self.attributes.mtu;
        match (work.request.opcode, headers.extension) {
            (WrOpcode::Atomic(_), Extension::AtomicAck(_, value)) => {
                node.place_atomic(work.index, value).unwrap();
            }
            (WrOpcode::AtomicWrite(_) | WrOpcode::Flush(_), Extension::Ack(_)) => {
                assert_eq!(packet.len, 0);
            }
            (WrOpcode::Read, Extension::None | Extension::Ack(_)) => {
                let index = work.index;
                let offset = mtu.span(headers.psn.since(work.first));
                assert!(headers.operation.starts() || offset > 0);
                assert_eq!(headers.operation.ends(), headers.psn.next() == work.end());
                assert_eq!(packet.len, mtu.bytes().min(work.request.len - offset));
                if packet.len > 0 {
                    node.place(Sink::Request { index, offset }, &packet.payload, packet.len)
                        .unwrap();
                }
            }
            (opcode, _) => panic!("{headers:?} does not answer {opcode:?}"),
        }
        self.retries_left = self.attributes.retry_count;
        self.progress(headers.psn.next(), node);
    }

    /// Takes all before `oldest` as answered, and completes the requests that this finishes.
    fn progress(&mut self, oldest: Psn, node: &mut Node) {
        self.oldest = oldest;
        self.awaits_response = false;
        self.timeout_at = None;
        while let Some(work) = self.work.front_mut().filter(|work| work.index < self.begun) {
            if oldest.is_before(work.end()) {
                work.sent = work.sent.max(oldest.since(work.first));
                break;
            }
            node.complete_send(work.index, Status::Success);
            self.msn += u32::from(work.packets > 0);
            self.retries_left = self.attributes.retry_count;
            self.work.pop_front();
        }
    }

    /// Habit: only an ACK, a response or a completion restores the retries. A NAK does not, however
    /// much it acknowledges.
    fn retry(&mut self, node: &mut Node) {
        match self.retries_left.checked_sub(1) {
            Some(left) => self.retries_left = left,
            None => panic!("the adapter ran out of retries at PSN {}", self.oldest),
        }
        node.count(Count::GoBack);
        self.go_back();
    }

    fn go_back(&mut self) {
        for work in &mut self.work {
            work.sent = 0;
        }
        if let Some(head) = self.work.front_mut() {
            head.sent = self.oldest.since(head.first);
        }
        self.timeout_at = None;
    }

    pub(super) fn advance(&mut self, now: Nanos, node: &mut Node) -> Option<Nanos> {
        if self.rnr_until.is_some_and(|until| until <= now) {
            self.rnr_until = None;
            self.go_back();
        } else if self.rnr_until.is_some() {
            return self.rnr_until;
        } else if self.timeout_at.is_some_and(|at| at <= now) {
            node.count(Count::Timeout);
            self.retry(node);
        }
        while self.send_one(node) {}
        if self.oldest != self.unsent && self.attributes.timeout > 0 {
            self.timeout_at
                .get_or_insert(now + (4096 << self.attributes.timeout));
        }
        self.timeout_at
    }

    /// Sends a packet or carries out a local request. Returns false if nothing may go.
    fn send_one(&mut self, node: &mut Node) -> bool {
        let is_due = |work: &Work| work.sent < work.packets || work.index == self.begun;
        let position = self.work.iter().position(is_due).unwrap_or(self.work.len());
        if position == self.work.len() {
            let Some(work) = Work::fetch(node, self.fetched, self.unsent, self.attributes.mtu)
            else {
                return false;
            };
            self.work.push_back(work);
            self.fetched += 1;
        }
        let earlier = self.work.range(..position);
        let depth = earlier.filter(|work| has_response(work)).count();
        let work = &mut self.work[position];
        let ahead = work.first.plus(work.sent).since(self.oldest);
        if (work.request.fence && depth > 0)
            || (has_response(work) && depth >= self.attributes.max_rd_atomic.into())
            || (work.request.opcode == WrOpcode::Local(Local::Invalidate) && position > 0)
            || ahead >= WINDOW
        {
            return false;
        }
        self.begun = self.begun.max(work.index + 1);
        if work.packets == 0 {
            node.execute(work.index).unwrap();
            if position == 0 {
                self.progress(self.oldest, node);
            }
        } else {
            let ack_request = self.always_asks || work.sent % 32 == 31;
            work.transmit(&self.attributes, ack_request, node);
            self.unsent = self.unsent.latest(work.first.plus(work.sent));
        }
        true
    }
}
