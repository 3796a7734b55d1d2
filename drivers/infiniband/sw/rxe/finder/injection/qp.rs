// SPDX-License-Identifier: GPL-2.0

//! What a QP keeps for injection, and what it does at the start and the end of each step.

use super::super::host::FinderHost;
use super::delay::DelayQueue;
use super::injector::{Injector, Victim};
use super::matching::{Effect, Events, Occasion};
use super::sequences::Sequences;
use crate::engine::QpHost;
use crate::events::Subject;
use kernel::sync::Arc;
use roce::{Cause, Progress, QpType, State, Status};

/// A request that has been counted, and waits until its events have been raised.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) index: u32,
    pub(super) effect: Effect,
}

/// A request that the peer is bound to refuse.
#[derive(Clone, Copy)]
pub(super) struct Refused {
    pub(super) index: u32,
    /// What the rule has asked for.
    pub(super) status: Status,
}

pub(crate) struct Injection {
    injector: Arc<Injector>,
    victim: Victim,
    /// The transport's, as far as its host can know. Requests that are flushed count for nothing.
    pub(crate) state: State,
    pub(super) held: Option<Held>,
    pub(super) refused: Option<Refused>,
    pub(super) sequences: Sequences,
    pub(super) delayed: DelayQueue,
}

impl Injection {
    fn new(injector: &Arc<Injector>, host: &QpHost<'_>) -> Self {
        let who = Subject {
            process: host.process(),
            qp: Some(host.link.name()),
            ..Subject::default()
        };
        let has_srq = host.resources.queues.receives.is_shared();
        Self {
            injector: injector.clone(),
            victim: Victim { who, has_srq },
            state: State::Reset,
            held: None,
            refused: None,
            sequences: Sequences::default(),
            delayed: DelayQueue::new(injector.clone()),
        }
    }

    pub(super) fn offer(&self, occasion: Occasion) -> Effect {
        self.injector.offer(&self.victim, occasion)
    }

    pub(super) fn can_receive(&self) -> bool {
        !matches!(self.state, State::Reset | State::Init | State::Error)
    }

    /// Whether nothing is left of what rules have done.
    fn is_idle(&self) -> bool {
        self.held.is_none() && self.refused.is_none() && self.delayed.is_empty()
    }

    /// Takes the events of the held request, once all before it have completed.
    ///
    /// Their completions would otherwise race with the events.
    fn take_due_events(&mut self, oldest: u32) -> Events {
        match &mut self.held {
            Some(held) if held.index.wrapping_sub(oldest) as i32 <= 0 => {
                core::mem::take(&mut held.effect.events)
            }
            _ => Events::default(),
        }
    }
}

impl FinderHost<'_, '_> {
    /// Begins a step: fails the QP if a rule has failed its device or its SRQ, and otherwise raises the
    /// events that wait for a QP in RTS.
    pub(crate) fn begin_injecting(&mut self, transport: &mut roce::Qp) {
        let injector = &self.finder.injector;
        if !injector.has_qp_rules() {
            return;
        }
        let new = || Injection::new(injector, self.base);
        let injection = self.finder.injection.get_or_insert_with(new);
        injection.state = transport.state();
        // The MAD layer could not recover from the loss of its QP.
        if injector.is_fatal() && self.base.link.qp_type != QpType::Gsi {
            let cause = Cause::Other("its device has failed");
            transport.abort(cause, roce::Event::Fatal, self);
        } else if self.base.resources.queues.receives.has_failed() {
            let cause = Cause::Other("its shared receive queue has failed");
            transport.abort(cause, roce::Event::Fatal, self);
        } else if injection.state == State::Rts {
            let events = injection.offer(Occasion::Ready).events;
            self.raise(transport, events);
        }
    }

    /// Ends a step: lets delayed packets go, and raises the events that have become due. If that
    /// makes more work, it is added to what the transport has `left`.
    pub(crate) fn end_injecting(&mut self, transport: &mut roce::Qp, left: &mut Progress) {
        self.release_packets(transport, left);
        let Some(injection) = &mut self.finder.injection else {
            return;
        };
        let events = injection.take_due_events(self.base.resources.queues.sends.oldest());
        if injection.is_idle() && !self.finder.injector.has_qp_rules() {
            self.finder.injection = None;
        }
        left.more |= !events.is_empty();
        self.raise(transport, events);
    }
}
