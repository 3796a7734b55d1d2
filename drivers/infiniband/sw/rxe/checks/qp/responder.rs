// SPDX-License-Identifier: GPL-2.0

//! Checks on receives and on the peer's requests, and WRITEs that land out of order.
//!
//! Under relaxed ordering, the start of one WRITE is kept back while the rest of it, and later
//! WRITEs to such regions, go ahead. It lands before anything could show that it has arrived: an
//! ACK, a completion, or another kind of request.

use super::super::delays::{late_bytes, Delays};
use super::super::reads::Buffer;
use super::{Check, Checker, KeyKind, Mistake};
use crate::link::Batch;
use kernel::prelude::*;
use rdma::span::{self, Target};
use roce::invariant::Exact;
use roce::wire::{Headers, Operation};
use roce::{Cause, Nanos, Packet, Progress, Psn, QpType, Range, Source, Status, Violation};

#[derive(Default)]
pub(super) struct Arrivals {
    /// How many batches of request packets have come.
    pub(super) requests: u32,
    /// The length of the last one's payload.
    len: u32,
    /// The READs and atomic operations since the last response, and the PSN of the latest.
    unanswered: (u32, Option<Psn>),
    /// The packet at hand begins or ends a WRITE, and has no immediate data.
    may_be_late: bool,
    /// Where `late_bytes` belong, and when they land.
    late: Option<(Range, Nanos)>,
    late_bytes: KVec<u8>,
    delays: Delays,
}

impl Arrivals {
    pub(super) fn reset(&mut self) {
        self.unanswered = (0, None);
    }
}

fn buffer(range: Range) -> Buffer {
    Buffer {
        key: range.rkey.0,
        address: range.address,
        len: range.len,
    }
}

impl Checker<'_> {
    /// `packet` is about to be received by a transport that expects the request `expected`.
    pub(crate) fn receiving(&mut self, packet: &Packet<Batch<'_>>, expected: Psn) {
        use Operation::*;
        let (Headers { operation, psn, .. }, it) = (packet.headers, &mut self.checks.arrivals);
        if operation.is_response() {
            return;
        }
        (it.requests, it.len) = (it.requests.wrapping_add(1), packet.len);
        it.may_be_late = matches!(operation, WriteFirst | WriteLast | WriteOnly);
        if it.may_be_late || operation == WriteMiddle {
            return;
        }
        let is_new = psn == expected && Some(psn) != it.unanswered.1;
        if is_new && matches!(operation, ReadRequest | CompareSwap | FetchAdd) {
            it.unanswered = (it.unanswered.0.saturating_add(1), Some(psn));
            self.check_unanswered();
        }
        self.land_late_bytes();
    }

    /// Whether it is for this side to report the peer's mistakes, since the peer will not.
    fn speaks_for_peer(&self) -> bool {
        self.checks.listing.is_some() && self.ask_peer(|_| ()).is_none()
    }

    fn check_unanswered(&mut self) {
        let limit = self.checks.attributes.map_or(0, |it| it.max_dest_rd_atomic);
        let is_beyond = self.checks.arrivals.unanswered.0 > limit.into();
        if is_beyond && self.link.qp_type == QpType::Rc && self.speaks_for_peer() {
            self.report(None, Mistake::PeerSentTooManyReads { limit });
        }
    }

    /// `count` packets are about to be sent.
    pub(crate) fn transmitting(&mut self, headers: &Headers, source: Source, count: u32) {
        if let Source::Request { index, offset, len } = source {
            self.sending(index, offset.plus(len.times(count)));
        } else if headers.operation.is_response() {
            self.checks.arrivals.unanswered.0 = 0;
            self.land_late_bytes();
        }
    }

    /// `payload` is about to be written to `range`. Returns how much of its start is kept back.
    pub(crate) fn placing(&mut self, range: Range, payload: &Batch<'_>) -> u32 {
        let is_relaxed = self.has(Check::RelaxedOrdering) && self.memory.is_relaxed(range);
        let it = &mut self.checks.arrivals;
        if let Some((late, _)) = it.late {
            if !is_relaxed || buffer(late).overlaps(&buffer(range)) {
                self.land_late_bytes();
            }
            return 0;
        }
        let len = late_bytes(range.address, range.len);
        let mut keep = || {
            let (until, bytes) = (it.delays.next(self.now)?, &mut it.late_bytes);
            (bytes.resize(len as usize, 0, GFP_ATOMIC | __GFP_NOWARN)).ok()?;
            payload.copy_to(0, Target::from(&mut bytes[..])).ok()?;
            Some((range.part(0, len), until))
        };
        it.late = (is_relaxed && it.may_be_late).then(&mut keep).flatten();
        it.late.map_or(0, |_| len)
    }

    pub(super) fn land_late_bytes(&mut self) {
        let it = &mut self.checks.arrivals;
        if let Some((range, _)) = it.late.take() {
            // They were allowed when they came. A region that has gone since needs none.
            let _ = self.memory.write(range, true, |at, mut target| {
                target.copy_from(span::Source::from(&it.late_bytes[..]).slice(at, usize::MAX));
                Ok(())
            });
        }
    }

    /// Stands in for an advance of the transport that would acknowledge what has not landed.
    pub(crate) fn pause(&mut self) -> Option<Progress> {
        let it = &mut self.checks.arrivals;
        it.may_be_late = false;
        let until = (it.late.map(|(_, until)| until)).filter(|&until| until > self.now);
        if until.is_none() {
            self.land_late_bytes();
        }
        until.map(|_| Progress {
            deadline: until,
            ..Progress::default()
        })
    }

    /// The current receive is about to complete.
    pub(crate) fn completing_receive(&mut self, status: Status) {
        let (queues, id) = (self.queues, self.queues.receive_id());
        self.check_room(id, queues.receive_cq.occupancy());
        if let (Status::LocalProtection, Ok(sges)) = (status, queues.receive_sges()) {
            self.check_lkeys(id, sges);
        }
    }

    /// The last packet has been dropped, since the current receive is too short for it.
    pub(crate) fn receive_too_short(&mut self) {
        let (len, room) = (self.checks.arrivals.len, self.queues.receive_sges());
        let room = room.map_or(0, |sges| sges.total());
        // Anybody may send a datagram that is too long by more.
        if self.link.is_datagram() && len <= room {
            self.report(
                Some(self.queues.receive_id()),
                Mistake::NoGrhRoom { len, room },
            );
        }
    }

    /// The QP is failing.
    pub(crate) fn failed(&mut self, cause: &Cause) {
        self.checks.has_failed = true;
        self.land_late_bytes();
        if let Cause::Request {
            violation: Violation::Access(Range { rkey, .. }, _),
            ..
        } = *cause
        {
            if self.memory.keys().kind_of(rkey.0) == KeyKind::LkeyOnly && self.speaks_for_peer() {
                self.report(None, Mistake::PeerUsedLkey(rkey.0));
            }
        }
    }
}
