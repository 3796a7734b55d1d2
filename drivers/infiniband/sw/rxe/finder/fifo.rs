// SPDX-License-Identifier: GPL-2.0

//! A queue of fixed size that forgets its oldest entry to make room.

use super::storage::{slots, Slots};

/// Entries are numbered from 0, in the order of their arrival since the last [`Self::clear`].
pub(crate) struct Fifo<T> {
    /// Their number is a power of two.
    slots: Slots<T>,
    head: u32,
    tail: u32,
}

impl<T: Copy + Default> Fifo<T> {
    /// One with room for at least `entries`, unless memory is short. May sleep.
    pub(crate) fn new(entries: u32) -> Option<Self> {
        Some(Self {
            slots: slots(entries.checked_next_power_of_two()? as usize)?,
            head: 0,
            tail: 0,
        })
    }

    pub(crate) fn len(&self) -> u32 {
        self.tail.wrapping_sub(self.head)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len() as usize == self.slots.len()
    }

    /// The number of the next entry.
    pub(crate) fn end(&self) -> u32 {
        self.tail
    }

    /// Where entry `number` is, unless it has gone or is yet to come.
    fn position(&self, number: u32) -> Option<usize> {
        let is_held = number.wrapping_sub(self.head) < self.len();
        let mask = self.slots.len().wrapping_sub(1);
        is_held.then_some(number as usize & mask)
    }

    pub(crate) fn get(&self, number: u32) -> Option<T> {
        self.slots.get(self.position(number)?).copied()
    }

    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        let position = self.position(number)?;
        self.slots.get_mut(position)
    }

    /// Oldest first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = T> + '_ {
        (0..self.len()).filter_map(|place| self.get(self.head.wrapping_add(place)))
    }

    /// Adds `entry`, in place of the oldest if need be.
    pub(crate) fn push(&mut self, entry: T) {
        if self.is_full() {
            self.pop();
        }
        let number = self.tail;
        self.tail = number.wrapping_add(1);
        if let Some(slot) = self.get_mut(number) {
            *slot = entry;
        }
    }

    /// Removes the oldest entry.
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    /// Removes the oldest entry if `is_done` says so.
    pub(crate) fn pop_if(&mut self, is_done: impl FnOnce(&T) -> bool) -> Option<T> {
        let entry = self.get(self.head).filter(is_done)?;
        self.head = self.head.wrapping_add(1);
        Some(entry)
    }

    pub(crate) fn clear(&mut self) {
        self.head = 0;
        self.tail = 0;
    }
}
