// SPDX-License-Identifier: GPL-2.0

//! An RC peer with the habits of the C driver of Linux 7.3, for error-free work.
//!
//! It shares no logic with the transport, and panics wherever the C driver would fail the QP or
//! complete a request wrongly. Each habit is noted where it is modelled.

mod requester;
mod responder;

use crate::{model::Model, Node, Payload};
use roce::{Nanos, Packet, Qp};

pub(crate) struct CDriver {
    requester: requester::Requester,
    responder: responder::Responder,
}

impl CDriver {
    /// A QP of the C driver with the settings of `qp`.
    pub(crate) fn new(qp: &Qp) -> Self {
        Self {
            requester: requester::Requester::new(*qp.attributes(), qp.snapshot().send_psn),
            responder: responder::Responder::new(*qp.attributes(), qp.snapshot().receive_psn),
        }
    }
}

impl Model for CDriver {
    fn request(&mut self, packet: &Packet<Payload>, node: &mut Node) {
        self.responder.receive(packet, node);
    }

    fn response(&mut self, now: Nanos, packet: &Packet<Payload>, node: &mut Node) {
        self.requester.receive(now, packet, node);
    }

    fn advance(&mut self, now: Nanos, node: &mut Node) -> Option<Nanos> {
        self.requester.advance(now, node)
    }
}
