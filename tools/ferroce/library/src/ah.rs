// SPDX-License-Identifier: GPL-2.0

//! Address handles, in strict mode.

use crate::abi::{AhAttr, Object};
use crate::call::Call;
use crate::provider::{Original, Table};
use crate::records::Records;
use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, Ordering};
use ferroce_protocol::{self as protocol, Clue, Reason};
use rxe_common::injection::Verb;

type CreateAh = unsafe extern "C" fn(pd: *mut Object, *mut AhAttr) -> *mut Object;
type DestroyAh = unsafe extern "C" fn(ah: *mut Object) -> c_int;
/// `ibv_cmd_create_ah()`.
type CreateCommand = unsafe extern "C" fn(
    pd: *mut Object,
    ah: *mut Object,
    *mut AhAttr,
    *mut Response,
    usize,
) -> c_int;

/// The only port of a device.
const PORT: u8 = 1;

/// `struct ib_uverbs_create_ah_resp`, and the start of `struct rxe_create_ah_resp`.
#[repr(C)]
struct Response {
    handle: u32,
    number: u32,
}

static CREATE_AH: Original<CreateAh> = Original::new();
static DESTROY_AH: Original<DestroyAh> = Original::new();
static CREATE_COMMAND: Original<CreateCommand> = Original::new();
/// The driver's number for each handle, by the handle's address.
static NUMBERS: Records<AtomicU32> = Records::new();

/// # Safety
///
/// It is called once, before any context is opened.
pub unsafe fn intercept() {
    // SAFETY: This is the function's type.
    unsafe { CREATE_COMMAND.redirect(c"ibv_cmd_create_ah", create_command) };
}

pub fn wrap(table: &mut Table) {
    // SAFETY: These are the functions' types.
    unsafe {
        table.wrap(table.shown.create_ah, &CREATE_AH, create_ah);
        table.wrap(table.shown.destroy_ah, &DESTROY_AH, destroy_ah);
    }
}

/// What may be wrong with an address that a call has refused.
pub fn explain(attr: &AhAttr) -> Clue {
    if attr.port_num != PORT {
        return Clue::Reason(Reason::NoSuchPort(attr.port_num));
    }
    if attr.is_global == 0 {
        return Clue::Reason(Reason::NoGrh);
    }
    Clue::Address {
        sgid_index: attr.sgid_index,
        dgid: attr.dgid.into(),
    }
}

/// Learns the number by which the driver names the handle, which the provider keeps to itself.
unsafe extern "C" fn create_command(
    pd: *mut Object,
    ah: *mut Object,
    attr: *mut AhAttr,
    response: *mut Response,
    response_size: usize,
) -> c_int {
    // SAFETY: These are the provider's own arguments.
    let error = unsafe { CREATE_COMMAND.get()(pd, ah, attr, response, response_size) };
    if error == 0 && response_size >= size_of::<Response>() {
        // SAFETY: The kernel has written that much.
        let number = unsafe { (*response).number };
        let known = NUMBERS.get_or_insert(ah.addr(), AtomicU32::default);
        known.store(number, Ordering::Relaxed);
    }
    error
}

unsafe extern "C" fn create_ah(pd: *mut Object, attr: *mut AhAttr) -> *mut Object {
    // SAFETY: These are the program's own arguments.
    unsafe {
        let ah = CREATE_AH.get()(pd, attr);
        let call = Call::new(c"ibv_create_ah", (*pd).context).counts_as(Verb::CreateAh);
        call.made(ah, |_| explain(&*attr));
        ah
    }
}

unsafe extern "C" fn destroy_ah(ah: *mut Object) -> c_int {
    // SAFETY: The program has passed a handle, which is not used after the provider has freed it.
    unsafe {
        let call = Call::new(c"ibv_destroy_ah", (*ah).context);
        if let Some(number) = NUMBERS.get(ah.addr()) {
            let number = number.load(Ordering::Relaxed);
            call.destroys(protocol::Object::AddressHandle { number });
        }
        let error = DESTROY_AH.get()(ah);
        call.returned(error);
        error
    }
}
