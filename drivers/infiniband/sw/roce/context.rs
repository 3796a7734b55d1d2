// SPDX-License-Identifier: GPL-2.0

//! What both halves of a QP work with during one call.

use crate::{
    wire::{Extension, Headers, Operation},
    Attributes, Cause, Host, Kind, Nanos, Psn, Qpn, Source,
};

/// What a QP is, and how it is set up.
#[derive(Debug)]
pub(crate) struct Setup {
    pub(crate) kind: Kind,
    pub(crate) number: Qpn,
    pub(crate) shared_receives: bool,
    pub(crate) attributes: Attributes,
}

/// Why a half of the QP stopped short.
#[derive(Debug)]
pub(crate) enum Stop {
    /// Memory would block.
    Blocked,
    /// The send request with this index has failed.
    Send(u32, Cause),
    /// The responder has failed, and has told the peer.
    Receive(Cause),
}

pub(crate) struct Context<'a, H> {
    pub(crate) host: &'a mut H,
    pub(crate) setup: &'a Setup,
    pub(crate) now: Nanos,
    budget: u32,
    /// Something was ready but found the budget spent.
    pub(crate) starved: bool,
}

impl<'a, H: Host> Context<'a, H> {
    #[inline]
    pub(crate) fn new(host: &'a mut H, setup: &'a Setup, now: Nanos) -> Self {
        Self {
            host,
            setup,
            now,
            budget: 0,
            starved: false,
        }
    }

    /// Gives what follows a budget of its own, so that neither half can starve the other.
    #[inline]
    pub(crate) fn grant(&mut self, budget: u32) {
        self.budget = budget.max(1);
    }

    /// Pays for some work if any budget is left. Overdrawing keeps a burst in one piece.
    #[inline]
    pub(crate) fn spend(&mut self, packets: u32) -> bool {
        let allowed = self.budget > 0;
        self.budget = self.budget.saturating_sub(packets);
        self.starved |= !allowed;
        allowed
    }

    /// Plain headers for the peer.
    #[inline]
    pub(crate) fn headers(&self, operation: Operation, psn: Psn, extension: Extension) -> Headers {
        Headers {
            service: self.setup.kind.service(),
            operation,
            solicited: false,
            ack_request: false,
            pkey: self.setup.attributes.pkey,
            destination: self.setup.attributes.peer,
            psn,
            immediate: 0,
            extension,
        }
    }

    /// Offers the host a run of MIDDLE packets, if it is long enough to pay.
    #[inline]
    pub(crate) fn transmit_run(&mut self, headers: &Headers, source: Source, count: u32) -> u32 {
        match count {
            0 | 1 => 0,
            _ => self.host.transmit_run(headers, source, count).min(count),
        }
    }

    /// Sends a packet that has no payload and whose loss the protocol repairs.
    pub(crate) fn signal(&mut self, headers: &Headers) {
        // With no memory to reach, a fault can only mean a broken path, which is a loss.
        let _ = self.host.transmit(headers, Source::None);
    }
}

/// The earlier of two deadlines.
#[inline]
pub(crate) fn sooner(a: Option<Nanos>, b: Option<Nanos>) -> Option<Nanos> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
