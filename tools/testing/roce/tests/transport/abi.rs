// SPDX-License-Identifier: GPL-2.0

//! Rings and their entries, as rdma-core 56 writes and reads them.
//!
//! The offsets and numbers are written out here, so that they do not depend on the driver's.

#[path = "../../../../../drivers/infiniband/sw/rxe"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod rxe {
    pub(crate) mod abi;
}

use roce::{Atomic, Fault, Flush, ImmOrInv, Local, Qpn, Reason, Received, Rkey, Status, WrOpcode};
use rxe::abi::completion::{Completion, IpVersion};
use rxe::abi::receive;
use rxe::abi::ring::Geometry;
use rxe::abi::send::{Bind, Data, Limits, Operand, SendWqe};
use rxe::abi::sge::Sge;

// The offsets of the fields that every `struct rxe_send_wqe` has.
const WR_ID: usize = 0;
const OPCODE: usize = 12;
const SEND_FLAGS: usize = 16;
const EX: usize = 20;
const LENGTH: usize = 184;
const NUM_SGE: usize = 196;
const DATA: usize = 208;

// The values of its opcode.
const WRITE_WITH_IMM: u32 = 1;
const SEND: u32 = 2;
const COMPARE_SWAP: u32 = 5;
const LOCAL_INV: u32 = 7;
const BIND_MW: u32 = 8;
const SEND_WITH_INV: u32 = 9;
const TSO: u32 = 10;
const FLUSH: u32 = 14;
const ATOMIC_WRITE: u32 = 15;
const REG_MR: u32 = 0x20;

// The bits of its flags.
const FENCE: u32 = 1;
const SIGNALED: u32 = 2;
const SOLICITED: u32 = 4;
const INLINE: u32 = 8;

const LIMITS: Limits = Limits {
    max_sge: 2,
    max_inline: 32,
    datagram: false,
    kernel: false,
};

/// The bytes of a ring's slot, which are zeros until they are set.
#[derive(Clone)]
struct Slot(Vec<u8>);

impl Slot {
    fn new() -> Self {
        Self(vec![0; 256])
    }

    fn request(opcode: u32) -> Self {
        Self::new().with(OPCODE, opcode)
    }

    /// A request in which each 32-bit word of the arguments holds its own offset.
    fn with_numbered_arguments(opcode: u32) -> Self {
        let mut slot = Self::request(opcode);
        for offset in (EX..56).step_by(4) {
            slot = slot.with(offset, offset as u32);
        }
        slot
    }

    /// Sets the 32-bit word at `offset`.
    fn with(mut self, offset: usize, word: u32) -> Self {
        self.0[offset..][..4].copy_from_slice(&word.to_ne_bytes());
        self
    }

    /// Sets the `struct rxe_sge` at `offset`.
    fn with_sge(mut self, offset: usize, sge: Sge) -> Self {
        self.0[offset..][..8].copy_from_slice(&sge.address.to_ne_bytes());
        self.with(offset + 8, sge.len).with(offset + 12, sge.lkey)
    }

    fn decode(&self, limits: Limits) -> Result<SendWqe, Fault> {
        let (wqe, _) = SendWqe::decode(&self.0, &limits)?;
        Ok(wqe)
    }
}

fn sge(address: u64, len: u32, lkey: u32) -> Sge {
    Sge { address, len, lkey }
}

/// The 64-bit argument at `offset` of [`Slot::with_numbered_arguments`], on a little-endian CPU.
fn numbered_u64(offset: u64) -> u64 {
    offset | ((offset + 4) << 32)
}

#[test]
fn a_ring_has_a_header_and_one_spare_slot() {
    let ring = Geometry::new(16, LIMITS.entry_len()).unwrap();
    assert_eq!(ring.capacity(), 31);
    assert_eq!(ring.log2_slot_len(), 8);
    assert_eq!(ring.size(), 384 + 32 * 256);
    assert_eq!(ring.slot_offset(33), 384 + 256);
    assert_eq!(ring.used(1, 30), 3);
    assert_eq!(Geometry::new(4 << 20, 48).unwrap().slot_len(), 64);
    assert_eq!(Geometry::new(u32::MAX, 48), None);
    assert_eq!(Geometry::new(1 << 26, 48), None);
}

#[test]
#[cfg(target_endian = "little")]
fn a_write_takes_its_length_from_its_scatter_list() {
    const REMOTE_ADDR: usize = 24;
    const RKEY: usize = 32;

    let slot = Slot::request(WRITE_WITH_IMM)
        .with(WR_ID, 77)
        .with(SEND_FLAGS, FENCE | SIGNALED | SOLICITED)
        .with(EX, 0x0403_0201)
        .with(REMOTE_ADDR, 0x5000)
        .with(RKEY, 9)
        .with(LENGTH, 20)
        .with(NUM_SGE, 2)
        .with_sge(DATA, sge(0x100, 10, 3))
        .with_sge(DATA + 16, sge(0x200, 30, 4));
    let (wqe, data) = SendWqe::decode(&slot.0, &LIMITS).unwrap();
    assert_eq!(wqe.id, 77);
    assert!(wqe.signaled && wqe.request.fence && wqe.request.solicited);
    assert_eq!(wqe.request.opcode, WrOpcode::Write(Some(0x0102_0304)));
    assert_eq!(wqe.request.len, 40);
    assert_eq!(wqe.request.address, 0x5000);
    assert_eq!(wqe.request.rkey, Rkey(9));
    let Data::Sges(sges) = data else {
        panic!("not a scatter list");
    };
    assert!(sges.range(8, 7).eq([sge(0x108, 2, 3), sge(0x200, 5, 4)]));
}

#[test]
fn inline_data_needs_no_flag() {
    let without_flag = Slot::request(SEND)
        .with(LENGTH, 3)
        .with(DATA, u32::from_ne_bytes(*b"abcd"));
    let with_flag = without_flag
        .clone()
        .with(SEND_FLAGS, INLINE)
        .with(NUM_SGE, 1);
    for slot in [with_flag, without_flag] {
        let (wqe, data) = SendWqe::decode(&slot.0, &LIMITS).unwrap();
        assert_eq!(wqe.request.len, 3);
        assert_eq!(data, Data::Inline(b"abc"));
    }
}

#[test]
#[cfg(target_endian = "little")]
fn remote_operations_find_their_arguments() {
    const FLUSH_RKEY: usize = 36;
    const FLUSH_TYPE_AND_LEVEL: usize = 40;

    let request = |slot: Slot| slot.decode(LIMITS).unwrap().request;
    let swap = request(Slot::with_numbered_arguments(COMPARE_SWAP));
    let operands = Atomic::CompareSwap {
        compare: numbered_u64(32),
        swap: numbered_u64(40),
    };
    assert_eq!(swap.opcode, WrOpcode::Atomic(operands));
    assert_eq!(swap.address, numbered_u64(24));
    assert_eq!(swap.rkey, Rkey(48));

    let send = request(Slot::with_numbered_arguments(SEND_WITH_INV));
    assert_eq!(send.opcode, WrOpcode::Send(ImmOrInv::Invalidate(Rkey(20))));

    let write = request(Slot::with_numbered_arguments(ATOMIC_WRITE).with(DATA, 1));
    assert_eq!(write.opcode, WrOpcode::AtomicWrite(1u64.to_ne_bytes()));
    assert_eq!(write.len, 8);

    let slot = Slot::request(FLUSH)
        .with(FLUSH_RKEY, 5)
        .with(FLUSH_TYPE_AND_LEVEL, 0x0102)
        .with(LENGTH, 99);
    let flush = request(slot);
    assert_eq!(flush.opcode, WrOpcode::Flush(Flush::new(2, 1).unwrap()));
    assert_eq!(flush.rkey, Rkey(5));
    assert_eq!(flush.len, 99);
}

#[test]
#[cfg(target_endian = "little")]
fn local_operations_find_their_arguments() {
    let decode = |opcode, limits| {
        Slot::with_numbered_arguments(opcode)
            .decode(limits)
            .unwrap()
    };
    assert_eq!(decode(LOCAL_INV, LIMITS).operand, Operand::Invalidate(20));

    let bind = Bind {
        address: numbered_u64(24),
        len: numbered_u64(32),
        region: 40,
        window: 44,
        rkey: 48,
        access: 52,
    };
    assert_eq!(decode(BIND_MW, LIMITS).operand, Operand::Bind(bind));

    let in_kernel = Limits {
        kernel: true,
        ..LIMITS
    };
    let register = decode(REG_MR, in_kernel);
    let operand = Operand::Register {
        key: 32,
        access: 36,
    };
    assert_eq!(register.request.opcode, WrOpcode::Local(Local::Register));
    assert_eq!(register.operand, operand);
}

#[test]
#[cfg(target_endian = "little")]
fn a_datagram_has_an_address_handle_or_an_address() {
    const DGID: usize = 64;
    const SGID_INDEX_HOP_LIMIT_AND_CLASS: usize = 84;

    let ud = Limits {
        datagram: true,
        ..LIMITS
    };
    let with_handle = Slot::with_numbered_arguments(SEND).decode(ud).unwrap();
    let opcode = WrOpcode::Datagram {
        destination: Qpn::new(24),
        qkey: 28,
        immediate: None,
    };
    assert_eq!(with_handle.request.opcode, opcode);
    assert_eq!(with_handle.operand, Operand::AddressHandle(36));

    let with_address = Slot::request(SEND)
        .with(DGID, 0xfe)
        .with(SGID_INDEX_HOP_LIMIT_AND_CLASS, 0x03_02_01);
    let Operand::Vector(vector) = with_address.decode(ud).unwrap().operand else {
        panic!("not an address");
    };
    assert_eq!(vector.dgid[0], 0xfe);
    assert_eq!(vector.sgid_index, 1);
    assert_eq!(vector.hop_limit, 2);
    assert_eq!(vector.traffic_class, 3);
}

#[test]
fn what_a_send_queue_does_not_allow_is_refused() {
    let refusal = |slot: Slot| slot.decode(LIMITS).unwrap_err();
    for opcode in [REG_MR, TSO] {
        let expected = Fault::new(Reason::Opcode, opcode);
        assert_eq!(refusal(Slot::request(opcode)), expected);
    }
    let too_many_sges = Slot::new().with(NUM_SGE, 3);
    assert_eq!(refusal(too_many_sges), Fault::new(Reason::Malformed, 3));
    let too_much_inline = Slot::new().with(LENGTH, 33);
    assert_eq!(refusal(too_much_inline), Fault::new(Reason::Malformed, 33));
}

#[test]
fn a_receive_has_at_most_the_scatter_entries_of_its_queue() {
    const RECEIVE_NUM_SGE: usize = 28;
    const RECEIVE_SGES: usize = 40;
    const MAX_SGE: u32 = 2;

    let slot = Slot::new()
        .with(RECEIVE_NUM_SGE, 2)
        .with_sge(RECEIVE_SGES, sge(0, 5, 0))
        .with_sge(RECEIVE_SGES + 16, sge(0, 6, 0));
    assert_eq!(receive::decode(&slot.0, MAX_SGE).unwrap().total(), 11);
    assert!(receive::decode(&slot.with(RECEIVE_NUM_SGE, 3).0, MAX_SGE).is_err());
    assert!(receive::encode(1, [sge(0, 1, 1); 3], MAX_SGE, &mut [0; 256]).is_err());
}

#[test]
#[cfg(target_endian = "little")]
fn completions_are_ib_uverbs_wc() {
    const STATUS: usize = 8;
    const BYTE_LEN: usize = 20;
    const IMM_OR_RKEY: usize = 24;
    const QP_NUM: usize = 28;
    const SRC_QP: usize = 32;
    const WC_FLAGS: usize = 36;
    const SL: usize = 44;
    const PORT_NUM: usize = 46;
    const ENTRY_LEN: usize = 48;
    const IBV_WC_SEND: u32 = 0;
    const IBV_WC_RECV_RDMA_WITH_IMM: u32 = 129;
    const IBV_WC_RETRY_EXC_ERR: u32 = 12;
    const IBV_WC_GRH: u32 = 1;
    const IBV_WC_WITH_IMM: u32 = 2;
    const IBV_WC_WITH_INV: u32 = 8;

    let qp = Qpn::new(5);
    let common = Slot::new().with(WR_ID, 9).with(QP_NUM, 5).with(PORT_NUM, 1);
    let received = Received {
        len: 50,
        is_write: true,
        imm_or_inv: ImmOrInv::Immediate(0x0102_0304),
        solicited: false,
        source: Qpn::new(6),
    };
    let expected = common
        .clone()
        .with(OPCODE, IBV_WC_RECV_RDMA_WITH_IMM)
        .with(BYTE_LEN, 50)
        .with(IMM_OR_RKEY, 0x0403_0201)
        .with(SRC_QP, 6)
        .with(WC_FLAGS, IBV_WC_GRH | IBV_WC_WITH_IMM);
    let entry = Completion::received(9, qp, &received).encode(None);
    assert_eq!(entry, expected.0[..ENTRY_LEN]);

    let invalidated = Received {
        imm_or_inv: ImmOrInv::Invalidate(Rkey(7)),
        ..received
    };
    let entry = Completion::received(9, qp, &invalidated).encode(Some(IpVersion::V4));
    assert_eq!(entry[IMM_OR_RKEY], 7);
    assert_eq!(u32::from(entry[WC_FLAGS]), IBV_WC_GRH | IBV_WC_WITH_INV);
    assert_eq!(entry[SL], 2);

    let failed = Completion::bare(9, qp, IBV_WC_SEND, Status::RetryExceeded);
    let expected = common.with(STATUS, IBV_WC_RETRY_EXC_ERR);
    assert_eq!(failed.encode(None), expected.0[..ENTRY_LEN]);
}
