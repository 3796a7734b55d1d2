// SPDX-License-Identifier: GPL-2.0

//! Changing the state of a QP: by `modify_qp`, or because something has failed.

use super::{Blocked, Qp};
use crate::context::{Context, FailedSend, Stop};
use crate::pacer::Pacer;
use crate::wire::Service;
use crate::{Cause, Changes, Event, Host, QpType, State};

impl Qp {
    /// Applies changes that `ib_modify_qp_is_ok` has accepted.
    ///
    /// Entering RESET or the error state first sends the responses and the ACK that are owed.
    /// Entering RESET completes nothing: the host discards what is posted and the current receive.
    pub fn modify<H: Host>(&mut self, changes: &Changes, host: &mut H) {
        let from = self.state;
        let to = changes.state.unwrap_or(from);
        if matches!(to, State::Reset | State::Error) {
            self.finish_responding(host);
        }
        self.apply_attributes(changes);
        match (from, to) {
            (_, State::Reset) => {
                self.enter_error(host, None);
                let setup = &self.setup;
                *self = Self::new(setup.kind, setup.number, setup.shared_receives);
            }
            // The QP may have failed since the caller checked the change.
            (State::Error, _) => return,
            (_, State::Error) => self.enter_error(host, None),
            (State::Reset, State::Init) => {}
            (State::Init, State::Rtr) => {
                let first_psn = changes.receive_psn.unwrap_or_default();
                self.responder.start(first_psn);
                self.pending_event = self.is_connected().then_some(Event::Established);
            }
            (State::Rtr, State::Rts) => {
                let first_psn = changes.send_psn.unwrap_or_default();
                self.requester.start(first_psn, host.config());
                self.pending_event = None;
            }
            (State::Rts, State::Sqd) => {
                let notify = self.setup.attributes.notify_drained;
                self.pending_event = notify.then_some(Event::SqDrained);
            }
            (State::Sqd | State::Sqe, State::Rts) => self.pending_event = None,
            _ => return,
        }
        self.state = to;
    }

    /// Takes over the settings in `changes`, but for the MTU of a connection that is in use.
    fn apply_attributes(&mut self, changes: &Changes) {
        let old_mtu = self.setup.attributes.mtu;
        self.setup.attributes.apply(changes);
        // Messages that are under way have been cut into packets of the old size.
        if self.is_connected() && !matches!(self.state, State::Reset | State::Init) {
            self.setup.attributes.mtu = old_mtu;
        }
    }

    fn is_connected(&self) -> bool {
        self.setup.kind.service() != Service::Ud
    }

    /// Puts the QP in error for a cause that the driver found, and raises [`Event::Fatal`].
    ///
    /// The oldest send request gets [`Cause::send_status`]. It does nothing in RESET or in error.
    pub fn fail<H: Host>(&mut self, cause: Cause, host: &mut H) {
        if matches!(self.state, State::Reset | State::Error) {
            return;
        }
        self.record_failure(cause, host);
        self.enter_error(host, Some(self.requester.blame_oldest(cause)));
        host.event(Event::Fatal);
    }

    /// Answers what has been executed, puts the QP in error and raises `event`.
    ///
    /// All requests are flushed. It does nothing in RESET or in error.
    #[cold]
    pub fn abort<H: Host>(&mut self, cause: Cause, event: Event, host: &mut H) {
        if matches!(self.state, State::Reset | State::Error) {
            return;
        }
        self.finish_responding(host);
        self.record_failure(cause, host);
        self.enter_error(host, None);
        host.event(event);
    }

    /// Enters the state that a failure of either half calls for, unless it has only blocked.
    #[cold]
    pub(super) fn handle_stop<H: Host>(&mut self, stop: Stop, host: &mut H) -> Result<(), Blocked> {
        match stop {
            Stop::Blocked => return Err(Blocked),
            Stop::Send(failed) => {
                self.record_failure(failed.cause, host);
                if self.setup.kind == QpType::Rc {
                    self.finish_responding(host);
                    self.enter_error(host, Some(failed));
                } else {
                    self.requester.abort(host, Some(failed));
                    self.state = State::Sqe;
                }
            }
            Stop::Receive(cause) => {
                self.record_failure(cause, host);
                self.enter_error(host, None);
                self.responder.report_failure(host, &cause);
            }
        }
        Ok(())
    }

    fn record_failure<H: Host>(&mut self, cause: Cause, host: &mut H) {
        self.failure = Some(cause);
        host.failed(&cause);
    }

    /// Sends the responses and the ACK that an RC responder owes, before it stops receiving.
    ///
    /// Our application may have seen a request's effect, so the peer must see that request succeed.
    fn finish_responding<H: Host>(&mut self, host: &mut H) {
        if self.setup.kind != QpType::Rc || !self.can_receive() {
            return;
        }
        // There is no later chance to send, so use a pacer that sets no limit and needs no time.
        let mut unlimited = Pacer::default();
        let cx = &mut Context::new(host, &self.setup, &mut unlimited, 0);
        self.responder.finish(cx);
    }

    /// Enters the error state. All work will be flushed, but for a `failed` send request.
    fn enter_error<H: Host>(&mut self, host: &mut H, failed: Option<FailedSend>) {
        self.requester.abort(host, failed);
        self.responder.kept.clear(host);
        self.pending_event = self.setup.shared_receives.then_some(Event::LastWqeReached);
        self.state = State::Error;
    }

    /// Raises `event`, if it is the one that the present state has yet to raise.
    #[inline]
    pub(super) fn raise_if_pending<H: Host>(&mut self, event: Event, host: &mut H) {
        if self.pending_event == Some(event) {
            self.pending_event = None;
            host.event(event);
        }
    }
}
