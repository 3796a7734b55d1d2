// SPDX-License-Identifier: GPL-2.0

//! What both halves of a QP work with during one call.

use crate::pacer::Pacer;
use crate::wire::{Extension, Headers, Operation};
use crate::{Attributes, Cause, Config, Host, Mtu, Nanos, Psn, QpType, Qpn, Source};
use core::num::NonZeroU32;

/// What a QP is, and how it is set up.
#[derive(Debug)]
pub(crate) struct Setup {
    pub(crate) kind: QpType,
    pub(crate) number: Qpn,
    /// It takes its receives from an SRQ.
    pub(crate) shared_receives: bool,
    pub(crate) attributes: Attributes,
}

impl Setup {
    #[inline]
    pub(crate) fn mtu(&self) -> Mtu {
        self.attributes.mtu
    }

    /// How many READs and atomic operations may be outstanding. A setting of 0 counts as 1.
    #[inline]
    pub(crate) fn max_rd_atomic(&self) -> NonZeroU32 {
        NonZeroU32::new(self.attributes.max_rd_atomic.into()).unwrap_or(NonZeroU32::MIN)
    }
}

/// A send request that is to complete in error.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FailedSend {
    pub(crate) index: u32,
    pub(crate) cause: Cause,
}

/// Why the requester or the responder could not go on.
#[derive(Debug)]
pub(crate) enum Stop {
    /// Memory has to be paged in first.
    Blocked,
    /// A send request has failed.
    Send(FailedSend),
    /// The responder has failed. An RC responder has already told the peer.
    Receive(Cause),
}

impl Stop {
    /// Send request `index` has failed.
    #[inline]
    pub(crate) fn send(index: u32, cause: Cause) -> Self {
        Self::Send(FailedSend { index, cause })
    }
}

/// The surroundings of the requester or the responder, for one call into the QP.
pub(crate) struct Context<'a, H> {
    pub(crate) host: &'a mut H,
    pub(crate) setup: &'a Setup,
    pub(crate) pacer: &'a mut Pacer,
    pub(crate) now: Nanos,
    /// How many more packets this call may handle. The requester and the responder each get a
    /// budget of their own, so that neither can starve the other.
    pub(crate) budget: u32,
    /// Some work was ready, but did not fit the budget.
    pub(crate) over_budget: bool,
}

impl<'a, H: Host> Context<'a, H> {
    /// A context with a budget of 0.
    #[inline]
    pub(crate) fn new(host: &'a mut H, setup: &'a Setup, pacer: &'a mut Pacer, now: Nanos) -> Self {
        Self {
            host,
            setup,
            pacer,
            now,
            budget: 0,
            over_budget: false,
        }
    }

    #[inline]
    pub(crate) fn config(&self) -> &Config {
        self.host.config()
    }

    /// Takes `packets` off the budget and returns true, if that many are left.
    #[inline]
    pub(crate) fn try_spend(&mut self, packets: u32) -> bool {
        let Some(left) = self.budget.checked_sub(packets) else {
            self.over_budget = true;
            return false;
        };
        self.budget = left;
        true
    }

    /// The headers of a packet to the peer, with no flag set and no immediate data.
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

    /// Sends a packet that has no payload and whose loss the protocol repairs.
    pub(crate) fn transmit_empty(&mut self, headers: &Headers) {
        // No memory is read, so a fault can only mean a broken path. That counts as a loss.
        let _ = self.host.transmit(headers, Source::None, 1);
    }
}

/// Places as long a prefix of `count` packets as it can, and returns its length.
///
/// `place` is given a number of packets to try. After a failure it is given half as many, so an
/// error is returned only if the first packet meets it alone. Halving limits how much is copied
/// twice when a packet near the end of a long batch fails.
#[inline]
pub(crate) fn place_prefix<E>(
    mut count: u32,
    mut place: impl FnMut(u32) -> Result<(), E>,
) -> Result<u32, E> {
    loop {
        match place(count) {
            Ok(()) => return Ok(count),
            Err(_) if count > 1 => count /= 2,
            Err(error) => return Err(error),
        }
    }
}

/// The earlier of two deadlines, where `None` means never.
#[inline]
pub(crate) fn sooner(one: Option<Nanos>, other: Option<Nanos>) -> Option<Nanos> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}
