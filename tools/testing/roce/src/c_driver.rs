// SPDX-License-Identifier: GPL-2.0

//! An RC peer with the habits of the C driver of Linux 7.3, for error-free work.
//!
//! It shares no logic with the transport, and panics wherever the C driver would fail the QP or
//! complete a request wrongly. Each habit is noted where it is modelled.

mod requester;
mod responder;

use crate::Node;
use roce::{
    wire::{Extension, Headers, Operation, Service},
    Attributes, Nanos, Packet, Psn, Qp,
};

pub(crate) struct CDriver {
    requester: requester::Requester,
    responder: responder::Responder,
}

fn headers(
    attributes: &Attributes,
    operation: Operation,
    psn: Psn,
    extension: Extension,
) -> Headers {
    Headers {
        service: Service::Rc,
        operation,
        solicited: false,
        ack_request: false,
        pkey: 0xffff,
        destination: attributes.peer,
        psn,
        immediate: 0,
        extension,
    }
}

impl CDriver {
    /// With the settings of `qp`.
    pub(crate) fn new(qp: &Qp) -> Self {
        Self {
            requester: requester::Requester::new(*qp.attributes(), qp.snapshot().send_psn),
            responder: responder::Responder::new(*qp.attributes(), qp.snapshot().receive_psn),
        }
    }

    pub(crate) fn receive(&mut self, now: Nanos, packet: &Packet<Vec<u8>>, node: &mut Node) {
        node.may_sleep = true;
        match packet.headers.service {
            Service::Rc if packet.headers.operation.is_response() => {
                self.requester.receive(now, packet, node);
            }
            Service::Rc => self.responder.receive(packet, node),
            // Habit: congestion notifications are dropped.
            _ => {}
        }
    }

    pub(crate) fn advance(&mut self, now: Nanos, node: &mut Node) -> Option<Nanos> {
        node.may_sleep = true;
        self.requester.advance(now, node)
    }
}
