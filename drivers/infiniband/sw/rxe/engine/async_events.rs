// SPDX-License-Identifier: GPL-2.0

//! A QP's asynchronous events.
//!
//! The handler may sleep and use verbs on its QP, so it is called by a work item of its own and
//! not by the QP's owner.

use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::workqueue::{impl_has_work, new_work, Work, WorkItem};
use rdma::new_bh_lock;
use rdma::sync::BhLock;
use rdma::verbs::qp::{Event, Events};

/// In the order in which they can happen to a connection.
const EVENTS: [Event; 8] = [
    Event::Established,
    Event::Drained,
    Event::PathMigrated,
    Event::PathMigrationFailed,
    Event::Fatal,
    Event::InvalidRequest,
    Event::AccessViolation,
    Event::LastRequestReached,
];

/// Events on their way to the handler. They are counted, so raising one allocates nothing.
#[pin_data]
pub(crate) struct PendingEvents {
    handler: Events,
    #[pin]
    counts: BhLock<[u16; EVENTS.len()]>,
    #[pin]
    work: Work<PendingEvents>,
}

impl_has_work! {
    impl HasWork<Self> for PendingEvents { self.work }
}

impl PendingEvents {
    pub(crate) fn new(handler: Events) -> Result<Arc<Self>> {
        let events = pin_init!(Self {
            handler,
            counts <- new_bh_lock!([0; EVENTS.len()]),
            work <- new_work!("rdma_rxe::PendingEvents"),
        });
        Arc::pin_init(events, GFP_KERNEL_ACCOUNT)
    }

    /// Not for use with interrupts off.
    #[cold]
    pub(super) fn raise(self: &Arc<Self>, queue: &rdma::work::Workqueue, event: Event) {
        for (count, kind) in self.counts.lock().iter_mut().zip(EVENTS) {
            if kind == event {
                *count = count.saturating_add(1);
            }
        }
        // Work that is queued already will see this event too.
        let _ = queue.enqueue(self.clone());
    }
}

impl WorkItem for PendingEvents {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let counts = core::mem::take(&mut *this.counts.lock());
        for (count, event) in counts.into_iter().zip(EVENTS) {
            for _ in 0..count {
                this.handler.raise(event);
            }
        }
    }
}
