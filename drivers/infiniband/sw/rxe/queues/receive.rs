// SPDX-License-Identifier: GPL-2.0

//! Receive queues: a QP's own, or a shared one.

use super::ring::{Depth, Entries, Ring};
use crate::abi::{self, receive};
use crate::context::{Context, MapInfo};
use crate::memory::PdId;
use kernel::prelude::*;
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use rdma::verbs::srq::{Attributes, Events};
use rdma::verbs::wr::Sge;
use rxe_common::event;
use rxe_common::marks::Site;
use rxe_common::profile::MOST_SGES;

/// The length of the longest entry that any receive ring can have.
const LONGEST_ENTRY: usize = receive::offset::DATA + MOST_SGES as usize * abi::sge::SGE_LEN;

struct State {
    ring: Ring,
    /// The free-running index of the request that is taken next.
    consumer: u32,
    /// A shared queue raises an event, once, when fewer requests than this are left. 0 is no limit.
    limit: u32,
    has_failed: bool,
}

impl State {
    /// Stores the consumer index in the ring, so that the producer can reuse the slots before it.
    ///
    /// The ring may have room for more requests than its depth. The stored index lags by that
    /// surplus, so that the producer finds the ring full at exactly its depth.
    #[inline]
    fn publish_consumer(&self) {
        let surplus = self.ring.geometry.capacity().wrapping_sub(self.ring.depth);
        self.ring.set_consumer(self.consumer.wrapping_sub(surplus));
    }

    /// How many requests have been posted and not taken.
    fn posted(&self) -> u32 {
        self.ring.geometry.used(self.ring.producer(), self.consumer)
    }
}

/// A request that has just left its queue.
pub(super) struct Taken {
    /// The place that it had in the ring.
    pub(super) slot: u32,
    /// Where the program posted it.
    pub(super) site: Option<Site>,
    /// Taking it has left fewer requests than the queue's limit.
    pub(super) has_reached_limit: bool,
}

#[pin_data]
pub(crate) struct ReceiveQueue {
    /// The protection domain of the keys in the requests.
    pub(crate) pd: PdId,
    pub(crate) max_sge: u32,
    /// Raises a shared queue's asynchronous events. A QP's own queue has none.
    events: Option<Events>,
    #[pin]
    state: SpinLockIrq<State>,
}

/// Converts a kernel consumer's scatter list to the form that a ring holds.
pub(crate) fn ring_sges(sges: &[Sge]) -> impl Iterator<Item = abi::sge::Sge> + '_ {
    sges.iter().map(|sge| abi::sge::Sge {
        address: sge.addr,
        len: sge.length,
        lkey: sge.lkey,
    })
}

impl ReceiveQueue {
    /// An empty queue. With a `context` it is a process's, and with `events` it is a shared one.
    pub(crate) fn new(
        pd: PdId,
        depth: Depth,
        max_sge: u32,
        context: Option<&Arc<Context>>,
        events: Option<Events>,
    ) -> Result<Arc<Self>> {
        let ring = Ring::new(depth, receive::entry_len(max_sge), context)?;
        let state = State {
            ring,
            consumer: 0,
            limit: 0,
            has_failed: false,
        };
        state.publish_consumer();
        let queue = pin_init!(Self { pd, max_sge, events, state <- new_spinlock_irq!(state) });
        Arc::pin_init(queue, GFP_KERNEL_ACCOUNT)
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.events.is_some()
    }

    pub(crate) fn map_info(&self) -> MapInfo {
        self.state.lock().ring.map_info()
    }

    pub(crate) fn posted(&self) -> u32 {
        self.state.lock().posted()
    }

    /// The oldest request, as events name it.
    pub(crate) fn describe_oldest(&self) -> Option<event::Request> {
        let state = self.state.lock();
        if state.posted() == 0 {
            return None;
        }
        let mut start = [0; size_of::<u64>()];
        state.ring.read(state.consumer, &mut start);
        Some(event::Request {
            id: receive::id(&start),
            queue: event::Queue::Receive,
            slot: state.ring.geometry.wrap(state.consumer),
            thread: None,
            site: state.ring.site(state.consumer),
        })
    }

    /// Moves the oldest request into `copy`, if there is one.
    #[inline]
    pub(super) fn take(&self, copy: &mut [u8]) -> Option<Taken> {
        let mut state = self.state.lock();
        let left = state.posted().checked_sub(1)?;
        let slot = state.ring.geometry.wrap(state.consumer);
        state.ring.read(slot, copy);
        let site = state.ring.site(slot);
        state.consumer = state.consumer.wrapping_add(1);
        state.publish_consumer();
        let has_reached_limit = left < state.limit;
        if has_reached_limit {
            state.limit = 0;
        }
        Some(Taken {
            slot,
            site,
            has_reached_limit,
        })
    }

    /// Forgets all that is posted.
    pub(crate) fn discard(&self) {
        let mut state = self.state.lock();
        state.consumer = state.ring.producer();
        state.publish_consumer();
    }

    /// Moves the queue to `ring`. Fails with `EINVAL` if more than `most` requests are posted.
    pub(crate) fn resize(&self, ring: Ring, most: u32) -> Result {
        ring.replace(&self.state, most, |state| {
            let entries = Entries {
                consumer: state.consumer,
                producer: state.consumer.wrapping_add(state.posted()),
            };
            Some((&mut state.ring, entries))
        })?;
        self.state.lock().publish_consumer();
        Ok(())
    }

    /// Asks for one event when fewer than `limit` requests are left. A `limit` of 0 asks for none.
    pub(crate) fn set_limit(&self, limit: u32) {
        self.state.lock().limit = limit;
    }

    /// Acts as if the number of requests had fallen below the limit.
    pub(crate) fn reach_limit(&self) {
        self.set_limit(0);
        self.report_limit_reached();
    }

    pub(super) fn report_limit_reached(&self) {
        if let Some(events) = &self.events {
            events.limit_reached();
        }
    }

    /// Marks a shared queue as failed, and tells its consumer. The caller must then fail its QPs.
    pub(crate) fn fail(&self) {
        self.state.lock().has_failed = true;
        if let Some(events) = &self.events {
            events.failed();
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state.lock().has_failed
    }

    pub(crate) fn attributes(&self) -> Attributes {
        let state = self.state.lock();
        Attributes {
            max_wr: state.ring.depth,
            max_sge: self.max_sge,
            srq_limit: state.limit,
        }
    }

    /// Adds a kernel consumer's request. This may be called in any context.
    pub(crate) fn post(&self, buffers: &[Sge]) -> Result {
        // The request's real `wr_id` stays with the crate `rdma`.
        let id = 0;
        let mut buffer = [0; LONGEST_ENTRY];
        let encoded = receive::encode(id, ring_sges(buffers), self.max_sge, &mut buffer);
        let len = encoded.map_err(|_| EINVAL)?;
        let entry = buffer.get(..len).ok_or(EINVAL)?;
        self.state.lock().ring.post(entry)
    }
}
