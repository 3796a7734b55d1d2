// SPDX-License-Identifier: GPL-2.0

//! Protection domains, regions and windows, in strict mode.

use crate::abi::{Context, Mr, Object};
use crate::call::Call;
use crate::provider::{Original, Table};
use core::ffi::{c_int, c_void};
use ferroce_protocol::{self as protocol, Clue, Reason};
use rxe_common::injection::Verb;
use rxe_common::profile::Feature;

type AllocPd = unsafe extern "C" fn(*mut Context) -> *mut Object;
type DeallocPd = unsafe extern "C" fn(pd: *mut Object) -> c_int;
type RegMr = unsafe extern "C" fn(pd: *mut Object, *mut c_void, usize, u64, u32) -> *mut Mr;
type DeregMr = unsafe extern "C" fn(*mut Mr) -> c_int;
type AllocMw = unsafe extern "C" fn(pd: *mut Object, kind: c_int) -> *mut Object;

// The bits of `enum ibv_access_flags`.
const LOCAL_WRITE: u32 = 1 << 0;
const REMOTE_WRITE: u32 = 1 << 1;
const REMOTE_ATOMIC: u32 = 1 << 3;
const MW_BIND: u32 = 1 << 4;
const ON_DEMAND: u32 = 1 << 6;
/// All that have a meaning, and the range of optional ones.
const KNOWN_ACCESS: u32 = 0x3ff0_03ff;

static ALLOC_PD: Original<AllocPd> = Original::new();
static DEALLOC_PD: Original<DeallocPd> = Original::new();
static REG_MR: Original<RegMr> = Original::new();
static DEREG_MR: Original<DeregMr> = Original::new();
static ALLOC_MW: Original<AllocMw> = Original::new();

pub fn wrap(table: &mut Table) {
    // SAFETY: These are the functions' types.
    unsafe {
        table.wrap(table.shown.alloc_pd, &ALLOC_PD, alloc_pd);
        table.wrap(table.shown.dealloc_pd, &DEALLOC_PD, dealloc_pd);
        table.wrap(table.shown.reg_mr, &REG_MR, reg_mr);
        table.wrap(table.shown.dereg_mr, &DEREG_MR, dereg_mr);
        table.wrap(table.shown.alloc_mw, &ALLOC_MW, alloc_mw);
    }
}

unsafe extern "C" fn alloc_pd(context: *mut Context) -> *mut Object {
    // SAFETY: This is the program's own argument.
    unsafe {
        let pd = ALLOC_PD.get()(context);
        let call = Call::new(c"ibv_alloc_pd", context).counts_as(Verb::AllocPd);
        call.made(pd, |_| Clue::None);
        pd
    }
}

unsafe extern "C" fn dealloc_pd(pd: *mut Object) -> c_int {
    // SAFETY: The program has passed a PD, which is not used after the provider has freed it.
    unsafe {
        let call = Call::new(c"ibv_dealloc_pd", (*pd).context);
        let error = DEALLOC_PD.get()(pd);
        call.returned(error);
        error
    }
}

unsafe extern "C" fn reg_mr(
    pd: *mut Object,
    address: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut Mr {
    // SAFETY: These are the program's own arguments.
    let mr = unsafe { REG_MR.get()(pd, address, length, iova, access) };
    // SAFETY: The program has passed a PD.
    let call = unsafe { Call::new(c"ibv_reg_mr", (*pd).context) }.counts_as(Verb::RegMr);
    let is_written_remotely = access & (REMOTE_WRITE | REMOTE_ATOMIC) != 0;
    call.made(mr, |errno| match errno {
        libc::EINVAL if access & !KNOWN_ACCESS != 0 => {
            Clue::Reason(Reason::UnknownAccessFlags(access & !KNOWN_ACCESS))
        }
        libc::EINVAL if is_written_remotely && access & LOCAL_WRITE == 0 => {
            Clue::Reason(Reason::NoLocalWrite)
        }
        libc::EINVAL if length == 0 => {
            call.compare(errno, |profile| profile.require(Feature::EmptyRegions))
        }
        libc::EOPNOTSUPP if access & ON_DEMAND != 0 => {
            call.compare(errno, |profile| profile.require(Feature::Odp))
        }
        libc::EFAULT | libc::ENOMEM | libc::EPERM => Clue::Memory {
            address: address as u64,
            length: length as u64,
            is_written: is_written_remotely || access & (LOCAL_WRITE | MW_BIND) != 0,
        },
        _ => Clue::None,
    });
    mr
}

unsafe extern "C" fn dereg_mr(mr: *mut Mr) -> c_int {
    // SAFETY: The program has passed a region, which is not used after the provider has freed it.
    unsafe {
        let call = Call::new(c"ibv_dereg_mr", (*mr).context);
        call.destroys(protocol::Object::Region { lkey: (*mr).lkey });
        let error = DEREG_MR.get()(mr);
        call.returned(error);
        error
    }
}

unsafe extern "C" fn alloc_mw(pd: *mut Object, kind: c_int) -> *mut Object {
    // SAFETY: These are the program's own arguments.
    unsafe {
        let window = ALLOC_MW.get()(pd, kind);
        let call = Call::new(c"ibv_alloc_mw", (*pd).context).counts_as(Verb::AllocMw);
        call.made(window, |errno| {
            call.compare(errno, |profile| profile.require(Feature::Windows))
        });
        window
    }
}
