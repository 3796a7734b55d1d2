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
mod probes;
mod recovery;
mod rereads;
mod responses;
mod retransmit;
mod send;
mod stall;
mod timer;
mod window;

pub use stall::{Stall, Wait};
pub use timer::timeout_nanos;

use crate::context::{sooner, Context, FailedSend, Stop};
use crate::invariant::{self, Exact, OrWarn};
use crate::psn::PsnSet;
use crate::reorder::{Gap, KeptResponses};
use crate::{Cause, Config, Count, Host, Nanos, Psn, QpType, SendSlot, Status, WrOpcode};

/// A send request that has been fetched and has not completed.
#[derive(Clone, Copy)]
struct Outstanding {
    index: u32,
    slot: SendSlot,
}

#[derive(Debug, Default)]
pub(crate) struct Requester {
    /// The oldest request that has not completed.
    head: u32,
    /// The request that the next new packet belongs to.
    current: u32,
    /// Some packets of the current request have been sent, but not all.
    is_mid_request: bool,
    /// The first request that has not been fetched from the send queue.
    fetched: u32,
    /// A request that completes in error as soon as all before it have completed.
    failed: Option<FailedSend>,

    /// The oldest PSN that still needs an ACK or a response.
    pub(crate) unacked: Psn,
    /// The peer is known to have executed everything before this PSN.
    executed: Psn,
    /// The PSN of the next new packet.
    pub(crate) next: Psn,
    /// The last PSN of each outstanding request packet that counts against `max_rd_atomic`.
    response_ends: PsnSet,
    /// How many READs and atomic operations have begun and not completed.
    rd_atomics: u32,
    /// The responses that have arrived while an earlier one is missing.
    kept: KeptResponses,
    /// Decides when that missing response counts as lost.
    gap: Gap,

    /// How many more receives the peer has posted, unless its ACKs give no such number.
    credits: Option<u32>,
    /// How many outstanding requests use up one of the peer's receives.
    receives_needed: u32,
    /// How many packets have been sent since the last one that asked for an ACK.
    since_ack_request: u32,
    /// A request that leaves before this time is part of a stream, and need not ask for an ACK.
    share_ack_until: Nanos,
    /// How long to expect the latest ACK that was asked for on behalf of unsignaled requests.
    late_ack_until: Nanos,
    /// This QP has had a local invalidate. Those wait until all earlier requests are acknowledged,
    /// so from then on every request asks for an ACK.
    has_invalidated: bool,
    pub(crate) window: window::Window,
    pub(crate) timer: timer::Timer,
    recovery: recovery::Recovery,
    resend: Option<retransmit::Resend>,
    rereads: rereads::Rereads,
    /// Something has been acknowledged since the host was last told that the next hop works.
    has_progressed: bool,
    /// When something was last acknowledged, or a request was fetched with none outstanding.
    progress_at: Nanos,
}

impl Requester {
    /// The QP is entering RTS, and its first packet will have `psn`.
    pub(crate) fn start(&mut self, psn: Psn, config: &Config) {
        self.unacked = psn;
        self.executed = psn;
        self.next = psn;
        self.window = window::Window::new(config);
    }

    /// Whether some request has begun and not completed.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.head != self.current || self.is_mid_request
    }

    /// How many PSNs await an ACK or a response.
    #[inline]
    pub(crate) fn in_flight(&self) -> u32 {
        self.next.since(self.unacked)
    }

    /// Places the kept responses whose turn has come, and sends again what seems to be lost.
    pub(crate) fn advance<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<(), Stop> {
        if self.in_flight() > 0 {
            self.place_kept(cx)?;
            self.recover(cx)?;
        }
        if self.has_progressed {
            self.has_progressed = false;
            cx.host.confirm_neighbour();
        }
        Ok(())
    }

    /// When [`Requester::advance`] will next have something to do, if no packet comes before.
    #[inline]
    pub(crate) fn deadline<H: Host>(&self, cx: &Context<'_, H>) -> Option<Nanos> {
        let timeout_code = cx.setup.attributes.timeout;
        let expiry = self.timer.deadline(timeout_code, cx.config())?;
        // Nothing is sent during the wait after an RNR NAK, so no other deadline matters.
        if let Some(end) = self.recovery.rnr_wait_end() {
            return Some(end);
        }
        sooner(Some(expiry), self.gap.deadline(cx.config()))
    }

    /// Shrinks the window for a sign that some queue on the path is filling up.
    pub(crate) fn on_congestion(&mut self, config: &Config) {
        self.window.on_congestion(self.next, config);
    }

    /// The host's own queue has dropped packets.
    pub(crate) fn on_local_drop(&mut self, now: Nanos, config: &Config) {
        self.on_congestion(config);
        // If no packet follows them, only a probe finds the loss. That comes sooner on a lossy
        // path, and the wait for it must not be measured as a round trip.
        self.timer.on_loss(now, config);
        self.timer.cancel_rtt_sample();
    }

    /// Has all that is in flight sent again, since it took a path that has gone.
    pub(crate) fn on_path_change(&mut self) {
        if self.in_flight() > 0 {
            self.recovery.path_changed = true;
        }
    }

    /// Completes the requests that the peer has executed, up to the first whose data is missing.
    fn complete_executed<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        while self.is_busy() && !self.has_failed(self.head) {
            let Some(slot) = cx.host.slot(self.head).or_warn() else {
                return;
            };
            let opcode = slot.request.opcode;
            let unacked_psns = slot.psns_from(self.unacked);
            if unacked_psns > 0 {
                let executed_psns = self.executed.since(self.unacked).min(unacked_psns);
                // Only its own responses acknowledge a READ or an atomic operation.
                if executed_psns == 0 || opcode.is_rd_atomic() {
                    return;
                }
                self.kept.discard(cx.host, self.unacked, executed_psns);
                self.mark_acked(cx, executed_psns);
                if executed_psns < unacked_psns {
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

    /// Records that the oldest `packets` PSNs, all of one request, need no further answer.
    #[inline(always)]
    fn mark_acked<H: Host>(&mut self, cx: &Context<'_, H>, packets: u32) {
        self.unacked = self.unacked.plus(packets);
        self.progress_at = cx.now;
        if cx.setup.kind != QpType::Rc {
            return;
        }
        let config = cx.config();
        self.response_ends.remove(self.unacked.previous());
        self.gap.close(config);
        self.window.on_progress(packets, self.unacked, config);
        self.timer
            .on_progress(cx.now, self.unacked, self.next, config);
        self.recovery.on_progress(self.unacked);
        self.rereads.on_progress(self.unacked);
        if matches!(self.resend, Some(resend) if !self.unacked.is_before(resend.end)) {
            self.resend = None;
        }
        self.has_progressed = true;
    }

    /// Finds the request that `psn` belongs to. The PSN must be in flight.
    ///
    /// The search starts at request `from`, or at the oldest if that one has completed.
    fn locate<H: Host>(&self, host: &mut H, psn: Psn, from: u32) -> Option<Outstanding> {
        let fully_sent = self.current.wrapping_sub(self.head);
        let begun = fully_sent.plus(self.is_mid_request.into());
        let mut start = from.wrapping_sub(self.head);
        if start > fully_sent {
            start = 0;
        }
        for position in start..begun {
            let index = self.head.wrapping_add(position);
            match host.slot(index) {
                Some(&mut slot) if slot.psns_from(psn) > 0 => {
                    return Some(Outstanding { index, slot });
                }
                _ => {}
            }
        }
        invariant::broken();
        None
    }

    /// Whether outstanding request `index` has failed, or follows one that has.
    #[inline]
    fn has_failed(&self, index: u32) -> bool {
        let Some(failed) = &self.failed else {
            return false;
        };
        // Indices wrap, so compare their distances from the oldest request.
        failed.index.wrapping_sub(self.head) <= index.wrapping_sub(self.head)
    }

    /// Has request `index` complete in error when its turn comes, unless an earlier one has failed.
    #[cold]
    fn fail(&mut self, index: u32, cause: Cause) {
        if !self.has_failed(index) {
            self.failed = Some(FailedSend { index, cause });
        }
    }

    /// The failure of the oldest request, for a cause that concerns no request in particular.
    pub(crate) fn blame_oldest(&self, cause: Cause) -> FailedSend {
        FailedSend {
            index: self.head,
            cause,
        }
    }

    /// Stops waiting for the peer, so that [`Requester::flush`] can complete what is outstanding.
    ///
    /// The `failed` request, if there is one, will get the status of its cause.
    pub(crate) fn abort<H: Host>(&mut self, host: &mut H, failed: Option<FailedSend>) {
        // A request that is posted later is not to blame.
        let has_requests = self.head != self.fetched;
        self.failed = if has_requests { failed } else { None };
        self.unacked = self.next;
        self.executed = self.next;
        self.receives_needed = 0;
        self.rd_atomics = 0;
        self.kept.clear(host);
    }

    /// Completes posted requests with errors, as many as the budget allows.
    pub(crate) fn flush<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        while cx.try_spend(1) {
            if self.head == self.fetched {
                if cx.host.fetch(self.head).is_none() {
                    return;
                }
                self.fetched = self.fetched.wrapping_add(1);
            }
            let status = match self.failed.take_if(|failed| failed.index == self.head) {
                Some(failed) => failed.cause.send_status(),
                None => Status::Flushed,
            };
            cx.host.complete_send(self.head, status);
            self.head = self.head.wrapping_add(1);
            self.current = self.head;
            self.is_mid_request = false;
        }
    }
}
