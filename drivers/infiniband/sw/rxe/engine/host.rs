// SPDX-License-Identifier: GPL-2.0

//! The transport's host for the length of one step. It passes each call to the QP's queues, its
//! memory or its link.

mod inject;
mod link;
mod memory;
mod queues;

pub(super) use inject::Injection;

use super::{Resources, Step, Traffic};
use crate::checks::Checker;
use crate::counters::{Count, QpCounters};
use crate::device::Device;
use crate::link::{Batch, QpLink, Transmitter};
use crate::net::{PathError, TxError};
use crate::trace;
use core::fmt::{self, Display, Formatter};
use core::ops::Range;
use kernel::prelude::fmt;
use rdma::verbs::qp::Event;
use roce::wire::Headers;
use roce::{Cause, Mtu, Nanos, Observer, Packet, Psn, PsnSpace, Qpn, ResponderResource, Store};

const SHORTEST_FLUSH_PAUSE: Nanos = 1_000_000;
const LONGEST_FLUSH_PAUSE: Nanos = 1_000_000_000;

pub(super) struct QpHost<'a> {
    pub(super) step: Step<'a>,
    pub(super) device: &'a Device,
    pub(super) link: &'a QpLink,
    pub(super) counters: &'a QpCounters<'a>,
    pub(super) traffic: Traffic,
    resources: &'a mut Resources,
    transmitter: Transmitter<'a>,
    mtu: Mtu,
    peer: Qpn,
    /// Where the send ring ended when the step began, if it [expects a reply](Step::expects_reply).
    producer: Option<u32>,
    has_overrun: bool,
    /// What the network had to say, for the log.
    path_error: Option<PathError>,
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
        let local_qps = step.local_qps;
        Self {
            device: &step.inbox.device,
            producer: (step.expects_reply).then(|| resources.queues.sends.ring.producer()),
            step: Step { local_qps, ..step },
            link,
            counters,
            traffic: Traffic::default(),
            resources,
            transmitter: Transmitter::new(link, counters, step.may_sleep),
            mtu: transport.attributes().mtu,
            peer: transport.attributes().peer,
            has_overrun: false,
            path_error: None,
        }
    }

    /// Calls one of strict mode's hooks, if that is on.
    #[inline(always)]
    pub(super) fn strictly<R>(&mut self, hook: impl FnOnce(&mut Checker<'_>) -> R) -> Option<R> {
        self.resources.strictly(self.link, self.step.now, hook)
    }

    /// Gives the transport packets that have come.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        transport: &mut roce::Qp,
        packet: &Packet<Batch<'a>>,
    ) -> Result<u32, roce::Blocked> {
        self.strictly(|it| it.receiving(packet, transport.snapshot().receive_psn));
        transport.receive(self.step.now, packet, self)
    }

    /// Calls the handlers that completions so far have made due.
    #[inline]
    pub(super) fn notify(&mut self) {
        let local_qps = &mut *self.step.local_qps;
        self.has_overrun |= (self.resources.queues).notify(|qpn| local_qps.cq_overran(qpn));
    }

    /// Calls handlers and sends the last batch. Says whether `transport` has news to act on.
    #[inline]
    pub(super) fn finish(&mut self, transport: &mut roce::Qp) -> bool {
        self.notify();
        let (sent, has_overrun) = (self.transmitter.flush(), self.has_overrun);
        if let Err(error) = sent {
            self.handle_tx_error(transport, error);
        }
        if has_overrun {
            self.strictly(|it| it.cq_overran());
            transport.fail(self.overrun_cause(), self);
        }
        self.notify();
        sent.is_err() || has_overrun
    }

    /// Why a completion of the QP found no room.
    pub(super) fn overrun_cause(&self) -> Cause {
        self.resources.queues.overrun_cause()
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
        *since = is_blocked.then(|| since.unwrap_or(self.step.now));
    }

    #[cold]
    fn handle_tx_error(&mut self, transport: &mut roce::Qp, error: TxError) {
        match error {
            TxError::Congested => transport.congested(self.step.now),
            // One bad address handle must not stop a datagram QP.
            TxError::Path(error) if error.is_fatal() && !self.link.is_datagram() => {
                self.path_error = Some(error);
                let cause = match error {
                    PathError::TooBig { needed, mtu } => Cause::PathMtu {
                        needed,
                        available: mtu,
                    },
                    PathError::NetdevGone => Cause::SourceAddressGone,
                    _ => Cause::Other("its path cannot work"),
                };
                transport.fail(cause, self);
            }
            TxError::Path(_) => {}
        }
    }

    /// Traces the packets at `places` among `count` that start with `first`, of `len` bytes each.
    #[inline(always)]
    pub(super) fn trace_packets(
        &self,
        sent: bool,
        first: &Headers,
        len: u32,
        places: Range<u32>,
        count: u32,
    ) {
        let qp = (&self.device.handle, self.link.qpn.get());
        trace::packets(qp, sent, first, len, places, count);
    }

    pub(super) fn trace_path(&self) {
        if let Some(peer) = &self.link.peer {
            trace::path_change(&self.device.handle, self.link.qpn.get(), || {
                peer.path.describe()
            });
        }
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

/// The line that a failing QP logs. It is formatted with interrupts off, so it looks nothing up.
struct FailureLine<'a, 'h>(&'a QpHost<'h>, &'a Cause);

impl Display for FailureLine<'_, '_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(host, cause) = *self;
        write!(f, "{}", host.link)?;
        if let Some(peer) = &host.link.peer {
            let address = peer.vector.destination.to_canonical();
            write!(f, " (peer {address} QP {})", host.peer.get())?;
        }
        f.write_str(" failed: ")?;
        // What this host knows for sure goes before the transport's guesses.
        if let Some(error) = host.path_error {
            f.write_fmt(fmt!("{error}; "))?;
        }
        write!(f, "{cause}")
    }
}

impl Observer for QpHost<'_> {
    #[inline]
    fn count(&mut self, count: roce::Count) {
        self.counters.add(count, 1);
        if count == roce::Count::ReceiveTooShort {
            self.strictly(|it| it.receive_too_short());
        }
    }

    fn event(&mut self, event: roce::Event) {
        let event = match event {
            roce::Event::Fatal => Event::Fatal,
            roce::Event::RequestError => Event::InvalidRequest,
            roce::Event::AccessError => Event::AccessViolation,
            roce::Event::Established => Event::Established,
            roce::Event::SqDrained => Event::Drained,
            roce::Event::LastWqeReached => Event::LastRequestReached,
        };
        (self.resources.events).raise(&self.device.workqueues.event, event);
    }

    #[cold]
    fn failed(&mut self, cause: &Cause) {
        self.counters.add(Count::QpFailed, 1);
        self.resources.clocks.failed = self.step.now;
        if let Some(injection) = &mut self.resources.injection {
            injection.state = roce::State::Error;
        }
        self.strictly(|it| it.failed(cause));
        if let (Cause::RetryExceeded { .. }, Some(peer)) = (cause, &self.link.peer) {
            self.path_error = self.path_error.or_else(|| peer.path.diagnose());
        }
        let line = FailureLine(self, cause);
        match &self.resources.checks {
            Some(checks) => checks.log(format_args!("{line}")),
            None => self.device.log(format_args!("{line}")),
        }
    }
}
