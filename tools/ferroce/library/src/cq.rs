// SPDX-License-Identifier: GPL-2.0

//! Making, resizing and destroying CQs.

use crate::abi::{Context, CqEx, CqInitAttr, Object};
use crate::call::Call;
use crate::provider::{Original, Table};
use crate::{completions, extended_poll, switches};
use core::ffi::{c_int, c_void};
use ferroce_protocol::Clue;
use rxe_common::injection::Verb;

type CreateCq = unsafe extern "C" fn(*mut Context, cqe: c_int, *mut c_void, c_int) -> *mut Object;
type CreateCqEx = unsafe extern "C" fn(*mut Context, *mut CqInitAttr) -> *mut CqEx;
type ResizeCq = unsafe extern "C" fn(cq: *mut Object, cqe: c_int) -> c_int;
type DestroyCq = unsafe extern "C" fn(cq: *mut Object) -> c_int;

const IBV_WC_EX_WITH_QP_NUM: u64 = 1 << 2;

static CREATE_CQ: Original<CreateCq> = Original::new();
static CREATE_CQ_EX: Original<CreateCqEx> = Original::new();
static RESIZE_CQ: Original<ResizeCq> = Original::new();
static DESTROY_CQ: Original<DestroyCq> = Original::new();

pub fn wrap(table: &mut Table) {
    // SAFETY: These are the functions' types.
    unsafe {
        // The public context shows `create_cq_ex` too, but libibverbs overwrites that one later.
        table.wrap_extended(table.shown.create_cq, &CREATE_CQ_EX, create_cq_ex);
        if switches::is_strict() {
            table.wrap(table.shown.create_cq, &CREATE_CQ, create_cq);
            table.wrap(table.shown.resize_cq, &RESIZE_CQ, resize_cq);
            table.wrap(table.shown.destroy_cq, &DESTROY_CQ, destroy_cq);
        }
    }
}

fn explain_size(call: &Call, errno: c_int, cqe: u32) -> Clue {
    call.compare(errno, |profile| profile.check_cq(cqe))
}

unsafe extern "C" fn create_cq(
    context: *mut Context,
    cqe: c_int,
    channel: *mut c_void,
    vector: c_int,
) -> *mut Object {
    // SAFETY: These are the program's own arguments.
    let cq = unsafe { CREATE_CQ.get()(context, cqe, channel, vector) };
    // SAFETY: The program has passed an open context.
    let call = unsafe { Call::new(c"ibv_create_cq", context) }.counts_as(Verb::CreateCq);
    call.made(cq, |errno| explain_size(&call, errno, cqe as u32));
    if !cq.is_null() {
        completions::add_cq(cq);
    }
    cq
}

unsafe extern "C" fn create_cq_ex(context: *mut Context, attr: *mut CqInitAttr) -> *mut CqEx {
    // SAFETY: These are the program's own arguments, and nobody else knows the new CQ yet.
    unsafe {
        let programs_flags = (*attr).wc_flags;
        let cq = if switches::is_strict() {
            // Strict mode needs to know whose each completion is.
            (*attr).wc_flags |= IBV_WC_EX_WITH_QP_NUM;
            let cq = CREATE_CQ_EX.get()(context, attr);
            (*attr).wc_flags = programs_flags;
            cq
        } else {
            CREATE_CQ_EX.get()(context, attr)
        };
        let call = Call::new(c"ibv_create_cq_ex", context).counts_as(Verb::CreateCq);
        call.made(cq, |errno| explain_size(&call, errno, (*attr).cqe));
        if !cq.is_null() {
            extended_poll::wrap(cq);
            completions::add_cq(cq.cast());
        }
        cq
    }
}

unsafe extern "C" fn resize_cq(cq: *mut Object, cqe: c_int) -> c_int {
    // SAFETY: These are the program's own arguments.
    unsafe {
        let error = RESIZE_CQ.get()(cq, cqe);
        let call = Call::new(c"ibv_resize_cq", (*cq).context).counts_as(Verb::ResizeCq);
        call.returned_with(error, |errno| explain_size(&call, errno, cqe as u32));
        error
    }
}

unsafe extern "C" fn destroy_cq(cq: *mut Object) -> c_int {
    // SAFETY: The program has passed a CQ, which is not used after the provider has freed it.
    unsafe {
        let call = Call::new(c"ibv_destroy_cq", (*cq).context);
        let error = DESTROY_CQ.get()(cq);
        call.returned(error);
        error
    }
}
