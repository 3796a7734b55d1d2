// SPDX-License-Identifier: GPL-2.0

//! The rings of work queues, in which the library leaves [marks](rxe_common::marks) for the driver.
//!
//! The provider keeps their addresses to itself. So the library watches it map them.

use crate::lock::Lock;
use crate::provider::Original;
use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::{fence, AtomicPtr, AtomicU32, AtomicU64, Ordering};
use rxe_common::marks::offset;

type Mmap =
    unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, c_int, libc::off_t) -> *mut c_void;

// The offsets of the fields of `struct rxe_queue_buf`.
const LOG2_ELEM_SIZE: usize = 0;
const INDEX_MASK: usize = 4;
const PRODUCER_INDEX: usize = 128;
const CONSUMER_INDEX: usize = 256;
const DATA: usize = 384;

/// The offset of the flags in `struct rxe_send_wqe`.
const SEND_FLAGS: usize = 16;
const IBV_SEND_SIGNALED: u32 = 1 << 1;

static MMAP: Original<Mmap> = Original::new();
/// Held by the thread whose mappings are being watched.
static WATCH: Lock<()> = Lock::new(());
static WATCHED_THREAD: AtomicU64 = AtomicU64::new(0);
/// That thread's last mapping, and the one before it.
static LAST: AtomicRing = AtomicRing::new();
static LAST_BUT_ONE: AtomicRing = AtomicRing::new();

/// A ring. It is used only while its QP or SRQ has it mapped.
#[derive(Clone, Copy)]
pub struct Ring(NonNull<c_void>);

/// A place for a ring, which threads use without a lock.
pub struct AtomicRing(AtomicPtr<c_void>);

impl AtomicRing {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self) -> Option<Ring> {
        NonNull::new(self.0.load(Ordering::Acquire)).map(Ring)
    }

    pub fn replace(&self, ring: Option<Ring>) -> Option<Ring> {
        let mapping = ring.map_or(ptr::null_mut(), |ring| ring.0.as_ptr());
        NonNull::new(self.0.swap(mapping, Ordering::AcqRel)).map(Ring)
    }
}

/// The rings that one call of the provider has mapped.
#[derive(Default)]
pub struct Mapped {
    pub last: Option<Ring>,
    pub last_but_one: Option<Ring>,
}

impl Mapped {
    /// Those in which requests can be marked with their sites.
    pub fn with_sites(self) -> Self {
        let has_sites = |ring: &Ring| ring.load(offset::SITES) != 0;
        Self {
            last: self.last.filter(has_sites),
            last_but_one: self.last_but_one.filter(has_sites),
        }
    }
}

/// # Safety
///
/// It is called once, before any context is opened.
pub unsafe fn intercept() {
    // SAFETY: Both names are of the same function, and a provider uses one of them.
    unsafe {
        MMAP.redirect(c"mmap", mmap);
        MMAP.redirect(c"mmap64", mmap);
    }
}

/// # Safety
///
/// No other thread exists.
pub unsafe fn reset_locks() {
    // SAFETY: The caller vouches for it.
    unsafe { WATCH.reset(()) };
    LAST.replace(None);
    LAST_BUT_ONE.replace(None);
    WATCHED_THREAD.store(0, Ordering::Relaxed);
}

unsafe extern "C" fn mmap(
    address: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    // SAFETY: These are the provider's own arguments.
    let mapping = unsafe { MMAP.get()(address, length, protection, flags, file, offset) };
    // SAFETY: It has no precondition.
    let is_watched = WATCHED_THREAD.load(Ordering::Relaxed) == unsafe { libc::pthread_self() };
    if is_watched && mapping != libc::MAP_FAILED {
        let previous = LAST.replace(NonNull::new(mapping).map(Ring));
        LAST_BUT_ONE.replace(previous);
    }
    mapping
}

/// Makes a call of the provider, which returns whether it has succeeded. Gives the rings that it has
/// then mapped.
pub fn mapped_by(call: impl FnOnce() -> bool) -> Mapped {
    let _only_watcher = WATCH.lock();
    // SAFETY: It has no precondition.
    WATCHED_THREAD.store(unsafe { libc::pthread_self() }, Ordering::Relaxed);
    let has_succeeded = call();
    WATCHED_THREAD.store(0, Ordering::Relaxed);
    let mapped = Mapped {
        last: LAST.replace(None),
        last_but_one: LAST_BUT_ONE.replace(None),
    };
    if !has_succeeded {
        // The provider has unmapped them again.
        return Mapped::default();
    }
    mapped
}

impl Ring {
    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: The ring is mapped, and each offset is that of a word within it.
        unsafe { self.0.byte_add(offset).cast().as_ref() }
    }

    fn load(&self, offset: usize) -> u32 {
        self.word(offset).load(Ordering::Acquire)
    }

    /// How many more requests the ring takes.
    pub fn room(&self) -> u32 {
        let first_used = self.load(CONSUMER_INDEX);
        let after_free = first_used.wrapping_sub(1);
        after_free.wrapping_sub(self.load(PRODUCER_INDEX)) & self.load(INDEX_MASK)
    }

    /// Whether the driver must be told of the requests that have just been posted.
    pub fn needs_doorbell(&self) -> bool {
        fence(Ordering::SeqCst);
        let waiver = self.load(offset::DOORBELL_WAIVER);
        let posted = self.load(INDEX_MASK) - self.room();
        waiver == 0 || posted > waiver || self.is_latest_signaled()
    }

    fn is_latest_signaled(&self) -> bool {
        let slot = self.load(PRODUCER_INDEX).wrapping_sub(1) & self.load(INDEX_MASK);
        let entry = DATA + ((slot as usize) << self.load(LOG2_ELEM_SIZE));
        self.load(entry + SEND_FLAGS) & IBV_SEND_SIGNALED != 0
    }

    /// Marks the slots at `places` after the last posted request with `site`, as far as they are free.
    pub fn mark(&self, places: core::ops::Range<u32>, site: u32) {
        let producer = self.load(PRODUCER_INDEX);
        let mask = self.load(INDEX_MASK);
        let sites = self.load(offset::SITES) as usize;
        for place in places.start..places.end.min(self.room()) {
            let slot = producer.wrapping_add(place) & mask;
            let mark = self.word(sites + slot as usize * size_of::<u32>());
            mark.store(site, Ordering::Relaxed);
        }
    }

    pub fn set_modified_at(&self, site: u32) {
        self.word(offset::MODIFIED_AT)
            .store(site, Ordering::Release);
    }

    /// Counts the polled send completions from 0 on.
    pub fn start_counting_polls(&self) {
        self.word(offset::POLLED).store(0, Ordering::Release);
        self.word(offset::COUNTS_POLLS).store(1, Ordering::Release);
    }

    /// Counts a polled send completion. Returns whether the driver wants a doorbell for it.
    pub fn count_poll(&self) -> bool {
        self.word(offset::POLLED).fetch_add(1, Ordering::SeqCst);
        self.load(offset::AWAITS_POLL) != 0
    }
}
