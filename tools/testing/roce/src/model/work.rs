// SPDX-License-Identifier: GPL-2.0

//! A send request and its packets.

use super::headers;
use crate::Node;
use roce::{
    wire::{Extension, Headers, Operation},
    Atomic, Attributes, ImmOrInv, Mtu, Psn, Queues, Request, Source, WrOpcode,
};

pub(crate) struct Work {
    pub(crate) index: u32,
    pub(crate) request: Request,
    pub(crate) first: Psn,
    pub(crate) packets: u32,
    /// How many of its PSNs have been sent since the last retry.
    pub(crate) sent: u32,
    /// Where the response to the latest READ request starts.
    pub(crate) restart: Psn,
}

impl Work {
    /// Takes request `index` off the send queue, and gives it PSNs from `first` on.
    pub(crate) fn fetch(node: &mut Node, index: u32, first: Psn, mtu: Mtu) -> Option<Self> {
        let request = node.fetch(index)?.unwrap();
        let packets = match request.opcode {
            WrOpcode::Local(_) => 0,
            WrOpcode::Send(_) | WrOpcode::Write(_) | WrOpcode::Read => mtu.packets(request.len),
            _ => 1,
        };
        Some(Self {
            index,
            request,
            first,
            packets,
            sent: 0,
            restart: first,
        })
    }

    /// Whether its response brings data, so that no ACK can stand in for it.
    pub(crate) fn fetches(&self) -> bool {
        matches!(self.request.opcode, WrOpcode::Read | WrOpcode::Atomic(_))
    }

    /// The PSN after its last.
    pub(crate) fn end(&self) -> Psn {
        self.first.plus(self.packets)
    }

    /// Sends the next packet, and returns whether it asked for an ACK.
    ///
    /// It does so if `ack_request` is set, or if it ends the message. All that is left of a READ is
    /// one request, however long.
    pub(crate) fn transmit(
        &mut self,
        attributes: &Attributes,
        ack_request: bool,
        node: &mut Node,
    ) -> bool {
        let mut headers = self.next_headers(attributes);
        headers.ack_request = ack_request || headers.operation.ends();
        if headers.operation.is_send() || headers.operation.is_write() {
            let offset = attributes.mtu.span(self.sent);
            let source = Source::Request {
                index: self.index,
                offset,
                len: attributes.mtu.bytes().min(self.request.len - offset),
            };
            node.transmit_one(&headers, source).unwrap();
            self.sent += 1;
        } else {
            node.transmit_one(&headers, Source::None).unwrap();
            self.sent = self.packets;
            self.restart = headers.psn;
        }
        headers.ack_request
    }

    /// The headers of the next packet, without a request for an ACK.
    fn next_headers(&self, attributes: &Attributes) -> Headers {
        let operation = self.next_operation();
        let range = self.request.range();
        let offset = attributes.mtu.span(self.sent);
        let extension = match self.request.opcode {
            WrOpcode::Write(_) if operation.starts() => Extension::Rdma(range),
            WrOpcode::Read => Extension::Rdma(range.part(offset, range.len - offset)),
            WrOpcode::Atomic(atomic) => Extension::Atomic(range, atomic),
            WrOpcode::AtomicWrite(value) => Extension::AtomicWrite(range, value),
            WrOpcode::Flush(flush) => Extension::Flush(range, flush),
            _ => Extension::None,
        };
        let mut headers = headers(attributes, operation, self.first.plus(self.sent), extension);
        let completes_receive =
            operation.ends() && (operation.is_send() || operation.has_immediate());
        if completes_receive {
            headers.solicited = self.request.solicited;
            headers.immediate = match self.request.opcode {
                WrOpcode::Send(ImmOrInv::Immediate(data)) | WrOpcode::Write(Some(data)) => data,
                WrOpcode::Send(ImmOrInv::Invalidate(key)) => key.0,
                _ => 0,
            };
        }
        headers
    }

    fn next_operation(&self) -> Operation {
        use Operation::*;

        let is_first = self.sent == 0;
        let is_last = self.sent + 1 == self.packets;
        let if_first = |then, otherwise| if is_first { then } else { otherwise };
        match self.request.opcode {
            WrOpcode::Send(_) if !is_last => if_first(SendFirst, SendMiddle),
            WrOpcode::Send(ImmOrInv::None) => if_first(SendOnly, SendLast),
            WrOpcode::Send(ImmOrInv::Immediate(_)) => {
                if_first(SendOnlyImmediate, SendLastImmediate)
            }
            WrOpcode::Send(ImmOrInv::Invalidate(_)) => {
                if_first(SendOnlyInvalidate, SendLastInvalidate)
            }
            WrOpcode::Write(_) if !is_last => if_first(WriteFirst, WriteMiddle),
            WrOpcode::Write(None) => if_first(WriteOnly, WriteLast),
            WrOpcode::Write(Some(_)) => if_first(WriteOnlyImmediate, WriteLastImmediate),
            WrOpcode::Read => ReadRequest,
            WrOpcode::Atomic(Atomic::FetchAdd(_)) => FetchAdd,
            WrOpcode::Atomic(Atomic::CompareSwap { .. }) => CompareSwap,
            WrOpcode::AtomicWrite(_) => AtomicWrite,
            WrOpcode::Flush(_) => Flush,
            opcode => panic!("{opcode:?} has no RC packet"),
        }
    }
}
