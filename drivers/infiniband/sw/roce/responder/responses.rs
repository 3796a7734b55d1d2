// SPDX-License-Identifier: GPL-2.0

//! Sending the responses to READs and atomic operations, and replaying them (9.7.5.1.4).

use super::Place;
use crate::context::Context;
use crate::invariant::{Exact, OrWarn};
use crate::resource::{Cursor, ResponderResource, Response};
use crate::wire::{Aeth, Extension, Headers, Operation, Syndrome};
use crate::{Count, Fault, Host, Psn, Range, Source, MAX_WINDOW};

/// A READ whose memory could not be read.
#[derive(Clone, Copy)]
pub(super) struct FailedRead {
    /// The first response that was not sent.
    pub(super) place: Place,
    /// All that the READ asked for.
    pub(super) range: Range,
    pub(super) fault: Fault,
}

/// What a duplicate request asks for again.
struct Duplicate {
    /// The age of the original's entry.
    age: usize,
    packets: Cursor,
    /// The packets run to the end of the original.
    reaches_end: bool,
}

/// The state of the ring of [`ResponderResource`] entries that the host stores.
///
/// An entry is named by its age. The newest has age 1, so an age of 0 stands for no entry.
#[derive(Debug, Default)]
pub(super) struct Responses {
    /// How many entries have ever been added.
    total: u64,
    /// How many entries have not been sent in full. They are the newest, so this is also the age
    /// of the one to send next.
    unsent: usize,
    /// How many of the unsent entries are READs.
    unsent_reads: usize,
    /// What is left of the oldest unsent entry, once it has been begun.
    cursor: Option<Cursor>,
    /// The age of the oldest entry that may have something to replay.
    oldest_replay: usize,
}

impl Responses {
    /// Whether there is nothing to send or to replay.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.unsent == 0 && self.oldest_replay == 0
    }

    /// How many requests have yet to be answered in full for the first time.
    #[inline]
    pub(super) fn unsent(&self) -> usize {
        self.unsent
    }

    /// Whether memory may yet be read for a response, be it the first or a replay.
    #[inline]
    pub(super) fn may_read_memory(&self) -> bool {
        self.unsent_reads > 0 || self.oldest_replay > 0
    }

    /// The entry of this `age`. Age 0 gives the place where the next one will be stored.
    #[inline]
    fn entry<'a, H: Host>(&self, host: &'a mut H, age: usize) -> Option<&'a mut ResponderResource> {
        let ring = host.responder_resources();
        let position = (self.total as usize).wrapping_sub(age);
        // The ring's length is a power of two.
        ring.get_mut(position & ring.len().minus(1)).or_warn()
    }

    /// A copy of the entry of this `age`, which leaves the host free to send.
    #[inline]
    fn copy_entry<H: Host>(&self, host: &mut H, age: usize) -> ResponderResource {
        self.entry(host, age).copied().unwrap_or_default()
    }

    /// How many packets of the oldest unsent entry have gone.
    fn packets_sent(&self) -> u32 {
        self.cursor.map_or(0, |cursor| cursor.next)
    }

    /// The place of the next response to send or to replay, if there is one.
    pub(super) fn first_unsent<H: Host>(&self, host: &mut H) -> Option<Place> {
        if self.oldest_replay > 0 {
            let entry = self.entry(host, self.oldest_replay)?;
            return Some(place_of(entry, entry.replay.next));
        }
        if self.unsent == 0 {
            return None;
        }
        let entry = self.entry(host, self.unsent)?;
        Some(place_of(entry, self.packets_sent()))
    }

    /// Queues the response to the request with `psn`, and returns how many PSNs it takes.
    ///
    /// It takes the place of the oldest entry, which can then no longer be replayed.
    pub(super) fn push<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        psn: Psn,
        response: Response,
    ) -> u32 {
        let capacity = cx.host.responder_resources().len();
        let Some(entry) = self.entry(cx.host, 0) else {
            return 1;
        };
        *entry = ResponderResource {
            psn,
            response,
            replay: Cursor::default(),
        };
        // Every other entry has just aged by one.
        self.total = self.total.plus(1);
        self.unsent = self.unsent.plus(1);
        if self.oldest_replay > 0 {
            self.oldest_replay = self.oldest_replay.plus(1).min(capacity);
        }
        if let Response::Read { .. } = response {
            self.unsent_reads = self.unsent_reads.plus(1);
        }
        entry.packets(cx.setup.mtu())
    }

    /// Queues the response to a duplicate request, or drops one that matches no entry (o9-67).
    pub(super) fn replay<H: Host>(&mut self, cx: &mut Context<'_, H>, request: &Headers) {
        let Some(duplicate) = self.find_original(cx, request) else {
            cx.host.count(Count::StaleRequest);
            return;
        };
        let is_being_sent = duplicate.age == self.unsent;
        let will_be_sent_anyway = duplicate.age < self.unsent
            || (is_being_sent && duplicate.packets.start >= self.packets_sent());
        if will_be_sent_anyway {
            return;
        }
        // A requester that asks for this much again has no congestion window, so we must slow down.
        if duplicate.packets.left() > cx.config().max_burst {
            cx.pacer.slow_down(cx.host.config());
        }
        if is_being_sent && duplicate.reaches_end {
            // Going back in the first transmission covers both.
            self.cursor = Some(duplicate.packets);
        } else if let Some(entry) = self.entry(cx.host, duplicate.age) {
            entry.replay = duplicate.packets;
            self.oldest_replay = self.oldest_replay.max(duplicate.age);
        }
    }

    /// Forgets all that duplicate requests have asked for.
    pub(super) fn cancel_replays<H: Host>(&mut self, host: &mut H) {
        for age in 1..=self.oldest_replay {
            if let Some(entry) = self.entry(host, age) {
                entry.replay = Cursor::default();
            }
        }
        self.oldest_replay = 0;
    }

    /// Looks for the entry that a duplicate `request` repeats, from the newest on.
    fn find_original<H: Host>(
        &self,
        cx: &mut Context<'_, H>,
        request: &Headers,
    ) -> Option<Duplicate> {
        let mtu = cx.setup.mtu();
        let capacity = cx.host.responder_resources().len();
        let stored = self.total.min(capacity as u64) as usize;
        for age in 1..=stored {
            let entry = self.entry(cx.host, age)?;
            if let Some(packets) = entry.match_duplicate(request, mtu) {
                return Some(Duplicate {
                    age,
                    packets,
                    reaches_end: packets.end == entry.packets(mtu),
                });
            }
        }
        None
    }

    /// Sends what the pacer and the budget allow, and returns whether that was everything.
    ///
    /// Replays go first (C9-110). `ack` is the syndrome for the responses that carry one.
    pub(super) fn send<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        ack: Syndrome,
    ) -> Result<bool, FailedRead> {
        while self.oldest_replay > 0 {
            if !self.send_oldest_replay(cx, ack)? {
                return Ok(false);
            }
            self.oldest_replay = self.oldest_replay.minus(1);
        }
        while self.unsent > 0 {
            let entry = self.copy_entry(cx.host, self.unsent);
            let whole = Cursor::new(0, entry.packets(cx.setup.mtu()));
            let cursor = self.cursor.get_or_insert(whole);
            if !send_response(cx, &entry, cursor, ack)? {
                return Ok(false);
            }
            self.cursor = None;
            self.unsent = self.unsent.minus(1);
            if let Response::Read { .. } = entry.response {
                self.unsent_reads = self.unsent_reads.minus(1);
            }
        }
        Ok(true)
    }

    /// Sends what it may of the oldest replay, and returns whether nothing is left of it.
    fn send_oldest_replay<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        ack: Syndrome,
    ) -> Result<bool, FailedRead> {
        let entry = self.copy_entry(cx.host, self.oldest_replay);
        let mut cursor = entry.replay;
        let mut result = send_response(cx, &entry, &mut cursor, ack);
        for _ in entry.replay.next..cursor.next {
            cx.host.count(Count::ResentResponse);
        }
        if result.is_err_and(|read| !read.fault.would_block()) {
            // This gets no NAK (C9-115). The first response may have arrived after all, and the
            // application may since have deregistered the memory.
            cx.host.count(Count::StaleRequest);
            cursor = Cursor::default();
            result = Ok(true);
        }
        if let Some(entry) = self.entry(cx.host, self.oldest_replay) {
            entry.replay = cursor;
        }
        result
    }
}

/// The place of the response of `entry` that has `packets` others before it.
fn place_of(entry: &ResponderResource, packets: u32) -> Place {
    let msn = match entry.response {
        Response::Read { msn, .. } | Response::Atomic { msn, .. } => msn.wrapping_sub(1),
        Response::None => 0,
    };
    Place {
        psn: entry.psn.plus(packets),
        msn,
    }
}

/// Sends the packets of `entry` that `cursor` has left, as far as the pacer and the budget allow.
///
/// Returns whether all have gone.
fn send_response<H: Host>(
    cx: &mut Context<'_, H>,
    entry: &ResponderResource,
    cursor: &mut Cursor,
    ack: Syndrome,
) -> Result<bool, FailedRead> {
    let mut burst = 0;
    while cursor.left() > 0 {
        if burst == 0 {
            burst = begin_burst(cx, cursor);
            if burst == 0 {
                return Ok(false);
            }
        }
        let psn = entry.psn.plus(cursor.next);
        let sent = match entry.response {
            Response::None => break,
            Response::Atomic { original, msn } => {
                let aeth = Extension::AtomicAck(Aeth::new(ack, msn), original);
                cx.transmit_empty(&cx.headers(Operation::AtomicAcknowledge, psn, aeth));
                1
            }
            Response::Read { range, msn } => {
                let headers = read_response_headers(cx, psn, cursor, Aeth::new(ack, msn));
                // All the MIDDLE packets of a burst go to the host as one batch.
                let count = if headers.operation.is_middle() {
                    burst.min(cursor.left().minus(1))
                } else {
                    1
                };
                let mtu = cx.setup.mtu();
                let offset = mtu.span(cursor.next);
                let piece = range.part(offset, range.len.minus(offset).min(mtu.bytes()));
                if piece.len == 0 {
                    cx.transmit_empty(&headers);
                } else if let Err(unsent) = cx.host.transmit(&headers, Source::Remote(piece), count)
                {
                    cursor.next = cursor.next.plus(unsent.sent);
                    return Err(FailedRead {
                        place: place_of(entry, cursor.next),
                        range,
                        fault: unsent.fault,
                    });
                }
                count
            }
        };
        cursor.next = cursor.next.plus(sent);
        burst = burst.minus(sent);
    }
    Ok(true)
}

/// Charges the next burst of `cursor` to the pacer and the budget, and returns its length.
///
/// That is 0 if the burst has to wait.
#[inline]
fn begin_burst<H: Host>(cx: &mut Context<'_, H>, cursor: &Cursor) -> u32 {
    let allowance = cx.pacer.allowance(cx.now, cx.host.config());
    let burst = cursor.left().min(allowance);
    if burst == 0 {
        return 0;
    }
    // No requester's window holds back a response this long, so it could overflow the host's queue.
    let is_long = cursor.end.minus(cursor.start) > MAX_WINDOW;
    if (is_long && cx.pacer.must_wait(cx.now, cx.host)) || !cx.try_spend(burst) {
        return 0;
    }
    cx.pacer.on_send(cx.now, burst, cx.host.config());
    burst
}

/// The headers of the READ response that `cursor` is at. All but a MIDDLE packet carry `aeth`.
#[inline]
fn read_response_headers<H: Host>(
    cx: &Context<'_, H>,
    psn: Psn,
    cursor: &Cursor,
    aeth: Aeth,
) -> Headers {
    let is_first = cursor.next == cursor.start;
    let is_last = cursor.left() == 1;
    let operation = if is_first && is_last {
        Operation::ReadResponseOnly
    } else if is_first {
        Operation::ReadResponseFirst
    } else if is_last {
        Operation::ReadResponseLast
    } else {
        return cx.headers(Operation::ReadResponseMiddle, psn, Extension::None);
    };
    cx.headers(operation, psn, Extension::Ack(aeth))
}
