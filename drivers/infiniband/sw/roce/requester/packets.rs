// SPDX-License-Identifier: GPL-2.0

//! Turning a request into packets. A packet is the same whether it is sent first or again.

use crate::context::Context;
use crate::invariant::{self, Exact};
use crate::wire::{Extension, Headers, Operation, GSI_QKEY};
use crate::{Atomic, Count, Fault, Host, ImmOrInv, Psn, QpType, Range, Request, SendSlot};
use crate::{Source, WrOpcode};

/// A request with this bit in its Q_Key sends the QP's own instead.
const CONTROLLED_QKEY: u32 = 1 << 31;

/// Consecutive PSNs of one request, which are sent together.
#[derive(Clone, Copy)]
pub(super) struct Burst {
    /// The request.
    pub(super) index: u32,
    /// The first PSN.
    pub(super) psn: Psn,
    /// How many PSNs there are. One READ request packet takes a PSN for each of its responses.
    pub(super) count: u32,
    /// The last packet asks for an ACK. Requests that have a response of their own always do.
    pub(super) ack_request: bool,
}

/// How far sending a [`Burst`] got.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    /// How many of its PSNs are dealt with.
    pub(super) psns: u32,
    /// What kept the next one from being sent.
    pub(super) fault: Option<Fault>,
}

impl Sent {
    #[inline]
    pub(super) fn without_fault(psns: u32) -> Self {
        Self { psns, fault: None }
    }
}

/// Sends the packets for a burst of the request in `slot`.
#[inline]
pub(super) fn send<H: Host>(cx: &mut Context<'_, H>, slot: &SendSlot, burst: Burst) -> Sent {
    let mtu = cx.setup.mtu();
    let whole = slot.request.range();
    let word = Range { len: 8, ..whole };
    let psn = burst.psn;
    let mut headers = match slot.request.opcode {
        WrOpcode::Send(_) | WrOpcode::Write(_) => return send_segments(cx, slot, burst),
        WrOpcode::Datagram {
            destination,
            qkey,
            immediate,
        } => {
            let mut headers = datagram_headers(cx, psn, qkey, immediate);
            headers.destination = destination;
            headers.solicited = slot.request.solicited;
            return send_datagram(cx, &headers, burst.index, whole.len);
        }
        WrOpcode::Local(_) => {
            invariant::broken();
            return Sent::without_fault(0);
        }
        WrOpcode::Read => {
            let offset = slot.offset(psn, mtu);
            let len = whole.len.minus(offset).min(mtu.span(burst.count));
            let part = whole.part(offset, len);
            cx.headers(Operation::ReadRequest, psn, Extension::Rdma(part))
        }
        WrOpcode::Atomic(atomic) => {
            let operation = match atomic {
                Atomic::CompareSwap { .. } => Operation::CompareSwap,
                Atomic::FetchAdd(_) => Operation::FetchAdd,
            };
            cx.headers(operation, psn, Extension::Atomic(word, atomic))
        }
        WrOpcode::AtomicWrite(value) => {
            let extension = Extension::AtomicWrite(word, value);
            cx.headers(Operation::AtomicWrite, psn, extension)
        }
        WrOpcode::Flush(flush) => cx.headers(Operation::Flush, psn, Extension::Flush(whole, flush)),
    };
    headers.ack_request = true;
    send_one(cx, &headers, Source::None, burst.count)
}

/// The headers of a datagram whose work request gave `requested_qkey`.
#[inline]
fn datagram_headers<H: Host>(
    cx: &Context<'_, H>,
    psn: Psn,
    requested_qkey: u32,
    immediate: Option<u32>,
) -> Headers {
    let qkey = if cx.setup.kind == QpType::Gsi {
        GSI_QKEY
    } else if requested_qkey & CONTROLLED_QKEY != 0 {
        cx.setup.attributes.qkey
    } else {
        requested_qkey
    };
    let source = cx.setup.number;
    let extension = Extension::Datagram { qkey, source };
    let mut headers = cx.headers(Operation::SendOnly, psn, extension);
    if let Some(immediate) = immediate {
        headers.operation = Operation::SendOnlyImmediate;
        headers.immediate = immediate;
    }
    headers
}

/// Sends the `len` bytes of request `index` as one datagram.
#[inline]
fn send_datagram<H: Host>(
    cx: &mut Context<'_, H>,
    headers: &Headers,
    index: u32,
    len: u32,
) -> Sent {
    if len > cx.setup.mtu().bytes() {
        // Such a request sends no packet, and yet completes without an error (C10-93.1.1).
        cx.host.count(Count::DatagramTooLong);
        return Sent::without_fault(1);
    }
    let source = Source::Request {
        index,
        offset: 0,
        len,
    };
    send_one(cx, headers, source, 1)
}

/// Sends a single packet, which takes `psns` PSNs.
#[inline]
fn send_one<H: Host>(
    cx: &mut Context<'_, H>,
    headers: &Headers,
    source: Source,
    psns: u32,
) -> Sent {
    match cx.host.transmit(headers, source, 1) {
        Ok(()) => Sent::without_fault(psns),
        Err(unsent) => Sent {
            psns: 0,
            fault: Some(unsent.fault),
        },
    }
}

/// Sends a burst of a SEND or a WRITE. Its plain MIDDLE packets go to the host as one batch.
fn send_segments<H: Host>(cx: &mut Context<'_, H>, slot: &SendSlot, burst: Burst) -> Sent {
    let mtu = cx.setup.mtu();
    let middle = match slot.request.opcode {
        WrOpcode::Write(_) => Operation::WriteMiddle,
        _ => Operation::SendMiddle,
    };
    let mut offset = slot.offset(burst.psn, mtu);
    let mut sent = 0;
    while sent < burst.count {
        let bytes_left = slot.request.len.minus(offset);
        let packets_left = burst.count.minus(sent);
        let is_first = offset == 0;
        let is_last = bytes_left <= mtu.bytes();

        let mut headers = cx.headers(middle, burst.psn.plus(sent), Extension::None);
        headers.ack_request = burst.ack_request && packets_left == 1;
        if is_first {
            mark_first(&mut headers, &slot.request);
        }
        if is_last {
            mark_last(&mut headers, &slot.request);
        }

        let batch = if is_first || is_last {
            1
        } else {
            // A batch ends before the message's last packet, and before one that asks for an ACK.
            let before_last = mtu.packets(bytes_left).minus(1);
            let before_ack_request = packets_left.minus(burst.ack_request.into());
            before_last.min(before_ack_request).max(1)
        };
        let source = Source::Request {
            index: burst.index,
            offset,
            len: bytes_left.min(mtu.bytes()),
        };
        if let Err(unsent) = cx.host.transmit(&headers, source, batch) {
            return Sent {
                psns: sent.plus(unsent.sent),
                fault: Some(unsent.fault),
            };
        }
        sent = sent.plus(batch);
        offset = offset.plus(mtu.span(batch));
    }
    Sent::without_fault(burst.count)
}

/// Turns the headers of a MIDDLE packet of a SEND or a WRITE into those of its FIRST.
#[inline]
fn mark_first(headers: &mut Headers, request: &Request) {
    if let WrOpcode::Write(_) = request.opcode {
        headers.operation = Operation::WriteFirst;
        headers.extension = Extension::Rdma(request.range());
    } else {
        headers.operation = Operation::SendFirst;
    }
}

/// Makes a packet the end of its message: a FIRST becomes an ONLY, and a MIDDLE a LAST.
#[inline]
fn mark_last(headers: &mut Headers, request: &Request) {
    use Operation::*;

    let is_only = !headers.operation.is_middle();
    let only_or_last = |only, last| if is_only { only } else { last };
    headers.operation = match request.opcode {
        WrOpcode::Write(None) => only_or_last(WriteOnly, WriteLast),
        WrOpcode::Write(Some(data)) => {
            headers.immediate = data;
            only_or_last(WriteOnlyImmediate, WriteLastImmediate)
        }
        WrOpcode::Send(ImmOrInv::Immediate(data)) => {
            headers.immediate = data;
            only_or_last(SendOnlyImmediate, SendLastImmediate)
        }
        WrOpcode::Send(ImmOrInv::Invalidate(key)) => {
            headers.immediate = key.0;
            only_or_last(SendOnlyInvalidate, SendLastInvalidate)
        }
        _ => only_or_last(SendOnly, SendLast),
    };
    headers.solicited = request.solicited && request.opcode.needs_receive();
}
