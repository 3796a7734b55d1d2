// SPDX-License-Identifier: GPL-2.0

//! How entries pass through a ring.
//!
//! This file imports everything from its parent module, so that the host's tests can give it a
//! model checker's atomics.

use super::{offset, Acquire, Arc, Geometry, Release, SharedBuffer, Source, Target};

/// How many entries [`Slots::copy_some`] copies at a time.
const ENTRIES_PER_COPY: u32 = 64;

/// A ring has no room for another entry.
pub(crate) struct RingFull;

/// The entries that a ring holds, between two free-running indices.
#[derive(Clone, Copy)]
pub(crate) struct Entries {
    /// The index of the oldest entry.
    pub(crate) consumer: u32,
    /// The index after the newest entry.
    pub(crate) producer: u32,
}

impl Entries {
    pub(super) fn count(self) -> u32 {
        self.producer.wrapping_sub(self.consumer)
    }
}

/// A ring's memory and its shape.
pub(crate) struct Slots {
    pub(super) buffer: Arc<SharedBuffer>,
    pub(crate) geometry: Geometry,
}

impl Slots {
    /// The entries before this index have been written.
    #[inline]
    pub(crate) fn producer(&self) -> u32 {
        let word = self.buffer.word::<{ offset::PRODUCER_INDEX }>();
        word.load(Acquire)
    }

    /// The entries before this index have been read.
    #[inline]
    pub(crate) fn consumer(&self) -> u32 {
        let word = self.buffer.word::<{ offset::CONSUMER_INDEX }>();
        word.load(Acquire)
    }

    /// Tells the consumer that the entries before `index` have been written.
    #[inline]
    fn set_producer(&self, index: u32) {
        let word = self.buffer.word::<{ offset::PRODUCER_INDEX }>();
        word.store(self.geometry.wrap(index), Release);
    }

    /// Tells the producer that the slots before `index` may be used again.
    #[inline]
    pub(crate) fn set_consumer(&self, index: u32) {
        let word = self.buffer.word::<{ offset::CONSUMER_INDEX }>();
        word.store(self.geometry.wrap(index), Release);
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

    /// Writes `entry` at the index `producer`, and advances that index.
    #[inline]
    pub(crate) fn push(&self, producer: &mut u32, entry: Source<'_>) -> Result<(), RingFull> {
        if self.geometry.is_full(*producer, self.consumer()) {
            return Err(RingFull);
        }
        self.slot(*producer).copy_from(entry);
        *producer = producer.wrapping_add(1);
        self.set_producer(*producer);
        Ok(())
    }

    /// Copies a few of the `entries` of `old` into this ring, starting at the index `from`.
    ///
    /// Returns the index to go on from, which is `entries.producer` once all have been copied.
    pub(super) fn copy_some(&self, old: &Self, entries: Entries, from: u32) -> u32 {
        // The consumer may have passed `from` since the last call.
        let lead = from.wrapping_sub(entries.consumer) as i32;
        let start = lead.max(0) as u32;
        let end = start.saturating_add(ENTRIES_PER_COPY).min(entries.count());
        for place in start..end {
            let index = entries.consumer.wrapping_add(place);
            self.slot(index).copy_from(old.slot(index).into_source());
        }
        entries.consumer.wrapping_add(end)
    }

    /// Stores both indices of `entries` in the ring's header.
    pub(super) fn set_entries(&self, entries: Entries) {
        self.set_consumer(entries.consumer);
        self.set_producer(entries.producer);
    }
}
