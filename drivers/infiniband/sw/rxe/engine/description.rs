// SPDX-License-Identifier: GPL-2.0

//! What can be told of a QP, and what it waits for.

use super::Engine;
use crate::device::Device;
use crate::net::{PathError, PathInfo};
use rdma::verbs::{ah::AddressVector, qp::Attributes};
use roce::{Cause, Nanos, Snapshot, Stall, State};

/// When the waits that the transport knows nothing of began.
#[derive(Clone, Copy, Default)]
pub(super) struct WaitClocks {
    /// Since when steps have ended at memory that would block.
    pub(super) blocked: Option<Nanos>,
    pub(super) modified: Nanos,
    pub(super) received: Nanos,
    pub(super) failed: Nanos,
}

/// A copy of what only a QP's owner may look at.
#[derive(Clone, Copy)]
pub(crate) struct Description {
    pub(crate) state: State,
    pub(crate) attributes: Attributes,
    pub(crate) signal_all: bool,
    /// The send ring's index for the request that completes next.
    pub(crate) oldest_send: u32,
    pub(crate) address: Option<AddressVector>,
    pub(crate) is_loopback: bool,
    pub(crate) transport: Snapshot,
    pub(crate) failure: Option<Cause>,
    stall: Option<Stall>,
    clocks: WaitClocks,
}

/// The way to a QP's peer, and what is wrong with it.
pub(crate) struct PathStatus {
    pub(crate) info: PathInfo,
    pub(crate) error: Option<PathError>,
}

/// How many requests a QP has yet to complete.
#[derive(Clone, Copy)]
pub(crate) struct Posted {
    pub(crate) sends: u32,
    pub(crate) receives: u32,
}

/// What a QP waits for, in the words of `rdma resource`.
pub(crate) struct Wait {
    pub(crate) what: &'static str,
    pub(crate) since: Option<Nanos>,
    pub(crate) next: Option<&'static str>,
}

impl Engine {
    pub(crate) fn describe(&self, device: &Device, now: Nanos) -> Description {
        let sends = &self.resources.queues.sends;
        let peer = self.link.peer.as_ref();
        let slot = |index| sends.copy_slot(index);
        Description {
            state: self.transport.state(),
            attributes: self.attributes,
            signal_all: sends.signal_all,
            oldest_send: sends.oldest_position(),
            address: peer.map(|peer| peer.vector),
            is_loopback: peer.is_some_and(|peer| peer.is_loopback),
            transport: self.transport.snapshot(),
            failure: self.transport.last_failure().copied(),
            stall: self.transport.stall(now, &device.transport, slot),
            clocks: self.resources.clocks,
        }
    }

    /// The description for as long as a step that begins at `now` sleeps.
    pub(crate) fn describe_asleep(&self, device: &Device, now: Nanos) -> Description {
        let mut description = self.describe(device, now);
        description.clocks.blocked.get_or_insert(now);
        description
    }

    pub(crate) fn path_status(&self) -> Option<PathStatus> {
        let peer = self.link.peer.as_ref()?;
        let error = if peer.is_loopback {
            None
        } else {
            peer.path.diagnose()
        };
        Some(PathStatus {
            info: peer.path.describe(),
            error,
        })
    }
}

fn name(wait: roce::Wait) -> &'static str {
    match wait {
        roce::Wait::Ack => "ack",
        roce::Wait::Response => "response",
        roce::Wait::PeerReceive => "peer_receive",
        roce::Wait::TxQueue => "tx_queue",
        roce::Wait::Window => "window",
        roce::Wait::Fence => "fence",
        roce::Wait::MaxRdAtomic => "max_rd_atomic",
    }
}

impl Description {
    /// What the QP waits for.
    pub(crate) fn wait(&self, posted: Posted, path_error: Option<PathError>) -> Wait {
        let state = self.state;
        let clocks = &self.clocks;
        let (what, since) = match self.stall {
            _ if clocks.blocked.is_some() => ("page_fault", clocks.blocked),
            Some(stall) if path_error.is_some() => ("route", Some(stall.since)),
            Some(stall) => (name(stall.oldest), Some(stall.since)),
            // The driver does not see a process post, so these times are upper bounds.
            None if posted.sends > 0 && state == State::Sqd => ("modify_qp", Some(clocks.modified)),
            None if posted.sends > 0 => ("cpu", None),
            None if posted.receives == 0 || state == State::Reset => ("nothing", None),
            None if state == State::Init => ("modify_qp", Some(clocks.modified)),
            None if state == State::Error => ("cpu", None),
            None => ("message", Some(clocks.received.max(clocks.modified))),
        };
        let next = self.stall.and_then(|stall| stall.next).map(name);
        Wait { what, since, next }
    }
}
