// SPDX-License-Identifier: GPL-2.0

//! Polling an extended CQ: `ibv_start_poll()`, `ibv_next_poll()` and `ibv_end_poll()`.
//!
//! Before rdma-core 55, the provider's `next_poll` ends the batch by itself when it finds the CQ
//! empty. The program's `ibv_end_poll()` then ends it again, which consumes a completion that does
//! not exist. From then on the CQ seems full of stale ones.
//!
//! The provider's `start_poll` and `end_poll` are right in every version, so only they are called
//! here: each completion is a batch of its own to the provider.

use crate::abi::{CqEx, EndPoll, PollAttr, StartPoll};
use crate::completions::{self, Fate};
use crate::records::Records;
use crate::switches;
use core::cell::{Cell, UnsafeCell};
use core::ffi::c_int;
use core::ptr;

static POLLERS: Records<Poller> = Records::new();

/// How far the program has got with a batch.
#[derive(Clone, Copy, PartialEq)]
enum Batch {
    Closed,
    /// The program is reading a completion, and the provider has a batch open for it.
    AtCompletion,
    /// The CQ has run empty. The provider's batch is closed, but the program's is still open.
    Exhausted,
}

/// What the library keeps for one CQ.
struct Poller {
    providers_start: StartPoll,
    providers_end: EndPoll,
    /// Held during the program's batch, since the provider's lock is dropped after each completion.
    /// It is the C library's so that ThreadSanitizer sees it.
    lock: UnsafeCell<libc::pthread_mutex_t>,
    batch: Cell<Batch>,
}

// SAFETY: Only the thread that holds `lock` uses `batch`.
unsafe impl Sync for Poller {}

impl Poller {
    /// Has the provider show the oldest completion. Returns 0, or `ENOENT` if there is none.
    ///
    /// # Safety
    ///
    /// `cq` is this poller's, the caller holds the lock, and the provider has no batch open.
    unsafe fn fetch(&self, cq: *mut CqEx, attr: *mut PollAttr) -> c_int {
        loop {
            // SAFETY: The caller vouches for it, and `consume` has closed the last round's batch.
            let error = unsafe { (self.providers_start)(cq, attr) };
            if error != 0 {
                return error;
            }
            self.batch.set(Batch::AtCompletion);
            // SAFETY: The provider is showing a completion.
            if !switches::is_strict() || unsafe { completions::see_extended(cq) } == Fate::Kept {
                return 0;
            }
            // SAFETY: The caller vouches for it.
            unsafe { self.consume(cq) };
        }
    }

    /// Takes the completion that the program was reading, if any, off the CQ.
    ///
    /// # Safety
    ///
    /// `cq` is this poller's, and the caller holds the lock.
    unsafe fn consume(&self, cq: *mut CqEx) {
        if self.batch.get() == Batch::AtCompletion {
            // SAFETY: In this state the provider has a batch open.
            unsafe { (self.providers_end)(cq) };
            self.batch.set(Batch::Exhausted);
        }
    }

    /// Makes the lock a new one. Otherwise ThreadSanitizer would take two CQs' locks for one, and
    /// see inversions of the locking order that are none.
    ///
    /// # Safety
    ///
    /// No other thread uses this poller.
    unsafe fn renew(&self) {
        // The lock is still held if the CQ was destroyed in the middle of a batch. If not, taking
        // it shows ThreadSanitizer that its last user has finished.
        if self.batch.get() == Batch::Closed {
            self.lock();
        }
        self.unlock();
        // SAFETY: The mutex is unlocked, and nobody waits for it.
        unsafe {
            libc::pthread_mutex_destroy(self.lock.get());
            libc::pthread_mutex_init(self.lock.get(), ptr::null());
        }
    }

    fn lock(&self) {
        // SAFETY: The mutex is initialized, and a record never moves.
        unsafe { libc::pthread_mutex_lock(self.lock.get()) };
    }

    fn unlock(&self) {
        self.batch.set(Batch::Closed);
        // SAFETY: As in `lock`.
        unsafe { libc::pthread_mutex_unlock(self.lock.get()) };
    }
}

/// # Safety
///
/// The provider has just made `cq`, and no other thread knows it.
pub unsafe fn wrap(cq: *mut CqEx) {
    // SAFETY: The caller vouches for it.
    let cq = unsafe { &mut *cq };
    let address = (&raw const *cq).addr();
    match POLLERS.get(address) {
        // SAFETY: It belonged to an earlier CQ at this address, which has been destroyed.
        Some(poller) => unsafe { poller.renew() },
        None => POLLERS.insert(
            address,
            Poller {
                providers_start: cq.start_poll,
                providers_end: cq.end_poll,
                lock: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
                batch: Cell::new(Batch::Closed),
            },
        ),
    }
    cq.start_poll = start_poll;
    cq.next_poll = next_poll;
    cq.end_poll = end_poll;
}

fn poller_of(cq: *mut CqEx) -> &'static Poller {
    POLLERS.get(cq.addr()).expect("`wrap` has made a record")
}

unsafe extern "C" fn start_poll(cq: *mut CqEx, attr: *mut PollAttr) -> c_int {
    let poller = poller_of(cq);
    poller.lock();
    // SAFETY: The lock was free, so no batch is open.
    let error = unsafe { poller.fetch(cq, attr) };
    // After a failure the program does not call `ibv_end_poll()`.
    if error != 0 {
        poller.unlock();
    }
    error
}

unsafe extern "C" fn next_poll(cq: *mut CqEx) -> c_int {
    let poller = poller_of(cq);
    // SAFETY: The program has started a batch, so it holds the lock. `consume` closes the
    // provider's batch.
    unsafe {
        poller.consume(cq);
        poller.fetch(cq, &mut PollAttr::default())
    }
}

unsafe extern "C" fn end_poll(cq: *mut CqEx) {
    let poller = poller_of(cq);
    // A program that ends a batch which it failed to start holds no lock.
    if poller.batch.get() == Batch::Closed {
        return;
    }
    // SAFETY: The program has started a batch, so it holds the lock.
    unsafe { poller.consume(cq) };
    poller.unlock();
}
