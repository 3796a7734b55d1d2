// SPDX-License-Identifier: GPL-2.0

//! Faults on demand: a device's rules, and the state that they have put the device in.
//!
//! Elsewhere in the driver a fault is a page fault or a failed access, so the code that acts on
//! these rules is said to *inject*. Verbs and the engine offer it each [`Occasion`], and carry out
//! the [`Effect`].

mod matching;
mod seen;

pub(crate) use matching::{ActiveRule, Effect, Events, Occasion, Packet, Subject, GSI};
pub(crate) use seen::SeenPsns;

use crate::clock::now;
use crate::limits::{Quota, DEVICE_DELAYED_PACKETS};
use core::mem::{swap, take};
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use rdma::sync::AccessOnce;
use rdma::task::Process;
use roce::Nanos;
use rxe_common::injection::{Action, Event, Rule, Verb, MAX_RULES};

/// The events of the port that may wait for the worker. More are lost.
const MAX_WAITING_EVENTS: usize = 64;

// The bits of `Injector::flags`.
const VERB_RULES: u32 = 1 << 0;
const QP_RULES: u32 = 1 << 1;
const LINK_DOWN: u32 = 1 << 2;
const FATAL: u32 = 1 << 3;

/// Does what needs to sleep, to wait for a time, or to reach all QPs.
pub(crate) trait Worker: Send + Sync {
    /// For any context.
    fn wake(self: Arc<Self>);
}

#[derive(Default)]
struct State {
    /// Oldest first. It has room for all from the first rule on.
    rules: KVVec<ActiveRule>,
    worker: Option<Arc<dyn Worker>>,
    link_up_at: Option<Nanos>,
    events: KVec<Event>,
    /// Something has failed that QPs depend on, and idle ones would not notice.
    must_visit_qps: bool,
}

impl State {
    fn wake_worker(&self) {
        self.worker.clone().into_iter().for_each(Worker::wake);
    }

    fn raise(&mut self, event: Event) {
        let _lost = self.events.push_within_capacity(event);
        self.wake_worker();
    }
}

#[pin_data]
pub(crate) struct Injector {
    /// Changed only under the lock. Every step of a QP reads it.
    flags: Atomic<u32>,
    /// How many processes have the device open.
    contexts: Atomic<u32>,
    pub(crate) delayed_packets: Quota<DEVICE_DELAYED_PACKETS>,
    #[pin]
    state: SpinLockIrq<State>,
}

impl Injector {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            flags: Atomic::new(0),
            contexts: Atomic::new(0),
            delayed_packets: Quota::default(),
            state <- new_spinlock_irq!(State::default()),
        })
    }

    #[inline]
    fn has(&self, flags: u32) -> bool {
        self.flags.read_once() & flags != 0
    }

    /// Says whether `flag` has changed.
    fn set(&self, flag: u32, is_set: bool) -> bool {
        let old = self.flags.read_once();
        let new = if is_set { old | flag } else { old & !flag };
        self.flags.write_once(new);
        new != old
    }

    #[inline]
    pub(crate) fn has_qp_rules(&self) -> bool {
        self.has(QP_RULES)
    }

    pub(crate) fn is_link_down(&self) -> bool {
        self.has(LINK_DOWN)
    }

    pub(crate) fn is_fatal(&self) -> bool {
        self.has(FATAL)
    }

    /// Takes rules from now on. [Close](Self::close) it in the end.
    pub(crate) fn open(&self, worker: Arc<dyn Worker>) -> Result {
        let events = KVec::with_capacity(MAX_WAITING_EVENTS, GFP_KERNEL)?;
        let state = &mut *self.state.lock();
        (state.worker, state.events) = (Some(worker), events);
        Ok(())
    }

    pub(crate) fn close(&self) {
        let _freed_without_the_lock = take(&mut *self.state.lock());
    }

    /// Fails with `ENOSPC` if the device has too many. The worker must run next.
    pub(crate) fn add(&self, rule: Rule) -> Result {
        let mut room = KVVec::with_capacity(MAX_RULES, GFP_KERNEL)?;
        let mut state = self.state.lock();
        if state.rules.capacity() == 0 {
            swap(&mut state.rules, &mut room);
        }
        if state.rules.len() >= MAX_RULES {
            return Err(ENOSPC);
        }
        (state.rules).push_within_capacity(ActiveRule::new(rule, now()))?;
        match rule.action {
            Action::Verb(..) => self.set(VERB_RULES, true),
            _ => self.set(QP_RULES, true),
        };
        Ok(())
    }

    /// Removes all rules, and mends the link and the device.
    pub(crate) fn clear(&self) {
        let mut _freed_without_the_lock = KVVec::new();
        let mut state = self.state.lock();
        swap(&mut state.rules, &mut _freed_without_the_lock);
        self.apply(&mut state, Action::LinkUp, 0);
        self.flags.write_once(0);
    }

    pub(crate) fn rule(&self, index: usize) -> Option<ActiveRule> {
        self.state.lock().rules.get(index).copied()
    }

    /// Counts `occasion`. What it does to the port or the device is done; the rest is the caller's.
    /// For any context.
    #[cold]
    pub(crate) fn offer(&self, subject: &Subject<'_>, occasion: Occasion) -> Effect {
        let (mut effect, now) = (Effect::default(), now());
        let mut state = self.state.lock();
        for index in 0..state.rules.len() {
            let Some(active) = state.rules.get_mut(index) else {
                break;
            };
            if active.offer(subject, &occasion, now) {
                let (rule, action) = (&active.rule, active.rule.action);
                let log = |place: core::fmt::Arguments<'_>| {
                    let host = rule.host;
                    pr_warn!("{}\n", format_args!("{host}: fault: fired{place}: {rule}"));
                };
                match (active.fired, subject.qp) {
                    (1, Some(qp)) => log(format_args!(" on QP {qp}")),
                    (1, None) => log(format_args!("")),
                    _ => {}
                }
                effect.add(action);
                self.apply(&mut state, action, now);
            }
        }
        effect
    }

    fn apply(&self, state: &mut State, action: Action, now: Nanos) {
        match action {
            Action::Event(Event::PortErr) => self.apply(state, Action::LinkDown(None), now),
            Action::LinkDown(nanos) => {
                state.link_up_at = nanos.map(|nanos| now.saturating_add(nanos));
                match self.set(LINK_DOWN, true) {
                    true => state.raise(Event::PortErr),
                    false => state.wake_worker(),
                }
            }
            Action::LinkUp | Action::Event(Event::PortActive) => {
                state.link_up_at = None;
                if self.set(LINK_DOWN, false) || action != Action::LinkUp {
                    state.raise(Event::PortActive);
                }
            }
            Action::Event(event) if matching::is_unaffiliated(event) => {
                state.must_visit_qps |= event == Event::DeviceFatal && self.set(FATAL, true);
                state.raise(event);
            }
            _ => {}
        }
    }

    /// Fails a verb of the calling process, or else of the kernel, if a rule says so. For any
    /// context.
    #[inline]
    pub(crate) fn verb(&self, verb: Verb, call: Call) -> Result {
        if !self.has(VERB_RULES | FATAL) {
            return Ok(());
        }
        let process = call.is_user.then(Process::current);
        let subject = Subject {
            process: process.as_ref().map(|it| (it.pid, it.name())),
            qp: call.qp,
            has_srq: false,
        };
        match self.offer(&subject, Occasion::Verb(verb, call.len)).errno {
            Some(errno) => Err(Error::from_errno((errno as c_int).wrapping_neg())),
            None if self.is_fatal() && !call.is_teardown => Err(EIO),
            None => Ok(()),
        }
    }

    /// The calling process opens the device, unless a rule says no.
    pub(crate) fn open_context(&self) -> Result {
        self.verb(Verb::OpenDevice, Call::USER)?;
        self.contexts.fetch_add(1, Relaxed);
        Ok(())
    }

    pub(crate) fn close_context(&self) {
        self.contexts.fetch_sub(1, Relaxed);
    }

    /// Has the worker let every QP see what it depends on.
    pub(crate) fn visit_qps(&self) {
        let mut state = self.state.lock();
        state.must_visit_qps = true;
        state.wake_worker();
    }

    /// Fires what only waits for its time, and says when that is next needed. For the worker.
    pub(crate) fn tick(&self) -> Option<Nanos> {
        let (now, is_open) = (now(), self.contexts.read_once() > 0);
        self.offer(&Subject::default(), Occasion::Clock { is_open });
        let state = &mut *self.state.lock();
        if state.link_up_at.is_some_and(|at| at <= now) {
            self.apply(state, Action::LinkUp, now);
        }
        let due = state.rules.iter().filter_map(ActiveRule::due_at);
        Iterator::chain(due.filter(|&at| at > now), state.link_up_at).min()
    }

    /// The oldest event of the port or the device that has yet to be raised. For the worker.
    pub(crate) fn take_event(&self) -> Option<Event> {
        self.state.lock().events.remove(0).ok()
    }

    /// Whether every QP must look at the device. For the worker.
    pub(crate) fn take_visit(&self) -> bool {
        take(&mut self.state.lock().must_visit_qps)
    }

    /// Whether an event is due, and waits only for a QP that is ready.
    pub(crate) fn awaits_qp(&self) -> bool {
        let now = now();
        (self.state.lock().rules.iter()).any(|active| {
            matches!(active.rule.action, Action::Event(_))
                && active.due_at().is_some_and(|at| at <= now)
        })
    }
}

/// Who calls a verb, and on what.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) is_user: bool,
    pub(crate) qp: Option<u32>,
    /// The bytes that it registers.
    pub(crate) len: u64,
    /// It moves a QP to RESET or the error state.
    pub(crate) is_teardown: bool,
}

impl Call {
    pub(crate) const USER: Self = Self::new(true);

    pub(crate) const fn new(is_user: bool) -> Self {
        Self {
            is_user,
            qp: None,
            len: 0,
            is_teardown: false,
        }
    }
}
