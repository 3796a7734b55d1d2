// SPDX-License-Identifier: GPL-2.0

//! A queue that allocates nothing while in use.

use kernel::prelude::*;

/// A queue has no room for another entry.
pub(super) struct Full;

/// Entries are numbered from 0, in the order of their arrival since the last [`Self::clear`].
pub(super) struct Fifo<T> {
    /// The number of slots is zero or a power of two.
    slots: KVVec<Option<T>>,
    /// The number of the oldest entry.
    head: u32,
    /// The number that the next entry will get.
    tail: u32,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            slots: KVVec::new(),
            head: 0,
            tail: 0,
        }
    }
}

impl<T: Copy> Fifo<T> {
    /// An empty queue with room for at least `entries`. May sleep.
    pub(super) fn new(entries: usize) -> Result<Self> {
        let entries = u32::try_from(entries)?;
        let slots = entries.checked_next_power_of_two().ok_or(ENOMEM)?;
        Ok(Self {
            slots: KVVec::from_elem(None, slots as usize, GFP_KERNEL)?,
            head: 0,
            tail: 0,
        })
    }

    pub(super) fn oldest_number(&self) -> u32 {
        self.head
    }

    pub(super) fn next_number(&self) -> u32 {
        self.tail
    }

    pub(super) fn len(&self) -> usize {
        self.tail.wrapping_sub(self.head) as usize
    }

    pub(super) fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    /// How many more entries fit.
    pub(super) fn room(&self) -> usize {
        self.slots.len() - self.len()
    }

    /// The slot that holds entry `number`, if that is in the queue.
    fn slot_of(&self, number: u32) -> Option<usize> {
        let place_in_queue = number.wrapping_sub(self.head) as usize;
        if place_in_queue >= self.len() {
            return None;
        }
        Some(number as usize & (self.slots.len() - 1))
    }

    pub(super) fn get(&self, number: u32) -> Option<T> {
        self.slots[self.slot_of(number)?]
    }

    pub(super) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        let slot = self.slot_of(number)?;
        self.slots[slot].as_mut()
    }

    pub(super) fn push(&mut self, entry: T) -> Result<(), Full> {
        if self.room() == 0 {
            return Err(Full);
        }
        let slot = self.tail as usize & (self.slots.len() - 1);
        self.slots[slot] = Some(entry);
        self.tail = self.tail.wrapping_add(1);
        Ok(())
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let entry = self.get(self.head)?;
        self.head = self.head.wrapping_add(1);
        Some(entry)
    }

    /// Removes the `count` oldest entries, or all if there are fewer.
    pub(super) fn discard(&mut self, count: usize) {
        self.head = self.head.wrapping_add(count.min(self.len()) as u32);
    }

    /// Removes all entries, and numbers the next one 0.
    pub(super) fn clear(&mut self) {
        self.head = 0;
        self.tail = 0;
    }

    /// Keeps what `keep` accepts, in order, under new numbers.
    pub(super) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for _ in 0..self.len() {
            let Some(entry) = self.pop() else {
                break;
            };
            if keep(&entry) {
                // The pop has made room.
                let _ = self.push(entry);
            }
        }
    }

    /// Trades slots with the empty `other` if that has more. Entries keep their numbers.
    ///
    /// The caller allocates `other` before it takes its lock, and frees it afterwards.
    pub(super) fn grow(&mut self, other: &mut Self) {
        if other.slots.len() <= self.slots.len() {
            return;
        }
        other.head = self.head;
        other.tail = self.head;
        while let Some(entry) = self.pop() {
            // `other` is the larger one.
            let _ = other.push(entry);
        }
        core::mem::swap(self, other);
    }
}
