// SPDX-License-Identifier: GPL-2.0

//! Send requests that the rxe provider would post, and an adapter's own library would refuse.

use crate::abi::{self, Wr};
use core::ffi::c_int;
use core::ptr;
use rxe_common::profile::{Excess, Operation, Profile};

/// The first such request of a list.
pub struct Unfit {
    pub request: *mut Wr,
    /// The request before it, or null.
    previous: *mut Wr,
    pub excess: Excess,
}

/// # Safety
///
/// `first` is null or a list of send requests.
pub unsafe fn first_of(first: *mut Wr, profile: &Profile) -> Option<Unfit> {
    let limits = profile.request_limits()?;
    let mut previous = ptr::null_mut();
    let mut request = first;
    // No queue holds more, and a wrong program's list may have no end.
    for _ in 0..profile.max_send_wr {
        // SAFETY: The caller vouches for the list.
        let wr = unsafe { request.as_ref() }?;
        if let Err(excess) = limits.check_post(operation(wr.opcode), wr.num_sge as u32) {
            return Some(Unfit {
                request,
                previous,
                excess,
            });
        }
        previous = request;
        request = wr.next;
    }
    None
}

fn operation(opcode: u32) -> Operation {
    match opcode {
        abi::WR_RDMA_READ => Operation::Read,
        abi::WR_ATOMIC_CMP_AND_SWP | abi::WR_ATOMIC_FETCH_AND_ADD => Operation::Atomic,
        abi::WR_FLUSH | abi::WR_ATOMIC_WRITE => Operation::MemoryPlacement,
        _ => Operation::Other,
    }
}

impl Unfit {
    /// Lets `post` post the requests before this one, and returns its error.
    ///
    /// # Safety
    ///
    /// It has been found in the list `first`, which the program does not touch meanwhile.
    pub unsafe fn post_earlier(
        &self,
        first: *mut Wr,
        post: impl FnOnce(*mut Wr) -> c_int,
    ) -> c_int {
        if self.previous.is_null() {
            return 0;
        }
        // SAFETY: The request is in the list, which is whole again before the program goes on.
        unsafe {
            (*self.previous).next = ptr::null_mut();
            let error = post(first);
            (*self.previous).next = self.request;
            error
        }
    }
}
