// SPDX-License-Identifier: GPL-2.0

//! Placing the packets of SENDs and WRITEs, which come in order.

use crate::{Node, Payload};
use roce::{
    wire::Extension, Attributes, ImmOrInv, Memory, Packet, Queues, Range, Received, Rkey, Sink,
};

/// The message that is partly received.
#[derive(Default)]
pub(crate) struct Placement {
    /// The target of the latest WRITE.
    write: Range,
    /// How many bytes of the message have been placed.
    offset: u32,
}

impl Placement {
    /// Returns false if the packet needs a receive and none is posted.
    pub(crate) fn place(
        &mut self,
        attributes: &Attributes,
        packet: &Packet<Payload>,
        node: &mut Node,
    ) -> bool {
        let operation = packet.headers.operation;
        let immediate = packet.headers.immediate;
        assert_eq!(operation.starts(), self.offset == 0);
        assert!(operation.ends() || packet.len == attributes.mtu.bytes());
        let takes_receive = if operation.is_send() {
            operation.starts()
        } else {
            operation.has_immediate()
        };
        if takes_receive && node.take_receive().is_none() {
            return false;
        }
        if let Extension::Rdma(range) = packet.headers.extension {
            self.write = range;
        }
        let sink = if operation.is_send() {
            Sink::Receive {
                offset: self.offset,
            }
        } else {
            Sink::Remote {
                rkey: self.write.rkey,
                address: self.write.address + u64::from(self.offset),
                last: operation.ends(),
            }
        };
        if packet.len > 0 {
            node.place(sink, &packet.payload, packet.len).unwrap();
        }
        let len = self.offset + packet.len;
        self.offset = if operation.ends() { 0 } else { len };
        let imm_or_inv = if operation.invalidates() {
            node.invalidate(Rkey(immediate)).unwrap();
            ImmOrInv::Invalidate(Rkey(immediate))
        } else if operation.has_immediate() {
            ImmOrInv::Immediate(immediate)
        } else {
            ImmOrInv::None
        };
        if operation.ends() && (operation.is_send() || takes_receive) {
            let received = Received {
                len,
                is_write: operation.is_write(),
                imm_or_inv,
                solicited: packet.headers.solicited,
                source: attributes.peer,
            };
            node.complete_receive(&received, packet);
        }
        true
    }
}
