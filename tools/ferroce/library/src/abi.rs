// SPDX-License-Identifier: GPL-2.0

//! The parts of `<infiniband/verbs.h>` that the library uses. Programs have these layouts compiled
//! in, so no version of rdma-core can change them.

use core::ffi::{c_int, c_void};

pub type CreateCqEx = unsafe extern "C" fn(context: *mut Context, attr: *mut c_void) -> *mut CqEx;
pub type StartPoll = unsafe extern "C" fn(cq: *mut CqEx, attr: *mut PollAttr) -> c_int;
pub type NextPoll = unsafe extern "C" fn(cq: *mut CqEx) -> c_int;
pub type EndPoll = unsafe extern "C" fn(cq: *mut CqEx);

/// `struct ibv_context`.
#[repr(C)]
pub struct Context {
    device: *mut c_void,
    earlier_operations: [*const c_void; 10],
    /// The provider's own function, which libibverbs shows here for very old programs.
    pub create_cq: *const c_void,
    later_operations: [*const c_void; 21],
    cmd_fd: c_int,
    async_fd: c_int,
    num_comp_vectors: c_int,
    mutex: libc::pthread_mutex_t,
    abi_compat: *mut c_void,
}

/// `struct verbs_context`. It ends with its own size and a [`Context`], and each version of
/// rdma-core may add fields at its start.
#[repr(C)]
pub struct VerbsContext {
    first_field: usize,
}

impl VerbsContext {
    /// Far more than any version has.
    const MOST_FIELDS: usize = 256;

    /// Finds the [`Context`], by looking for the size that stands before it.
    ///
    /// # Safety
    ///
    /// libibverbs has initialized `this`.
    pub unsafe fn context(this: *mut Self) -> Option<*mut Context> {
        let fields = this.cast::<usize>();
        for count in 1..Self::MOST_FIELDS {
            let size_if_last = count * size_of::<usize>() + size_of::<Context>();
            // SAFETY: The loop ends at the size, so it stays within the structure.
            unsafe {
                if fields.add(count - 1).read() == size_if_last {
                    return Some(fields.add(count).cast());
                }
            }
        }
        None
    }
}

/// The start of `struct ibv_cq_ex`.
#[repr(C)]
pub struct CqEx {
    context: *mut Context,
    channel: *mut c_void,
    cq_context: *mut c_void,
    handle: u32,
    cqe: c_int,
    mutex: libc::pthread_mutex_t,
    cond: libc::pthread_cond_t,
    comp_events_completed: u32,
    async_events_completed: u32,
    comp_mask: u32,
    status: u32,
    wr_id: u64,
    pub start_poll: StartPoll,
    pub next_poll: NextPoll,
    pub end_poll: EndPoll,
}

/// `struct ibv_poll_cq_attr`.
#[derive(Default)]
#[repr(C)]
pub struct PollAttr {
    comp_mask: u32,
}
