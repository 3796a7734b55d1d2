// SPDX-License-Identifier: GPL-2.0

//! One queue pair: its states, and the entry points of the transport.

#![allow(unused_variables, dead_code)]

use crate::{Attributes, Cause, Changes, Host, Kind, Nanos, Packet, Psn, Qpn, State};

/// The packet needs memory that can only be reached from a context that may sleep.
///
/// Present it again from there, before any later packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked;

/// What [`Qp::advance`] left undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Progress {
    /// The budget ran out: call again soon.
    pub more: bool,
    /// Memory would block: call again from a context that may sleep.
    pub blocked: bool,
    /// Call again at this time, if nothing happens before. A call that is too early is harmless.
    pub deadline: Option<Nanos>,
}

/// The changing values of a QP, for `query_qp` and for diagnosis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The next new PSN to send.
    pub send_psn: Psn,
    /// The oldest PSN that has not been acknowledged.
    pub unacknowledged_psn: Psn,
    /// The PSN that the peer's next request should have.
    pub receive_psn: Psn,
    /// The smoothed round-trip time; 0 until it has been measured.
    pub round_trip: Nanos,
    /// The congestion window, in packets.
    pub window: u32,
    /// The QP is in SQD and has requests outstanding.
    pub draining: bool,
}

/// The transport state of one queue pair.
#[derive(Debug)]
pub struct Qp {
    state: State,
    attributes: Attributes,
}

impl Qp {
    /// A QP in RESET. `shared_receives` says that it takes its receives from an SRQ.
    pub fn new(kind: Kind, number: Qpn, shared_receives: bool) -> Self {
        Self {
            state: State::Reset,
            attributes: Attributes::RESET,
        }
    }

    /// The present state.
    pub fn state(&self) -> State {
        self.state
    }

    /// The present settings.
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// The present PSNs, round-trip time and window.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::default()
    }

    /// Why the QP last failed, since it was reset.
    pub fn last_failure(&self) -> Option<&Cause> {
        None
    }

    /// Applies changes that `ib_modify_qp_is_ok` has accepted.
    ///
    /// Entering RESET completes nothing: the host discards what is posted and the current receive.
    pub fn modify<H: Host>(&mut self, changes: &Changes, host: &mut H) {
        self.attributes.apply(changes);
        self.state = changes.state.unwrap_or(self.state);
    }

    /// Handles one packet. Acknowledgements wait for [`Qp::advance`], so that one covers a batch.
    pub fn receive<H: Host>(
        &mut self,
        now: Nanos,
        packet: &Packet<H::Payload>,
        host: &mut H,
    ) -> Result<(), Blocked> {
        Ok(())
    }

    /// Does what is due: kept packets, timeouts, responses, requests and flushing.
    ///
    /// `budget` is roughly the most packets or completions to handle; 64 or more keeps trains whole.
    pub fn advance<H: Host>(&mut self, now: Nanos, budget: u32, host: &mut H) -> Progress {
        Progress::default()
    }

    /// The route or the next hop has changed: what is unacknowledged is sent again at once.
    pub fn path_changed(&mut self) {}

    /// The host's own queue dropped some of the packets just sent: slow down.
    pub fn congested(&mut self, now: Nanos) {}

    /// Puts the QP in error for a cause that the driver found, and raises [`Event::Fatal`].
    ///
    /// The oldest send request gets [`Cause::send_status`]. Does nothing in RESET or in error.
    ///
    /// [`Event::Fatal`]: crate::Event::Fatal
    pub fn fail<H: Host>(&mut self, cause: Cause, host: &mut H) {}
}
