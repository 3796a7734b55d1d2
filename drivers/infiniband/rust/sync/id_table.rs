// SPDX-License-Identifier: GPL-2.0

//! Objects by number, looked up under RCU.

use super::rcu_cell::Node;
use crate::sys;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::RangeInclusive;
use core::ptr::null_mut;
use kernel::alloc::Flags;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::{rcu, Arc};
use kernel::types::Opaque;

/// An XArray of `Arc<T>`, usable in any context, and charged to the cgroups that fill it.
///
/// A number is first reserved, then published, so that lookups never see a half-built object.
/// The table's reference is dropped in a softirq, a grace period after removal, so the
/// module must call [`rcu::rcu_barrier`] before it unloads. `kernel::xarray` has no lookup under
/// RCU, and no lock for interrupts.
///
/// # Invariants
///
/// `array` is initialised. Every entry that is not a reservation is an owned `Node<Arc<T>>`.
/// The array's lock guards `next`.
///
/// # Examples
///
/// ```
/// use kernel::{prelude::*, sync::Arc};
/// use rdma::sync::IdTable;
///
/// struct Qp {
///     number: u32,
/// }
///
/// fn add(table: &IdTable<Qp>) -> Result<u32> {
///     let number = table.reserve_next(2..=0xff_ffff, GFP_KERNEL)?;
///     let publish = || table.publish(number, Arc::new(Qp { number }, GFP_KERNEL)?, GFP_KERNEL);
///     if let Err(error) = publish() {
///         table.remove(number);
///         return Err(error);
///     }
///     Ok(number)
/// }
///
/// fn find(table: &IdTable<Qp>, number: u32) -> Result<Arc<Qp>> {
///     table.get(number).ok_or(ENOENT)
/// }
/// ```
#[pin_data(PinnedDrop)]
pub struct IdTable<T: Send + Sync + 'static> {
    #[pin]
    array: Opaque<sys::xarray>,
    /// Where [`Self::reserve_next`] starts to search.
    next: UnsafeCell<u32>,
    _owns: PhantomData<Arc<T>>,
}

// SAFETY: An array belongs to no thread, and its entries are `Send`.
unsafe impl<T: Send + Sync> Send for IdTable<T> {}
// SAFETY: Changes take the array's lock, and lookups share entries that are `Sync`.
unsafe impl<T: Send + Sync> Sync for IdTable<T> {}

impl<T: Send + Sync + 'static> IdTable<T> {
    /// An empty table.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes.
            array <- Opaque::ffi_init(|slot| unsafe { sys::rs_xa_init_alloc(slot) }),
            next: UnsafeCell::new(0),
            _owns: PhantomData,
        })
    }

    /// Runs `change` with the array's lock held and interrupts off.
    fn locked<R>(&self, change: impl FnOnce(*mut sys::xarray) -> R) -> R {
        // SAFETY: The array is initialised by the type invariant, and is unlocked below.
        let interrupts = unsafe { sys::rs_xa_lock_irqsave(self.array.get()) };
        let result = change(self.array.get());
        // SAFETY: This thread locked the array above, and saved these flags.
        unsafe { sys::rs_xa_unlock_irqrestore(self.array.get(), interrupts) };
        result
    }

    /// Reserves the next free number in `range`, going round so that none is reused soon.
    ///
    /// May sleep if `flags` allow it.
    pub fn reserve_next(&self, range: RangeInclusive<u32>, flags: Flags) -> Result<u32> {
        let limit = sys::xa_limit {
            min: *range.start(),
            max: *range.end(),
        };
        let next = self.next.get();
        let mut number = 0;
        // SAFETY: The lock is held, which makes `next` ours too. A null entry is a reservation.
        to_result(self.locked(|array| unsafe {
            sys::__xa_alloc_cyclic(array, &mut number, null_mut(), limit, next, gfp(flags))
        }))?;
        Ok(number)
    }

    /// Reserves `number`, or fails with `EBUSY`. May sleep if `flags` allow it.
    pub fn reserve(&self, number: u32, flags: Flags) -> Result {
        // SAFETY: The lock is held, and a null entry makes a reservation.
        to_result(self.locked(|array| unsafe {
            sys::__xa_insert(array, number as usize, null_mut(), gfp(flags))
        }))
    }

    /// Lets lookups of the reserved `number` find `value`. May sleep if `flags` allow it.
    pub fn publish(&self, number: u32, value: Arc<T>, flags: Flags) -> Result {
        let node = Node::allocate(value, flags)?;
        // SAFETY: The lock is held, and the node is aligned as an entry must be.
        let old = self.locked(|array| unsafe {
            sys::__xa_store(array, number as usize, node.cast(), gfp(flags))
        });
        // SAFETY: Any entry may be examined.
        let stored = to_result(unsafe { sys::rs_xa_err(old) });
        let unused = if stored.is_ok() { old.cast() } else { node };
        // SAFETY: It is the node that was refused, or the one that was replaced, or null.
        unsafe { Node::<Arc<T>>::free_rcu(unused) };
        stored
    }

    /// Frees `number`, whether reserved or published.
    pub fn remove(&self, number: u32) {
        // SAFETY: The lock is held.
        let old = self.locked(|array| unsafe { sys::__xa_erase(array, number as usize) });
        // SAFETY: An erased entry is ours, and a reservation reads as null.
        unsafe { Node::<Arc<T>>::free_rcu(old.cast()) };
    }

    /// The object published under `number`.
    #[inline]
    pub fn get(&self, number: u32) -> Option<Arc<T>> {
        self.find(number, &rcu::read_lock()).cloned()
    }

    /// The lowest number from `from` on under which an object is published, and that object.
    pub fn next(&self, from: u32) -> Option<(u32, Arc<T>)> {
        let mut number = from as usize;
        // SAFETY: The array is initialised, and `number` is valid for writes.
        while !unsafe { sys::rs_xa_first(self.array.get(), &mut number) }.is_null() {
            // The entry may have been removed since the search found it.
            match self.get(number as u32) {
                Some(value) => return Some((number as u32, value)),
                None => number += 1,
            }
        }
        None
    }

    /// As [`Self::get`], for as long as a read-side section lasts.
    #[inline]
    pub fn find<'a>(&'a self, number: u32, _rcu: &'a rcu::Guard) -> Option<&'a Arc<T>> {
        // SAFETY: `xa_load` needs only an initialised array, and hides its internal entries.
        let entry = unsafe { sys::xa_load(self.array.get(), number as usize) };
        // SAFETY: An entry is null or a node, which is not freed before the section ends.
        unsafe { entry.cast::<Node<Arc<T>>>().as_ref() }.map(|node| &node.value)
    }
}

#[pinned_drop]
impl<T: Send + Sync + 'static> PinnedDrop for IdTable<T> {
    fn drop(self: Pin<&mut Self>) {
        let mut number = 0;
        // SAFETY: The array is initialised, and `number` is valid for writes.
        while !unsafe { sys::rs_xa_first(self.array.get(), &mut number) }.is_null() {
            self.remove(number as u32);
        }
        // SAFETY: Only reservations are left, and nobody else can reach the array.
        unsafe { sys::xa_destroy(self.array.get()) };
    }
}

/// The C flags that are nearest to `flags`, whose own value is private to the `kernel` crate.
fn gfp(flags: Flags) -> sys::gfp_t {
    if flags.contains(GFP_KERNEL) {
        kernel::bindings::GFP_KERNEL
    } else {
        kernel::bindings::GFP_ATOMIC
    }
}
