// SPDX-License-Identifier: GPL-2.0

//! One step of a QP: requests and packets in, packets and completions out.
//!
//! The engine does not know who runs it, or when.

mod async_events;
mod description;
mod host;
pub(crate) mod step;
mod traffic;
mod wrapper;

pub(crate) use async_events::PendingEvents;
pub(crate) use description::{Description, PathStatus, Posted};
pub(crate) use host::{origin, QpHost};
pub(crate) use traffic::{Traffic, STEP_PACKETS};
pub(crate) use wrapper::Wrapper;

use crate::counters::Set;
use crate::link::{Backlog, Batch, Inbox, LocalQps, QpLink, ReorderBuffer};
use crate::memory::QpMemory;
use crate::queues::QpQueues;
use description::WaitClocks;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::qp::Attributes;
use roce::{Changes, Nanos, Progress, ResponderResource, State};
use step::Work;

/// News for a QP, as a bit.
#[derive(Clone, Copy)]
pub(crate) enum Signal {
    /// There may be requests, packets or a deadline.
    Work = 1 << 0,
    PathChanged = 1 << 1,
    CqOverrun = 1 << 2,
}

/// What the scheduler lends for one step.
pub(crate) struct Step<'a> {
    pub(crate) now: Nanos,
    pub(crate) may_sleep: bool,
    /// Requests that are posted during the step are left to their doorbell.
    pub(crate) expects_reply: bool,
    pub(crate) inbox: &'a Inbox,
    pub(crate) local_qps: &'a mut dyn LocalQps,
}

/// What the transport changes through its host.
pub(crate) struct Resources {
    pub(crate) queues: QpQueues,
    pub(crate) responder: KVec<ResponderResource>,
    pub(crate) memory: QpMemory,
    reorder: ReorderBuffer,
    async_events: Arc<PendingEvents>,
    clocks: WaitClocks,
}

pub(crate) struct Engine {
    pub(crate) transport: roce::Qp,
    /// As the consumer set them.
    pub(crate) attributes: Attributes,
    pub(crate) resources: Resources,
    pub(crate) link: QpLink,
    pub(crate) backlog: Backlog,
    pub(crate) bound_counters: Option<Arc<Set>>,
    pub(crate) wrapper: Option<KBox<dyn Wrapper>>,
}

/// The parts of an engine that are not in its [`QpHost`].
struct Parts<'a> {
    transport: &'a mut roce::Qp,
    backlog: &'a mut Backlog,
    /// Only while it is active.
    wrapper: Option<&'a mut KBox<dyn Wrapper>>,
}

impl Engine {
    pub(crate) fn new(
        queues: QpQueues,
        memory: QpMemory,
        link: QpLink,
        async_events: Arc<PendingEvents>,
        wrapper: Option<KBox<dyn Wrapper>>,
    ) -> Self {
        Self {
            transport: roce::Qp::new(link.qp_type, link.qpn, queues.receives.is_shared()),
            attributes: Attributes::default(),
            resources: Resources {
                queues,
                responder: KVec::new(),
                memory,
                reorder: ReorderBuffer::default(),
                async_events,
                clocks: WaitClocks::default(),
            },
            link,
            backlog: Backlog::default(),
            bound_counters: None,
            wrapper,
        }
    }

    /// Makes the transport's host, and lets `work` use it.
    #[inline(always)]
    fn with_host<R>(
        &mut self,
        step: Step<'_>,
        work: impl FnOnce(&mut QpHost<'_>, Parts<'_>) -> R,
    ) -> R {
        let device = &step.inbox.device;
        let counters = device.counters.for_qp(self.bound_counters.as_deref());
        let resources = &mut self.resources;
        let mut host = QpHost::new(step, &self.transport, resources, &self.link, &counters);
        let parts = Parts {
            transport: &mut self.transport,
            backlog: &mut self.backlog,
            wrapper: self.wrapper.as_mut().filter(|wrapper| wrapper.is_active()),
        };
        work(&mut host, parts)
    }

    /// Handles `signals` and some of the packets that wait, and sends what is due: up to `budget`
    /// packets in each role.
    pub(crate) fn step(
        &mut self,
        step: Step<'_>,
        signals: u32,
        budget: u32,
    ) -> (Progress, Traffic) {
        self.with_host(step, |host, parts| {
            let work = Work {
                backlog: parts.backlog,
                signals,
                budget,
            };
            let left = match parts.wrapper {
                Some(wrapper) => wrapper.step(parts.transport, host, work),
                None => step::run(parts.transport, host, work),
            };
            (left, host.traffic)
        })
    }

    /// As [`step::receive`]. A step must follow, to send what the packets call for.
    #[inline(never)]
    pub(crate) fn receive(&mut self, step: Step<'_>, batch: Batch<'_>) -> bool {
        // `batch` must outlive the host, which a closure for `with_host` could not know.
        let device = &step.inbox.device;
        let counters = device.counters.for_qp(self.bound_counters.as_deref());
        let transport = &mut self.transport;
        let host = &mut QpHost::new(step, transport, &mut self.resources, &self.link, &counters);
        match self.wrapper.as_mut().filter(|wrapper| wrapper.is_active()) {
            Some(wrapper) => wrapper.receive(transport, host, &mut self.backlog, batch),
            None => step::receive(transport, host, &mut self.backlog, batch),
        }
    }

    /// Applies checked changes. A step must follow.
    pub(crate) fn modify(&mut self, step: Step<'_>, changes: &Changes) {
        let inbox = step.inbox;
        self.resources.clocks.modified = step.now;
        self.resources.clocks.blocked = None;
        self.with_host(step, |host, parts| match parts.wrapper {
            Some(wrapper) => wrapper.modify(parts.transport, host, changes),
            None => {
                parts.transport.modify(changes, host);
                step::finish(parts.transport, host);
            }
        });
        if changes.state == Some(State::Reset) {
            self.backlog.clear(inbox);
            self.resources.reorder.clear_all(inbox);
            self.resources.queues.discard();
            self.resources.responder = KVec::new();
            self.link.peer = None;
            self.attributes = Attributes::default();
        }
    }

    pub(crate) fn reset(&mut self, step: Step<'_>) {
        let changes = Changes {
            state: Some(State::Reset),
            ..Changes::default()
        };
        self.modify(step, &changes);
    }

    /// As [`roce::Qp::collect_ack`].
    pub(crate) fn collect_ack(&mut self, step: Step<'_>) -> bool {
        self.with_host(step, |host, parts| {
            let is_coming = parts.transport.collect_ack(host.step.now, host);
            step::finish(parts.transport, host);
            is_coming
        })
    }

    /// As [`Wrapper::see_posts`].
    pub(crate) fn show_posts(&mut self, step: Step<'_>) -> bool {
        self.with_host(step, |host, parts| match parts.wrapper {
            Some(wrapper) => wrapper.see_posts(host),
            None => false,
        })
    }

    /// As [`Wrapper::visit`].
    pub(crate) fn visit(&mut self, step: Step<'_>) -> bool {
        self.with_host(step, |host, parts| match parts.wrapper {
            Some(wrapper) => wrapper.visit(parts.transport, host),
            None => false,
        })
    }
}
