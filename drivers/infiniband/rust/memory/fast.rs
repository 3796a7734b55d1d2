// SPDX-License-Identifier: GPL-2.0

//! Fast registration: the pages that a kernel consumer opens for one I/O.
//!
//! The consumer maps pages onto a region, posts a REG_MR request, and frees the pages once it has
//! heard that the key is invalid again. This module follows those steps itself, so that a provider
//! can view the pages only between the request and that news:
//!
//! - Posting REG_MR leaves a [`Grant`] in the [`FastRegion`].
//! - [`FastPages::register`] needs that grant to open the pages.
//! - Invalidation withdraws the grant and closes the pages. It borrows them exclusively, which
//!   proves that no view is left, so it waits for nothing.
//! - [`crate::verbs::Outstanding`] reports no invalidation that has not been carried out so.

mod page_list;

pub(crate) use page_list::ScatterList;

use super::{key_index, Lease, Permission, View};
use crate::sync::IdTable;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::{new_spinlock_irq, rcu, Arc, SpinLockIrq};
use page_list::PageList;

/// The addresses by which requests name the bytes of a region.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The address of the first byte.
    pub iova: u64,
    /// The number of bytes.
    pub length: u64,
}

/// What a REG_MR request allows.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub(crate) bounds: Bounds,
    pub(crate) permission: Permission,
}

/// What the consumer has prepared for the next registration.
struct Prepared {
    pages: PageList,
    /// The grant of the latest REG_MR request for `pages`, until it is invalidated.
    grant: Option<Grant>,
    /// How many REG_MR requests have been posted for the region.
    requests: u64,
}

/// The consumer's side of a fast-registration region.
#[pin_data]
pub(crate) struct FastRegion {
    /// Unlike the region's key, this is never used again.
    id: u64,
    #[pin]
    prepared: SpinLockIrq<Prepared>,
}

impl FastRegion {
    /// A region with room for `max_pages`. May sleep.
    pub(crate) fn new(max_pages: u32) -> Result<Arc<Self>> {
        static NEXT_ID: Atomic<u64> = Atomic::new(0);

        let prepared = Prepared {
            pages: PageList::with_capacity(max_pages as usize)?,
            grant: None,
            requests: 0,
        };
        let region = pin_init!(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            prepared <- new_spinlock_irq!(prepared),
        });
        Arc::pin_init(region, GFP_KERNEL)
    }

    /// Prepares the pages of the next registration, and returns how many entries of `list` they
    /// cover. Works in any context.
    pub(crate) fn map(&self, list: &ScatterList) -> Result<u32> {
        let mut prepared = self.prepared.lock();
        // An earlier request gives no right to these pages.
        prepared.grant = None;
        prepared.pages.map(list)
    }

    /// Records a REG_MR request, if `post` hands it to the provider. A provider that is quick to
    /// carry it out waits for the lock.
    fn post_registration(&self, grant: Grant, post: impl FnOnce() -> Result) -> Result {
        let mut prepared = self.prepared.lock();
        post()?;
        prepared.grant = Some(grant);
        prepared.requests += 1;
        Ok(())
    }

    /// An invalidation of every registration that has been asked for so far.
    fn invalidation(&self) -> Invalidation {
        Invalidation {
            region_id: self.id,
            requests: self.prepared.lock().requests,
        }
    }
}

/// An invalidation that has yet to be carried out.
#[derive(Clone, Copy)]
pub(crate) struct Invalidation {
    region_id: u64,
    /// How many REG_MR requests came before it. It leaves the grant of a later one alone.
    requests: u64,
}

/// The fast-registration regions of a device, by the index of their keys.
#[derive(Clone)]
pub(crate) struct FastRegions(Arc<IdTable<FastRegion>>);

impl FastRegions {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::pin_init(IdTable::new(), GFP_KERNEL)?))
    }

    /// Lists `region` under `key`. Fails with `EBUSY` if another has the same index. May sleep.
    pub(crate) fn list(&self, key: u32, region: Arc<FastRegion>) -> Result<ListedRegion> {
        let index = key_index(key);
        self.0.reserve(index, GFP_KERNEL)?;
        let listed = ListedRegion {
            table: self.clone(),
            index,
            region,
        };
        self.0.publish(index, listed.region.clone(), GFP_KERNEL)?;
        Ok(listed)
    }

    /// What it takes to invalidate `key` now, if that names one of these regions. Works in any context.
    pub(crate) fn invalidation(&self, key: u32) -> Option<Invalidation> {
        let rcu = rcu::read_lock();
        let region = self.0.find(key_index(key), &rcu)?;
        Some(region.invalidation())
    }
}

/// A region that stays in its device's table until this is dropped.
pub(crate) struct ListedRegion {
    table: FastRegions,
    index: u32,
    pub(crate) region: Arc<FastRegion>,
}

impl ListedRegion {
    /// Records a REG_MR request under `key`, if that is the region's and `post` succeeds.
    pub(crate) fn post_registration(
        &self,
        key: u32,
        grant: Grant,
        post: impl FnOnce() -> Result,
    ) -> Result {
        if key_index(key) != self.index {
            return Err(EINVAL);
        }
        self.region.post_registration(grant, post)
    }
}

impl Drop for ListedRegion {
    fn drop(&mut self) {
        self.table.0.remove(self.index);
    }
}

/// The provider's side of a fast-registration region: the pages that are registered at present.
///
/// Drop it when the region is destroyed. If it is kept, destruction waits for a grace period.
///
/// # Invariants
///
/// There is one for each region. While there is a `permission`, `pages` are those of a REG_MR
/// request that gave it, and the consumer has not been told that they are invalidated.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use kernel::sync::rcu;
/// use rdma::memory::FastPages;
/// use rdma::span::Source;
/// use rdma::verbs::Outstanding;
///
/// /// Carries out a REG_MR request, a peer's WRITE, and the LOCAL_INV request `number`.
/// fn serve(pages: &mut FastPages, data: &[u8], requests: &Outstanding, number: u32) -> Result {
///     pages.register()?;
///
///     let rcu = rcu::read_lock();
///     let view = pages.view(&rcu).ok_or(EFAULT)?;
///     let mut target = view.target(0, data.len()).ok_or(EACCES)?;
///     target.copy_from(Source::from(data));
///     rcu.unlock();
///
///     requests.invalidate(number, pages)
/// }
/// ```
pub struct FastPages {
    region: Arc<FastRegion>,
    lease: Lease,
    pages: PageList,
    permission: Option<Permission>,
}

impl FastPages {
    /// To be called once for each region. May sleep.
    pub(crate) fn new(region: Arc<FastRegion>, max_pages: u32, lease: Lease) -> Result<Self> {
        Ok(Self {
            region,
            lease,
            pages: PageList::with_capacity(max_pages as usize)?,
            permission: None,
        })
    }

    /// Carries out the region's REG_MR request. Works in any context.
    ///
    /// Fails with `EINVAL` unless the consumer has posted one since it last mapped pages, and that
    /// one has not been invalidated.
    pub fn register(&mut self) -> Result<Bounds> {
        let prepared = self.region.prepared.lock();
        let grant = prepared.grant.ok_or(EINVAL)?;
        self.pages.copy_from(&prepared.pages)?;
        // INVARIANT: Mapping and invalidating both withdraw the grant.
        self.permission = Some(grant.permission);
        Ok(grant.bounds)
    }

    /// Closes the pages. Fails with `EINVAL` if `invalidation` is for another region.
    pub(crate) fn invalidate(&mut self, invalidation: Invalidation) -> Result {
        if invalidation.region_id != self.region.id {
            return Err(EINVAL);
        }
        self.permission = None;
        let mut prepared = self.region.prepared.lock();
        if prepared.requests == invalidation.requests {
            prepared.grant = None;
        }
        Ok(())
    }

    /// The registered bytes, if there are any. They are writable if the request's rights say so.
    #[inline]
    pub fn view<'a>(&'a self, rcu: &'a rcu::Guard) -> Option<View<'a>> {
        let permission = self.permission?;
        if !self.lease.is_valid(rcu) {
            return None;
        }
        let list = &self.pages;
        // SAFETY: The consumer lends the pages by the type invariant. They cannot be invalidated
        // while `self` is borrowed, and the region's destruction waits for the guard.
        Some(unsafe {
            View::of_pages(&list.pages, list.page_shift, list.bytes.clone(), permission)
        })
    }
}
