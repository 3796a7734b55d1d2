// SPDX-License-Identifier: GPL-2.0

//! Puts the library's operations in the place of the rxe provider's, in each new context.
//!
//! A provider hands its table of operations to libibverbs with `verbs_set_ops()`. That is the one
//! call that the library intercepts. A later call overrides the entries that its table has, so the
//! wrappers need only a second call.

use crate::abi::{Context, CqEx, CreateCqEx, VerbsContext};
use crate::cq;
use crate::imports::Import;
use core::ffi::c_void;
use core::sync::atomic::{AtomicPtr, Ordering};
use core::{mem, ptr};

/// An entry of `struct verbs_context_ops`: a function, or null.
type Operation = *const c_void;
type SetOps = unsafe extern "C" fn(context: *mut VerbsContext, table: *const Operation);

/// The table is private to rdma-core, and has about 80 entries.
const MOST_OPERATIONS: usize = 256;

/// libibverbs' `verbs_set_ops()`.
static SET_OPS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
/// The provider's `create_cq_ex()`.
static CREATE_CQ_EX: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Does nothing if the provider is not loaded. The program then finds no device anyway.
pub extern "C" fn intercept() {
    let Some(import) = Import::find(b"librxe-rdmav", c"verbs_set_ops") else {
        return;
    };
    SET_OPS.store(import.target(), Ordering::Release);
    // SAFETY: `set_ops` has the signature of `verbs_set_ops()`, and does its work.
    unsafe { import.redirect(set_ops as SetOps as *mut c_void) };
}

unsafe extern "C" fn set_ops(context: *mut VerbsContext, table: *const Operation) {
    // SAFETY: `intercept` stored that function before it let this one be called.
    let original: SetOps = unsafe { mem::transmute(SET_OPS.load(Ordering::Acquire)) };
    // SAFETY: These are the provider's own arguments.
    unsafe { original(context, table) };

    // SAFETY: libibverbs has just filled `context` from `table`.
    let Some(index) = (unsafe { index_of_create_cq_ex(context, table) }) else {
        return;
    };
    // SAFETY: The index is that of an entry.
    let providers = unsafe { table.add(index).read() };
    // The oldest providers have no extended CQs.
    if providers.is_null() {
        return;
    }
    CREATE_CQ_EX.store(providers.cast_mut(), Ordering::Release);

    let mut wrappers = [ptr::null(); MOST_OPERATIONS];
    wrappers[index] = create_cq_ex as CreateCqEx as Operation;
    // SAFETY: `wrappers` is longer than the table, and its one entry has the right signature.
    unsafe { original(context, wrappers.as_ptr()) };
}

/// The indexes differ between versions, but the table is in alphabetical order. So `create_cq_ex`
/// follows `create_cq`, whose value the public context shows.
///
/// The public context has a `create_cq_ex` too. It is no use to wrap that one, since libibverbs
/// overwrites it after the provider has returned.
///
/// # Safety
///
/// `verbs_set_ops()` has filled `context` from `table`.
unsafe fn index_of_create_cq_ex(
    context: *mut VerbsContext,
    table: *const Operation,
) -> Option<usize> {
    // SAFETY: The caller vouches for the context.
    let create_cq = unsafe { (*VerbsContext::context(context)?).create_cq };
    if create_cq.is_null() {
        return None;
    }
    // SAFETY: The value came from the table, so the search ends within it.
    let is_create_cq = |index: &usize| unsafe { table.add(*index).read() } == create_cq;
    let index = (0..MOST_OPERATIONS - 1).find(is_create_cq)?;
    Some(index + 1)
}

unsafe extern "C" fn create_cq_ex(context: *mut Context, attr: *mut c_void) -> *mut CqEx {
    // SAFETY: `set_ops` stored that function before it let this one be called.
    let original: CreateCqEx = unsafe { mem::transmute(CREATE_CQ_EX.load(Ordering::Acquire)) };
    // SAFETY: These are libibverbs' own arguments.
    let cq = unsafe { original(context, attr) };
    if !cq.is_null() {
        // SAFETY: The provider has just made it, and nobody else knows it yet.
        unsafe { cq::wrap(cq) };
    }
    cq
}
