// SPDX-License-Identifier: GPL-2.0

//! A device's rules, and the state that they have put the device in.

use super::super::Call;
use super::matching::{self, ActiveRule, Caller, Effect, Occasion, Subject};
use super::InjectionWorker;
use crate::clock;
use crate::device::Device;
use crate::events::{self, LogRate};
use crate::limits::Quota;
use core::mem::{swap, take};
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use rdma::sync::AccessOnce;
use rdma::task::Process;
use rdma::text::Text;
use roce::Nanos;
use rxe_common::event::{self, Kind};
use rxe_common::injection::{Action, Event, Rule, Verb, MAX_RULES};

/// The events of the port that may wait for the worker. More are lost.
const MAX_WAITING_EVENTS: usize = 64;
/// The packets that rules may delay at a time, for all QPs of a device.
const MAX_DELAYED_PACKETS: u32 = 16384;

/// Whose verb, request or packet is offered to the rules.
#[derive(Default)]
pub(super) struct Victim {
    pub(super) who: events::Subject,
    pub(super) has_srq: bool,
}

#[derive(Default)]
struct State {
    /// Oldest first. It has room for all from the first rule on.
    rules: KVVec<ActiveRule>,
    worker: Option<Arc<InjectionWorker>>,
    link_up_at: Option<Nanos>,
    /// Those of the port and the device, until the worker raises them.
    events: KVec<Event>,
    /// Something has failed that QPs depend on, and idle ones would not notice.
    must_visit_qps: bool,
    /// Each QP is to have a wrapper, since there is or has been a rule for QPs.
    wraps_qps: bool,
}

impl State {
    fn wake_worker(&self) {
        if let Some(worker) = &self.worker {
            worker.wake();
        }
    }

    fn raise(&mut self, event: Event) {
        let _lost = self.events.push_within_capacity(event);
        self.wake_worker();
    }
}

/// The flags are changed only under the lock, and read without it.
#[pin_data]
pub(crate) struct Injector {
    pub(super) device: Arc<Device>,
    pub(super) delayed_packets: Quota,
    has_verb_rules: Atomic<bool>,
    has_qp_rules: Atomic<bool>,
    is_link_down: Atomic<bool>,
    /// A rule has raised `DEVICE_FATAL`.
    is_fatal: Atomic<bool>,
    /// How many processes have the device open.
    contexts: Atomic<u32>,
    #[pin]
    state: SpinLockIrq<State>,
}

impl Injector {
    pub(crate) fn new(device: Arc<Device>) -> Result<Arc<Self>> {
        let injector = pin_init!(Self {
            device,
            delayed_packets: Quota::new(MAX_DELAYED_PACKETS),
            has_verb_rules: Atomic::new(false),
            has_qp_rules: Atomic::new(false),
            is_link_down: Atomic::new(false),
            is_fatal: Atomic::new(false),
            contexts: Atomic::new(0),
            state <- new_spinlock_irq!(State::default()),
        });
        Arc::pin_init(injector, GFP_KERNEL)
    }

    pub(crate) fn has_qp_rules(&self) -> bool {
        self.has_qp_rules.read_once()
    }

    pub(crate) fn is_link_down(&self) -> bool {
        self.is_link_down.read_once()
    }

    pub(super) fn is_fatal(&self) -> bool {
        self.is_fatal.read_once()
    }

    /// Whether a QP that has just been published needs a wrapper.
    ///
    /// The lock sees that either this says yes, or the walk after [`Self::wrap_qps`] finds the QP.
    pub(crate) fn wraps_qps(&self) -> bool {
        self.state.lock().wraps_qps
    }

    /// Has each QP get a wrapper that is made from now on.
    pub(super) fn wrap_qps(&self) {
        self.state.lock().wraps_qps = true;
    }

    /// Takes rules from now on. [Close](Self::close) it in the end, as the two hold each other.
    pub(super) fn open(&self, worker: Arc<InjectionWorker>) -> Result {
        let events = KVec::with_capacity(MAX_WAITING_EVENTS, GFP_KERNEL)?;
        let mut state = self.state.lock();
        state.worker = Some(worker);
        state.events = events;
        Ok(())
    }

    pub(super) fn close(&self) {
        let _freed_without_the_lock = take(&mut *self.state.lock());
    }

    /// Fails with `ENOSPC` if the device has too many. The worker must run next.
    pub(super) fn add(&self, rule: Rule) -> Result {
        let mut room = KVVec::with_capacity(MAX_RULES, GFP_KERNEL)?;
        let mut state = self.state.lock();
        if state.rules.capacity() == 0 {
            swap(&mut state.rules, &mut room);
        }
        if state.rules.len() >= MAX_RULES {
            return Err(ENOSPC);
        }
        let active = ActiveRule::new(rule, clock::now());
        state.rules.push_within_capacity(active)?;
        match rule.action {
            Action::Verb(..) => self.has_verb_rules.write_once(true),
            _ => self.has_qp_rules.write_once(true),
        }
        Ok(())
    }

    /// Removes all rules, and mends the link and the device.
    pub(super) fn clear(&self) {
        let mut state = self.state.lock();
        let rules = take(&mut state.rules);
        self.apply(&mut state, Action::LinkUp, 0);
        self.has_verb_rules.write_once(false);
        self.has_qp_rules.write_once(false);
        self.is_fatal.write_once(false);
        // Freeing the rules may sleep.
        drop(state);
        drop(rules);
    }

    pub(super) fn rule(&self, index: usize) -> Option<ActiveRule> {
        self.state.lock().rules.get(index).copied()
    }

    /// Lets the rules count `occasion`, and returns what those that fire call for.
    ///
    /// What they do to the port or the device is done here. Works in any context.
    #[cold]
    pub(super) fn offer(&self, victim: &Victim, occasion: Occasion) -> Effect {
        let who = &victim.who;
        let subject = Subject {
            process: who.process.as_ref().map(|process| Caller {
                pid: process.pid,
                name: process.name(),
            }),
            qp: who.qp.map(|qp| qp.number),
            has_srq: victim.has_srq,
        };
        let now = clock::now();
        let mut effect = Effect::default();
        let mut state = self.state.lock();
        for index in 0..state.rules.len() {
            let Some(active) = state.rules.get_mut(index) else {
                break;
            };
            if !active.offer(&subject, &occasion, now) {
                continue;
            }
            if active.fired == 1 {
                self.report(who, &active.rule);
            }
            let action = active.rule.action;
            effect.add(action);
            self.apply(&mut state, action, now);
        }
        effect
    }

    #[inline(never)]
    fn report(&self, who: &events::Subject, rule: &Rule) {
        let text = Text::<320>::new(format_args!("{rule}"));
        let kind = Kind::Injected {
            rule: event::Text(text.as_bytes()),
        };
        // With interrupts off the device cannot be asked its name, but the rule has it.
        let event = who.event(rule.host.as_str().as_bytes(), kind);
        let device = &self.device;
        device
            .events
            .emit(&event, LogRate::Unlimited, &device.counters);
    }

    /// Does what `action` means for the port or the device.
    fn apply(&self, state: &mut State, action: Action, now: Nanos) {
        match action {
            Action::LinkDown(nanos) => {
                self.take_link_down(state, nanos.map(|nanos| now.saturating_add(nanos)));
            }
            Action::Event(Event::PortErr) => self.take_link_down(state, None),
            Action::LinkUp | Action::Event(Event::PortActive) => {
                state.link_up_at = None;
                let was_down = self.is_link_down();
                self.is_link_down.write_once(false);
                if was_down || action != Action::LinkUp {
                    state.raise(Event::PortActive);
                }
            }
            Action::Event(event) if matching::is_unaffiliated(event) => {
                if event == Event::DeviceFatal && !self.is_fatal() {
                    self.is_fatal.write_once(true);
                    state.must_visit_qps = true;
                }
                state.raise(event);
            }
            _ => {}
        }
    }

    fn take_link_down(&self, state: &mut State, until: Option<Nanos>) {
        state.link_up_at = until;
        if self.is_link_down() {
            // Only the time for the worker's timer has changed.
            state.wake_worker();
        } else {
            self.is_link_down.write_once(true);
            state.raise(Event::PortErr);
        }
    }

    /// Fails a verb if a rule says so. Works in any context.
    #[inline]
    pub(crate) fn admit(&self, call: Call) -> Result {
        if !self.has_verb_rules.read_once() && !self.is_fatal() {
            return Ok(());
        }
        // Kernel consumers warn if they cannot drain a QP.
        if call.is_teardown && !call.is_user {
            return Ok(());
        }
        let mut victim = Victim::default();
        victim.who.process = call.is_user.then(Process::current);
        victim.who.qp = call.qp;
        let occasion = Occasion::Verb {
            verb: call.verb,
            len: call.len,
        };
        match self.offer(&victim, occasion).errno {
            Some(errno) => Err(Error::from_errno((errno as c_int).wrapping_neg())),
            None if self.is_fatal() && !call.is_teardown => Err(EIO),
            None => Ok(()),
        }
    }

    /// The calling process opens the device, unless a rule says no.
    pub(crate) fn open_context(&self) -> Result {
        self.admit(Call::of_process(Verb::OpenDevice))?;
        self.contexts.fetch_add(1, Relaxed);
        Ok(())
    }

    pub(crate) fn close_context(&self) {
        self.contexts.fetch_sub(1, Relaxed);
    }

    /// Has the worker let every QP see what it depends on.
    pub(super) fn visit_qps(&self) {
        let mut state = self.state.lock();
        state.must_visit_qps = true;
        state.wake_worker();
    }

    /// Fires what only waits for its time, and says when that is next needed. For the worker.
    pub(super) fn tick(&self) -> Option<Nanos> {
        let now = clock::now();
        let is_open = self.contexts.read_once() > 0;
        self.offer(&Victim::default(), Occasion::Clock { is_open });
        let state = &mut *self.state.lock();
        if state.link_up_at.is_some_and(|at| at <= now) {
            self.apply(state, Action::LinkUp, now);
        }
        let due = state.rules.iter().filter_map(ActiveRule::due_at);
        Iterator::chain(due.filter(|&at| at > now), state.link_up_at).min()
    }

    /// The oldest event of the port or the device that has yet to be raised. For the worker.
    pub(super) fn take_event(&self) -> Option<Event> {
        self.state.lock().events.remove(0).ok()
    }

    /// Whether every QP must look at the device. For the worker.
    pub(super) fn take_visit(&self) -> bool {
        take(&mut self.state.lock().must_visit_qps)
    }

    /// Whether an event is due, and waits only for a QP that is ready.
    pub(super) fn awaits_qp(&self) -> bool {
        let now = clock::now();
        let is_due_event = |active: &ActiveRule| {
            let is_event = matches!(active.rule.action, Action::Event(_));
            is_event && active.due_at().is_some_and(|at| at <= now)
        };
        self.state.lock().rules.iter().any(is_due_event)
    }
}
