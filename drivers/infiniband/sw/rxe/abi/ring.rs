// SPDX-License-Identifier: GPL-2.0

//! `struct rxe_queue_buf`: where the slots of a ring are, and which of them are full.
//!
//! An index may have any value, free-running or hostile: only its low bits are used. One slot
//! always stays empty, so that equal indices mean an empty ring.

// Each field before `DATA` is a `u32`.
offsets! { rxe_queue_buf:
    LOG2_ELEM_SIZE = 0 => log2_elem_size,
    INDEX_MASK = 4 => index_mask,
    PRODUCER_INDEX = 128 => producer_index,
    CONSUMER_INDEX = 256 => consumer_index,
    DATA = 384 => data,
}

/// A slot is at least a cache line long, so that two slots never share one.
const MIN_SLOT_LEN: usize = 64;

/// The shape of a ring. The copy in the ring's header is for user space and is never read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    log2_slot_len: u32,
    /// The number of slots, which is a power of two, minus one.
    index_mask: u32,
}

impl Geometry {
    /// The smallest ring that holds `entries` entries of `entry_len` bytes, unless its size
    /// overflows the 32 bits of `struct mminfo`.
    pub(crate) fn new(entries: u32, entry_len: usize) -> Option<Self> {
        let slots = entries.checked_add(1)?.checked_next_power_of_two()?;
        let slot_len = entry_len.max(MIN_SLOT_LEN).checked_next_power_of_two()?;
        let slot_len = u32::try_from(slot_len).ok()?;
        let _size = slots
            .checked_mul(slot_len)?
            .checked_add(offset::DATA as u32)?;
        Some(Self {
            log2_slot_len: slot_len.trailing_zeros(),
            index_mask: slots.wrapping_sub(1),
        })
    }

    /// The most entries that the ring can hold. This is also the header's `index_mask`.
    #[inline]
    pub(crate) fn capacity(self) -> u32 {
        self.index_mask
    }

    /// The value of the header's `log2_elem_size`.
    #[inline]
    pub(crate) fn log2_slot_len(self) -> u32 {
        self.log2_slot_len
    }

    #[inline]
    pub(crate) fn slot_len(self) -> usize {
        1usize.wrapping_shl(self.log2_slot_len)
    }

    /// The size of the header and all slots.
    pub(crate) fn size(self) -> usize {
        self.slot_offset(self.index_mask)
            .wrapping_add(self.slot_len())
    }

    /// The number of the slot for `index`, which is the form in which the header stores an index.
    #[inline]
    pub(crate) fn wrap(self, index: u32) -> u32 {
        index & self.index_mask
    }

    /// The offset of the slot for `index`, from the start of the header.
    #[inline]
    pub(crate) fn slot_offset(self, index: u32) -> usize {
        let within_data = self.wrap(index).wrapping_shl(self.log2_slot_len) as usize;
        within_data.wrapping_add(offset::DATA)
    }

    /// How many entries have been produced and not consumed.
    #[inline]
    pub(crate) fn used(self, producer: u32, consumer: u32) -> u32 {
        self.wrap(producer.wrapping_sub(consumer))
    }

    #[inline]
    pub(crate) fn is_full(self, producer: u32, consumer: u32) -> bool {
        self.used(producer, consumer) == self.index_mask
    }

    /// Whether entry `index` has been produced and not consumed.
    ///
    /// `index` and `consumer` are the consumer's own free-running indices. So whatever `producer`
    /// is, this is true for at most [`Self::capacity`] entries.
    #[inline]
    pub(crate) fn holds(self, index: u32, producer: u32, consumer: u32) -> bool {
        index.wrapping_sub(consumer) < self.used(producer, consumer)
    }
}
