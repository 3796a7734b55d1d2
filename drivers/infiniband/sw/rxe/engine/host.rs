// SPDX-License-Identifier: GPL-2.0

//! The transport's host for the length of one step. It passes each call to the QP's queues, its
//! memory or its link.

mod link;
mod memory;
mod queues;

pub(crate) use link::origin;

use super::{Resources, Step, Traffic};
use crate::counters::{Count, QpCounters};
use crate::device::Device;
use crate::events::{Explained, LogRate, Subject};
use crate::link::{Batch, QpLink, Transmitter};
use crate::net::{PathError, TxPackets};
use crate::trace;
use core::ops::Range;
use rdma::task::Process;
use rdma::verbs::qp::Event;
use roce::{Cause, Mtu, Nanos, Observer, Packet, Psn, PsnSpace, Qpn, ResponderResource};
use roce::{Config, Configured, Fault, Reason, Status, Store};
use rxe_common::event::{self, Kind, Peer};

const SHORTEST_FLUSH_PAUSE: Nanos = 1_000_000;
const LONGEST_FLUSH_PAUSE: Nanos = 1_000_000_000;

pub(crate) struct QpHost<'a> {
    pub(crate) step: Step<'a>,
    pub(crate) device: &'a Device,
    pub(crate) link: &'a QpLink,
    pub(crate) counters: &'a QpCounters<'a>,
    pub(crate) resources: &'a mut Resources,
    pub(crate) transmitter: Transmitter<'a>,
    pub(crate) mtu: Mtu,
    pub(super) traffic: Traffic,
    /// A completion of this step has found no room.
    pub(super) has_overrun: bool,
    /// What the network had to say, for the report of a failure.
    pub(super) path_error: Option<PathError>,
    peer: Qpn,
    /// Where the send ring ended when the step began, if it [expects a reply](Step::expects_reply).
    producer: Option<u32>,
}

impl<'a> QpHost<'a> {
    #[inline]
    pub(super) fn new<'s: 'a>(
        step: Step<'s>,
        transport: &roce::Qp,
        resources: &'a mut Resources,
        link: &'a QpLink,
        counters: &'a QpCounters<'a>,
    ) -> Self {
        let mut producer = None;
        if step.expects_reply {
            producer = Some(resources.queues.sends.ring.producer());
        }
        // Moving this field by itself shortens its lifetime to `'a`.
        let local_qps = step.local_qps;
        Self {
            device: &step.inbox.device,
            transmitter: Transmitter::new(link, counters, step.may_sleep),
            step: Step { local_qps, ..step },
            link,
            counters,
            resources,
            mtu: transport.attributes().mtu,
            traffic: Traffic::default(),
            has_overrun: false,
            path_error: None,
            peer: transport.attributes().peer,
            producer,
        }
    }

    /// Calls the handlers that completions so far have made due.
    #[inline]
    pub(crate) fn notify(&mut self) {
        let local_qps = &mut *self.step.local_qps;
        let queues = &mut self.resources.queues;
        if queues.notify(|qpn| local_qps.cq_overran(qpn)).is_err() {
            self.has_overrun = true;
        }
    }

    /// Has a worker call the QP's event handler.
    pub(crate) fn raise_async_event(&self, event: Event) {
        let workqueue = &self.device.workqueues.event;
        self.resources.async_events.raise(workqueue, event);
    }

    /// When a QP in the error state next looks for receives to flush.
    ///
    /// A process posts them without a system call, most often right after the failure.
    pub(super) fn next_flush(&self) -> Option<Nanos> {
        let Resources { queues, clocks, .. } = &*self.resources;
        if queues.sends.limits.kernel || queues.receives.is_shared() {
            return None;
        }
        let latest = clocks.modified.max(clocks.received).max(clocks.failed);
        let quiet = self.step.now.saturating_sub(latest);
        let pause = (quiet / 8).clamp(SHORTEST_FLUSH_PAUSE, LONGEST_FLUSH_PAUSE);
        Some(self.step.now.saturating_add(pause))
    }

    /// Notes whether the step has ended at memory that would block.
    #[inline]
    pub(super) fn set_blocked(&mut self, is_blocked: bool) {
        let since = &mut self.resources.clocks.blocked;
        if is_blocked {
            since.get_or_insert(self.step.now);
        } else {
            *since = None;
        }
    }

    /// Traces the packets at `places` in a batch that has come.
    #[inline(always)]
    pub(super) fn trace_received(&self, batch: &Packet<Batch<'_>>, places: Range<u32>) {
        trace::received(&self.device.handle, self.link.qpn.get(), batch, places);
    }

    #[inline(always)]
    pub(crate) fn trace_sent(&self, packets: TxPackets<'_>) {
        trace::sent(&self.device.handle, self.link.qpn.get(), packets);
    }

    pub(super) fn trace_path(&self) {
        if let Some(peer) = &self.link.peer {
            let describe = || peer.path.describe();
            trace::path_change(&self.device.handle, self.link.qpn.get(), describe);
        }
    }

    /// The process that has the QP, unless it is a kernel consumer's.
    pub(crate) fn process(&self) -> Option<Process> {
        let context = self.step.inbox.context.as_ref()?;
        Some(Process::of(&context.opener))
    }

    /// The request that fails for `cause`, if one does.
    pub(crate) fn failing_request(&self, cause: &Cause) -> Option<event::Request> {
        let queues = &self.resources.queues;
        if let Cause::Receive(_) = cause {
            return Some(queues.describe_receive());
        }
        let oldest = queues.sends.oldest();
        if cause.send_status() == Status::Flushed || queues.sends.posted_from(oldest) == 0 {
            return None;
        }
        Some(queues.sends.describe(oldest))
    }

    /// Counts and reports the QP's failure.
    #[cold]
    pub(crate) fn report_failure(
        &mut self,
        cause: &Cause,
        request: Option<event::Request>,
        rate: LogRate,
    ) {
        self.counters.add(Count::QpFailed, 1);
        self.resources.clocks.failed = self.step.now;
        let destination = self.link.peer.as_ref();
        if self.path_error.is_none() && matches!(cause, Cause::RetryExceeded { .. }) {
            self.path_error = destination.and_then(|peer| peer.path.diagnose());
        }
        let subject = Subject {
            process: self.process(),
            qp: Some(self.link.name()),
            request,
            modified_at: self.resources.queues.sends.ring.modified_at(),
        };
        let explained = match (cause, self.resources.queues.sends.excess) {
            (
                Cause::Send(Fault {
                    reason: Reason::Opcode | Reason::Length,
                    ..
                }),
                Some(excess),
            ) => {
                let reason = self.device.profile.explain(excess);
                Explained::new(excess.code(), format_args!("bad send request: {reason}"))
            }
            _ => Explained::failure(cause, self.path_error),
        };
        let kind = Kind::QpFailed {
            peer: destination.map(|peer| Peer {
                gid: peer.vector.destination,
                qpn: self.peer.get(),
            }),
            cause: explained.explanation(),
        };
        self.device.report(&subject, kind, rate);
    }
}

impl<'a> Store for QpHost<'a> {
    fn keep(&mut self, space: PsnSpace, packet: &Packet<Batch<'a>>) -> bool {
        let reorder = &mut self.resources.reorder;
        reorder.insert(self.step.inbox, space, packet).is_ok()
    }

    fn take(&mut self, space: PsnSpace, psn: Psn) -> Option<Packet<Batch<'a>>> {
        self.resources.reorder.remove(self.step.inbox, space, psn)
    }

    fn clear(&mut self, space: PsnSpace) {
        self.resources.reorder.clear(self.step.inbox, space);
    }

    #[inline]
    fn responder_resources(&mut self) -> &mut [ResponderResource] {
        &mut self.resources.responder
    }
}

impl Configured for QpHost<'_> {
    #[inline]
    fn config(&self) -> &Config {
        &self.device.transport
    }
}

impl Observer for QpHost<'_> {
    #[inline]
    fn count(&mut self, count: roce::Count) {
        self.counters.add(count, 1);
    }

    fn event(&mut self, event: roce::Event) {
        self.raise_async_event(match event {
            roce::Event::Fatal => Event::Fatal,
            roce::Event::RequestError => Event::InvalidRequest,
            roce::Event::AccessError => Event::AccessViolation,
            roce::Event::Established => Event::Established,
            roce::Event::SqDrained => Event::Drained,
            roce::Event::LastWqeReached => Event::LastRequestReached,
        });
    }

    #[cold]
    fn failed(&mut self, cause: &Cause) {
        self.report_failure(cause, self.failing_request(cause), LogRate::Low);
    }
}
