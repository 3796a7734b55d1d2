// SPDX-License-Identifier: GPL-2.0

//! An RC peer that acts as hardware adapters do, for error-free work.
//!
//! It is no particular product: it takes the strictest of their habits, each noted where it is
//! modelled. It shares no logic with the transport, and panics at any breach of the protocol.

mod requester;
mod responder;

use crate::{model::Model, Node, Payload};
use roce::{Nanos, Packet, Qp};

pub(crate) struct Adapter {
    requester: requester::Requester,
    responder: responder::Responder,
}

impl Adapter {
    /// An adapter's QP with the settings of `qp`.
    pub(crate) fn new(qp: &Qp, always_asks: bool) -> Self {
        let attributes = *qp.attributes();
        let psns = qp.snapshot();
        Self {
            requester: requester::Requester::new(attributes, psns.send_psn, always_asks),
            responder: responder::Responder::new(attributes, psns.receive_psn),
        }
    }
}

impl Model for Adapter {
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
