// SPDX-License-Identifier: GPL-2.0

//! The doorbell: the system call with which the provider tells the driver of new send requests.
//!
//! On an adapter a post makes no system call, and in the guest one costs more than a short message
//! does. So the library leaves out those that the driver has
//! [waived](rxe_common::marks::offset::DOORBELL_WAIVER).

use crate::abi::{Context, Qp};
use crate::init;
use crate::provider::Original;
use crate::records::Records;
use crate::ring::{AtomicRing, Ring};
use core::ffi::{c_int, c_void};

type Write = unsafe extern "C" fn(c_int, *const c_void, usize) -> isize;

const IB_USER_VERBS_CMD_POST_SEND: u32 = 28;
/// The size of `struct ib_uverbs_send_wr`.
const WQE_SIZE: u32 = 56;

static WRITE: Original<Write> = Original::new();
/// By the [`key`] of their QP.
static SEND_RINGS: Records<AtomicRing> = Records::new();

/// `struct ib_uverbs_cmd_hdr`, and `struct ib_uverbs_post_send` with no requests.
#[repr(C)]
struct Doorbell {
    command: u32,
    in_words: u16,
    out_words: u16,
    response: *mut u32,
    qp_handle: u32,
    wr_count: u32,
    sge_count: u32,
    wqe_size: u32,
}

/// All that a doorbell says of its QP.
fn key(file: c_int, qp_handle: u32) -> usize {
    ((file as usize) << u32::BITS) | qp_handle as usize
}

/// # Safety
///
/// It is called once, before any context is opened.
pub unsafe fn intercept() {
    // SAFETY: This is the function's type.
    unsafe { WRITE.redirect(c"write", write) };
}

/// Notes the send ring of a QP that has just been made, in place of any that had its handle.
pub fn add_qp(qp: &Qp, send_ring: Option<Ring>) {
    // SAFETY: A QP's context is open.
    let file = unsafe { (*qp.context).cmd_fd };
    let record = SEND_RINGS.get_or_insert(key(file, qp.handle), AtomicRing::new);
    record.replace(send_ring);
}

fn is_waived(file: c_int, doorbell: &Doorbell) -> bool {
    if doorbell.command != IB_USER_VERBS_CMD_POST_SEND {
        return false;
    }
    let Some(record) = SEND_RINGS.get(key(file, doorbell.qp_handle)) else {
        return false;
    };
    record.get().is_some_and(|ring| !ring.needs_doorbell())
}

unsafe extern "C" fn write(file: c_int, bytes: *const c_void, length: usize) -> isize {
    if length == size_of::<Doorbell>() {
        // SAFETY: The provider has passed that many bytes, and any of them make a `Doorbell`.
        let doorbell = unsafe { bytes.cast::<Doorbell>().read_unaligned() };
        if is_waived(file, &doorbell) {
            return length as isize;
        }
    }
    // SAFETY: These are the provider's own arguments.
    unsafe { WRITE.get()(file, bytes, length) }
}

/// Has the driver look at the QP with `qp_handle`. The provider does so only with a post.
pub fn ring(context: &Context, qp_handle: u32) {
    let mut response = 0;
    let doorbell = Doorbell {
        command: IB_USER_VERBS_CMD_POST_SEND,
        in_words: (size_of::<Doorbell>() / 4) as u16,
        out_words: 1,
        response: &mut response,
        qp_handle,
        wr_count: 0,
        sge_count: 0,
        wqe_size: WQE_SIZE,
    };
    let bytes = (&raw const doorbell).cast();
    // SAFETY: The kernel reads the command, and writes one word to `response`.
    init::unnoticed(|| unsafe { libc::write(context.cmd_fd, bytes, size_of::<Doorbell>()) });
}
