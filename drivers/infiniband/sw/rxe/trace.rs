// SPDX-License-Identifier: GPL-2.0

//! Fires the tracepoints of `include/trace/events/rdma_rxe.h`.
//!
//! Do not call these functions with interrupts off.

use crate::abi::completion::Completion;
use crate::net::TxPackets;
use core::fmt::Display;
use core::ops::Range;
use rdma::device::{Handle, Name};
use rdma::text::Text;
use rdma::{trace, trace_enabled};
use roce::wire::{Extension, Headers};
use roce::{Packet, Request};

/// Stands for the syndrome of a packet without an AETH. No real syndrome has its top bit set.
const NO_SYNDROME: u8 = 0xff;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Sent,
    Received,
}

/// Packets that have consecutive PSNs, and otherwise the same headers and length.
struct Packets<'a> {
    direction: Direction,
    first: &'a Headers,
    payload_len: u32,
    count: u32,
}

/// Calls `fire` with the name of `device`.
///
/// This is out of line, to keep a tracepoint's code and buffers out of its caller's stack frame.
#[cold]
#[inline(never)]
fn with_name(device: &Handle, fire: impl FnOnce(Name)) {
    fire(device.name());
}

/// Traces `packets`, which QP `qpn` sends.
#[inline(always)]
pub(crate) fn sent(device: &Handle, qpn: u32, packets: TxPackets<'_>) {
    if trace_enabled!(rxe_packet) {
        let sent = Packets {
            direction: Direction::Sent,
            first: packets.headers,
            payload_len: packets.payload_len,
            count: packets.count,
        };
        fire_for_each(device, qpn, &sent, 0..packets.count);
    }
}

/// Traces some of the packets that QP `qpn` receives in `packet`: those at `places`, counted from
/// 0.
#[inline(always)]
pub(crate) fn received<P>(device: &Handle, qpn: u32, packet: &Packet<P>, places: Range<u32>) {
    if trace_enabled!(rxe_packet) {
        let received = Packets {
            direction: Direction::Received,
            first: &packet.headers,
            payload_len: packet.len,
            count: packet.count,
        };
        fire_for_each(device, qpn, &received, places);
    }
}

/// Fires `rxe_packet` for each of `packets` whose place, counted from 0, is in `places`.
#[cold]
#[inline(never)]
fn fire_for_each(device: &Handle, qpn: u32, packets: &Packets<'_>, places: Range<u32>) {
    let name = device.name();
    let is_sent = packets.direction == Direction::Sent;
    let opcode = packets.first.opcode();
    let len = packets.payload_len;
    let count = packets.count;
    let syndrome = match packets.first.extension {
        Extension::Ack(aeth) | Extension::AtomicAck(aeth, _) => aeth.syndrome.to_byte(),
        _ => NO_SYNDROME,
    };
    for place in places {
        let psn = packets.first.psn.plus(place).get();
        trace!(rxe_packet(
            name, qpn, is_sent, opcode, psn, len, count, syndrome
        ));
    }
}

/// Traces a send `request` that QP `qpn` takes from its queue. `id` looks up its `wr_id`.
#[inline(always)]
pub(crate) fn request(device: &Handle, qpn: u32, request: &Request, id: impl FnOnce() -> u64) {
    if trace_enabled!(rxe_request) {
        let opcode = request.opcode.number();
        let len = request.len;
        with_name(device, |name| {
            let id = id();
            trace!(rxe_request(name, qpn, opcode, len, id));
        });
    }
}

/// Traces the end of a work request, whether or not the consumer gets its `completion`.
#[inline(always)]
pub(crate) fn completion(device: &Handle, completion: &Completion) {
    if trace_enabled!(rxe_completion) {
        let Completion {
            id, opcode, len, ..
        } = *completion;
        let qpn = completion.qp.get();
        let status = completion.status as u32;
        with_name(device, |name| {
            trace!(rxe_completion(name, qpn, opcode, status, len, id));
        });
    }
}

/// Traces a move of QP `qpn` between two `IB_QPS_*` states.
pub(crate) fn qp_state(device: &Handle, qpn: u32, from: u32, to: u32) {
    if trace_enabled!(rxe_qp_state) {
        with_name(device, |name| trace!(rxe_qp_state(name, qpn, from, to)));
    }
}

/// Traces a change of the path of QP `qpn`. `describe` looks up the new path.
pub(crate) fn path_change<P: Display>(device: &Handle, qpn: u32, describe: impl FnOnce() -> P) {
    if trace_enabled!(rxe_path_change) {
        let name = device.name();
        let path = Text::<192>::new(format_args!("{}", describe()));
        trace!(rxe_path_change(name, qpn, path));
    }
}
