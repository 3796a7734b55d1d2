// SPDX-License-Identifier: GPL-2.0

//! Posting with `ibv_wr_start()`, the functions that build requests, and `ibv_wr_complete()`.
//!
//! Each request is marked with the site of the call that begins it, such as `ibv_wr_send()`.

use crate::abi::{Operation, QpEx, Sge, QPS_RTS};
use crate::call::{clue, Call};
use crate::posts::{Queue, SEND_QUEUES};
use crate::provider::Original;
use crate::{stack, switches};
use core::ffi::{c_int, c_void};
use ferroce_protocol::{Reason, Step};
use rxe_common::injection::Verb;
use rxe_common::profile::{Excess, Feature, Profile};

/// A function that begins a request. Each has at most five more arguments, all in registers, so one
/// wrapper serves them all.
type Begin = unsafe extern "C" fn(*mut QpEx, usize, usize, usize, usize, usize);
type SetInlineData = unsafe extern "C" fn(*mut QpEx, *mut c_void, usize);
type SetSgeList = unsafe extern "C" fn(*mut QpEx, usize, *const Sge);
type StartOrAbort = unsafe extern "C" fn(*mut QpEx);
type Complete = unsafe extern "C" fn(*mut QpEx) -> c_int;

// The places of the functions in `struct ibv_qp_ex`. The first ten begin requests.
const SET_INLINE_DATA: usize = 13;
const SET_SGE_LIST: usize = 16;
const START: usize = 17;
const COMPLETE: usize = 18;
const ABORT: usize = 19;
const ATOMIC_WRITE: usize = 20;
const FLUSH: usize = 21;

// The bits of `send_ops_flags`.
const WITH_ATOMICS: u64 = (1 << 5) | (1 << 6);
const WITH_BIND_MW: u64 = 1 << 8;
// Older versions have neither these two nor the functions' places.
const WITH_FLUSH: u64 = 1 << 11;
const WITH_ATOMIC_WRITE: u64 = 1 << 12;

/// By their places.
static BEGIN: [Original<Begin>; FLUSH + 1] = [const { Original::new() }; FLUSH + 1];
static PROVIDERS_SET_INLINE_DATA: Original<SetInlineData> = Original::new();
static PROVIDERS_SET_SGE_LIST: Original<SetSgeList> = Original::new();
static PROVIDERS_START: Original<StartOrAbort> = Original::new();
static PROVIDERS_COMPLETE: Original<Complete> = Original::new();
static PROVIDERS_ABORT: Original<StartOrAbort> = Original::new();

/// The functions of one QP.
struct Functions(*mut Operation);

impl Functions {
    /// # Safety
    ///
    /// The QP has a function of type `F` at `place`, or null.
    unsafe fn wrap<F: Copy>(&self, place: usize, original: &Original<F>, wrapper: F) {
        // SAFETY: The caller vouches for it.
        unsafe {
            let function = self.0.add(place);
            if !function.read().is_null() {
                function.write(original.replace(function.read(), wrapper));
            }
        }
    }

    /// # Safety
    ///
    /// The QP has a function that begins a request at `PLACE`, or null.
    unsafe fn wrap_begin<const PLACE: usize>(&self) {
        // SAFETY: The caller vouches for it.
        unsafe { self.wrap(PLACE, &BEGIN[PLACE], begin::<PLACE>) };
    }
}

/// Fails if `send_ops_flags` ask for an operation that the device lacks. The driver never sees them.
pub fn check_operations(profile: &Profile, send_ops_flags: u64) -> Result<(), Excess> {
    for (flags, feature) in [
        (WITH_ATOMICS, Feature::Atomics),
        (WITH_BIND_MW, Feature::Windows),
        (WITH_FLUSH | WITH_ATOMIC_WRITE, Feature::MemoryPlacement),
    ] {
        if send_ops_flags & flags != 0 {
            profile.require(feature)?;
        }
    }
    Ok(())
}

/// # Safety
///
/// The provider has just made `qp` with these `send_ops_flags`, and no other thread knows it.
pub unsafe fn wrap(qp: *mut QpEx, send_ops_flags: u64) {
    // SAFETY: The places and the types are those of `struct ibv_qp_ex`.
    unsafe {
        let functions = Functions((&raw mut (*qp).functions).cast());
        functions.wrap(COMPLETE, &PROVIDERS_COMPLETE, complete);
        functions.wrap(ABORT, &PROVIDERS_ABORT, abort);
        if !switches::is_strict() {
            return;
        }
        functions.wrap(START, &PROVIDERS_START, start);
        functions.wrap(SET_INLINE_DATA, &PROVIDERS_SET_INLINE_DATA, set_inline_data);
        functions.wrap(SET_SGE_LIST, &PROVIDERS_SET_SGE_LIST, set_sge_list);
        functions.wrap_begin::<0>();
        functions.wrap_begin::<1>();
        functions.wrap_begin::<2>();
        functions.wrap_begin::<3>();
        functions.wrap_begin::<4>();
        functions.wrap_begin::<5>();
        functions.wrap_begin::<6>();
        functions.wrap_begin::<7>();
        functions.wrap_begin::<8>();
        functions.wrap_begin::<9>();
        if send_ops_flags & WITH_ATOMIC_WRITE != 0 {
            functions.wrap_begin::<ATOMIC_WRITE>();
        }
        if send_ops_flags & WITH_FLUSH != 0 {
            functions.wrap_begin::<FLUSH>();
        }
    }
}

unsafe extern "C" fn start(qp: *mut QpEx) {
    if let Some(queue) = SEND_QUEUES.of(qp) {
        let mut queue = queue.lock();
        queue.begun = 0;
        queue.wrong = None;
        queue.keep_locked();
    }
    // SAFETY: This is the program's own argument.
    unsafe { PROVIDERS_START.get()(qp) };
}

/// Lets `change` at the send queue, whose lock stays held.
///
/// # Safety
///
/// The program has called `ibv_wr_start()` in this thread.
unsafe fn with_queue(qp: *mut QpEx, change: impl FnOnce(&mut Queue)) {
    if let Some(queue) = SEND_QUEUES.of(qp) {
        // SAFETY: `start` has kept it locked.
        let mut queue = unsafe { queue.resume() };
        change(&mut queue);
        queue.keep_locked();
    }
}

/// Unlocks the send queue, and returns what was noted since the start.
///
/// # Safety
///
/// As for [`with_queue`].
unsafe fn finish(qp: *mut QpEx) -> Queue {
    let Some(queue) = SEND_QUEUES.of(qp) else {
        return Queue::default();
    };
    // SAFETY: `start` has kept it locked.
    let mut queue = unsafe { queue.resume() };
    Queue {
        wrong: queue.wrong.take(),
        ..*queue
    }
}

unsafe extern "C" fn begin<const PLACE: usize>(
    qp: *mut QpEx,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
    sixth: usize,
) {
    let site = stack::site();
    let mark = |queue: &mut Queue| {
        if let Some(ring) = queue.ring {
            ring.mark(queue.begun..queue.begun + 1, site);
        }
        queue.begun += 1;
    };
    // SAFETY: The program has started, and the arguments are its own.
    unsafe {
        with_queue(qp, mark);
        BEGIN[PLACE].get()(qp, second, third, fourth, fifth, sixth);
    }
}

unsafe extern "C" fn set_inline_data(qp: *mut QpEx, data: *mut c_void, length: usize) {
    let check = |queue: &mut Queue| {
        if queue.wrong.is_none() {
            queue.wrong = queue.too_much_inline(length as u64);
        }
    };
    // SAFETY: The program has started, and the arguments are its own.
    unsafe {
        with_queue(qp, check);
        PROVIDERS_SET_INLINE_DATA.get()(qp, data, length);
    }
}

unsafe extern "C" fn set_sge_list(qp: *mut QpEx, count: usize, sges: *const Sge) {
    let check = |queue: &mut Queue| {
        if queue.wrong.is_none() {
            queue.wrong = queue.too_many_sges(count as u64, "max_send_sge");
        }
    };
    // SAFETY: The program has started, and the arguments are its own.
    unsafe {
        with_queue(qp, check);
        PROVIDERS_SET_SGE_LIST.get()(qp, count, sges);
    }
}

unsafe extern "C" fn abort(qp: *mut QpEx) {
    // SAFETY: The program has started, and the argument is its own.
    unsafe {
        PROVIDERS_ABORT.get()(qp);
        finish(qp);
    }
}

unsafe extern "C" fn complete(qp: *mut QpEx) -> c_int {
    // SAFETY: The program has started on a QP, and the argument is its own.
    unsafe {
        let call = Call::new(c"ibv_wr_complete", (*qp).base.context).counts_as(Verb::PostSend);
        if let Some(errno) = call.injected_errno() {
            abort(qp);
            call.returned(errno);
            return errno;
        }
        let error = PROVIDERS_COMPLETE.get()(qp);
        let queue = finish(qp);
        let state = (*qp).base.state;
        call.returned_with(error, |errno| match errno {
            _ if state < QPS_RTS => clue(Some(Reason::NotReady(state))),
            // The provider gives this errno for every request that does not fit.
            libc::ENOSPC => clue(queue.wrong.or(Some(Reason::SendQueueFull))),
            _ => clue(None),
        });
        if error == 0 {
            call.list(Step::Send, queue.begun);
        }
        error
    }
}
