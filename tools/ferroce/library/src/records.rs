// SPDX-License-Identifier: GPL-2.0

//! What the library keeps for the provider's objects, which have no room for it.

use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

const BUCKET_BITS: u32 = 10;

/// A hash table from an object's address to its record.
///
/// A record is never removed, so looking one up takes no lock. It passes to the next object that
/// `malloc()` puts at the same address.
pub struct Records<T> {
    buckets: [AtomicPtr<Entry<T>>; 1 << BUCKET_BITS],
}

struct Entry<T> {
    address: usize,
    record: T,
    next: *mut Entry<T>,
}

impl<T: Sync> Records<T> {
    pub const fn new() -> Self {
        Self {
            buckets: [const { AtomicPtr::new(ptr::null_mut()) }; 1 << BUCKET_BITS],
        }
    }

    pub fn get(&self, address: usize) -> Option<&T> {
        let mut next = self.bucket(address).load(Ordering::Acquire);
        // SAFETY: An entry is complete before it is linked, and is never moved or freed.
        while let Some(entry) = unsafe { next.as_ref() } {
            if entry.address == address {
                return Some(&entry.record);
            }
            next = entry.next;
        }
        None
    }

    /// The record of a new object. Only the thread that has made the object may call this.
    pub fn get_or_insert(&self, address: usize, make: impl FnOnce() -> T) -> &T {
        if self.get(address).is_none() {
            self.insert(address, make());
        }
        self.get(address).expect("it has just been inserted")
    }

    pub fn insert(&self, address: usize, record: T) {
        const { assert!(align_of::<T>() <= align_of::<libc::max_align_t>()) };
        // SAFETY: It has no precondition.
        let entry = unsafe { libc::malloc(size_of::<Entry<T>>()) }.cast::<Entry<T>>();
        assert!(!entry.is_null());

        let bucket = self.bucket(address);
        let mut next = bucket.load(Ordering::Acquire);
        // SAFETY: The memory is new, and has an entry's size and alignment.
        unsafe {
            entry.write(Entry {
                address,
                record,
                next,
            });
        }
        while let Err(newer) =
            bucket.compare_exchange(next, entry, Ordering::Release, Ordering::Acquire)
        {
            next = newer;
            // SAFETY: The entry is not linked yet, so no other thread can see it.
            unsafe { (*entry).next = next };
        }
    }

    /// Fibonacci hashing, since the low bits of an allocation's address are all alike.
    fn bucket(&self, address: usize) -> &AtomicPtr<Entry<T>> {
        let hash = address.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &self.buckets[hash >> (usize::BITS - BUCKET_BITS)]
    }
}
