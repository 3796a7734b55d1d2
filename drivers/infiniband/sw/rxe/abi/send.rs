// SPDX-License-Identifier: GPL-2.0

//! `struct rxe_send_wqe`: an entry of a send queue.

mod decode;
mod encode;

use super::field;
use super::sge::{self, Sges};
use roce::{Request, WrOpcode};

offsets! { rxe_send_wqe, of size offset::DATA:
    WR_ID = 0 => wr.wr_id,
    OPCODE = 12 => wr.opcode,
    SEND_FLAGS = 16 => wr.send_flags,
    /// Immediate data, or the key to invalidate.
    EX = 20 => wr.ex,
    /// RDMA, atomic operations and FLUSH all have their remote address here.
    REMOTE_ADDR = 24 => wr.wr.rdma.remote_addr,
    RDMA_RKEY = 32 => wr.wr.rdma.rkey,
    ATOMIC_COMPARE_ADD = 32 => wr.wr.atomic.compare_add,
    ATOMIC_SWAP = 40 => wr.wr.atomic.swap,
    ATOMIC_RKEY = 48 => wr.wr.atomic.rkey,
    FLUSH_RKEY = 36 => wr.wr.flush.rkey,
    /// The placement type, followed by the selectivity level.
    FLUSH_TYPE = 40 => wr.wr.flush.type_,
    UD_REMOTE_QPN = 24 => wr.wr.ud.remote_qpn,
    UD_REMOTE_QKEY = 28 => wr.wr.ud.remote_qkey,
    UD_AH_NUM = 36 => wr.wr.ud.ah_num,
    UD_AV_DGID = 64 => wr.wr.ud.av.grh.dgid,
    UD_AV_FLOW_LABEL = 80 => wr.wr.ud.av.grh.flow_label,
    /// The source GID index, followed by the hop limit and the traffic class.
    UD_AV_SGID_INDEX = 84 => wr.wr.ud.av.grh.sgid_index,
    MW_ADDR = 24 => wr.wr.mw.addr,
    MW_LENGTH = 32 => wr.wr.mw.length,
    MW_MR_LKEY = 40 => wr.wr.mw.mr_lkey,
    MW_MW_RKEY = 44 => wr.wr.mw.mw_rkey,
    MW_RKEY = 48 => wr.wr.mw.rkey,
    MW_ACCESS = 52 => wr.wr.mw.access,
    /// Only the driver itself writes a REG_MR, so its two fields match none of the C structure.
    REG_KEY = 32,
    REG_ACCESS = 36,
    DMA_LENGTH = 184 => dma.length,
    DMA_NUM_SGE = 196 => dma.num_sge,
    /// The scatter list or the inline data starts here, right after the structure.
    DATA = 208,
}

values! { opcode:
    RDMA_WRITE = 0 => IB_WR_RDMA_WRITE,
    RDMA_WRITE_WITH_IMM = 1 => IB_WR_RDMA_WRITE_WITH_IMM,
    SEND = 2 => IB_WR_SEND,
    SEND_WITH_IMM = 3 => IB_WR_SEND_WITH_IMM,
    RDMA_READ = 4 => IB_WR_RDMA_READ,
    ATOMIC_CMP_AND_SWP = 5 => IB_WR_ATOMIC_CMP_AND_SWP,
    ATOMIC_FETCH_AND_ADD = 6 => IB_WR_ATOMIC_FETCH_AND_ADD,
    LOCAL_INV = 7 => IB_WR_LOCAL_INV,
    BIND_MW = 8 => IB_WR_BIND_MW,
    SEND_WITH_INV = 9 => IB_WR_SEND_WITH_INV,
    FLUSH = 14 => IB_WR_FLUSH,
    ATOMIC_WRITE = 15 => IB_WR_ATOMIC_WRITE,
    REG_MR = 0x20 => IB_WR_REG_MR,
}

values! { flag:
    FENCE = 1 => IB_SEND_FENCE,
    SIGNALED = 2 => IB_SEND_SIGNALED,
    SOLICITED = 4 => IB_SEND_SOLICITED,
    INLINE = 8 => IB_SEND_INLINE,
}

/// The length of an ATOMIC WRITE's value, which takes the place of the scatter list.
const ATOMIC_WRITE_LEN: u32 = 8;

/// What a send queue accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) max_sge: u32,
    pub(crate) max_inline: u32,
    /// The QP is UD or GSI.
    pub(crate) datagram: bool,
    /// The QP is a kernel consumer's, so no process can write to the ring.
    pub(crate) kernel: bool,
}

impl Limits {
    /// The size of the largest entry.
    pub(crate) fn entry_len(&self) -> usize {
        let inline_len = self.max_inline.max(ATOMIC_WRITE_LEN) as usize;
        let data_len = sge::list_len(self.max_sge).max(inline_len);
        data_len.saturating_add(offset::DATA)
    }
}

/// A datagram's destination, which an old rdma-core writes in place of an address handle's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Vector {
    pub(crate) dgid: [u8; 16],
    pub(crate) flow_label: u32,
    pub(crate) sgid_index: u8,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
}

/// The arguments of BIND_MW.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bind {
    /// The window's present key.
    pub(crate) window: u32,
    /// The window's new key.
    pub(crate) rkey: u32,
    /// The local key of the region.
    pub(crate) region: u32,
    pub(crate) address: u64,
    pub(crate) len: u64,
    pub(crate) access: u32,
}

/// The arguments of a request that the transport does not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    None,
    /// The number of a datagram's address handle, which is never 0.
    AddressHandle(u32),
    /// The destination of a datagram that names no address handle.
    Vector(Vector),
    /// The key that a LOCAL_INV invalidates.
    Invalidate(u32),
    /// The arguments of REG_MR. `key` is the new key, and its index part names the region.
    Register {
        key: u32,
        access: u32,
    },
    Bind(Bind),
}

/// Where the bytes of a request are, on the local side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Data<'a> {
    /// The list is empty for a request that has no local buffers.
    Sges(Sges<'a>),
    Inline(&'a [u8]),
}

/// A send request without its [`Data`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SendWqe {
    pub(crate) id: u64,
    pub(crate) signaled: bool,
    pub(crate) request: Request,
    pub(crate) operand: Operand,
}

/// The `wr_id` of the request, which can be read even if the rest is malformed.
#[inline]
pub(crate) fn id(slot: &[u8]) -> u64 {
    field::u64(slot, offset::WR_ID)
}

/// Whether the request asks for a completion. `slot` need only reach to the end of the flags.
#[inline]
pub(crate) fn is_signaled(slot: &[u8]) -> bool {
    field::u32(slot, offset::SEND_FLAGS) & flag::SIGNALED != 0
}

/// The offset of the remote key, if a request with `opcode` has one.
#[inline]
fn rkey_offset(opcode: &WrOpcode) -> Option<usize> {
    match opcode {
        WrOpcode::Write(_) | WrOpcode::Read | WrOpcode::AtomicWrite(_) => Some(offset::RDMA_RKEY),
        WrOpcode::Atomic(_) => Some(offset::ATOMIC_RKEY),
        WrOpcode::Flush(_) => Some(offset::FLUSH_RKEY),
        WrOpcode::Send(_) | WrOpcode::Datagram { .. } | WrOpcode::Local(_) => None,
    }
}
