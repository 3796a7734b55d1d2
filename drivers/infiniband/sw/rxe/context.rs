// SPDX-License-Identifier: GPL-2.0

//! User contexts: the rings that wait to be mapped, and a process's share of the device.

use crate::limits::{Quota, CONTEXT_FAULTS, DEVICE_PACKET_BYTES};
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::{aref::ARef, Arc};
use kernel::{mm::virt::VmaNew, page::PAGE_SIZE, task::Task};
use rdma::memory::SharedBuffer;
use rdma::new_bh_lock;
use rdma::sync::BhLock;

/// One opening of the device by a process.
#[pin_data]
pub(crate) struct Context {
    /// The buffers that the process may map, by `mmap` offset. An offset is only a name for a
    /// buffer, so consecutive ones are a page apart whatever the sizes.
    #[pin]
    offers: BhLock<RBTree<u64, Arc<SharedBuffer>>>,
    next_offset: Atomic<u64>,
    /// The main thread of the process that opened the device.
    pub(crate) opener: ARef<Task>,
    /// The memory of the received packets that this context's QPs hold.
    pub(crate) packet_bytes: Quota,
    /// The workers that are waiting for this context's page faults.
    pub(crate) faults: Quota,
}

impl Context {
    /// Lets the process map `buffer` once, for as long as the result is kept.
    pub(crate) fn offer(self: &Arc<Self>, buffer: &Arc<SharedBuffer>) -> Result<Offer> {
        let size = u32::try_from(buffer.size())?;
        let offset = self.next_offset.fetch_add(PAGE_SIZE as u64, Relaxed);
        let node = RBTreeNode::new(offset, buffer.clone(), GFP_KERNEL_ACCOUNT)?;
        self.offers.lock().insert(node);
        let context = self.clone();
        let info = MapInfo {
            offset,
            size,
            padding: 0,
        };
        Ok(Offer { context, info })
    }

    /// Takes back the offer with `offset`, and returns its buffer unless that has been mapped.
    fn withdraw(&self, offset: u64) -> Option<Arc<SharedBuffer>> {
        self.offers.lock().remove(&offset)
    }

    /// A context for the calling process.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let context = pin_init!(Self {
            offers <- new_bh_lock!(RBTree::new()),
            next_offset: Atomic::new(PAGE_SIZE as u64),
            opener: current!().group_leader().into(),
            packet_bytes: Quota::new(DEVICE_PACKET_BYTES),
            faults: Quota::new(CONTEXT_FAULTS),
        });
        Arc::pin_init(context, GFP_KERNEL_ACCOUNT)
    }

    /// Maps the buffer that has been offered at `offset`.
    pub(crate) fn map_offer(&self, vma: &VmaNew, offset: u64) -> Result {
        self.withdraw(offset).ok_or(EINVAL)?.map(vma)
    }
}

/// A process's permission to map a buffer. Dropping it takes the permission back.
pub(crate) struct Offer {
    context: Arc<Context>,
    pub(crate) info: MapInfo,
}

/// `struct mminfo`: the offset and the size that a process passes to `mmap` for a ring.
#[derive(Clone, Copy, Default, IntoBytes, zerocopy_derive::Immutable)]
#[repr(C)]
pub(crate) struct MapInfo {
    offset: u64,
    size: u32,
    padding: u32,
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.context.withdraw(self.info.offset);
    }
}
