// SPDX-License-Identifier: GPL-2.0

//! Sending what is due, and taking the owner's news of the path.

use super::Qp;
use crate::context::{sooner, Context};
use crate::wire::{Extension, Operation, Service};
use crate::{Config, Count, Event, Host, Nanos, Psn, QpType, State};

/// What [`Qp::advance`] left undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Progress {
    /// Some of the work that is due did not fit the budget.
    pub more: bool,
    /// Memory has to be paged in, which takes a context that may sleep. Until that is done, call
    /// again every few milliseconds, so that the QP can keep its connection alive.
    pub blocked: bool,
    /// Call again at this time, if nothing happens before. A call that is too early is harmless.
    pub deadline: Option<Nanos>,
}

impl Qp {
    /// Does what is due: kept packets, timeouts, responses, requests and flushing.
    ///
    /// The requester and the responder each handle at most `budget` packets or flushed requests,
    /// and begin no burst that does not fit what is left. Every burst fits a budget of 64. A READ
    /// request costs 1, and ACKs, NAKs and timers cost nothing.
    pub fn advance<H: Host>(&mut self, now: Nanos, budget: u32, host: &mut H) -> Progress {
        let mut progress = Progress::default();
        if self.setup.kind == QpType::Rc && self.can_receive() {
            self.advance_responder(now, budget, host, &mut progress);
        }
        if matches!(self.state, State::Rts | State::Sqd) {
            self.advance_requester(now, budget, host, &mut progress);
        }
        if progress.blocked {
            self.pause_timeout(now);
        }
        self.page_wait.on_advance();
        if self.state == State::Sqd && !self.requester.is_busy() {
            self.raise_if_pending(Event::SqDrained, host);
        }
        if self.is_cnp_due {
            self.is_cnp_due = false;
            self.send_cnp(now, host);
        }
        progress.deadline = sooner(progress.deadline, self.pacer.take_deadline());
        if matches!(self.state, State::Sqe | State::Error) {
            return self.flush(now, budget, host);
        }
        progress
    }

    /// Lets the responder answer and execute, and adds what it leaves undone to `progress`.
    #[inline(always)]
    fn advance_responder<H: Host>(
        &mut self,
        now: Nanos,
        budget: u32,
        host: &mut H,
        progress: &mut Progress,
    ) {
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        cx.budget = budget;
        let result = self.responder.advance(cx);
        progress.more = cx.over_budget;
        match result {
            Ok(deadline) => progress.deadline = deadline,
            Err(stop) => progress.blocked = self.handle_stop(stop, host).is_err(),
        }
        if progress.blocked {
            self.keep_peer_waiting(now, host);
        }
    }

    /// Lets the requester repair losses and send, and adds what it leaves undone to `progress`.
    #[inline(always)]
    fn advance_requester<H: Host>(
        &mut self,
        now: Nanos,
        budget: u32,
        host: &mut H,
        progress: &mut Progress,
    ) {
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        cx.budget = budget;
        let mut result = self.requester.advance(cx);
        progress.more |= cx.over_budget;
        if result.is_ok() {
            cx.over_budget = false;
            result = self.requester.send(cx, self.state);
            progress.more |= cx.over_budget;
        }
        progress.deadline = sooner(progress.deadline, self.requester.deadline(cx));
        if let Err(stop) = result {
            progress.blocked |= self.handle_stop(stop, host).is_err();
        }
    }

    /// Sends a congestion notification, unless the QP has failed since it became due.
    #[cold]
    fn send_cnp<H: Host>(&mut self, now: Nanos, host: &mut H) {
        if !self.can_receive() {
            return;
        }
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        // The low bits of a CNP's opcode happen to be those of a SEND MIDDLE.
        let mut cnp = cx.headers(Operation::SendMiddle, Psn::default(), Extension::Congestion);
        cnp.service = Service::Cnp;
        cx.host.count(Count::CnpSent);
        cx.transmit_empty(&cnp);
    }

    /// Completes the posted sends with errors, and in the error state the receives too.
    #[cold]
    fn flush<H: Host>(&mut self, now: Nanos, budget: u32, host: &mut H) -> Progress {
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        cx.budget = budget;
        self.requester.flush(cx);
        if self.state == State::Error {
            cx.budget = budget;
            self.responder.flush(cx);
        }
        let progress = Progress {
            more: cx.over_budget,
            ..Progress::default()
        };
        self.raise_if_pending(Event::LastWqeReached, host);
        progress
    }

    /// Asks for the ACK of requests that left without asking. Returns whether that of any unsignaled
    /// request is still expected.
    ///
    /// Entering the error state before it has come would flush requests that have long arrived.
    pub fn collect_ack<H: Host>(&mut self, now: Nanos, host: &mut H) -> bool {
        if self.setup.kind != QpType::Rc {
            return false;
        }
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        self.requester.collect_ack(cx)
    }

    /// The route or the next hop has changed, so what is unacknowledged is sent again at once.
    pub fn path_changed(&mut self) {
        self.requester.on_path_change();
    }

    /// The host's own queue has dropped some of the packets just sent, so the QP slows down.
    pub fn congested(&mut self, now: Nanos, config: &Config) {
        self.requester.on_local_drop(now, config);
        self.pacer.slow_down(config);
    }
}
