// SPDX-License-Identifier: GPL-2.0

//! The memory of a send, receive or completion ring.
//!
//! A process may write anything anywhere in a ring that it maps. So the driver keeps the ring's
//! shape and its own index in private memory. It writes copies to the ring, and never reads them.

mod marks;
mod slots;

use crate::abi::ring::{offset, Geometry};
use crate::context::{Context, MapInfo, Offer};
use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use kernel::prelude::*;
use kernel::sync::{Arc, SpinLockIrq};
use rdma::memory::SharedBuffer;
use rdma::span::{Source, Target};
use slots::Slots;

pub(super) use slots::{Entries, RingFull};

/// How many entries a queue is to hold, and what its ring has beside them.
#[derive(Clone, Copy)]
pub(crate) struct Depth {
    pub(crate) entries: u32,
    /// The queue reports exactly `entries` as its depth, even if its ring has room for more.
    pub(crate) is_exact: bool,
    /// The ring has room for the marks of the guest's library.
    pub(crate) has_marks: bool,
}

/// A ring, and a process's permission to map it. Do not drop it with interrupts off.
pub(crate) struct Ring {
    slots: Slots,
    offer: Option<Offer>,
    has_marks: bool,
    /// The number of entries that the queue reports as its depth.
    pub(crate) depth: u32,
}

impl Ring {
    /// An empty ring. If there is a `context`, its process may map the ring.
    pub(crate) fn new(
        depth: Depth,
        entry_len: usize,
        context: Option<&Arc<Context>>,
    ) -> Result<Self> {
        let geometry = Geometry::new(depth.entries, entry_len).ok_or(EINVAL)?;
        let has_marks = depth.has_marks && context.is_some();
        let mut size = geometry.size();
        if has_marks {
            let slots = (geometry.capacity() as usize).saturating_add(1);
            size = size.saturating_add(slots.saturating_mul(marks::SITE_LEN));
        }
        let buffer = Arc::new(SharedBuffer::new(size)?, GFP_KERNEL_ACCOUNT)?;
        if has_marks {
            let sites = buffer.word::<{ rxe_common::marks::offset::SITES }>();
            sites.store(u32::try_from(geometry.size())?, Relaxed);
        }
        let log2_elem_size = buffer.word::<{ offset::LOG2_ELEM_SIZE }>();
        log2_elem_size.store(geometry.log2_slot_len(), Relaxed);
        let index_mask = buffer.word::<{ offset::INDEX_MASK }>();
        index_mask.store(geometry.capacity(), Relaxed);
        let offer = match context {
            Some(context) => Some(context.offer(&buffer)?),
            None => None,
        };
        Ok(Self {
            slots: Slots { buffer, geometry },
            offer,
            has_marks,
            depth: if depth.is_exact {
                depth.entries
            } else {
                geometry.capacity()
            },
        })
    }

    /// The arguments with which the process maps the ring. They are zero for a kernel consumer.
    pub(crate) fn map_info(&self) -> MapInfo {
        self.offer
            .as_ref()
            .map(|offer| offer.info)
            .unwrap_or_default()
    }

    /// Adds a kernel consumer's request. No process maps such a ring, so its index can be trusted.
    pub(crate) fn post(&self, entry: &[u8]) -> Result {
        let mut producer = self.producer();
        self.push(&mut producer, entry.into())
            .map_err(|RingFull| ENOMEM)
    }

    /// Copies the entries of the old ring that `find` finds under `lock`, and then takes its place.
    /// Fails with `EINVAL` if the old ring holds more than `most` entries.
    ///
    /// The lock keeps interrupts off, so it is held for only a few entries at a time. In between,
    /// the old ring goes on working.
    pub(crate) fn replace<S: Unpin>(
        mut self,
        lock: &SpinLockIrq<S>,
        most: u32,
        find: impl Fn(&mut S) -> Option<(&mut Self, Entries)>,
    ) -> Result {
        let mut copied_until = None;
        loop {
            let mut state = lock.lock();
            let (old, entries) = find(&mut state).ok_or(EINVAL)?;
            if entries.count() > most {
                return Err(EINVAL);
            }
            let from = copied_until.unwrap_or(entries.consumer);
            let next = self.copy_some(old, entries, from);
            if next == entries.producer {
                self.set_entries(entries);
                // The old ring becomes `self`, and so is freed after the lock has been released.
                core::mem::swap(old, &mut self);
                return Ok(());
            }
            copied_until = Some(next);
            drop(state);
            rdma::work::cond_resched();
        }
    }
}

impl Deref for Ring {
    type Target = Slots;

    #[inline]
    fn deref(&self) -> &Slots {
        &self.slots
    }
}
