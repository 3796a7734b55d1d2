// SPDX-License-Identifier: GPL-2.0

//! Responder resources: what it takes to answer a READ or an atomic operation, or its duplicate.

use crate::invariant::Exact;
use crate::wire::{Extension, Headers};
use crate::{Mtu, Psn, Range};

/// How many [`ResponderResource`] entries an RC QP needs.
pub fn responder_resources(max_dest_rd_atomic: u8) -> usize {
    usize::from(max_dest_rd_atomic).next_power_of_two()
}

/// What a response carries.
///
/// `msn` is the MSN as it was just after the request, however late the response leaves (C9-148).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Response {
    /// The resource has not been used.
    #[default]
    None,
    /// The value that an atomic operation found. It is never executed again (o9-66).
    Atomic { original: u64, msn: u32 },
    /// A READ. Its memory is read each time a packet is sent (C9-107).
    Read { range: Range, msn: u32 },
}

/// A place in sending the packets of a response from `start` up to `end`, counted from 0.
///
/// They go out as FIRST to LAST, even if they are only a part of the original response.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    pub(crate) start: u32,
    pub(crate) next: u32,
    pub(crate) end: u32,
}

impl Cursor {
    #[inline]
    pub(crate) fn new(start: u32, packets: u32) -> Self {
        Self {
            start,
            next: start,
            end: start.plus(packets),
        }
    }

    /// How many packets are still to be sent.
    #[inline]
    pub(crate) fn left(&self) -> u32 {
        self.end.minus(self.next)
    }
}

/// The responder's record of one READ or atomic operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResponderResource {
    /// The PSN of the request, and so of the first response.
    pub(crate) psn: Psn,
    pub(crate) response: Response,
    /// What a duplicate request has asked for again.
    pub(crate) replay: Cursor,
}

impl ResponderResource {
    /// How many packets the response has.
    #[inline]
    pub(crate) fn packets(&self, mtu: Mtu) -> u32 {
        match self.response {
            Response::None => 0,
            Response::Atomic { .. } => 1,
            Response::Read { range, .. } => mtu.packets(range.len),
        }
    }

    /// The packets that `request` asks for, if it duplicates all or part of the original.
    pub(crate) fn match_duplicate(&self, request: &Headers, mtu: Mtu) -> Option<Cursor> {
        let start = request.psn.since(self.psn);
        if start >= self.packets(mtu) {
            return None;
        }
        match (self.response, request.extension) {
            (Response::Read { range: whole, .. }, Extension::Rdma(part)) => {
                let offset = mtu.span(start);
                let rest = whole.len.minus(offset);
                let packets = mtu.packets(part.len);
                // It must ask for whole packets of the original, of which only the last is short.
                let has_right_len = part.len == rest.min(mtu.span(packets));
                // The key and the address of an empty READ mean nothing.
                let has_right_place = rest == 0 || part == whole.part(offset, part.len);
                (has_right_len && has_right_place).then(|| Cursor::new(start, packets))
            }
            (Response::Atomic { .. }, Extension::Atomic(..)) => Some(Cursor::new(start, 1)),
            _ => None,
        }
    }
}
