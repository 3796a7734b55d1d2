// SPDX-License-Identifier: GPL-2.0

//! The record of what a kernel consumer has posted to one queue.

use super::fifo::Fifo;
use super::wr::{self, Sge};
use crate::memory::fast::Invalidation;
use crate::memory::Permission;
use crate::{invariant, sys};
use kernel::prelude::*;
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};

/// A request, without its scatter list.
#[derive(Clone, Copy)]
pub(super) struct Request {
    /// The consumer's identifier, which is usually a pointer.
    pub(super) id: u64,
    /// The opcode that a send request completes with.
    pub(super) opcode: sys::ib_wc_opcode,
    /// The size of its buffers or inline data, up to `u32::MAX`.
    pub(super) length: u32,
    /// Whether it has a completion even if it succeeds.
    pub(super) is_signaled: bool,
    /// What the provider may do with its buffers.
    pub(super) permission: Permission,
    pub(super) key_change: KeyChange,
}

/// What a request has to do with the invalidation of a fast registration.
#[derive(Clone, Copy)]
pub(super) enum KeyChange {
    None,
    /// A LOCAL_INV request cannot succeed before this has been carried out.
    Due(Invalidation),
    /// The message in a receive's buffers has invalidated this key.
    InvalidatedByPeer(u32),
}

/// A request, and where its scatter list is in [`WorkQueue::sges`].
#[derive(Clone, Copy)]
struct Entry {
    request: Request,
    first_sge: u32,
    sge_count: u32,
}

/// What a queue must have room for.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) max_wr: u32,
    pub(super) max_sge: u32,
}

/// The outstanding requests of one queue, oldest first. It has no room at first.
#[derive(Default)]
pub(super) struct WorkQueue {
    entries: Fifo<Entry>,
    /// The scatter lists of all requests, end to end.
    sges: Fifo<Sge>,
    /// The most scatter entries that a request may have.
    pub(super) max_sge: u32,
    /// The key under which a scatter entry's address is a DMA address.
    pub(super) dma_lkey: u32,
}

pub(super) type LockedQueue = SpinLockIrq<WorkQueue>;

impl WorkQueue {
    /// A receive queue, which queue pairs may share. May sleep.
    pub(super) fn for_receives() -> Result<Arc<LockedQueue>> {
        Arc::pin_init(new_spinlock_irq!(Self::default()), GFP_KERNEL_ACCOUNT)
    }

    /// Makes `queue` at least as large as `size`. May sleep.
    pub(super) fn reserve(queue: &LockedQueue, size: Size, dma_lkey: u32) -> Result {
        // A provider may take a new request just before it completes the oldest.
        let depth = size.max_wr as usize + 1;
        let mut entries = Fifo::new(depth)?;
        let mut sges = Fifo::new(depth * size.max_sge as usize)?;

        let mut queue = queue.lock();
        queue.entries.grow(&mut entries);
        queue.sges.grow(&mut sges);
        queue.max_sge = queue.max_sge.max(size.max_sge);
        queue.dma_lkey = dma_lkey;
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Request `number`, if it is outstanding.
    pub(super) fn request_mut(&mut self, number: u32) -> Option<&mut Request> {
        Some(&mut self.entries.get_mut(number)?.request)
    }

    fn scatter_list(&self, entry: Entry) -> impl Iterator<Item = Sge> + '_ {
        let numbers = (0..entry.sge_count).map(move |index| entry.first_sge.wrapping_add(index));
        numbers.map_while(|number| self.sges.get(number))
    }

    /// What request `number` lets a provider do with the DMA addresses from `start` to `end`, if
    /// one of its scatter entries covers them.
    pub(super) fn permission_for(&self, number: u32, start: u64, end: u64) -> Option<Permission> {
        let entry = self.entries.get(number)?;
        for sge in self.scatter_list(entry) {
            let covers = start >= sge.addr && end - sge.addr <= u64::from(sge.length);
            if covers && sge.lkey == self.dma_lkey {
                return Some(entry.request.permission);
            }
        }
        None
    }

    /// Adds a request for which there is room.
    fn push(&mut self, request: Request, sges: impl Iterator<Item = Sge>) {
        let mut entry = Entry {
            request,
            first_sge: self.sges.next_number(),
            sge_count: 0,
        };
        for sge in sges {
            match self.sges.push(sge) {
                Ok(()) => entry.sge_count += 1,
                Err(_) => invariant::broken(),
            }
        }
        if self.entries.push(entry).is_err() {
            invariant::broken();
        }
    }

    /// Removes the oldest request.
    pub(super) fn pop(&mut self) -> Option<Request> {
        let entry = self.entries.pop()?;
        self.sges.discard(entry.sge_count as usize);
        Some(entry.request)
    }

    /// Moves the oldest request to `other`, as its request 0 and in place of all that it holds.
    pub(super) fn move_oldest_to(&mut self, other: &mut Self) {
        other.clear();
        if let Some(entry) = self.entries.get(self.entries.oldest_number()) {
            other.push(entry.request, self.scatter_list(entry));
            self.pop();
        }
    }

    /// Forgets all requests. The next one has number 0.
    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.sges.clear();
    }

    /// Records a request, if it fits and `post` hands it to the provider.
    ///
    /// `post` runs under the queue's lock, so that the provider's order is the same as ours.
    pub(super) fn post(
        &mut self,
        request: Request,
        sges: &[Sge],
        post: impl FnOnce() -> Result,
    ) -> Result {
        if sges.len() > self.max_sge as usize {
            return Err(EINVAL);
        }
        if self.entries.room() == 0 || self.sges.room() < sges.len() {
            return Err(ENOMEM);
        }
        post()?;
        self.push(request, sges.iter().copied());
        Ok(())
    }

    /// Records each receive of a chain and passes it to `post`, up to the first that is refused.
    /// Without a `queue`, that is the first of all.
    ///
    /// # Safety
    ///
    /// The pointers must be the arguments of a running post to `queue`, by a kernel consumer.
    pub(super) unsafe fn post_receives(
        queue: Option<&LockedQueue>,
        first: *const sys::ib_recv_wr,
        refused: *mut *const sys::ib_recv_wr,
        post: impl Fn(&[Sge]) -> Result,
    ) -> c_int {
        let post_one = |raw: &sys::ib_recv_wr| {
            let queue = queue.ok_or(EINVAL)?;
            // SAFETY: A request's list is valid during the call.
            let sges = unsafe { wr::scatter_list(raw.sg_list, raw.num_sge) }?;
            let request = Request {
                // SAFETY: Both forms of the identifier are plain bits.
                id: unsafe { raw.__bindgen_anon_1.wr_id },
                opcode: sys::IB_WC_RECV,
                length: wr::total_length(sges),
                is_signaled: true,
                permission: Permission::ReadWrite,
                key_change: KeyChange::None,
            };
            queue.lock().post(request, sges, || post(sges))
        };

        let mut next = first;
        // SAFETY: The chain is valid during the call.
        while let Some(&raw) = unsafe { next.as_ref() } {
            // It is a copy, since the request's completion may free the original.
            if let Err(error) = post_one(&raw) {
                // SAFETY: The core always passes a place for the refused request.
                unsafe { *refused = next };
                return error.to_errno();
            }
            next = raw.next;
        }
        0
    }
}
