// SPDX-License-Identifier: GPL-2.0

//! The half of a QP that sends requests and completes them.
//!
//! ```text
//! requests:  head ............................. current ... fetched
//! PSNs:      unacked ....... executed ......... next
//!                   awaiting          in flight
//!                   READ data
//! ```
//!
//! There are never more than [`MAX_WINDOW`](crate::MAX_WINDOW) PSNs from `unacked` to `next`: a
//! long READ goes out as several READ requests.

mod packets;
mod recovery;
mod rereads;
mod responses;
mod retransmit;
mod send;
mod stall;
mod timer;
mod window;

pub use stall::{Stall, Wait};

use crate::context::{sooner, Context, Stop};
use crate::invariant::{Exact, OrWarn};
use crate::reorder::{Gap, ReorderSet};
use crate::wire::{Extension, Operation};
use crate::{psn::PsnSet, Cause, Count, Host, Nanos, Psn, QpType};
use crate::{Range, SendSlot, Status, WrOpcode};

#[derive(Debug, Default)]
pub(crate) struct Requester {
    /// The oldest request that has not completed.
    head: u32,
    /// The request that the next new packet belongs to.
    current: u32,
    /// Some of `current` has been sent.
    begun: bool,
    /// The first request that has not been fetched.
    fetched: u32,
    /// A request that completes in error as soon as all before it have completed.
    failed: Option<(u32, Cause)>,

    /// The oldest PSN that still needs an ACK or a response.
    pub(crate) unacked: Psn,
    /// The peer is known to have executed everything before this PSN.
    executed: Psn,
    pub(crate) next: Psn,
    /// The last PSN of each outstanding request that counts against `max_rd_atomic`.
    response_ends: PsnSet,
    /// How many READs and atomic operations have begun and not completed.
    rd_atomics: u32,
    /// Responses beyond `unacked`.
    reordered: ReorderSet<true>,
    gap: Gap,

    /// How many more receives the peer has, if it says.
    credits: Option<u32>,
    /// How many outstanding requests need a receive.
    receives_needed: u32,
    /// How many packets have gone since one asked for an ACK.
    since_ack_request: u32,
    /// A request that leaves before this time follows the last closely enough to share an ACK.
    share_ack_until: Nanos,
    /// An ACK that was asked for after its packets had left is expected before this time.
    late_ack_until: Nanos,
    /// This QP invalidates keys, which waits for the ACK of everything before.
    invalidates: bool,
    pub(crate) window: window::Window,
    pub(crate) timer: timer::Timer,
    recovery: recovery::Recovery,
    resend: Option<retransmit::Resend>,
    rereads: rereads::Rereads,
    /// `unacked` has moved since the host last confirmed the neighbour.
    progressed: bool,
    /// When `unacked` last moved, or a request found the queue empty.
    progress_at: Nanos,
}

impl Requester {
    pub(crate) fn start(&mut self, psn: Psn) {
        (self.unacked, self.executed, self.next) = (psn, psn, psn);
        self.window = window::Window::default();
    }

    /// Whether some request has begun and not completed.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.head != self.current || self.begun
    }

    #[inline]
    pub(crate) fn in_flight(&self) -> u32 {
        self.next.since(self.unacked)
    }

    /// Does what is due for the packets in flight.
    pub(crate) fn advance<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<(), Stop> {
        if self.in_flight() > 0 {
            self.place_reordered(cx)?;
            self.recover(cx)?;
        }
        if core::mem::take(&mut self.progressed) {
            cx.host.confirm_neighbour();
        }
        Ok(())
    }

    /// When there is next something to do, given the QP's timeout code.
    #[inline]
    pub(crate) fn deadline(&self, timeout: u8) -> Option<Nanos> {
        let expiry = self.timer.deadline(timeout)?;
        (self.recovery.rnr_wait_end()).or_else(|| sooner(Some(expiry), self.gap.deadline()))
    }

    /// Asks for the ACK of packets that left without asking, and says whether one is on its way.
    pub(crate) fn collect_ack<H: Host>(&mut self, cx: &mut Context<'_, H>) -> bool {
        if self.in_flight() == 0 || self.recovery.rnr_wait_end().is_some() {
            return false;
        }
        if self.since_ack_request > 0 {
            self.request_ack(cx);
        }
        cx.now < self.late_ack_until
    }

    /// Draws an ACK for all that has arrived, with an empty duplicate WRITE.
    ///
    /// It reads no buffer. A program that has had an answer may have freed those of its requests.
    fn request_ack<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        let nothing = Extension::Rdma(Range::default());
        let mut write = cx.headers(Operation::WriteOnly, self.unacked.previous(), nothing);
        write.ack_request = true;
        cx.transmit_empty(&write);
        self.since_ack_request = 0;
        self.late_ack_until = cx.now.plus(self.timer.long_silence());
    }

    /// A router marked a packet, or the host's own queue dropped one.
    pub(crate) fn congested(&mut self) {
        self.window.congested(self.next);
    }

    /// The host's own queue dropped packets, which may have been the last for a while.
    pub(crate) fn dropped(&mut self, now: Nanos) {
        self.congested();
        self.timer.saw_loss(now);
        // The wait for a probe is no part of the round trip.
        self.timer.time_instead(now, None);
    }

    pub(crate) fn path_changed(&mut self) {
        self.recovery.path_changed |= self.in_flight() > 0;
    }

    /// Moves `unacked` over what the peer has executed, and completes what that finishes.
    fn complete_executed<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        while self.is_busy() && !self.has_failed(self.head) {
            let Some(slot) = cx.host.slot(self.head).or_warn() else {
                return;
            };
            let (left, opcode) = (slot.left(self.unacked), slot.request.opcode);
            if left > 0 {
                let executed = self.executed.since(self.unacked).min(left);
                if executed == 0 || opcode.is_rd_atomic() {
                    return;
                }
                self.reordered.skip(cx.host, self.unacked, executed);
                self.acked(cx, executed);
                if executed < left {
                    return;
                }
            }
            if opcode.needs_receive() {
                self.receives_needed = self.receives_needed.minus(1);
            } else if opcode.is_rd_atomic() {
                self.rd_atomics = self.rd_atomics.minus(1);
            }
            if matches!(opcode, WrOpcode::Send(_) | WrOpcode::Datagram { .. }) {
                cx.host.count(Count::Sends);
            }
            cx.host.complete_send(self.head, Status::Success);
            self.head = self.head.wrapping_add(1);
        }
    }

    /// Moves `unacked` on by `packets`, all of one request.
    #[inline(always)]
    fn acked<H: Host>(&mut self, cx: &Context<'_, H>, packets: u32) {
        (self.unacked, self.progress_at) = (self.unacked.plus(packets), cx.now);
        if cx.setup.kind == QpType::Rc {
            self.response_ends.remove(self.unacked.previous());
            self.gap.close();
            self.window.acked(packets, self.unacked);
            self.timer.acked(cx.now, self.unacked, self.next);
            self.recovery.acked(self.unacked);
            self.resend.take_if(|r| !self.unacked.is_before(r.end));
            self.rereads.acked(self.unacked);
            self.progressed = true;
        }
    }

    /// The request that takes `psn`, which is in flight, searching from request `from`.
    fn locate<H: Host>(&self, host: &mut H, psn: Psn, from: u32) -> Option<(u32, SendSlot)> {
        let sent = self.current.wrapping_sub(self.head);
        // `from` may have completed.
        let skipped = Some(from.wrapping_sub(self.head)).filter(|&skipped| skipped <= sent);
        let found = (skipped.unwrap_or(0)..sent.plus(self.begun.into())).find_map(|step| {
            let index = self.head.wrapping_add(step);
            let slot = host.slot(index)?;
            (slot.left(psn) > 0).then_some((index, *slot))
        });
        found.or_warn()
    }

    /// Whether request `index`, which has not completed, is or follows one that has failed.
    #[inline]
    fn has_failed(&self, index: u32) -> bool {
        let position = |index: u32| index.wrapping_sub(self.head);
        matches!(self.failed, Some((failed, _)) if position(failed) <= position(index))
    }

    /// Fails request `index` in its turn, unless an earlier one has failed.
    #[cold]
    fn fail(&mut self, index: u32, cause: Cause) {
        if !self.has_failed(index) {
            self.failed = Some((index, cause));
        }
    }

    /// Gives up all outstanding work. The given request, by default the oldest, reports the cause.
    pub(crate) fn abort<H: Host>(&mut self, host: &mut H, error: Option<(Option<u32>, Cause)>) {
        let error = error.filter(|_| self.head != self.fetched);
        self.failed = error.map(|(index, cause)| (index.unwrap_or(self.head), cause));
        (self.unacked, self.executed) = (self.next, self.next);
        (self.receives_needed, self.rd_atomics) = (0, 0);
        self.reordered.clear(host);
    }

    /// Completes what is posted with errors, after [`Requester::abort`].
    pub(crate) fn flush<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        while cx.spend(1) {
            if self.head == self.fetched {
                match cx.host.fetch(self.head) {
                    None => return,
                    Some(_) => self.fetched = self.fetched.wrapping_add(1),
                }
            }
            let failed = self.failed.take_if(|(index, _)| *index == self.head);
            let status = failed.map_or(Status::Flushed, |(_, cause)| cause.send_status());
            cx.host.complete_send(self.head, status);
            self.head = self.head.wrapping_add(1);
            (self.current, self.begun) = (self.head, false);
        }
    }
}
