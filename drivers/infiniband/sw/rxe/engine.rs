// SPDX-License-Identifier: GPL-2.0

//! One step of a QP: requests and packets in, packets and completions out.
//!
//! The engine does not know who runs it, or when.

mod description;
mod events;
mod host;
mod traffic;

pub(crate) use description::{Description, PathStatus};
pub(crate) use events::PendingEvents;
pub(crate) use traffic::{Traffic, STEP_PACKETS};

use crate::checks::{Checker, QpChecks};
use crate::counters::{Count, Set};
use crate::link::{Backlog, Batch, Inbox, LocalQps, QpLink, ReorderBuffer};
use crate::memory::QpMemory;
use crate::queues::QpQueues;
use description::WaitClocks;
use host::{Injection, QpHost};
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::qp::Attributes;
use roce::{Blocked, Changes, Mtu, Nanos, Progress, ResponderResource, State};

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
    events: Arc<PendingEvents>,
    clocks: WaitClocks,
    /// Only in strict mode.
    checks: Option<KBox<QpChecks>>,
    /// Only while the device has fault rules.
    injection: Option<KBox<Injection>>,
}

impl Resources {
    /// Calls one of strict mode's hooks, if that is on.
    #[inline(always)]
    fn strictly<R>(
        &mut self,
        link: &QpLink,
        now: Nanos,
        hook: impl FnOnce(&mut Checker<'_>) -> R,
    ) -> Option<R> {
        #[cold]
        #[inline(never)]
        fn aside<R>(mut checker: Checker<'_>, hook: impl FnOnce(&mut Checker<'_>) -> R) -> R {
            hook(&mut checker)
        }
        let checker = Checker {
            checks: self.checks.as_mut()?,
            queues: &self.queues,
            memory: &mut self.memory,
            link,
            now,
        };
        Some(aside(checker, hook))
    }
}

pub(crate) struct Engine {
    pub(crate) transport: roce::Qp,
    /// As the consumer set them.
    pub(crate) attributes: Attributes,
    pub(crate) resources: Resources,
    pub(crate) link: QpLink,
    pub(crate) backlog: Backlog,
    pub(crate) bound_counters: Option<Arc<Set>>,
}

impl Engine {
    pub(crate) fn new(
        queues: QpQueues,
        memory: QpMemory,
        link: QpLink,
        events: Arc<PendingEvents>,
        checks: Option<KBox<QpChecks>>,
    ) -> Self {
        Self {
            transport: roce::Qp::new(link.qp_type, link.qpn, queues.receives.is_shared()),
            attributes: Attributes::default(),
            resources: Resources {
                queues,
                responder: KVec::new(),
                memory,
                reorder: ReorderBuffer::default(),
                events,
                clocks: WaitClocks::default(),
                checks,
                injection: None,
            },
            link,
            backlog: Backlog::default(),
            bound_counters: None,
        }
    }

    /// Handles `signals` and some of the packets that wait, and sends what is due: at `most` so many
    /// packets in each role.
    pub(crate) fn step(&mut self, step: Step<'_>, signals: u32, most: u32) -> (Progress, Traffic) {
        let (now, transport) = (step.now, &mut self.transport);
        let counters = (step.inbox.device.counters).for_qp(self.bound_counters.as_deref());
        let mut host = QpHost::new(step, transport, &mut self.resources, &self.link, &counters);
        host.begin_injecting(transport);
        handle_signals(transport, &mut host, signals);
        let received = receive_backlog(transport, &mut host, &mut self.backlog);
        host.notify();
        let mut left = (host.strictly(|it| it.pause()).flatten())
            .unwrap_or_else(|| transport.advance(now, most, &mut host));
        host.strictly(|it| it.advanced(&mut left));
        left.blocked |= received.is_err();
        if host.is_injecting() {
            host.end_injecting(transport, &mut left);
        }
        left.more |= host.finish(transport);
        host.set_blocked(left.blocked);
        if transport.state() == State::Error {
            left.deadline = left.deadline.or(host.next_flush());
        }
        (left, host.traffic)
    }

    /// Handles the packets that wait, and then all of `batch` if it can, which it says. A step must
    /// follow, to send what they call for.
    #[inline(never)]
    pub(crate) fn receive(&mut self, step: Step<'_>, batch: Batch<'_>) -> bool {
        let (inbox, transport) = (step.inbox, &mut self.transport);
        let counters = inbox.device.counters.for_qp(self.bound_counters.as_deref());
        let mut host = QpHost::new(step, transport, &mut self.resources, &self.link, &counters);
        host.begin_injecting(transport);
        let received = receive_backlog(transport, &mut host, &mut self.backlog).is_ok()
            && self.backlog.packets(inbox) == 0
            && receive_batch(transport, &mut host, batch).is_ok();
        host.finish(transport);
        received
    }

    /// Applies checked changes. A step must follow.
    pub(crate) fn modify(&mut self, step: Step<'_>, changes: &Changes) {
        let (mut changes, now) = (*changes, step.now);
        let clocks = &mut self.resources.clocks;
        (clocks.modified, clocks.blocked) = (step.now, None);
        let (inbox, transport) = (step.inbox, &mut self.transport);
        let counters = inbox.device.counters.for_qp(self.bound_counters.as_deref());
        let mut host = QpHost::new(step, transport, &mut self.resources, &self.link, &counters);
        if host.strictly(|it| it.modifying(transport.state(), &mut changes)) == Some(true) {
            let _ = transport.advance(now, STEP_PACKETS, &mut host);
        }
        transport.modify(&changes, &mut host);
        host.strictly(|it| it.modified(transport.state(), transport.attributes()));
        if changes.state == Some(State::Reset) {
            host.stop_injecting();
        }
        host.finish(transport);
        drop(host);
        if changes.state == Some(State::Reset) {
            self.backlog.clear(inbox);
            self.resources.reorder.clear_all(inbox);
            self.resources.queues.discard();
            (self.link.peer, self.resources.responder) = (None, KVec::new());
            self.attributes = Attributes::default();
        }
    }

    /// As [`roce::Qp::collect_ack`].
    pub(crate) fn collect_ack(&mut self, step: Step<'_>) -> bool {
        let now = step.now;
        let counters = &step.inbox.device.counters;
        let counters = counters.for_qp(self.bound_counters.as_deref());
        let transport = &mut self.transport;
        let mut host = QpHost::new(step, transport, &mut self.resources, &self.link, &counters);
        let is_coming = transport.collect_ack(now, &mut host);
        host.finish(transport);
        is_coming
    }

    /// Shows strict mode what has been posted, and says whether there is more.
    pub(crate) fn inspect(&mut self, now: Nanos) -> bool {
        self.resources.strictly(&self.link, now, |it| it.inspect()) == Some(true)
    }

    /// Lets the device's fault rules act on a QP that may be idle. Says whether a step must follow.
    #[cold]
    pub(crate) fn inject(&mut self, step: Step<'_>) -> bool {
        let (inbox, transport) = (step.inbox, &mut self.transport);
        let counters = inbox.device.counters.for_qp(self.bound_counters.as_deref());
        let mut host = QpHost::new(step, transport, &mut self.resources, &self.link, &counters);
        host.look_at_rules(transport);
        host.finish(transport) || transport.state() == State::Error
    }

    pub(crate) fn reset(&mut self, step: Step<'_>) {
        let changes = Changes {
            state: Some(State::Reset),
            ..Changes::default()
        };
        self.modify(step, &changes);
    }
}

#[inline]
fn handle_signals(transport: &mut roce::Qp, host: &mut QpHost<'_>, signals: u32) {
    if signals & Signal::PathChanged as u32 != 0 {
        host.trace_path();
        transport.path_changed();
    }
    if signals & Signal::CqOverrun as u32 != 0 {
        transport.fail(host.overrun_cause(), host);
    }
    // Datagrams have the port's MTU, which follows the network device.
    if host.link.is_datagram() && transport.attributes().mtu.bytes() != host.device.mtu() {
        let changes = Changes {
            mtu: Mtu::new(host.device.mtu()),
            ..Changes::default()
        };
        transport.modify(&changes, host);
    }
}

/// Gives the transport a step's worth of the packets that wait.
fn receive_backlog(
    transport: &mut roce::Qp,
    host: &mut QpHost<'_>,
    backlog: &mut Backlog,
) -> Result<(), Blocked> {
    let mut packets = 0u32;
    while packets < STEP_PACKETS {
        let Some(batch) = backlog.pop(host.step.inbox) else {
            break;
        };
        packets = packets.saturating_add(batch.packets());
        if let Err(rest) = receive_batch(transport, host, batch) {
            backlog.put_back(rest);
            return Err(Blocked);
        }
    }
    Ok(())
}

/// Fails with what is left if a packet would block.
#[inline]
fn receive_batch<'h, 'b: 'h>(
    transport: &mut roce::Qp,
    host: &mut QpHost<'h>,
    batch: Batch<'b>,
) -> Result<(), Batch<'b>> {
    if !host.link.accepts(&batch, host.device) {
        host.counters
            .add(Count::WrongAddress, batch.packets().into());
        return Ok(());
    }
    let Some(mut packet) = batch.first(host.counters) else {
        return Ok(());
    };
    loop {
        host.traffic.received(&packet.headers);
        // The first goes before what it causes. Whether the others are taken is yet to be seen.
        host.trace_packets(false, &packet.headers, packet.len, 0..1, packet.count);
        let taken = match host.is_injecting() {
            true => host.receive_injecting(transport, &mut packet),
            false => host.deliver(transport, &packet),
        };
        let Ok(taken) = taken else {
            return Err(packet.payload);
        };
        host.trace_packets(false, &packet.headers, packet.len, 1..taken, packet.count);
        if !Batch::advance(&mut packet, taken, host.counters) {
            return Ok(());
        }
    }
}
