// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

mod create;
mod modify;
mod post;
mod report;

use super::Rxe;
use crate::abi::send::Limits;
use crate::clock;
use crate::counters::Set;
use crate::engine::{Engine, Signal};
use crate::faults::Call;
use crate::queues::{Cq, ReceiveQueue, Ring, SendSlots};
use crate::scheduler::QpTask;
use core::net::Ipv6Addr;
use kernel::prelude::*;
use kernel::sync::atomic::Atomic;
use kernel::sync::Arc;
use kernel::time::{delay::fsleep, Delta};
use rdma::sync::AccessOnce;
use rdma::verbs::ah::Address;
use rdma::verbs::qp::{self, Attributes, Capacity, Details, Init, Kind, Mask, Report};
use rdma::verbs::wr::{SendWr, Sge};
use roce::invariant::OrWarn;
use roce::{Nanos, State};
use rxe_common::injection::Verb;

const LONGEST_ACK_WAIT: Nanos = 1_000_000_000;
const ACK_WAIT_STEP: Delta = Delta::from_micros(50);

pub(crate) struct Qp {
    task: Arc<QpTask>,
    kind: Kind,
    is_strict: bool,
    send_ring: Arc<Ring>,
    /// With more requests than this in the ring, the send queue needs more slots.
    send_slots: Atomic<u32>,
    limits: Limits,
    receives: Arc<ReceiveQueue>,
    capacity: Capacity,
    send_cq: Arc<Cq>,
    receive_cq: Arc<Cq>,
}

impl Qp {
    fn require(&self, state: State) -> Result {
        self.task.has_reached(state).then_some(()).ok_or(EINVAL)
    }

    /// Lets strict mode see new requests before the program goes on, whoever owns the QP now.
    #[cold]
    fn inspect(&self) {
        let inspect = || {
            self.task
                .control(|engine, step| Ok(engine.inspect(step.now)))
        };
        // Another thread may keep posting.
        (0..roce::MAX_WINDOW).all(|_| inspect() == Ok(true));
    }

    /// Lets unsignaled requests that have arrived complete, before the error state flushes them.
    fn await_late_ack(&self) {
        // Another thread may keep posting.
        let deadline = clock::now().saturating_add(LONGEST_ACK_WAIT);
        let is_coming = || {
            self.task
                .control(|engine, step| Ok(engine.collect_ack(step)))
        };
        while is_coming() == Ok(true) && clock::now() < deadline {
            fsleep(ACK_WAIT_STEP);
        }
    }

    /// Fails `verb` if a fault rule says so.
    fn inject(&self, verb: Verb, is_teardown: bool) -> Result {
        let (is_user, qp) = (!self.limits.kernel, Some(self.task.number.get()));
        // Kernel consumers warn if they cannot drain a QP.
        if is_teardown && !is_user {
            return Ok(());
        }
        let call = Call {
            qp,
            is_teardown,
            ..Call::new(is_user)
        };
        self.task.device().injector.verb(verb, call)
    }

    /// Done in the doorbell, where the memory is charged to the process.
    #[cold]
    fn grow_send_queue(&self, posted: u32) -> Result {
        let count = |engine: &Engine| engine.resources.queues.sends.slots_for(posted);
        let count = self.task.control(|engine, _| Ok(count(engine)))?;
        let mut slots = SendSlots::new(count, &self.limits)?;
        self.task.control(|engine, _| {
            let sends = &mut engine.resources.queues.sends;
            sends.grow(&mut slots);
            self.send_slots.write_once(sends.grows_beyond());
            Ok(())
        })
    }
}

#[vtable]
impl qp::Operations<Rxe> for Qp {
    fn create(init: Init<'_, Rxe>) -> Result<(Arc<Self>, u32, Capacity)> {
        (init.pd.rxe.device.injector).verb(Verb::CreateQp, Call::new(init.user.is_some()))?;
        create::create(init)
    }

    fn modify(
        self: &Arc<Self>,
        mask: Mask,
        changes: &Attributes,
        address: Option<&Address>,
    ) -> Result {
        let is_teardown = [State::Reset, State::Error]
            .map(|state| Some(state as u32))
            .contains(&changes.qp_state);
        self.inject(Verb::ModifyQp, is_teardown)?;
        if changes.qp_state == Some(State::Error as u32) {
            self.await_late_ack();
        }
        modify::modify(self, mask, changes, address)?;
        if self.task.has_reached(State::Rts) {
            // A kernel consumer's handlers must not run inside its own verb.
            match self.limits.kernel {
                true => self.task.signal(Signal::Work),
                false => self.task.doorbell(),
            }
        }
        Ok(())
    }

    fn query(self: &Arc<Self>, mask: Mask) -> Result<Report> {
        // Only a consumer needs an answer that agrees with the completions that it has seen.
        let description = match mask == Mask::default() {
            true => self.task.observe()?.0,
            false => (self.task).control(|engine, step| Ok(engine.describe(step.now)))?,
        };
        Ok(report::query(self, &description))
    }

    fn describe(self: &Arc<Self>, details: &mut Details<'_>) -> Result {
        let (description, path) = self.task.observe()?;
        report::describe(self, &description, path, details)
    }

    fn bind_counters(self: &Arc<Self>, set: Option<Arc<Set>>) {
        let swap = |engine: &mut Engine| core::mem::replace(&mut engine.bound_counters, set);
        let _old = self.task.control(|engine, _| Ok(swap(engine))).or_warn();
    }

    fn doorbell(self: &Arc<Self>) -> Result {
        if !self.task.has_reached(State::Rts) {
            // The requests are in the ring already, and must not be sent later if refused now.
            self.task.control(|engine, _| {
                let sends = &mut engine.resources.queues.sends;
                self.require(State::Rts).inspect_err(|_| sends.discard())
            })?;
        }
        let ring = &self.send_ring;
        let posted = ring.geometry.used(ring.producer(), ring.consumer());
        if posted > self.send_slots.read_once() {
            // Without the memory, fewer requests are under way at once.
            let _ = self.grow_send_queue(posted);
        }
        if self.is_strict {
            self.inspect();
        }
        self.task.doorbell();
        Ok(())
    }

    fn post_send(&self, request: &SendWr<'_, Rxe>) -> Result {
        self.require(State::Rts)?;
        post::send(&self.send_ring, &self.limits, request)
    }

    fn sends_posted(self: &Arc<Self>) {
        self.task.signal(Signal::Work);
    }

    fn post_receive(self: &Arc<Self>, buffers: &[Sge]) -> Result {
        self.require(State::Init)?;
        self.receives.post(buffers)?;
        if self.task.has_reached(State::Error) {
            self.task.signal(Signal::Work);
        }
        Ok(())
    }

    fn attach(self: &Arc<Self>, gid: Ipv6Addr) -> Result {
        self.inject(Verb::AttachMcast, false)?;
        let task = &self.task;
        (task.scheduler.groups).attach(task.device().port()?, gid, task.number.get())
    }

    fn detach(self: &Arc<Self>, gid: Ipv6Addr) -> Result {
        (self.task.scheduler.groups).detach(gid, self.task.number.get())
    }

    fn destroy(self: &Arc<Self>) {
        self.task.stop();
        self.task.scheduler.tasks.remove(self.task.number.get());
        self.task.device().objects.qps.give_back(1);
    }
}
