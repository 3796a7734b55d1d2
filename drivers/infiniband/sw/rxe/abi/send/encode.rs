// SPDX-License-Identifier: GPL-2.0

//! Writes a kernel consumer's send request in the form that a process would give it in its ring.

use super::super::field;
use super::super::sge::{self, Sge};
use super::{flag, offset, rkey_offset, Limits, Operand, SendWqe, ATOMIC_WRITE_LEN};
use roce::{Atomic, Fault, ImmOrInv, Reason, WrOpcode};

impl SendWqe {
    /// Writes the request with the scatter list `sges`, and returns how many bytes of `slot` it
    /// takes.
    pub(crate) fn encode(
        &self,
        sges: impl IntoIterator<Item = Sge>,
        limits: &Limits,
        slot: &mut [u8],
    ) -> Result<usize, Fault> {
        let area = slot.get_mut(offset::DATA..).unwrap_or_default();
        let sge_count = sge::encode(sges, limits.max_sge, area)?;
        self.encode_fields(self.send_flags(), slot);
        field::put_u32(slot, offset::DMA_NUM_SGE, sge_count);
        // Any other request takes its length from its scatter list.
        if let WrOpcode::Flush(_) = self.request.opcode {
            field::put_u32(slot, offset::DMA_LENGTH, self.request.len);
        }
        let data_len = sge::list_len(sge_count).max(ATOMIC_WRITE_LEN as usize);
        Ok(data_len.saturating_add(offset::DATA))
    }

    /// Writes the request as an inline one, and returns the room that the caller fills with its
    /// data.
    ///
    /// That room has the request's length, starts at [`offset::DATA`] and ends the entry.
    pub(crate) fn encode_inline<'a>(
        &self,
        limits: &Limits,
        slot: &'a mut [u8],
    ) -> Result<&'a mut [u8], Fault> {
        let len = self.request.len;
        self.encode_fields(self.send_flags() | flag::INLINE, slot);
        field::put_u32(slot, offset::DMA_LENGTH, len);
        let area = slot.get_mut(offset::DATA..);
        match area.and_then(|area| area.get_mut(..len as usize)) {
            Some(room) if len <= limits.max_inline => Ok(room),
            _ => Err(Fault::new(Reason::Malformed, len)),
        }
    }

    fn send_flags(&self) -> u32 {
        let mut flags = 0;
        if self.request.fence {
            flags |= flag::FENCE;
        }
        if self.signaled {
            flags |= flag::SIGNALED;
        }
        if self.request.solicited {
            flags |= flag::SOLICITED;
        }
        flags
    }

    /// Writes the whole structure, with zeros for the length and the number of scatter entries.
    fn encode_fields(&self, flags: u32, slot: &mut [u8]) {
        let request = &self.request;
        field::put(slot, 0, [0; offset::DATA]);
        field::put_u64(slot, offset::WR_ID, self.id);
        field::put_u32(slot, offset::OPCODE, request.opcode.number());
        field::put_u32(slot, offset::SEND_FLAGS, flags);
        if let Some(rkey_offset) = rkey_offset(&request.opcode) {
            field::put_u64(slot, offset::REMOTE_ADDR, request.address);
            field::put_u32(slot, rkey_offset, request.rkey.0);
        }
        encode_arguments(&request.opcode, slot);
        encode_operand(&self.operand, slot);
    }
}

/// Writes the arguments that are part of `opcode`.
fn encode_arguments(opcode: &WrOpcode, slot: &mut [u8]) {
    match *opcode {
        WrOpcode::Send(ImmOrInv::Immediate(data)) | WrOpcode::Write(Some(data)) => {
            field::put(slot, offset::EX, data.to_be_bytes());
        }
        WrOpcode::Send(ImmOrInv::Invalidate(rkey)) => field::put_u32(slot, offset::EX, rkey.0),
        WrOpcode::Datagram {
            destination,
            qkey,
            immediate,
        } => {
            field::put_u32(slot, offset::UD_REMOTE_QPN, destination.get());
            field::put_u32(slot, offset::UD_REMOTE_QKEY, qkey);
            field::put(slot, offset::EX, immediate.unwrap_or(0).to_be_bytes());
        }
        WrOpcode::Atomic(Atomic::CompareSwap { compare, swap }) => {
            field::put_u64(slot, offset::ATOMIC_COMPARE_ADD, compare);
            field::put_u64(slot, offset::ATOMIC_SWAP, swap);
        }
        WrOpcode::Atomic(Atomic::FetchAdd(addend)) => {
            field::put_u64(slot, offset::ATOMIC_COMPARE_ADD, addend);
        }
        WrOpcode::AtomicWrite(value) => field::put(slot, offset::DATA, value),
        WrOpcode::Flush(flush) => {
            field::put(slot, offset::FLUSH_TYPE, [flush.placement(), flush.level()]);
        }
        WrOpcode::Send(_) | WrOpcode::Write(_) | WrOpcode::Read | WrOpcode::Local(_) => {}
    }
}

fn encode_operand(operand: &Operand, slot: &mut [u8]) {
    match *operand {
        Operand::None => {}
        Operand::AddressHandle(number) => field::put_u32(slot, offset::UD_AH_NUM, number),
        Operand::Vector(vector) => {
            field::put(slot, offset::UD_AV_DGID, vector.dgid);
            field::put_u32(slot, offset::UD_AV_FLOW_LABEL, vector.flow_label);
            field::put(
                slot,
                offset::UD_AV_SGID_INDEX,
                [vector.sgid_index, vector.hop_limit, vector.traffic_class],
            );
        }
        Operand::Invalidate(key) => field::put_u32(slot, offset::EX, key),
        Operand::Register { key, access } => {
            field::put_u32(slot, offset::REG_KEY, key);
            field::put_u32(slot, offset::REG_ACCESS, access);
        }
        Operand::Bind(bind) => {
            field::put_u32(slot, offset::MW_MW_RKEY, bind.window);
            field::put_u32(slot, offset::MW_RKEY, bind.rkey);
            field::put_u32(slot, offset::MW_MR_LKEY, bind.region);
            field::put_u64(slot, offset::MW_ADDR, bind.address);
            field::put_u64(slot, offset::MW_LENGTH, bind.len);
            field::put_u32(slot, offset::MW_ACCESS, bind.access);
        }
    }
}
