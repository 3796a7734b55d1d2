// SPDX-License-Identifier: GPL-2.0

//! The memory of a send, receive or completion ring.
//!
//! A process may write anything anywhere in a ring that it maps. So the driver keeps the ring's
//! shape and its own index elsewhere, and only ever stores them here.

use crate::abi::ring::{offset, Geometry};
use crate::context::{Context, MapInfo, Offer};
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Relaxed, Release};
use kernel::sync::Arc;
use rdma::memory::SharedBuffer;
use rdma::span::{Source, Target};

/// Not to be dropped with interrupts off.
pub(crate) struct Ring {
    buffer: Arc<SharedBuffer>,
    pub(crate) geometry: Geometry,
    offer: Option<Offer>,
}

impl Ring {
    /// An empty ring for at least `entries`, which the process of `context` may map.
    pub(crate) fn new(
        entries: u32,
        entry_len: usize,
        context: Option<&Arc<Context>>,
    ) -> Result<Self> {
        let geometry = Geometry::new(entries, entry_len).ok_or(EINVAL)?;
        let buffer = Arc::new(SharedBuffer::new(geometry.size())?, GFP_KERNEL_ACCOUNT)?;
        buffer
            .word::<{ offset::LOG2_ELEM_SIZE }>()
            .store(geometry.log2_slot_len(), Relaxed);
        buffer
            .word::<{ offset::INDEX_MASK }>()
            .store(geometry.capacity(), Relaxed);
        let offer = context.map(|context| context.offer(&buffer)).transpose()?;
        Ok(Self {
            buffer,
            geometry,
            offer,
        })
    }

    pub(crate) fn map_info(&self) -> MapInfo {
        self.offer.as_ref().map(Offer::info).unwrap_or_default()
    }

    /// The entries before this index have been written.
    #[inline]
    pub(crate) fn producer(&self) -> u32 {
        self.buffer
            .word::<{ offset::PRODUCER_INDEX }>()
            .load(Acquire)
    }

    /// The entries before this index have been read.
    #[inline]
    pub(crate) fn consumer(&self) -> u32 {
        self.buffer
            .word::<{ offset::CONSUMER_INDEX }>()
            .load(Acquire)
    }

    #[inline]
    fn set_producer(&self, index: u32) {
        self.buffer
            .word::<{ offset::PRODUCER_INDEX }>()
            .store(self.geometry.wrap(index), Release);
    }

    #[inline]
    pub(crate) fn set_consumer(&self, index: u32) {
        self.buffer
            .word::<{ offset::CONSUMER_INDEX }>()
            .store(self.geometry.wrap(index), Release);
    }

    #[inline]
    fn slot(&self, index: u32) -> Target<'_> {
        self.buffer
            .span(self.geometry.slot_offset(index), self.geometry.slot_len())
    }

    /// Copies as much of entry `index` as `copy` holds.
    #[inline]
    pub(crate) fn read(&self, index: u32, copy: &mut [u8]) {
        Target::from(copy).copy_from(self.slot(index).into_source());
    }

    /// Adds `entry` at `producer` and advances that, or fails with `ENOMEM` if the ring is full.
    #[inline]
    pub(crate) fn push(&self, producer: &mut u32, entry: Source<'_>) -> Result {
        if self.geometry.is_full(*producer, self.consumer()) {
            return Err(ENOMEM);
        }
        self.slot(*producer).copy_from(entry);
        *producer = producer.wrapping_add(1);
        self.set_producer(*producer);
        Ok(())
    }

    /// Fills this new ring with the entries of `old` between two indices, and returns their number.
    pub(crate) fn take_over(&self, old: &Self, producer: u32, consumer: u32) -> Result<u32> {
        let count = old.geometry.used(producer, consumer);
        if count > self.geometry.capacity() {
            return Err(EINVAL);
        }
        for index in 0..count {
            self.slot(index)
                .copy_from(old.slot(consumer.wrapping_add(index)).into_source());
        }
        self.set_producer(count);
        Ok(count)
    }
}
