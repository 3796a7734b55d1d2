// SPDX-License-Identifier: GPL-2.0

//! What the checks and the liberties of a QP look at.

use super::connections::{Listing, Responder};
use super::reporter::Reporter;
use crate::engine::QpHost;
use crate::link::QpLink;
use crate::memory::QpMemory;
use crate::queues::QpQueues;
use roce::{Attributes, Nanos, Request, WrOpcode};
use rxe_common::event::{self, Mistake};
use rxe_common::strict::Check;

/// What strict mode knows of a QP as a whole.
pub(super) struct Record {
    pub(super) reporter: Reporter,
    /// The transport's attributes, as of the last `modify_qp`.
    pub(super) attributes: Option<Attributes>,
    /// It is in SQE or the error state, where requests are only flushed.
    pub(super) has_failed: bool,
    /// Its entry in the table through which peers find it. It has one while it can receive.
    pub(super) listing: Option<Listing>,
}

/// A QP in strict mode, for the length of one call to its host.
pub(super) struct Scene<'a> {
    pub(super) qp: &'a mut Record,
    pub(super) queues: &'a QpQueues,
    pub(super) memory: &'a mut QpMemory,
    pub(super) link: &'a QpLink,
    pub(super) now: Nanos,
}

impl<'a> Scene<'a> {
    pub(super) fn new(qp: &'a mut Record, host: &'a mut QpHost<'_>) -> Self {
        Self {
            qp,
            queues: &host.resources.queues,
            memory: &mut host.resources.memory,
            link: host.link,
            now: host.step.now,
        }
    }

    pub(super) fn has(&self, check: Check) -> bool {
        self.qp.reporter.setting.has(check)
    }

    /// Whether the QP is a process's, and not a kernel consumer's.
    pub(super) fn is_user(&self) -> bool {
        self.qp.reporter.process.is_some()
    }

    /// The port's MTU in bytes.
    pub(super) fn port_mtu(&self) -> u32 {
        self.qp.reporter.strict.device.mtu()
    }

    /// Whether `request` is a datagram that does not fit one packet, and is not merely flushed.
    pub(super) fn is_oversized(&self, request: &Request) -> bool {
        let is_datagram = matches!(request.opcode, WrOpcode::Datagram { .. });
        is_datagram && request.len > self.port_mtu() && !self.qp.has_failed
    }

    /// Reports a mistake in `request`.
    pub(super) fn report(&mut self, request: event::Request, mistake: Mistake) {
        self.qp.reporter.report(Some(request), mistake);
    }

    /// Asks the QP's peer, if that is in strict mode in this kernel.
    pub(super) fn ask_peer<R>(&self, ask: impl FnOnce(&Responder) -> R) -> Option<R> {
        self.qp.listing.as_ref()?.ask_peer(ask)
    }
}
