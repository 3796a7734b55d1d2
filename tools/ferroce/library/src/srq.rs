// SPDX-License-Identifier: GPL-2.0

//! Making, modifying and destroying shared receive queues, in strict mode.

use crate::abi::{Context, Object, SrqAttr, SrqInitAttr};
use crate::call::Call;
use crate::posts::{Queue, RECEIVE_QUEUES};
use crate::provider::{Original, Table};
use crate::ring;
use core::ffi::c_int;
use core::ptr;
use rxe_common::injection::Verb;
use rxe_common::profile::{Feature, Profile};

type CreateSrq = unsafe extern "C" fn(pd: *mut Object, *mut SrqInitAttr) -> *mut Object;
type CreateSrqEx = unsafe extern "C" fn(*mut Context, *mut SrqInitAttr) -> *mut Object;
type ModifySrq = unsafe extern "C" fn(srq: *mut Object, *mut SrqAttr, mask: c_int) -> c_int;
type DestroySrq = unsafe extern "C" fn(srq: *mut Object) -> c_int;

const IBV_SRQ_MAX_WR: c_int = 1 << 0;

static CREATE_SRQ: Original<CreateSrq> = Original::new();
static CREATE_SRQ_EX: Original<CreateSrqEx> = Original::new();
static MODIFY_SRQ: Original<ModifySrq> = Original::new();
static DESTROY_SRQ: Original<DestroySrq> = Original::new();

pub fn wrap(table: &mut Table) {
    // SAFETY: These are the functions' types.
    unsafe {
        table.wrap(table.shown.create_srq, &CREATE_SRQ, create_srq);
        table.wrap_extended(table.shown.create_srq, &CREATE_SRQ_EX, create_srq_ex);
        table.wrap(table.shown.modify_srq, &MODIFY_SRQ, modify_srq);
        table.wrap(table.shown.destroy_srq, &DESTROY_SRQ, destroy_srq);
    }
}

unsafe extern "C" fn create_srq(pd: *mut Object, attr: *mut SrqInitAttr) -> *mut Object {
    // SAFETY: These are the program's own arguments.
    unsafe {
        let call = Call::new(c"ibv_create_srq", (*pd).context);
        create(call, attr, || CREATE_SRQ.get()(pd, attr))
    }
}

unsafe extern "C" fn create_srq_ex(context: *mut Context, attr: *mut SrqInitAttr) -> *mut Object {
    // SAFETY: These are the program's own arguments.
    unsafe {
        let call = Call::new(c"ibv_create_srq_ex", context);
        create(call, attr, || CREATE_SRQ_EX.get()(context, attr))
    }
}

/// # Safety
///
/// `make` returns null, or a new SRQ whose size it has written to `attr`.
unsafe fn create(
    call: Call,
    attr: *mut SrqInitAttr,
    make: impl FnOnce() -> *mut Object,
) -> *mut Object {
    let mut srq = ptr::null_mut();
    let rings = ring::mapped_by(|| {
        srq = make();
        !srq.is_null()
    })
    .with_sites();
    // SAFETY: The caller vouches for it.
    let size = unsafe { &(*attr).attr };
    let call = call.counts_as(Verb::CreateSrq);
    call.made(srq, |errno| {
        call.compare(errno, |profile| {
            profile.check_srq(size.max_wr, size.max_sge)
        })
    });
    if !srq.is_null() {
        let queue = Queue {
            ring: rings.last,
            max_sge: size.max_sge,
            ..Queue::default()
        };
        RECEIVE_QUEUES.add(srq, queue);
    }
    srq
}

unsafe extern "C" fn modify_srq(srq: *mut Object, attr: *mut SrqAttr, mask: c_int) -> c_int {
    // SAFETY: These are the program's own arguments.
    let modify = || unsafe { MODIFY_SRQ.get()(srq, attr, mask) };
    let mut error = 0;
    match RECEIVE_QUEUES.of(srq) {
        // A new size means a new ring.
        Some(queue) if mask & IBV_SRQ_MAX_WR != 0 => {
            let mut queue = queue.lock();
            let rings = ring::mapped_by(|| {
                error = modify();
                error == 0
            });
            // After a failure it is not known whether the old ring is still mapped.
            queue.ring = rings.with_sites().last;
        }
        _ => error = modify(),
    }
    // SAFETY: The program has passed an SRQ.
    let call = unsafe { Call::new(c"ibv_modify_srq", (*srq).context) }.counts_as(Verb::ModifySrq);
    if mask & IBV_SRQ_MAX_WR != 0 {
        // SAFETY: The program has passed attributes.
        let max_wr = unsafe { (*attr).max_wr };
        let check = |profile: &Profile| {
            profile.require(Feature::SrqResize)?;
            profile.check_srq(max_wr, 0)
        };
        call.returned_with(error, |errno| call.compare(errno, check));
    } else {
        call.returned(error);
    }
    error
}

unsafe extern "C" fn destroy_srq(srq: *mut Object) -> c_int {
    // SAFETY: The program has passed an SRQ, which is not used after the provider has freed it.
    unsafe {
        let call = Call::new(c"ibv_destroy_srq", (*srq).context);
        let error = DESTROY_SRQ.get()(srq);
        call.returned(error);
        error
    }
}
