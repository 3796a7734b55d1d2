// SPDX-License-Identifier: GPL-2.0

//! Taking requests off the send queue, and deciding how much of each may go now.

use super::packets::{self, Burst};
use super::Requester;
use crate::context::{Context, Setup, Stop};
use crate::invariant::{Exact, OrWarn};
use crate::{Cause, Fault, Host, Local, QpType, Reason, Request, SendSlot, State, WrOpcode};
use crate::{MAX_MESSAGE, MAX_WINDOW};

/// The number of PSNs that a request takes, or why this QP cannot carry it out.
#[inline]
fn psn_count(request: &Request, setup: &Setup) -> Result<u32, Fault> {
    if !request.opcode.is_valid_for(setup.kind) {
        return Err(Fault::new(Reason::Opcode, request.opcode.number()));
    }
    let len = request.len;
    match request.opcode {
        WrOpcode::Local(_) => Ok(0),
        _ if len > MAX_MESSAGE => Err(Fault::new(Reason::Length, len)),
        WrOpcode::Atomic(_) if len != 8 => Err(Fault::new(Reason::Length, len)),
        WrOpcode::Send(_) | WrOpcode::Write(_) | WrOpcode::Read => Ok(setup.mtu().packets(len)),
        _ => Ok(1),
    }
}

impl Requester {
    /// Sends new packets until the queue is empty or the next one has to wait.
    ///
    /// Unless `state` is RTS, it only finishes the request that it has begun.
    pub(crate) fn send<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        state: State,
    ) -> Result<(), Stop> {
        let may_begin = state == State::Rts;
        let mut may_go_on = self.resend.is_none() && self.recovery.rnr_wait_end().is_none();
        while may_go_on && (may_begin || self.is_mid_request) && self.failed.is_none() {
            let Some(slot) = self.current_slot(cx)? else {
                self.window.is_limiting = false;
                break;
            };
            let request = &slot.request;
            if !self.is_mid_request && (self.is_fenced(request) || self.lacks_credit(request)) {
                break;
            }
            may_go_on = if let WrOpcode::Local(local) = request.opcode {
                self.execute_local(cx, local)?
            } else if cx.setup.kind == QpType::Rc {
                self.send_reliably(cx, &slot)?
            } else {
                self.send_unreliably(cx, &slot)?
            };
        }
        match self.failed {
            Some(failed) if failed.index == self.head => Err(Stop::Send(failed)),
            _ => Ok(()),
        }
    }

    /// The request to send from next, which is fetched if need be.
    ///
    /// There is none if the queue is empty, or if the request is bad and has been marked as failed.
    fn current_slot<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<Option<SendSlot>, Stop> {
        let index = self.current;
        if index != self.fetched {
            return Ok(cx.host.slot(index).or_warn().copied());
        }
        let request = match cx.host.fetch(index) {
            None => return Ok(None),
            Some(Err(fault)) if fault.would_block() => return Err(Stop::Blocked),
            Some(request) => request,
        };
        self.fetched = index.wrapping_add(1);
        if index == self.head {
            self.progress_at = cx.now;
        }
        let slot = match request {
            Ok(request) => self.assign_psns(cx, request),
            Err(fault) => Err(fault),
        };
        if let Err(fault) = slot {
            self.fail(index, Cause::Send(fault));
        }
        Ok(slot.ok())
    }

    /// Gives the request that was just fetched its PSNs, and records them in the host's slot.
    #[inline]
    fn assign_psns<H: Host>(
        &self,
        cx: &mut Context<'_, H>,
        request: Request,
    ) -> Result<SendSlot, Fault> {
        let slot = SendSlot {
            packets: psn_count(&request, cx.setup)?,
            first: self.next,
            request,
        };
        let Some(stored) = cx.host.slot(self.current).or_warn() else {
            return Err(Fault::new(Reason::Malformed, self.current));
        };
        *stored = slot;
        Ok(slot)
    }

    /// Whether `request` must wait for the responses to earlier requests.
    #[inline]
    pub(super) fn is_fenced(&self, request: &Request) -> bool {
        if request.fence && !self.response_ends.is_empty() {
            return true;
        }
        // A READ whose response is lost reads memory again, and must not see a later ATOMIC WRITE.
        // Only the requester knows when the response has arrived, so it is the one to wait.
        self.rd_atomics > 0 && matches!(request.opcode, WrOpcode::AtomicWrite(_))
    }

    /// Whether `request` must wait because the peer seems to have no receive for it.
    #[inline]
    pub(super) fn lacks_credit(&self, request: &Request) -> bool {
        // Posting a receive makes no system call, so the peer's driver cannot announce new credits.
        // One request at a time is therefore sent without credit, and its ACK brings the new count.
        request.opcode.needs_receive() && self.credits == Some(0) && self.receives_needed > 0
    }

    /// Whether a request with `opcode` must wait because `max_rd_atomic` are outstanding.
    #[inline]
    pub(super) fn is_at_max_rd_atomic(&self, opcode: &WrOpcode, setup: &Setup) -> bool {
        opcode.has_response() && self.response_ends.len() >= setup.max_rd_atomic().get()
    }

    /// Carries out a request that sends no packet. Returns false if it has to wait.
    fn execute_local<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        local: Local,
    ) -> Result<bool, Stop> {
        if local == Local::Invalidate {
            self.has_invalidated = true;
            // An earlier request may still need the key, if its packets have to be sent again.
            if self.is_busy() {
                return Ok(false);
            }
        }
        if !cx.try_spend(1) {
            return Ok(false);
        }
        match cx.host.execute(self.current) {
            Ok(()) => {
                self.current = self.current.wrapping_add(1);
                self.complete_executed(cx);
            }
            Err(fault) if fault.would_block() => return Err(Stop::Blocked),
            Err(fault) if local == Local::Bind => self.fail(self.current, Cause::Bind(fault)),
            Err(fault) => self.fail(self.current, Cause::Send(fault)),
        }
        Ok(true)
    }

    /// Sends the next burst of an RC request. Returns false if it has to wait, or has failed.
    fn send_reliably<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        slot: &SendSlot,
    ) -> Result<bool, Stop> {
        let opcode = &slot.request.opcode;
        if self.is_at_max_rd_atomic(opcode, cx.setup) {
            return Ok(false);
        }
        let unsent = slot.psns_from(self.next);
        let Some(count) = self.fit_to_window(cx, opcode, unsent) else {
            return Ok(false);
        };
        if !cx.try_spend(opcode.request_packets(count)) {
            return Ok(false);
        }
        let ack_request = count < unsent || !self.may_share_ack(cx, &slot.request, count);
        let burst = Burst {
            index: self.current,
            psn: self.next,
            count,
            ack_request,
        };
        let sent = packets::send(cx, slot, burst);
        if sent.psns > 0 {
            let last = self.next.plus(sent.psns).previous();
            if opcode.has_response() {
                self.response_ends.insert(last);
            }
            if ack_request {
                self.since_ack_request = 0;
                self.timer.start_rtt_sample(cx.now, last);
                if slot.request.ack_optional {
                    // Its consumer gets no completion to wait for, and cannot know when the ACK is in.
                    self.late_ack_until = cx.now.plus(cx.config().late_ack_wait);
                }
            } else {
                self.since_ack_request = self.since_ack_request.plus(sent.psns);
            }
            self.share_ack_until = cx.now.plus(cx.config().stream_pause);
            self.timer.on_send(cx.now);
            self.mark_sent(opcode, sent.psns, unsent);
        }
        self.handle_send_fault(self.current, sent.fault)?;
        Ok(sent.fault.is_none())
    }

    /// How many of a request's `unsent` PSNs may go now, or `None` if the window is too full.
    #[inline]
    fn fit_to_window<H: Host>(
        &mut self,
        cx: &Context<'_, H>,
        opcode: &WrOpcode,
        unsent: u32,
    ) -> Option<u32> {
        let room = self.window.size().saturating_sub(self.in_flight());
        let mut count = unsent.min(self.window.burst());
        if self.window.was_just_cut() && self.timer.is_lossy(cx.now) && !opcode.has_response() {
            // Do not wait until a whole burst fits. Any packet that follows a lost one makes the
            // peer send a NAK, which finds the loss sooner than a probe would.
            count = count.min(room.max(1));
        }
        if room < count {
            self.window.is_limiting = true;
            return None;
        }
        if matches!(opcode, WrOpcode::Read) {
            // A probe fetches all that is left of a READ request, so keep each one short: just long
            // enough for `max_rd_atomic` of them to fill the largest window.
            let longest = (MAX_WINDOW / cx.setup.max_rd_atomic()).max(cx.config().max_burst);
            count = unsent.min(room).min(longest);
            self.window.is_limiting |= count == room;
        }
        Some(count)
    }

    /// Whether the last `count` packets of a request may go without asking for an ACK.
    ///
    /// The ACK of a small message costs as much as the message, so those of a stream share one.
    /// If no later request asks for it after all, a probe does.
    #[inline]
    fn may_share_ack<H: Host>(&self, cx: &Context<'_, H>, request: &Request, count: u32) -> bool {
        if !request.ack_optional || request.opcode.has_response() || self.has_invalidated {
            return false;
        }
        let interval = cx.config().ack_interval.min(self.window.burst());
        let is_ack_due = self.since_ack_request.plus(count) >= interval;
        // Only an ACK brings new credits.
        let needs_credits = request.opcode.needs_receive() && matches!(self.credits, Some(0 | 1));
        let is_stream = cx.now < self.share_ack_until;
        is_stream && !is_ack_due && !needs_credits && !self.timer.is_lossy(cx.now)
    }

    /// Sends the next burst of a UC or UD request. Returns false if it has to wait, or has failed.
    fn send_unreliably<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        slot: &SendSlot,
    ) -> Result<bool, Stop> {
        let unsent = slot.psns_from(self.next);
        let count = unsent.min(cx.pacer.allowance(cx.now, cx.host.config()));
        if cx.pacer.must_wait(cx.now, cx.host) || !cx.try_spend(count) {
            return Ok(false);
        }
        let burst = Burst {
            index: self.current,
            psn: self.next,
            count,
            ack_request: false,
        };
        let sent = packets::send(cx, slot, burst);
        if sent.psns > 0 {
            cx.pacer.on_send(cx.now, sent.psns, cx.host.config());
            self.mark_sent(&slot.request.opcode, sent.psns, unsent);
            // No ACK will come, so a request completes as soon as it has left.
            self.executed = self.next;
            self.complete_executed(cx);
        }
        self.handle_send_fault(self.current, sent.fault)?;
        Ok(sent.fault.is_none())
    }

    /// Records that `count` more PSNs of the current request have gone, of the `unsent` it had.
    #[inline]
    fn mark_sent(&mut self, opcode: &WrOpcode, count: u32, unsent: u32) {
        let is_first_burst = !self.is_mid_request;
        if is_first_burst && opcode.needs_receive() {
            self.receives_needed = self.receives_needed.plus(1);
            self.credits = self.credits.map(|credits| credits.saturating_sub(1));
        } else if is_first_burst && opcode.is_rd_atomic() {
            self.rd_atomics = self.rd_atomics.plus(1);
        }
        self.next = self.next.plus(count);
        self.is_mid_request = count < unsent;
        if !self.is_mid_request {
            self.current = self.current.wrapping_add(1);
        }
    }

    /// Fails request `index` if sending it met a fault, unless its memory only has to be paged in.
    #[inline]
    pub(super) fn handle_send_fault(
        &mut self,
        index: u32,
        fault: Option<Fault>,
    ) -> Result<(), Stop> {
        match fault {
            Some(fault) if fault.would_block() => return Err(Stop::Blocked),
            Some(fault) => self.fail(index, Cause::Send(fault)),
            None => {}
        }
        Ok(())
    }
}
