// SPDX-License-Identifier: GPL-2.0

//! Describing a QP's packets to the rules, so that each counts once however often it passes.

use super::matching;
use super::seen::SeenPsns;
use roce::wire::{Extension, Headers, Operation};
use roce::{Mtu, Psn};
use rxe_common::injection::{Direction, Fate, Opcode};

/// A packet that has been counted but would block, and so comes again.
#[derive(Clone, Copy)]
pub(super) struct Retried {
    pub(super) psn: Psn,
    pub(super) fate: Option<Fate>,
}

/// The requests or the responses that go in one direction.
#[derive(Default)]
pub(super) struct Sequence {
    seen: SeenPsns,
    pub(super) retried: Option<Retried>,
}

#[derive(Default)]
pub(super) struct Sequences {
    sent_requests: Sequence,
    sent_responses: Sequence,
    received_requests: Sequence,
    received_responses: Sequence,
}

/// A packet as it passes a QP.
#[derive(Clone, Copy)]
pub(super) struct Passing<'a> {
    pub(super) direction: Direction,
    pub(super) headers: &'a Headers,
    /// The length of its payload.
    pub(super) len: u32,
    pub(super) is_loopback: bool,
}

impl Sequences {
    pub(super) fn of(&mut self, packet: &Passing<'_>) -> &mut Sequence {
        let is_response = packet.headers.operation.is_response();
        match packet.direction {
            Direction::Out if is_response => &mut self.sent_responses,
            Direction::Out => &mut self.sent_requests,
            Direction::In if is_response => &mut self.received_responses,
            Direction::In => &mut self.received_requests,
        }
    }
}

impl Sequence {
    /// Notes that `packet` has passed on a path with `mtu`, and describes it.
    pub(super) fn note(&mut self, packet: &Passing<'_>, mtu: Mtu) -> matching::Packet {
        let headers = packet.headers;
        let operation = headers.operation;
        let is_new = match (operation, headers.extension) {
            (Operation::Acknowledge, _) => false,
            // Each sender has PSNs of its own.
            (_, Extension::Datagram { .. }) if packet.direction == Direction::In => true,
            (Operation::ReadRequest, Extension::Rdma(range)) => {
                let responses = range.len.div_ceil(mtu.bytes()).max(1);
                self.seen.insert(headers.psn, responses)
            }
            _ => self.seen.insert(headers.psn, 1),
        };
        matching::Packet {
            direction: packet.direction,
            opcodes: opcodes_of(operation),
            len: packet.len,
            is_new,
            starts_request: operation.starts() && !operation.is_response(),
            is_loopback: packet.is_loopback,
        }
    }
}

fn opcodes_of(operation: Operation) -> [Opcode; 2] {
    let opcode = match operation {
        Operation::AtomicAcknowledge => return [Opcode::CompareSwap, Opcode::FetchAdd],
        Operation::Acknowledge => Opcode::Ack,
        Operation::CompareSwap => Opcode::CompareSwap,
        Operation::FetchAdd => Opcode::FetchAdd,
        Operation::AtomicWrite => Opcode::AtomicWrite,
        Operation::Flush => Opcode::Flush,
        _ if operation.is_send() => Opcode::Send,
        _ if operation.is_write() => Opcode::Write,
        _ => Opcode::Read,
    };
    [opcode, opcode]
}
