// SPDX-License-Identifier: GPL-2.0

//! The C driver as a requester: go-back-N, with no congestion control and no probes.

use super::headers;
use crate::Node;
use roce::{
    wire::{Extension, Nak, Operation, Syndrome},
    Atomic, Attributes, Extra, Local, Memory, Nanos, Packet, Psn, Queues, Request, Sink, Source,
    Status, Verb, Wire,
};
use std::collections::VecDeque;

/// Habit: this many PSNs may be unacknowledged when a packet is sent, whatever its length.
const WINDOW: u32 = 128;
/// Habit: it asks for an ACK at the end of a message, and after this many packets.
const PACKETS_PER_ACK: u32 = 66;

struct Work {
    index: u32,
    request: Request,
    first: Psn,
    packets: u32,
    /// How many of its PSNs have been sent since the last retry.
    sent: u32,
    /// Where the response to the latest READ request starts.
    restart: Psn,
}

impl Work {
    fn fetches(&self) -> bool {
        matches!(self.request.verb, Verb::Read | Verb::Atomic(_))
    }

    /// Habit: a FLUSH does not count towards `max_rd_atomic`.
    fn takes_resource(&self) -> bool {
        self.fetches() || matches!(self.request.verb, Verb::AtomicWrite(_))
    }

    fn end(&self) -> Psn {
        self.first.plus(self.packets)
    }
}

pub(super) struct Requester {
    attributes: Attributes,
    work: VecDeque<Work>,
    /// How many entries of `work` have been sent in full since the last retry.
    cursor: usize,
    /// How many have been in the past.
    ever_sent: usize,
    fetched: u32,
    next: Psn,
    oldest: Psn,
    unrequested: u32,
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

    pub(super) fn receive(&mut self, now: Nanos, packet: &Packet<Vec<u8>>, node: &mut Node) {
        let psn = packet.headers.psn;
        // Habit: a response is ignored if it is for a request that has not yet been sent again.
        while let Some(work) = self.work.front().filter(|_| !self.rewound) {
            if work.sent == 0 && work.packets > 0 {
                return;
            } else if psn.is_before(work.end()) {
                return self.receive_for_head(now, packet, node);
            } else if self.cursor == 0 {
                return;
            } else if work.fetches() {
                return self.retry_once();
            }
            self.progress(work.end(), node);
        }
    }

    fn receive_for_head(&mut self, now: Nanos, packet: &Packet<Vec<u8>>, node: &mut Node) {
        let (work, psn) = (&self.work[0], packet.headers.psn);
        // Habit: a gap in a READ's responses is left to the timeout.
        let stale = psn.is_before(self.oldest) && psn.next() != work.end();
        if stale || (work.fetches() && psn != self.oldest) {
            return;
        }
        match (packet.headers.extension, work.request.verb) {
            (Extension::Ack(aeth), _) if packet.headers.operation == Operation::Acknowledge => {
                match aeth.syndrome {
                    Syndrome::Ack(_) => assert!(!work.fetches(), "an ACK stood in for data"),
                    Syndrome::NotReady(timer) => {
                        self.rnr_until = Some(now + timer.delay());
                        return;
                    }
                    Syndrome::Nak(nak) => {
                        assert_eq!(nak, Nak::Sequence);
                        self.oldest = psn;
                        return self.retry_once();
                    }
                }
            }
            (Extension::AtomicAck(_, value), Verb::Atomic(_)) => {
                node.place_atomic(work.index, value).unwrap();
            }
            (Extension::Ack(_), Verb::AtomicWrite(_) | Verb::Flush(_)) => assert_eq!(packet.len, 0),
            (Extension::None | Extension::Ack(_), Verb::Read) => {
                let operation = packet.headers.operation;
                // Habit: the opcodes of READ responses must be in sequence.
                assert!(if operation.starts() {
                    psn == work.restart
                } else {
                    psn != work.first
                });
                assert_eq!(operation.ends(), psn.next() == work.end());
                let offset = self.attributes.mtu.span(psn.since(work.first));
                if packet.len > 0 {
                    node.place(
                        Sink::Request {
                            index: work.index,
                            offset,
                        },
                        packet,
                    )
                    .unwrap();
                }
            }
            (_, verb) => panic!("{:?} does not answer {verb:?}", packet.headers),
        }
        self.progress(psn.next(), node);
    }

    fn progress(&mut self, oldest: Psn, node: &mut Node) {
        (self.oldest, self.retrying, self.timeout_at) = (oldest, false, None);
        while self.cursor > 0 && !oldest.is_before(self.work[0].end()) {
            node.complete_send(self.work[0].index, Status::Success);
            self.work.pop_front();
            (self.cursor, self.ever_sent) = (self.cursor - 1, self.ever_sent - 1);
        }
    }

    /// Habit: only progress or a timeout allows a second retry.
    fn retry_once(&mut self) {
        if !std::mem::replace(&mut self.retrying, true) {
            self.retry();
        }
    }

    fn retry(&mut self) {
        (self.cursor, self.rewound) = (0, true);
        self.work.iter_mut().for_each(|work| work.sent = 0);
        if let Some(head) = self.work.front_mut() {
            head.sent = self
                .oldest
                .since(head.first)
                .min(head.packets.saturating_sub(1));
        }
    }

    pub(super) fn advance(&mut self, now: Nanos, node: &mut Node) -> Option<Nanos> {
        let timed_out = self.timeout_at.take_if(|at| *at <= now).is_some();
        if self.rnr_until.take_if(|at| *at <= now).is_some()
            || (timed_out && self.rnr_until.is_none())
        {
            self.retry();
        }
        while self.send_one(node) {}
        if !self.work.is_empty() {
            self.timeout_at
                .get_or_insert(now + (4096 << self.attributes.timeout));
        }
        self.rnr_until.or(self.timeout_at)
    }

    fn fetch(&mut self, node: &mut Node) -> Option<()> {
        let request = node.fetch(self.fetched)?.unwrap();
        let packets = match request.verb {
            Verb::Local(_) => 0,
            Verb::Send(_) | Verb::Write(_) | Verb::Read => self.attributes.mtu.packets(request.len),
            _ => 1,
        };
        let (index, first) = (self.fetched, self.next);
        self.work.push_back(Work {
            index,
            request,
            first,
            packets,
            sent: 0,
            restart: first,
        });
        (self.fetched, self.next) = (index + 1, first.plus(packets));
        Some(())
    }

    fn send_one(&mut self, node: &mut Node) -> bool {
        if self.cursor == self.work.len() && self.fetch(node).is_none() {
            return false;
        }
        let depth = self
            .work
            .range(..self.cursor)
            .filter(|work| work.takes_resource())
            .count();
        let work = &self.work[self.cursor];
        let psn = work.first.plus(work.sent);
        if (work.request.fence && depth > 0)
            || (work.takes_resource() && depth >= self.attributes.max_rd_atomic.into())
            || (work.request.verb == Verb::Local(Local::Invalidate) && self.cursor > 0)
            || self.oldest.plus(WINDOW).is_before(psn)
        {
            return false;
        }
        self.rewound = false;
        if work.packets > 0 {
            self.transmit(psn, node);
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

    fn transmit(&mut self, psn: Psn, node: &mut Node) {
        use Operation::*;
        let (work, mtu) = (&mut self.work[self.cursor], self.attributes.mtu);
        let (range, offset) = (work.request.range(), mtu.span(work.sent));
        let rest = range.part(offset, range.len - offset);
        let place = usize::from(offset > 0) + 2 * usize::from(rest.len <= mtu.bytes());
        let send = |only, last| ([SendFirst, SendMiddle, only, last][place], Extension::None);
        let reth = if offset == 0 {
            Extension::Rdma(range)
        } else {
            Extension::None
        };
        let write = |only, last| ([WriteFirst, WriteMiddle, only, last][place], reth);
        let ((operation, extension), immediate) = match work.request.verb {
            Verb::Send(Extra::None) => (send(SendOnly, SendLast), 0),
            Verb::Send(Extra::Immediate(data)) => {
                (send(SendOnlyImmediate, SendLastImmediate), data)
            }
            Verb::Send(Extra::Invalidate(key)) => {
                (send(SendOnlyInvalidate, SendLastInvalidate), key.0)
            }
            Verb::Write(None) => (write(WriteOnly, WriteLast), 0),
            Verb::Write(Some(data)) => (write(WriteOnlyImmediate, WriteLastImmediate), data),
            // Habit: a READ is one request, however long.
            Verb::Read => ((ReadRequest, Extension::Rdma(rest)), 0),
            Verb::Atomic(add @ Atomic::FetchAdd(_)) => {
                ((FetchAdd, Extension::Atomic(range, add)), 0)
            }
            Verb::Atomic(swap) => ((CompareSwap, Extension::Atomic(range, swap)), 0),
            Verb::AtomicWrite(value) => ((AtomicWrite, Extension::AtomicWrite(range, value)), 0),
            Verb::Flush(flush) => ((Flush, Extension::Flush(range, flush)), 0),
            verb => panic!("{verb:?} has no RC packet"),
        };
        let mut headers = headers(&self.attributes, operation, psn, extension);
        self.unrequested += 1;
        if operation.ends() || self.unrequested == PACKETS_PER_ACK {
            (headers.ack_request, self.unrequested) = (true, 0);
        }
        if operation.ends() && (operation.is_send() || operation.has_immediate()) {
            (headers.solicited, headers.immediate) = (work.request.solicited, immediate);
        }
        if operation.is_send() || operation.is_write() {
            let (index, len) = (work.index, rest.len.min(mtu.bytes()));
            node.transmit(&headers, Source::Request { index, offset, len })
                .unwrap();
            work.sent += 1;
        } else {
            node.transmit(&headers, Source::None).unwrap();
            (work.sent, work.restart) = (work.packets, psn);
        }
    }
}
