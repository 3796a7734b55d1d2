// SPDX-License-Identifier: GPL-2.0

//! Making, modifying and destroying QPs.

use crate::abi::{Context, Object, Qp, QpAttr, QpInitAttr, QpInitAttrEx, QPS_RESET};
use crate::call::Call;
use crate::posts::{Queue, RECEIVE_QUEUES, SEND_QUEUES};
use crate::provider::{Original, Table};
use crate::{ah, completions, doorbell, extended_post, init, ring, switches};
use core::ffi::{c_int, c_void};
use core::ptr;
use rxe_common::event::Transport;
use rxe_common::injection::Verb;
use rxe_common::profile::{Excess, Feature, Profile, QpSize};

type CreateQp = unsafe extern "C" fn(pd: *mut Object, *mut QpInitAttr) -> *mut Qp;
type CreateQpEx = unsafe extern "C" fn(*mut Context, *mut QpInitAttrEx) -> *mut Qp;
type ModifyQp = unsafe extern "C" fn(*mut Qp, *mut QpAttr, mask: c_int) -> c_int;
type DestroyQp = unsafe extern "C" fn(*mut Qp) -> c_int;
type AttachMcast = unsafe extern "C" fn(*mut Qp, gid: *const c_void, lid: u16) -> c_int;

const IBV_QPT_RC: u32 = 2;
const IBV_QPT_UC: u32 = 3;
const IBV_QPT_UD: u32 = 4;
const IBV_QP_STATE: c_int = 1 << 0;
const IBV_QP_AV: c_int = 1 << 7;
const IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;

static CREATE_QP: Original<CreateQp> = Original::new();
static CREATE_QP_EX: Original<CreateQpEx> = Original::new();
static MODIFY_QP: Original<ModifyQp> = Original::new();
static DESTROY_QP: Original<DestroyQp> = Original::new();
static ATTACH_MCAST: Original<AttachMcast> = Original::new();

pub fn wrap(table: &mut Table) {
    // SAFETY: These are the functions' types.
    unsafe {
        table.wrap_extended(table.shown.create_qp, &CREATE_QP_EX, create_qp_ex);
        table.wrap(table.shown.create_qp, &CREATE_QP, create_qp);
        if switches::is_strict() {
            table.wrap(table.shown.modify_qp, &MODIFY_QP, modify_qp);
            table.wrap(table.shown.destroy_qp, &DESTROY_QP, destroy_qp);
            table.wrap(table.shown.attach_mcast, &ATTACH_MCAST, attach_mcast);
        }
    }
}

unsafe extern "C" fn create_qp(pd: *mut Object, attr: *mut QpInitAttr) -> *mut Qp {
    // SAFETY: These are the program's own arguments.
    unsafe {
        let call = Call::new(c"ibv_create_qp", (*pd).context);
        create(call, attr, || CREATE_QP.get()(pd, attr))
    }
}

unsafe extern "C" fn create_qp_ex(context: *mut Context, attr: *mut QpInitAttrEx) -> *mut Qp {
    // SAFETY: These are the program's own arguments. With those flags, the new QP is an extended one.
    unsafe {
        let call = Call::new(c"ibv_create_qp_ex", context);
        let has_operations = (*attr).comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0;
        if has_operations {
            if let Err(excess) =
                extended_post::check_operations(call.profile(), (*attr).send_ops_flags)
            {
                call.returned_with(excess.errno(), |_| call.beyond_profile(excess));
                init::set_errno(excess.errno());
                return ptr::null_mut();
            }
        }
        let qp = create(call, attr.cast(), || CREATE_QP_EX.get()(context, attr));
        if !qp.is_null() && has_operations {
            extended_post::wrap(qp.cast(), (*attr).send_ops_flags);
        }
        qp
    }
}

/// # Safety
///
/// `make` returns null, or a new QP whose capacity it has written to `attr`.
unsafe fn create(call: Call, attr: *mut QpInitAttr, make: impl FnOnce() -> *mut Qp) -> *mut Qp {
    let mut qp = ptr::null_mut();
    let rings = ring::mapped_by(|| {
        qp = make();
        !qp.is_null()
    });
    // SAFETY: The caller vouches for it.
    if let Some(qp) = unsafe { qp.as_ref() } {
        doorbell::add_qp(qp, rings.last);
    }
    if !switches::is_strict() {
        return qp;
    }

    let rings = rings.with_sites();
    // SAFETY: The caller vouches for it.
    let attr = unsafe { &*attr };
    let cap = attr.cap;
    let call = call.counts_as(Verb::CreateQp);
    call.made(qp, |errno| {
        call.compare(errno, |profile| check_size(profile, attr))
    });
    if qp.is_null() {
        return qp;
    }

    // The provider maps the receive ring first, unless the QP has an SRQ.
    let receives = Queue {
        ring: rings.last_but_one,
        max_sge: cap.max_recv_sge,
        ..Queue::default()
    };
    let sends = Queue {
        ring: rings.last,
        max_sge: cap.max_send_sge,
        max_inline: cap.max_inline_data,
        ..Queue::default()
    };
    RECEIVE_QUEUES.add(qp, receives);
    SEND_QUEUES.add(qp, sends);
    if let Some(ring) = rings.last {
        ring.start_counting_polls();
    }
    // SAFETY: The QP has just been made.
    completions::add_qp(unsafe { &*qp }, rings.last);
    qp
}

fn check_size(profile: &Profile, attr: &QpInitAttr) -> Result<(), Excess> {
    let transport = match attr.qp_type {
        IBV_QPT_RC => Transport::Rc,
        IBV_QPT_UC => Transport::Uc,
        IBV_QPT_UD => Transport::Ud,
        _ => return Ok(()),
    };
    let mut size = QpSize {
        max_send_wr: attr.cap.max_send_wr,
        max_recv_wr: attr.cap.max_recv_wr,
        max_send_sge: attr.cap.max_send_sge,
        max_recv_sge: attr.cap.max_recv_sge,
        max_inline_data: attr.cap.max_inline_data,
    };
    if !attr.srq.is_null() {
        size = size.without_receives();
    }
    profile.check_qp(transport, &size)?;
    profile.check_budget(transport, &size)
}

unsafe extern "C" fn modify_qp(qp: *mut Qp, attr: *mut QpAttr, mask: c_int) -> c_int {
    // SAFETY: The program has passed a QP.
    let call = unsafe { Call::new(c"ibv_modify_qp", (*qp).context) }.counts_as(Verb::ModifyQp);
    let ring = SEND_QUEUES.of(qp).and_then(|queue| queue.lock().ring);
    if let Some(ring) = ring {
        ring.set_modified_at(call.site());
    }
    // SAFETY: These are the program's own arguments.
    let error = unsafe { MODIFY_QP.get()(qp, attr, mask) };
    // SAFETY: The program has passed attributes.
    let attr = unsafe { &*attr };

    let is_reset = error == 0 && mask & IBV_QP_STATE != 0 && attr.qp_state == QPS_RESET;
    if let Some(ring) = ring.filter(|_| is_reset) {
        ring.start_counting_polls();
    }
    if mask & IBV_QP_AV != 0 {
        call.returned_with(error, |_| ah::explain(&attr.ah_attr));
    } else {
        call.returned(error);
    }
    error
}

unsafe extern "C" fn destroy_qp(qp: *mut Qp) -> c_int {
    // SAFETY: The program has passed a QP, which is not used after the provider has freed it.
    unsafe {
        let call = Call::new(c"ibv_destroy_qp", (*qp).context);
        let error =
            completions::destroy_qp(completions::Membership::of(&*qp), || DESTROY_QP.get()(qp));
        call.returned(error);
        error
    }
}

unsafe extern "C" fn attach_mcast(qp: *mut Qp, gid: *const c_void, lid: u16) -> c_int {
    // SAFETY: These are the program's own arguments.
    unsafe {
        let error = ATTACH_MCAST.get()(qp, gid, lid);
        let call = Call::new(c"ibv_attach_mcast", (*qp).context).counts_as(Verb::AttachMcast);
        call.returned_with(error, |errno| {
            call.compare(errno, |profile| profile.require(Feature::Multicast))
        });
        error
    }
}
