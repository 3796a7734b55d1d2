// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

mod attributes;
mod details;
mod vtable;

pub use attributes::{Attributes, Capacity, Mask, MaskError, Report};
pub use details::Details;
pub(super) use vtable::Qp;

use super::wr::{SendWr, Sge};
use super::{ah::Address, Outstanding, Provider, Upcall, UserData};
use crate::macros::c_enum;
use crate::sys::ib_qp;
use core::net::Ipv6Addr;
use kernel::sync::{lock::mutex::MutexBackend, Arc};
use kernel::{error::VTABLE_DEFAULT_ERROR, prelude::*};

c_enum! {
    /// The transport service.
    Kind {
        Rc = IB_QPT_RC,
        Uc = IB_QPT_UC,
        Ud = IB_QPT_UD,
        Gsi = IB_QPT_GSI,
    }
}

impl Kind {
    /// Whether each request names its own destination.
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Gsi)
    }
}

c_enum! {
    /// An asynchronous event of a queue pair.
    Event {
        Established = IB_EVENT_COMM_EST,
        Drained = IB_EVENT_SQ_DRAINED,
        PathMigrated = IB_EVENT_PATH_MIG,
        PathMigrationFailed = IB_EVENT_PATH_MIG_ERR,
        Fatal = IB_EVENT_QP_FATAL,
        InvalidRequest = IB_EVENT_QP_REQ_ERR,
        AccessViolation = IB_EVENT_QP_ACCESS_ERR,
        LastRequestReached = IB_EVENT_QP_LAST_WQE_REACHED,
    }
}

/// The way to a queue pair's event handler.
pub struct Events(Upcall<ib_qp, MutexBackend>);

impl Events {
    /// Tells the consumer of `event`.
    ///
    /// `struct ib_qp_init_attr` promises the handler a workqueue's context, so it may sleep and use
    /// verbs. Call this from a work item that holds nothing that a verb waits for.
    pub fn raise(&self, event: Event) {
        self.0.raise(event as u32);
    }
}

/// What a new queue pair is made of.
pub struct Init<'a, P: Provider> {
    /// The transport service.
    pub kind: Kind,
    /// The protection domain.
    pub pd: &'a Arc<P::Pd>,
    /// Where sends complete.
    pub send_cq: &'a Arc<P::Cq>,
    /// Where receives complete.
    pub receive_cq: &'a Arc<P::Cq>,
    /// The shared receive queue, if it has none of its own.
    pub srq: Option<&'a Arc<P::Srq>>,
    /// The least sizes of its queues.
    pub capacity: Capacity,
    /// Whether every send completes with an entry.
    pub signal_all: bool,
    /// The requests that will be posted to it, if it is for a kernel consumer.
    pub outstanding: Option<Outstanding>,
    /// Its event handler.
    pub events: Events,
    /// The command that creates it, if it is for a process.
    pub user: Option<UserData<'a, P>>,
}

/// A new queue pair.
pub struct Created<T> {
    /// The provider's queue pair.
    pub qp: Arc<T>,
    /// The true sizes of its queues, which are no less than were asked for.
    pub capacity: Capacity,
}

/// A provider's queue pair. Operations may sleep unless they say otherwise.
#[vtable]
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Makes a queue pair.
    fn create(init: Init<'_, P>) -> Result<Created<Self>>;

    /// The number of the queue pair. A GSI one is not asked, since its number is always 1.
    fn number(&self) -> u32;

    /// Changes the attributes in `mask`. The address vector is in `address`, and the others are in
    /// `changes`.
    fn modify(
        self: &Arc<Self>,
        mask: Mask,
        changes: &Attributes,
        address: Option<&Address>,
    ) -> Result;

    /// Reads the attributes, of which the caller needs those in `mask`. `rdma resource` names none.
    fn query(self: &Arc<Self>, mask: Mask) -> Result<Report>;

    /// Describes the queue pair for `rdma resource`.
    fn describe(self: &Arc<Self>, _details: &mut Details<'_>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Counts in `set` from now on, or without one in the port's counters again.
    fn bind_counters(self: &Arc<Self>, set: Option<Arc<P::Counters>>);

    /// Serves a process's `POST_SEND` with no requests, which are in a queue that it has mapped.
    /// A provider whose library needs no system call leaves this out.
    fn doorbell(self: &Arc<Self>) -> Result {
        Err(EINVAL)
    }

    /// Adds a kernel consumer's send request, which is outstanding once this has succeeded. Calls
    /// for one queue come one at a time, with interrupts off.
    fn post_send(&self, request: &SendWr<'_, P>) -> Result;

    /// Follows each chain of [`Self::post_send`]. Works in any context.
    fn sends_posted(self: &Arc<Self>);

    /// Like [`Self::post_send`], for the queue pair's own receive queue.
    fn post_receive(self: &Arc<Self>, buffers: &[Sge]) -> Result;

    /// Joins a multicast group.
    fn attach(self: &Arc<Self>, _gid: Ipv6Addr) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Leaves a multicast group.
    fn detach(self: &Arc<Self>, _gid: Ipv6Addr) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The consumer has destroyed the queue pair.
    fn destroy(self: &Arc<Self>);
}
