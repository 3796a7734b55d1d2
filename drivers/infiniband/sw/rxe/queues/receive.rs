// SPDX-License-Identifier: GPL-2.0

//! Receive queues: a QP's own, or a shared one.

use super::{Depth, Ring};
use crate::abi::{self, receive};
use crate::context::{Context, MapInfo};
use crate::limits::DeviceLimits;
use crate::memory::PdId;
use kernel::prelude::*;
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use rdma::verbs::srq::{Attributes, Events};
use rdma::verbs::wr::Sge;

const LONGEST_ENTRY: usize =
    receive::offset::DATA + DeviceLimits::HIGHEST.sges as usize * abi::sge::SGE_LEN;

struct State {
    ring: Ring,
    consumer: u32,
    /// Falling below this many entries raises an event, once.
    limit: u32,
    has_failed: bool,
}

impl State {
    /// Tells the producer how far it may go. Slots beyond the ring's depth look full to it.
    #[inline]
    fn publish(&self) {
        let spare = self.ring.geometry.capacity().wrapping_sub(self.ring.depth);
        self.ring.set_consumer(self.consumer.wrapping_sub(spare));
    }

    fn posted(&self) -> u32 {
        self.ring.geometry.used(self.ring.producer(), self.consumer)
    }
}

/// A request that has just left its queue.
pub(super) struct Taken {
    /// Its place in the ring.
    pub(super) slot: u32,
    pub(super) has_reached_limit: bool,
}

#[pin_data]
pub(crate) struct ReceiveQueue {
    /// The domain of the keys in its requests.
    pub(crate) pd: PdId,
    pub(crate) max_sge: u32,
    /// Only a shared queue has them.
    pub(super) events: Option<Events>,
    #[pin]
    state: SpinLockIrq<State>,
}

/// A kernel consumer's scatter list, as a ring holds it.
pub(crate) fn ring_sges(sges: &[Sge]) -> impl Iterator<Item = abi::sge::Sge> + '_ {
    sges.iter().map(|sge| abi::sge::Sge {
        address: sge.addr,
        len: sge.length,
        lkey: sge.lkey,
    })
}

impl ReceiveQueue {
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
        state.publish();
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

    /// Moves the oldest request into `copy`, if there is one.
    #[inline]
    pub(super) fn take(&self, copy: &mut [u8]) -> Option<Taken> {
        let mut state = self.state.lock();
        let left = state.posted().checked_sub(1)?;
        let slot = state.ring.geometry.wrap(state.consumer);
        state.ring.read(slot, copy);
        state.consumer = state.consumer.wrapping_add(1);
        state.publish();
        let has_reached_limit = left < state.limit;
        if has_reached_limit {
            state.limit = 0;
        }
        Some(Taken {
            slot,
            has_reached_limit,
        })
    }

    /// Forgets all that is posted.
    pub(crate) fn discard(&self) {
        let mut state = self.state.lock();
        state.consumer = state.ring.producer();
        state.publish();
    }

    /// Moves to `ring`, unless more than `entries` are posted.
    pub(crate) fn resize(&self, ring: Ring, entries: u32) -> Result {
        ring.replace(&self.state, entries, |state| {
            let indices = (state.consumer, state.consumer.wrapping_add(state.posted()));
            Some((&mut state.ring, indices))
        })?;
        self.state.lock().publish();
        Ok(())
    }

    pub(crate) fn set_limit(&self, limit: u32) {
        self.state.lock().limit = limit;
    }

    /// Acts as if the entries had fallen below the limit.
    pub(crate) fn reach_limit(&self) {
        self.set_limit(0);
        self.events.iter().for_each(Events::limit_reached);
    }

    /// Tells the consumer that a shared queue has failed. Its QPs must follow.
    pub(crate) fn fail(&self) {
        self.state.lock().has_failed = true;
        self.events.iter().for_each(Events::failed);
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

    /// Adds a kernel consumer's request. For any context.
    pub(crate) fn post(&self, buffers: &[Sge]) -> Result {
        let mut entry = [0; LONGEST_ENTRY];
        let len = receive::encode(0, ring_sges(buffers), self.max_sge, &mut entry);
        let entry = len.ok().and_then(|len| entry.get(..len));
        self.state.lock().ring.post(entry.ok_or(EINVAL)?)
    }
}
