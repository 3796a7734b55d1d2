// SPDX-License-Identifier: GPL-2.0

//! `struct ib_uverbs_wc`: an entry of a completion queue.

use super::field;
use roce::{Atomic, ImmOrInv, Local, Qpn, Received, Status, WrOpcode};

/// The size of `struct ib_uverbs_wc`.
pub(crate) const ENTRY_LEN: usize = 48;

// The fields that are not listed here are always zero.
offsets! { ib_uverbs_wc, of size ENTRY_LEN:
    WR_ID = 0 => wr_id,
    STATUS = 8 => status,
    OPCODE = 12 => opcode,
    BYTE_LEN = 20 => byte_len,
    EX = 24 => ex,
    QP_NUM = 28 => qp_num,
    SRC_QP = 32 => src_qp,
    WC_FLAGS = 36 => wc_flags,
    SL = 44 => sl,
    PORT_NUM = 46 => port_num,
}

values! { opcode:
    SEND = 0 => IB_WC_SEND,
    RDMA_WRITE = 1 => IB_WC_RDMA_WRITE,
    RDMA_READ = 2 => IB_WC_RDMA_READ,
    COMP_SWAP = 3 => IB_WC_COMP_SWAP,
    FETCH_ADD = 4 => IB_WC_FETCH_ADD,
    BIND_MW = 5 => IB_WC_BIND_MW,
    LOCAL_INV = 6 => IB_WC_LOCAL_INV,
    FLUSH = 8 => IB_WC_FLUSH,
    ATOMIC_WRITE = 9 => IB_WC_ATOMIC_WRITE,
    REG_MR = 10 => IB_WC_REG_MR,
    RECV = 128 => IB_WC_RECV,
    RECV_RDMA_WITH_IMM = 129 => IB_WC_RECV_RDMA_WITH_IMM,
}

values! { flag:
    GRH = 1 => IB_WC_GRH,
    WITH_IMM = 2 => IB_WC_WITH_IMM,
    WITH_INVALIDATE = 4 => IB_WC_WITH_INVALIDATE,
}

/// rdma-core's `IBV_WC_WITH_INV`, which is not the same bit as the kernel's flag.
const USER_WITH_INVALIDATE: u32 = 8;

/// The IP version that a datagram came by, with the value that a completion's `sl` field gets.
///
/// RoCE has no service level. mlx5 reports the IP version in its place, and UCX drops datagrams
/// unless it finds the version there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IpVersion {
    V6 = 1,
    V4 = 2,
}

/// A work completion, with the values that both `ib_uverbs_wc` and `ib_wc` hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Completion {
    /// The `wr_id` of the request.
    pub(crate) id: u64,
    pub(crate) status: Status,
    /// One of the values in [`opcode`].
    pub(crate) opcode: u32,
    pub(crate) len: u32,
    /// Big-endian immediate data, or the invalidated key, as `flags` says.
    pub(crate) ex: u32,
    pub(crate) qp: Qpn,
    /// The QP that sent a received message.
    pub(crate) source: Qpn,
    /// Any of the bits in [`flag`].
    pub(crate) flags: u32,
}

impl Completion {
    /// A completion with only the fields that are valid whatever its status.
    #[inline]
    pub(crate) fn bare(id: u64, qp: Qpn, opcode: u32, status: Status) -> Self {
        Self {
            id,
            status,
            opcode,
            len: 0,
            ex: 0,
            qp,
            source: Qpn::default(),
            flags: 0,
        }
    }

    /// The completion of a receive request that ended with the error `status`.
    #[inline]
    pub(crate) fn failed_receive(id: u64, qp: Qpn, status: Status) -> Self {
        Self::bare(id, qp, opcode::RECV, status)
    }

    /// The completion of a receive request that succeeded.
    #[inline]
    pub(crate) fn received(id: u64, qp: Qpn, received: &Received) -> Self {
        let opcode = if received.is_write {
            opcode::RECV_RDMA_WITH_IMM
        } else {
            opcode::RECV
        };
        let mut completion = Self {
            len: received.len,
            source: received.source,
            // Every RoCE packet has a GRH. The C driver, too, says so for every type of QP.
            flags: flag::GRH,
            ..Self::bare(id, qp, opcode, Status::Success)
        };
        match received.imm_or_inv {
            ImmOrInv::None => {}
            ImmOrInv::Immediate(data) => {
                completion.flags |= flag::WITH_IMM;
                completion.ex = data.to_be();
            }
            ImmOrInv::Invalidate(rkey) => {
                completion.flags |= flag::WITH_INVALIDATE;
                completion.ex = rkey.0;
            }
        }
        completion
    }

    /// The entry for a process's ring. Only a received datagram has an `ip_version`.
    #[inline]
    pub(crate) fn encode(&self, ip_version: Option<IpVersion>) -> [u8; ENTRY_LEN] {
        let mut flags = self.flags & !flag::WITH_INVALIDATE;
        if self.flags & flag::WITH_INVALIDATE != 0 {
            flags |= USER_WITH_INVALIDATE;
        }
        let service_level = ip_version.map_or(0, |version| version as u8);
        let mut entry = [0; ENTRY_LEN];
        field::put_u64(&mut entry, offset::WR_ID, self.id);
        field::put_u32(&mut entry, offset::STATUS, self.status as u32);
        field::put_u32(&mut entry, offset::OPCODE, self.opcode);
        field::put_u32(&mut entry, offset::BYTE_LEN, self.len);
        field::put_u32(&mut entry, offset::EX, self.ex);
        field::put_u32(&mut entry, offset::QP_NUM, self.qp.get());
        field::put_u32(&mut entry, offset::SRC_QP, self.source.get());
        field::put_u32(&mut entry, offset::WC_FLAGS, flags);
        field::put(&mut entry, offset::SL, [service_level]);
        field::put(&mut entry, offset::PORT_NUM, [1]);
        entry
    }
}

/// The opcode of the completion of a send request.
#[inline]
pub(crate) fn send_opcode(request: &WrOpcode) -> u32 {
    match request {
        WrOpcode::Send(_) | WrOpcode::Datagram { .. } => opcode::SEND,
        WrOpcode::Write(_) => opcode::RDMA_WRITE,
        WrOpcode::Read => opcode::RDMA_READ,
        WrOpcode::Atomic(Atomic::CompareSwap { .. }) => opcode::COMP_SWAP,
        WrOpcode::Atomic(Atomic::FetchAdd(_)) => opcode::FETCH_ADD,
        WrOpcode::AtomicWrite(_) => opcode::ATOMIC_WRITE,
        WrOpcode::Flush(_) => opcode::FLUSH,
        WrOpcode::Local(Local::Invalidate) => opcode::LOCAL_INV,
        WrOpcode::Local(Local::Register) => opcode::REG_MR,
        WrOpcode::Local(Local::Bind) => opcode::BIND_MW,
    }
}

/// The flags of the completion of a send request that succeeded.
#[inline]
pub(crate) fn send_flags(request: &WrOpcode) -> u32 {
    match request {
        WrOpcode::Send(ImmOrInv::Immediate(_))
        | WrOpcode::Write(Some(_))
        | WrOpcode::Datagram {
            immediate: Some(_), ..
        } => flag::WITH_IMM,
        _ => 0,
    }
}
