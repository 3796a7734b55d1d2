// SPDX-License-Identifier: GPL-2.0

//! The producer's side of a kernel consumer's rings: what rdma-core does for a process.

use super::Rxe;
use crate::abi::send::{offset, Limits, Operand, SendWqe};
use crate::queues::{ring_sges, with_entry, Ring};
use kernel::prelude::*;
use rdma::span::Target;
use rdma::verbs::wr::{Operation, Remote, SendFlag, SendWr};
use roce::invariant::Exact;
use roce::{Atomic, ImmOrInv, Local, Qpn, Request, Rkey, WrOpcode};

fn translate(wr: &SendWr<'_, Rxe>) -> Result<SendWqe> {
    let mut operand = Operand::None;
    let opcode = match wr.operation {
        Operation::Send { immediate } => {
            WrOpcode::Send(immediate.map_or(ImmOrInv::None, ImmOrInv::Immediate))
        }
        Operation::SendInvalidate { rkey } => WrOpcode::Send(ImmOrInv::Invalidate(Rkey(rkey))),
        Operation::Datagram {
            ah,
            qpn,
            qkey,
            immediate,
        } => {
            operand = Operand::AddressHandle(ah.number);
            WrOpcode::Datagram {
                destination: Qpn::new(qpn),
                qkey,
                immediate,
            }
        }
        Operation::Write { immediate, .. } => WrOpcode::Write(immediate),
        Operation::Read { .. } => WrOpcode::Read,
        Operation::CompareSwap { compare, swap, .. } => {
            WrOpcode::Atomic(Atomic::CompareSwap { compare, swap })
        }
        Operation::FetchAdd { addend, .. } => WrOpcode::Atomic(Atomic::FetchAdd(addend)),
        Operation::Invalidate { key } => {
            operand = Operand::Invalidate(key);
            WrOpcode::Local(Local::Invalidate)
        }
        Operation::Register { key, access } => {
            let access = access.into();
            operand = Operand::Register { key, access };
            WrOpcode::Local(Local::Register)
        }
    };
    let inline_len: usize = wr.inline_data().map(|piece| piece.len()).sum();
    let mut request = Request::new(opcode, inline_len.try_into()?);
    if let Some(Remote { address, rkey }) = wr.operation.remote() {
        request.address = address;
        request.rkey = Rkey(rkey);
    }
    request.fence = wr.flags.contains(SendFlag::Fence);
    request.solicited = wr.flags.contains(SendFlag::Solicited);
    Ok(SendWqe {
        id: 0,
        signaled: wr.flags.contains(SendFlag::Signaled),
        request,
        operand,
    })
}

/// Adds `wr` to `ring`, to which nothing else is adding. Works in any context.
pub(super) fn send(ring: &Ring, limits: &Limits, wr: &SendWr<'_, Rxe>) -> Result {
    let wqe = translate(wr)?;
    with_entry(limits.entry_len(), |entry| {
        // Only inline data gives a translated request a length.
        let len = if wqe.request.len == 0 {
            let sges = ring_sges(wr.sges);
            wqe.encode(sges, limits, entry).map_err(|_| EINVAL)?
        } else {
            encode_inline(&wqe, wr, limits, entry)?
        };
        ring.post(entry.get(..len).ok_or(EINVAL)?)
    })
}

/// Writes `wqe` to `entry` with the inline data of `wr`, and returns the length of both.
fn encode_inline(
    wqe: &SendWqe,
    wr: &SendWr<'_, Rxe>,
    limits: &Limits,
    entry: &mut [u8],
) -> Result<usize> {
    if matches!(wqe.request.opcode, WrOpcode::Read | WrOpcode::Atomic(_)) {
        return Err(EINVAL);
    }
    let mut room = Target::from(wqe.encode_inline(limits, entry).map_err(|_| EINVAL)?);
    let mut copied = 0usize;
    for piece in wr.inline_data() {
        copied = copied.plus(room.slice(copied, usize::MAX).copy_from(piece));
    }
    Ok(offset::DATA.plus(copied))
}
