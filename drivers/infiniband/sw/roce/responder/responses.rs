// SPDX-License-Identifier: GPL-2.0

//! Sending the responses to READs and atomic operations, and replaying them (9.7.5.1.4).

use crate::invariant::{Exact, OrWarn};
use crate::resource::{Cursor, ResponderResource, Response};
use crate::wire::{Aeth, Extension, Headers, Operation, Syndrome};
use crate::{context::Context, Count, Fault, Host, Psn, Range, Source, CONFIG, MAX_WINDOW};

/// Whether all was sent; or the PSN of a READ response that cannot be, the READ's range, and why.
type AllSent = Result<bool, (Psn, Range, Fault)>;

/// A ring of [`ResponderResource`] entries in the host's storage. The newest has age 1.
#[derive(Debug, Default)]
pub(super) struct Responses {
    /// How many entries have ever been added.
    total: u64,
    /// The age of the oldest entry that has not been sent in full.
    unsent: usize,
    /// How many of the unsent entries are READs.
    unsent_reads: usize,
    /// What is left of the oldest of them, once it has been begun.
    cursor: Option<Cursor>,
    /// The age of the oldest entry that may have something to replay.
    replays: usize,
}

impl Responses {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.unsent == 0 && self.replays == 0
    }

    #[inline]
    pub(super) fn unsent(&self) -> usize {
        self.unsent
    }

    /// Whether memory may yet be read for a response, be it the first or a replay.
    #[inline]
    pub(super) fn may_read(&self) -> bool {
        self.unsent_reads > 0 || self.replays > 0
    }

    #[inline]
    fn entry<'a, H: Host>(&self, host: &'a mut H, age: usize) -> Option<&'a mut ResponderResource> {
        let ring = host.responder_resources();
        let position = (self.total as usize).wrapping_sub(age);
        ring.get_mut(position & ring.len().minus(1)).or_warn()
    }

    /// The PSN of the next response to send, if any is left.
    pub(super) fn first_unsent<H: Host>(&self, host: &mut H) -> Option<Psn> {
        if self.replays > 0 {
            let entry = self.entry(host, self.replays)?;
            return Some(entry.psn.plus(entry.replay.next));
        }
        if self.unsent == 0 {
            return None;
        }
        let sent = self.cursor.map_or(0, |cursor| cursor.next);
        Some(self.entry(host, self.unsent)?.psn.plus(sent))
    }

    /// Queues a response in place of the oldest, and returns how many PSNs it takes.
    pub(super) fn push<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        psn: Psn,
        new: Response,
    ) -> u32 {
        let capacity = cx.host.responder_resources().len();
        let Some(entry) = self.entry(cx.host, 0) else {
            return 1;
        };
        (entry.psn, entry.response, entry.replay) = (psn, new, Cursor::default());
        (self.total, self.unsent) = (self.total.plus(1), self.unsent.plus(1));
        if self.replays > 0 {
            self.replays = self.replays.plus(1).min(capacity);
        }
        if let Response::Read { .. } = new {
            self.unsent_reads = self.unsent_reads.plus(1);
        }
        entry.packets(cx.setup.mtu())
    }

    /// Schedules the response to a duplicate request, or drops one that matches none (o9-67).
    pub(super) fn replay<H: Host>(&mut self, cx: &mut Context<'_, H>, request: &Headers) {
        let (mtu, capacity) = (cx.setup.mtu(), cx.host.responder_resources().len());
        let found = (1..=self.total.min(capacity as u64) as usize).find_map(|age| {
            let entry = self.entry(cx.host, age)?;
            let cursor = entry.match_duplicate(request, mtu)?;
            Some((age, cursor, cursor.end == entry.packets(mtu)))
        });
        let Some((age, cursor, to_end)) = found else {
            return cx.host.count(Count::StaleRequest);
        };
        let sent_so_far = self.cursor.map_or(0, |first_time| first_time.next);
        if age < self.unsent || (age == self.unsent && cursor.start >= sent_so_far) {
            return;
        }
        // A requester that asks for this much again has no window of its own to back off with.
        if cursor.left() > CONFIG.max_burst {
            cx.pacer.slow_down();
        }
        if age == self.unsent && to_end {
            self.cursor = Some(cursor);
        } else if let Some(entry) = self.entry(cx.host, age) {
            (entry.replay, self.replays) = (cursor, self.replays.max(age));
        }
    }

    /// Sends what the pace and the budget allow, replays first (C9-110).
    pub(super) fn send<H: Host>(&mut self, cx: &mut Context<'_, H>, ack: Syndrome) -> AllSent {
        while self.replays > 0 {
            let entry = (self.entry(cx.host, self.replays).copied()).unwrap_or_default();
            let mut cursor = entry.replay;
            let result = send_response(cx, &entry, &mut cursor, ack);
            (entry.replay.next..cursor.next).for_each(|_| cx.host.count(Count::ResentResponse));
            // No NAK (C9-115): the peer may have had the first response, and let the memory go.
            let stale = result.is_err_and(|(_, _, fault)| !fault.would_block());
            if let Some(entry) = self.entry(cx.host, self.replays) {
                entry.replay = if stale { Cursor::default() } else { cursor };
            }
            if stale {
                cx.host.count(Count::StaleRequest);
            } else if !result? {
                return Ok(false);
            }
            self.replays = self.replays.minus(1);
        }
        while self.unsent > 0 {
            let entry = (self.entry(cx.host, self.unsent).copied()).unwrap_or_default();
            let whole = Cursor::new(0, entry.packets(cx.setup.mtu()));
            if !send_response(cx, &entry, self.cursor.get_or_insert(whole), ack)? {
                return Ok(false);
            }
            (self.cursor, self.unsent) = (None, self.unsent.minus(1));
            if let Response::Read { .. } = entry.response {
                self.unsent_reads = self.unsent_reads.minus(1);
            }
        }
        Ok(true)
    }
}

/// Sends as much of what `cursor` has left as it may.
fn send_response<H: Host>(
    cx: &mut Context<'_, H>,
    entry: &ResponderResource,
    cursor: &mut Cursor,
    ack: Syndrome,
) -> AllSent {
    let mtu = cx.setup.mtu();
    // No requester's window governs a response of this length.
    let is_long = cursor.end.minus(cursor.start) > MAX_WINDOW;
    let mut burst = 0;
    while cursor.left() > 0 {
        if burst == 0 {
            burst = cursor.left().min(cx.pacer.allowance(cx.now));
            if burst == 0 || (is_long && cx.pacer.must_wait(cx.now, cx.host)) || !cx.spend(burst) {
                return Ok(false);
            }
            cx.pacer.sent(cx.now, burst);
        }
        let (range, aeth) = match entry.response {
            Response::None => break,
            Response::Read { range, msn } => (range, Extension::Ack(Aeth::new(ack, msn))),
            Response::Atomic { original, msn } => (
                Range::default(),
                Extension::AtomicAck(Aeth::new(ack, msn), original),
            ),
        };
        let middles = burst.min(cursor.left().minus(1));
        let (operation, extension, count) = match (cursor.next == cursor.start, middles == 0) {
            _ if matches!(aeth, Extension::AtomicAck(..)) => {
                (Operation::AtomicAcknowledge, aeth, 1)
            }
            (true, true) => (Operation::ReadResponseOnly, aeth, 1),
            (true, false) => (Operation::ReadResponseFirst, aeth, 1),
            (false, false) => (Operation::ReadResponseMiddle, Extension::None, middles),
            (false, true) => (Operation::ReadResponseLast, aeth, 1),
        };
        let headers = cx.headers(operation, entry.psn.plus(cursor.next), extension);
        let offset = mtu.span(cursor.next);
        let piece = range.part(offset, range.len.minus(offset).min(mtu.bytes()));
        if piece.len == 0 {
            cx.transmit_empty(&headers);
        } else if let Err(unsent) = cx.host.transmit(&headers, Source::Remote(piece), count) {
            cursor.next = cursor.next.plus(unsent.sent);
            return Err((entry.psn.plus(cursor.next), range, unsent.fault));
        }
        (cursor.next, burst) = (cursor.next.plus(count), burst.minus(count));
    }
    Ok(true)
}
