// SPDX-License-Identifier: GPL-2.0

//! Reads a send request from a private copy of its slot, and checks it against the queue's limits.

use super::super::field;
use super::super::sge::Sges;
use super::{flag, id, is_signaled, offset, opcode, rkey_offset, ATOMIC_WRITE_LEN};
use super::{Bind, Data, Limits, Operand, SendWqe, Vector};
use roce::{Atomic, Fault, Flush, ImmOrInv, Local, Qpn, Reason, Request, Rkey, WrOpcode};

impl SendWqe {
    /// Decodes a private copy of a slot. Whether the opcode suits the QP is left to the transport.
    #[inline]
    pub(crate) fn decode<'a>(slot: &'a [u8], limits: &Limits) -> Result<(Self, Data<'a>), Fault> {
        let opcode = decode_opcode(slot, limits)?;
        let data = decode_data(slot, &opcode, limits)?;
        let len = match (opcode, data) {
            (WrOpcode::AtomicWrite(_), _) => ATOMIC_WRITE_LEN,
            // The length of a FLUSH is that of its remote range.
            (WrOpcode::Flush(_), _) => field::u32(slot, offset::DMA_LENGTH),
            (_, Data::Inline(bytes)) => bytes.len() as u32,
            (_, Data::Sges(sges)) => sges.total(),
        };
        let flags = field::u32(slot, offset::SEND_FLAGS);
        let mut request = Request::new(opcode, len);
        request.fence = flags & flag::FENCE != 0;
        request.solicited = flags & flag::SOLICITED != 0;
        if let Some(rkey_offset) = rkey_offset(&opcode) {
            request.address = field::u64(slot, offset::REMOTE_ADDR);
            request.rkey = Rkey(field::u32(slot, rkey_offset));
        }
        let wqe = Self {
            id: id(slot),
            signaled: is_signaled(slot),
            request,
            operand: decode_operand(slot, &opcode),
        };
        Ok((wqe, data))
    }
}

/// The opcode of a request, with the arguments that the transport needs for it.
#[inline]
fn decode_opcode(slot: &[u8], limits: &Limits) -> Result<WrOpcode, Fault> {
    let number = field::u32(slot, offset::OPCODE);
    let ex = field::u32(slot, offset::EX);
    let immediate = u32::from_be(ex);
    let datagram = |immediate| WrOpcode::Datagram {
        destination: Qpn::new(field::u32(slot, offset::UD_REMOTE_QPN)),
        qkey: field::u32(slot, offset::UD_REMOTE_QKEY),
        immediate,
    };
    Ok(match number {
        opcode::SEND if limits.datagram => datagram(None),
        opcode::SEND_WITH_IMM if limits.datagram => datagram(Some(immediate)),
        opcode::SEND => WrOpcode::Send(ImmOrInv::None),
        opcode::SEND_WITH_IMM => WrOpcode::Send(ImmOrInv::Immediate(immediate)),
        opcode::SEND_WITH_INV => WrOpcode::Send(ImmOrInv::Invalidate(Rkey(ex))),
        opcode::RDMA_WRITE => WrOpcode::Write(None),
        opcode::RDMA_WRITE_WITH_IMM => WrOpcode::Write(Some(immediate)),
        opcode::RDMA_READ => WrOpcode::Read,
        opcode::ATOMIC_CMP_AND_SWP => WrOpcode::Atomic(Atomic::CompareSwap {
            compare: field::u64(slot, offset::ATOMIC_COMPARE_ADD),
            swap: field::u64(slot, offset::ATOMIC_SWAP),
        }),
        opcode::ATOMIC_FETCH_AND_ADD => {
            let addend = field::u64(slot, offset::ATOMIC_COMPARE_ADD);
            WrOpcode::Atomic(Atomic::FetchAdd(addend))
        }
        opcode::ATOMIC_WRITE => WrOpcode::AtomicWrite(field::bytes(slot, offset::DATA)),
        opcode::FLUSH => WrOpcode::Flush(decode_flush(slot)?),
        opcode::LOCAL_INV => WrOpcode::Local(Local::Invalidate),
        opcode::REG_MR if limits.kernel => WrOpcode::Local(Local::Register),
        opcode::BIND_MW => WrOpcode::Local(Local::Bind),
        _ => return Err(Fault::new(Reason::Opcode, number)),
    })
}

/// The placement type and selectivity level of a FLUSH. Fails if either has a reserved value.
#[inline]
fn decode_flush(slot: &[u8]) -> Result<Flush, Fault> {
    let [placement, level] = field::bytes(slot, offset::FLUSH_TYPE);
    let reserved = Fault::new(Reason::Malformed, placement.max(level).into());
    Flush::new(placement, level).ok_or(reserved)
}

/// The arguments of a request with `opcode` that the transport does not need.
#[inline]
fn decode_operand(slot: &[u8], opcode: &WrOpcode) -> Operand {
    match opcode {
        WrOpcode::Datagram { .. } => decode_destination(slot),
        WrOpcode::Local(Local::Invalidate) => Operand::Invalidate(field::u32(slot, offset::EX)),
        WrOpcode::Local(Local::Register) => Operand::Register {
            key: field::u32(slot, offset::REG_KEY),
            access: field::u32(slot, offset::REG_ACCESS),
        },
        WrOpcode::Local(Local::Bind) => Operand::Bind(Bind {
            window: field::u32(slot, offset::MW_MW_RKEY),
            rkey: field::u32(slot, offset::MW_RKEY),
            region: field::u32(slot, offset::MW_MR_LKEY),
            address: field::u64(slot, offset::MW_ADDR),
            len: field::u64(slot, offset::MW_LENGTH),
            access: field::u32(slot, offset::MW_ACCESS),
        }),
        _ => Operand::None,
    }
}

/// Where a datagram goes: the number of an address handle or, if that is 0, the address itself.
#[inline]
fn decode_destination(slot: &[u8]) -> Operand {
    let number = field::u32(slot, offset::UD_AH_NUM);
    if number != 0 {
        return Operand::AddressHandle(number);
    }
    let [sgid_index, hop_limit, traffic_class] = field::bytes(slot, offset::UD_AV_SGID_INDEX);
    Operand::Vector(Vector {
        dgid: field::bytes(slot, offset::UD_AV_DGID),
        flow_label: field::u32(slot, offset::UD_AV_FLOW_LABEL),
        sgid_index,
        hop_limit,
        traffic_class,
    })
}

/// The scatter list or the inline data of a request with `opcode`. Fails if it exceeds `limits`.
#[inline]
fn decode_data<'a>(slot: &'a [u8], opcode: &WrOpcode, limits: &Limits) -> Result<Data<'a>, Fault> {
    let area = slot.get(offset::DATA..).unwrap_or_default();
    let len = field::u32(slot, offset::DMA_LENGTH);
    let sge_count = field::u32(slot, offset::DMA_NUM_SGE);
    let has_inline_flag = field::u32(slot, offset::SEND_FLAGS) & flag::INLINE != 0;
    // `ibv_wr_set_inline_data` sets no flag. It leaves a length without any scatter entries.
    let is_inline = has_inline_flag || (sge_count == 0 && len > 0);
    match opcode {
        WrOpcode::Local(_) | WrOpcode::AtomicWrite(_) | WrOpcode::Flush(_) => {
            Ok(Data::Sges(Sges::default()))
        }
        WrOpcode::Send(_) | WrOpcode::Datagram { .. } | WrOpcode::Write(_) if is_inline => {
            match area.get(..len as usize) {
                Some(bytes) if len <= limits.max_inline => Ok(Data::Inline(bytes)),
                _ => Err(Fault::new(Reason::Malformed, len)),
            }
        }
        _ => Ok(Data::Sges(Sges::new(area, sge_count, limits.max_sge)?)),
    }
}
