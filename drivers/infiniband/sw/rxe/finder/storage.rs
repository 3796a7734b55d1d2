// SPDX-License-Identifier: GPL-2.0

//! The memory of a [`Fifo`](super::fifo::Fifo). Tests on the machine put a `Vec` in its place.

use kernel::prelude::*;

pub(super) type Slots<T> = KVVec<T>;

/// Allocates `count` default values, unless memory is short. May sleep.
pub(super) fn slots<T: Clone + Default>(count: usize) -> Option<Slots<T>> {
    KVVec::from_elem(T::default(), count, GFP_KERNEL_ACCOUNT).ok()
}
