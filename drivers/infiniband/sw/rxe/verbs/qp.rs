// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

mod create;
mod modify;
mod post;
mod refusal;
mod report;

use super::Rxe;
use crate::abi::send::Limits;
use crate::clock;
use crate::counters::Set;
use crate::engine::{Engine, Signal};
use crate::finder::Call;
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
use rxe_common::event;
use rxe_common::injection::Verb;
use rxe_common::profile::Feature;

const LONGEST_ACK_WAIT: Nanos = 1_000_000_000;
const ACK_WAIT_STEP: Delta = Delta::from_micros(50);

pub(crate) struct Qp {
    rxe: Arc<Rxe>,
    task: Arc<QpTask>,
    kind: Kind,
    name: event::Qp,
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
    /// Fails unless the QP is in `state` or a later one.
    fn require(&self, state: State) -> Result {
        if !self.task.has_reached(state) {
            return Err(EINVAL);
        }
        Ok(())
    }

    /// Lets strict mode see new requests before the program goes on, whoever owns the QP now.
    #[cold]
    fn show_posts(&self) {
        // Another thread may keep posting, so the rounds have a limit.
        for _ in 0..roce::MAX_WINDOW {
            let has_more = self
                .task
                .control(|engine, step| Ok(engine.show_posts(step)));
            if has_more != Ok(true) {
                break;
            }
        }
    }

    /// Lets unsignaled requests that have arrived complete, before the error state flushes them.
    fn await_late_ack(&self) {
        // Another thread may keep posting, so the wait has a limit.
        let deadline = clock::now().saturating_add(LONGEST_ACK_WAIT);
        let is_coming = || {
            self.task
                .control(|engine, step| Ok(engine.collect_ack(step)))
        };
        while is_coming() == Ok(true) && clock::now() < deadline {
            fsleep(ACK_WAIT_STEP);
        }
    }

    /// A call of `verb` on this QP, as injection rules see it.
    fn call(&self, verb: Verb) -> Call {
        Call {
            qp: Some(self.name),
            ..Call::new(verb, !self.limits.kernel)
        }
    }

    /// Gives the send queue slots for `posted` requests.
    ///
    /// It is done in the doorbell, where the memory is charged to the process.
    #[cold]
    fn grow_send_queue(&self, posted: u32) -> Result {
        let count = self
            .task
            .control(|engine, _| Ok(engine.resources.queues.sends.slots_for(posted)))?;
        let mut slots = SendSlots::new(count, &self.limits)?;
        self.task.control(|engine, _| {
            let sends = &mut engine.resources.queues.sends;
            sends.grow(&mut slots);
            self.send_slots.write_once(sends.grows_beyond());
            Ok(())
        })
    }

    /// Refuses a doorbell before RTS. Its requests are in the ring already, and must never be sent.
    #[cold]
    fn refuse_early_posts(&self) -> Result {
        self.task.control(|engine, _| {
            let result = self.require(State::Rts);
            if result.is_err() {
                engine.resources.queues.sends.discard();
            }
            result
        })
    }
}

#[vtable]
impl qp::Operations<Rxe> for Qp {
    fn create(init: Init<'_, Rxe>) -> Result<qp::Created<Self>> {
        let call = Call::new(Verb::CreateQp, init.user.is_some());
        init.pd.rxe.finder.admit(call)?;
        create::create(call, init)
    }

    fn number(&self) -> u32 {
        self.task.number.get()
    }

    fn modify(
        self: &Arc<Self>,
        mask: Mask,
        changes: &Attributes,
        address: Option<&Address>,
    ) -> Result {
        let is_to_error = changes.qp_state == Some(State::Error as u32);
        let is_to_reset = changes.qp_state == Some(State::Reset as u32);
        self.rxe.finder.admit(Call {
            is_teardown: is_to_error || is_to_reset,
            ..self.call(Verb::ModifyQp)
        })?;
        if is_to_error {
            self.await_late_ack();
        }
        modify::modify(self, mask, changes, address)?;
        if !self.task.has_reached(State::Rts) {
            return Ok(());
        }
        if self.limits.kernel {
            // A kernel consumer's handlers must not run inside its own verb.
            self.task.signal(Signal::Work);
        } else {
            self.task.doorbell();
        }
        Ok(())
    }

    fn query(self: &Arc<Self>, mask: Mask) -> Result<Report> {
        // `rdma resource` passes no mask, and must not wait for a page fault. The QP's consumer does
        // wait, since it needs an answer that agrees with its completions.
        let description = if mask == Mask::default() {
            self.task.observe()?.0
        } else {
            self.task
                .control(|engine, step| Ok(engine.describe(self.task.device(), step.now)))?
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
            self.refuse_early_posts()?;
        }
        let ring = &self.send_ring;
        let posted = ring.geometry.used(ring.producer(), ring.consumer());
        if posted > self.send_slots.read_once() {
            // If this finds no memory, the other requests just wait in the ring for a free slot.
            let _ = self.grow_send_queue(posted);
        }
        if self.is_strict {
            self.show_posts();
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
        let call = self.call(Verb::AttachMcast);
        self.rxe.finder.admit(call)?;
        let has_multicast = self.rxe.device.profile.require(Feature::Multicast);
        self.rxe.enforce(call, has_multicast)?;
        let port = self.rxe.device.port()?;
        self.rxe
            .scheduler
            .groups
            .attach(port, gid, self.task.number.get())
    }

    fn detach(self: &Arc<Self>, gid: Ipv6Addr) -> Result {
        self.rxe
            .scheduler
            .groups
            .detach(gid, self.task.number.get())
    }

    fn destroy(self: &Arc<Self>) {
        self.task.stop();
        self.task.scheduler.tasks.remove(self.task.number.get());
        self.task.device().objects.qps.remove();
    }
}
