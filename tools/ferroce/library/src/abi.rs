// SPDX-License-Identifier: GPL-2.0

//! The parts of `<infiniband/verbs.h>` that the library uses. Programs have these layouts compiled
//! in, so no version of rdma-core can change them.

use alloc::string::String;
use core::ffi::{c_char, c_int, c_void, CStr};

pub type StartPoll = unsafe extern "C" fn(cq: *mut CqEx, attr: *mut PollAttr) -> c_int;
pub type NextPoll = unsafe extern "C" fn(cq: *mut CqEx) -> c_int;
pub type EndPoll = unsafe extern "C" fn(cq: *mut CqEx);
pub type ReadField = unsafe extern "C" fn(cq: *mut CqEx) -> u32;
/// A function of any signature, or null.
pub type Operation = *const c_void;

pub const QPS_RESET: u32 = 0;
pub const QPS_RTS: u32 = 3;
pub const WC_SUCCESS: u32 = 0;
/// The bit that the opcodes of all receive completions have.
pub const WC_RECV: u32 = 1 << 7;

/// The start of `struct ibv_device`.
#[repr(C)]
pub struct Device {
    operations: [Operation; 2],
    node_type: c_int,
    transport_type: c_int,
    name: [c_char; 64],
}

/// `struct ibv_context_ops`. It shows the provider's own functions, most of them only for the sake
/// of very old programs.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operations {
    query_device: Operation,
    query_port: Operation,
    pub alloc_pd: Operation,
    pub dealloc_pd: Operation,
    pub reg_mr: Operation,
    rereg_mr: Operation,
    pub dereg_mr: Operation,
    pub alloc_mw: Operation,
    bind_mw: Operation,
    dealloc_mw: Operation,
    pub create_cq: Operation,
    pub poll_cq: Operation,
    req_notify_cq: Operation,
    cq_event: Operation,
    pub resize_cq: Operation,
    pub destroy_cq: Operation,
    pub create_srq: Operation,
    pub modify_srq: Operation,
    query_srq: Operation,
    pub destroy_srq: Operation,
    pub post_srq_recv: Operation,
    pub create_qp: Operation,
    query_qp: Operation,
    pub modify_qp: Operation,
    pub destroy_qp: Operation,
    pub post_send: Operation,
    pub post_recv: Operation,
    pub create_ah: Operation,
    pub destroy_ah: Operation,
    pub attach_mcast: Operation,
    detach_mcast: Operation,
    async_event: Operation,
}

/// `struct ibv_context`.
#[repr(C)]
pub struct Context {
    device: *const Device,
    pub operations: Operations,
    pub cmd_fd: c_int,
    async_fd: c_int,
    num_comp_vectors: c_int,
    mutex: libc::pthread_mutex_t,
    abi_compat: *mut c_void,
}

impl Context {
    pub fn device_name(&self) -> String {
        // SAFETY: A context has a device, whose name is a string.
        let name = unsafe { CStr::from_ptr((*self.device).name.as_ptr()) };
        name.to_string_lossy().into()
    }
}

/// The start of `struct ibv_pd`, and of every other object: a CQ, an SRQ or an address handle.
#[repr(C)]
pub struct Object {
    pub context: *mut Context,
}

/// `struct ibv_mr`.
#[repr(C)]
pub struct Mr {
    pub context: *mut Context,
    pd: *mut Object,
    addr: *mut c_void,
    length: usize,
    handle: u32,
    pub lkey: u32,
    rkey: u32,
}

/// `struct ibv_qp`.
#[repr(C)]
pub struct Qp {
    pub context: *mut Context,
    qp_context: *mut c_void,
    pd: *mut Object,
    pub send_cq: *mut Object,
    pub recv_cq: *mut Object,
    pub srq: *mut Object,
    pub handle: u32,
    pub qp_num: u32,
    pub state: u32,
    qp_type: u32,
    mutex: libc::pthread_mutex_t,
    cond: libc::pthread_cond_t,
    events_completed: u32,
}

/// `struct ibv_qp_ex`. Its functions follow, and each version of rdma-core may add some.
#[repr(C)]
pub struct QpEx {
    pub base: Qp,
    comp_mask: u64,
    wr_id: u64,
    wr_flags: u32,
    pub functions: [Operation; 0],
}

/// `struct ibv_qp_cap`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QpCap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

/// The start of `struct ibv_qp_init_attr`, which `struct ibv_qp_init_attr_ex` shares.
#[repr(C)]
pub struct QpInitAttr {
    qp_context: *mut c_void,
    send_cq: *mut Object,
    recv_cq: *mut Object,
    pub srq: *mut Object,
    pub cap: QpCap,
    pub qp_type: u32,
}

/// `struct ibv_qp_init_attr_ex`.
#[repr(C)]
pub struct QpInitAttrEx {
    pub base: QpInitAttr,
    sq_sig_all: c_int,
    pub comp_mask: u32,
    other_attributes: [u64; 8],
    /// It is there only if `comp_mask` says so.
    pub send_ops_flags: u64,
}

/// `struct ibv_ah_attr`.
#[repr(C, align(8))]
pub struct AhAttr {
    pub dgid: [u8; 16],
    flow_label: u32,
    pub sgid_index: u8,
    hop_limit: u8,
    traffic_class: u8,
    padding: u8,
    dlid: u16,
    sl: u8,
    src_path_bits: u8,
    static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}

/// The start of `struct ibv_qp_attr`.
#[repr(C)]
pub struct QpAttr {
    pub qp_state: u32,
    other_attributes: [u32; 8],
    cap: QpCap,
    pub ah_attr: AhAttr,
}

/// `struct ibv_srq_attr`.
#[repr(C)]
pub struct SrqAttr {
    pub max_wr: u32,
    pub max_sge: u32,
    srq_limit: u32,
}

/// `struct ibv_srq_init_attr`, with which `struct ibv_srq_init_attr_ex` starts.
#[repr(C)]
pub struct SrqInitAttr {
    srq_context: *mut c_void,
    pub attr: SrqAttr,
}

/// The start of `struct ibv_cq_init_attr_ex`.
#[repr(C)]
pub struct CqInitAttr {
    pub cqe: u32,
    cq_context: *mut c_void,
    channel: *mut c_void,
    comp_vector: u32,
    pub wc_flags: u64,
}

/// `struct ibv_sge`.
#[repr(C)]
pub struct Sge {
    addr: u64,
    pub length: u32,
    lkey: u32,
}

/// `struct ibv_recv_wr`, with which `struct ibv_send_wr` starts.
#[repr(C)]
pub struct Wr {
    wr_id: u64,
    pub next: *mut Wr,
    pub sg_list: *const Sge,
    pub num_sge: c_int,
    /// Only a send request has this and the flags.
    pub opcode: u32,
    pub send_flags: [u32; 0],
}

/// `struct ibv_wc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Wc {
    wr_id: u64,
    pub status: u32,
    pub opcode: u32,
    vendor_err: u32,
    byte_len: u32,
    imm_data: u32,
    pub qp_num: u32,
    about_the_sender: [u32; 4],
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
    pub context: *mut Context,
    channel: *mut c_void,
    cq_context: *mut c_void,
    handle: u32,
    cqe: c_int,
    mutex: libc::pthread_mutex_t,
    cond: libc::pthread_cond_t,
    comp_events_completed: u32,
    async_events_completed: u32,
    comp_mask: u32,
    pub status: u32,
    wr_id: u64,
    pub start_poll: StartPoll,
    pub next_poll: NextPoll,
    pub end_poll: EndPoll,
    pub read_opcode: ReadField,
    read_vendor_err: Operation,
    read_byte_len: Operation,
    read_imm_data: Operation,
    /// It is there only if the CQ was made with `IBV_WC_EX_WITH_QP_NUM`.
    pub read_qp_num: Option<ReadField>,
}

/// `struct ibv_poll_cq_attr`.
#[derive(Default)]
#[repr(C)]
pub struct PollAttr {
    comp_mask: u32,
}

// The values of `enum ibv_wr_opcode`.
pub const WR_RDMA_READ: u32 = 4;
pub const WR_ATOMIC_CMP_AND_SWP: u32 = 5;
pub const WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
pub const WR_FLUSH: u32 = 14;
pub const WR_ATOMIC_WRITE: u32 = 15;
