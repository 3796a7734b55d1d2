// SPDX-License-Identifier: GPL-2.0

//! Turning a request into packets. A packet is the same whether it is sent first or again.

use super::Slot;
use crate::{
    context::Context,
    wire::{Extension, Headers, Operation, GSI_QKEY},
    Atomic, Count, Extra, Fault, Host, Kind, Psn, Range, Source, Verb,
};

/// A request with this bit in its Q_Key sends the QP's own instead.
const CONTROLLED_QKEY: u32 = 1 << 31;

/// Sends what stands for `count` PSNs of request `index`, from `psn` on.
///
/// If `ask`, the last packet of a SEND or a WRITE among them asks for an ACK. Returns how many PSNs
/// went, and why not all did.
#[inline]
pub(super) fn send<H: Host>(
    cx: &mut Context<'_, H>,
    index: u32,
    slot: &Slot,
    psn: Psn,
    count: u32,
    ask: bool,
) -> (u32, Result<(), Fault>) {
    let whole = slot.request.range();
    let word = Range { len: 8, ..whole };
    let (operation, extension) = match slot.request.verb {
        Verb::Send(_) | Verb::Write(_) => return send_segments(cx, index, slot, psn, count, ask),
        Verb::Datagram { .. } => return all(1, send_datagram(cx, index, slot)),
        Verb::Local(_) => return (0, Ok(())),
        Verb::Read => {
            let mtu = cx.setup.attributes.mtu;
            let offset = mtu.span(psn.since(slot.first));
            let len = whole.len.saturating_sub(offset).min(mtu.span(count));
            (
                Operation::ReadRequest,
                Extension::Rdma(whole.part(offset, len)),
            )
        }
        Verb::Atomic(atomic @ Atomic::CompareSwap { .. }) => {
            (Operation::CompareSwap, Extension::Atomic(word, atomic))
        }
        Verb::Atomic(atomic) => (Operation::FetchAdd, Extension::Atomic(word, atomic)),
        Verb::AtomicWrite(value) => (Operation::AtomicWrite, Extension::AtomicWrite(word, value)),
        Verb::Flush(flush) => (Operation::Flush, Extension::Flush(whole, flush)),
    };
    let mut headers = cx.headers(operation, psn, extension);
    headers.ack_request = true;
    all(count, cx.host.transmit(&headers, Source::None))
}

#[inline]
fn all(count: u32, result: Result<(), Fault>) -> (u32, Result<(), Fault>) {
    (if result.is_ok() { count } else { 0 }, result)
}

/// Sends packets of a SEND or a WRITE.
fn send_segments<H: Host>(
    cx: &mut Context<'_, H>,
    index: u32,
    slot: &Slot,
    psn: Psn,
    count: u32,
    ask: bool,
) -> (u32, Result<(), Fault>) {
    let mtu = cx.setup.attributes.mtu;
    let middle = match slot.request.verb {
        Verb::Write(_) => Operation::WriteMiddle,
        _ => Operation::SendMiddle,
    };
    let asks_at = count.wrapping_sub(ask.into());
    let mut headers = cx.headers(middle, psn, Extension::None);
    let mut offset = mtu.span(psn.since(slot.first));
    let (mut sent, mut tried_run) = (0, false);
    while sent < count {
        if offset > 0 && !core::mem::replace(&mut tried_run, true) {
            // Neither the last of the message, nor the last of the burst, which may ask for an ACK.
            let left = mtu.packets(slot.request.len.wrapping_sub(offset));
            let middles = left.min(count.wrapping_sub(sent)).wrapping_sub(1);
            let len = mtu.bytes();
            headers.ack_request = false;
            let run = cx.transmit_run(&headers, Source::Request { index, offset, len }, middles);
            headers.psn = headers.psn.plus(run);
            (sent, offset) = (sent.wrapping_add(run), offset.wrapping_add(mtu.span(run)));
        }
        let rest = slot.request.len.wrapping_sub(offset);
        let (first, last) = (offset == 0, rest <= mtu.bytes());
        let len = rest.min(mtu.bytes());
        headers.ack_request = sent == asks_at;
        if first || last {
            mark_edge(&mut headers, slot, first, last);
        }
        if let Err(fault) = cx
            .host
            .transmit(&headers, Source::Request { index, offset, len })
        {
            return (sent, Err(fault));
        }
        if first {
            (headers.operation, headers.extension) = (middle, Extension::None);
        }
        headers.psn = headers.psn.next();
        (sent, offset) = (sent.wrapping_add(1), offset.wrapping_add(len));
    }
    (count, Ok(()))
}

/// Turns the headers of a middle packet into those of the first, last or only one.
#[inline]
fn mark_edge(headers: &mut Headers, slot: &Slot, first: bool, last: bool) {
    use Operation::*;
    let request = &slot.request;
    let ([only, end], immediate) = match request.verb {
        Verb::Write(_) if !last => ([WriteFirst; 2], 0),
        Verb::Write(None) => ([WriteOnly, WriteLast], 0),
        Verb::Write(Some(data)) => ([WriteOnlyImmediate, WriteLastImmediate], data),
        _ if !last => ([SendFirst; 2], 0),
        Verb::Send(Extra::Immediate(data)) => ([SendOnlyImmediate, SendLastImmediate], data),
        Verb::Send(Extra::Invalidate(key)) => ([SendOnlyInvalidate, SendLastInvalidate], key.0),
        _ => ([SendOnly, SendLast], 0),
    };
    headers.operation = if first { only } else { end };
    headers.immediate = immediate;
    headers.solicited = last && request.solicited && request.verb.needs_receive();
    if first && headers.operation.is_write() {
        headers.extension = Extension::Rdma(request.range());
    }
}

fn send_datagram<H: Host>(cx: &mut Context<'_, H>, index: u32, slot: &Slot) -> Result<(), Fault> {
    let Verb::Datagram {
        destination,
        qkey,
        immediate,
    } = slot.request.verb
    else {
        return Ok(());
    };
    let (offset, len) = (0, slot.request.len);
    if len > cx.setup.attributes.mtu.bytes() {
        // C10-93.1.1: no packet, and no error.
        cx.host.count(Count::DatagramTooLong);
        return Ok(());
    }
    let qkey = match cx.setup.kind {
        Kind::Gsi => GSI_QKEY,
        _ if qkey & CONTROLLED_QKEY != 0 => cx.setup.attributes.qkey,
        _ => qkey,
    };
    let source = cx.setup.number;
    let operation = immediate.map_or(Operation::SendOnly, |_| Operation::SendOnlyImmediate);
    let headers = Headers {
        destination,
        solicited: slot.request.solicited,
        immediate: immediate.unwrap_or(0),
        ..cx.headers(operation, slot.first, Extension::Datagram { qkey, source })
    };
    cx.host
        .transmit(&headers, Source::Request { index, offset, len })
}
