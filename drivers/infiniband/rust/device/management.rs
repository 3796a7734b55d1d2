// SPDX-License-Identifier: GPL-2.0

//! Management datagrams that the provider answers itself.

use super::{data, Provider};
use crate::sys;
use crate::verbs::operations;
use kernel::prelude::*;

/// The size of a management datagram.
pub const MAD_SIZE: usize = size_of::<sys::ib_mad>();

operations! {
    fn process<P>(
        device: *mut sys::ib_device,
        _flags: c_int,
        _port: u32,
        _completion: *const sys::ib_wc,
        _grh: *const sys::ib_grh,
        request: *const sys::ib_mad,
        reply: *mut sys::ib_mad,
        _reply_size: *mut usize,
        _pkey_index: *mut u16,
    ) -> c_int {
        // SAFETY: These are the arguments of this call, and a datagram is plain bytes.
        let (provider, request, reply) = unsafe {
            let request = request.cast::<[u8; MAD_SIZE]>().read();
            reply.write_bytes(0, 1);
            (data::<P>(device), request, &mut *reply.cast())
        };
        let answered = if provider.answer_mad(&request, reply) { sys::IB_MAD_RESULT_REPLY } else { 0 };
        (sys::IB_MAD_RESULT_SUCCESS | answered) as c_int
    }
}

pub(super) fn install<P: Provider>(ops: &mut sys::ib_device_ops) {
    ops.process_mad = Some(process::<P>);
}
