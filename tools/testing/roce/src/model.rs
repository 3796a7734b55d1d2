// SPDX-License-Identifier: GPL-2.0

//! What the models of other RC implementations have in common. None of it is taken from the
//! transport, so that a mistake there is not repeated here.

mod placement;
mod work;

pub(crate) use placement::Placement;
pub(crate) use work::Work;

use crate::{Node, Payload};
use roce::{
    wire::{Aeth, Extension, Headers, Operation, Service},
    Attributes, Memory, Nanos, Packet, Psn, Range, Source,
};

/// An RC QP of another implementation, for error-free work.
pub(crate) trait Model {
    /// Gives its responder a packet.
    fn request(&mut self, packet: &Packet<Payload>, node: &mut Node);

    /// Gives its requester a packet.
    fn response(&mut self, now: Nanos, packet: &Packet<Payload>, node: &mut Node);

    /// Sends what is due, and returns the next deadline.
    fn advance(&mut self, now: Nanos, node: &mut Node) -> Option<Nanos>;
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

pub(crate) fn acknowledge(attributes: &Attributes, node: &mut Node, psn: Psn, aeth: Aeth) {
    let extension = Extension::Ack(aeth);
    let headers = headers(attributes, Operation::Acknowledge, psn, extension);
    node.transmit_one(&headers, Source::None).unwrap();
}

/// Carries out an atomic operation, an ATOMIC WRITE or a FLUSH, and returns any value it found.
pub(crate) fn execute(node: &mut Node, request: &Headers) -> u64 {
    match request.extension {
        Extension::Atomic(word, atomic) => node.atomic(word, atomic),
        Extension::AtomicWrite(word, value) => node.atomic_write(word, value).map(|()| 0),
        Extension::Flush(range, flush) => node.flush(range, flush).map(|()| 0),
        _ => panic!("{request:?} is not that kind of request"),
    }
    .unwrap()
}

/// Answers a request of the kinds that [`execute`] takes.
pub(crate) fn answer(
    attributes: &Attributes,
    node: &mut Node,
    request: &Headers,
    aeth: Aeth,
    value: u64,
) {
    let mut headers = headers(
        attributes,
        Operation::ReadResponseOnly,
        request.psn,
        Extension::Ack(aeth),
    );
    if let Extension::Atomic(..) = request.extension {
        headers.operation = Operation::AtomicAcknowledge;
        headers.extension = Extension::AtomicAck(aeth, value);
    }
    node.transmit_one(&headers, Source::None).unwrap();
}

/// How the responses to a READ begin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opening {
    /// With a FIRST or an ONLY, as the specification says.
    First,
    /// With a MIDDLE or a LAST, as if earlier ones had just been sent.
    Middle,
}

/// Sends all the responses to a READ.
pub(crate) fn answer_read(
    attributes: &Attributes,
    node: &mut Node,
    psn: Psn,
    range: Range,
    aeth: Aeth,
    opening: Opening,
) {
    let mtu = attributes.mtu;
    let packets = mtu.packets(range.len);
    for number in 0..packets {
        let is_first = number == 0 && opening == Opening::First;
        let is_last = number + 1 == packets;
        let operation = match (is_first, is_last) {
            (true, true) => Operation::ReadResponseOnly,
            (true, false) => Operation::ReadResponseFirst,
            (false, true) => Operation::ReadResponseLast,
            (false, false) => Operation::ReadResponseMiddle,
        };
        let extension = if operation.is_middle() {
            Extension::None
        } else {
            Extension::Ack(aeth)
        };
        let offset = mtu.span(number);
        let source = match mtu.bytes().min(range.len - offset) {
            0 => Source::None,
            len => Source::Remote(range.part(offset, len)),
        };
        let headers = headers(attributes, operation, psn.plus(number), extension);
        node.transmit_one(&headers, source).unwrap();
    }
}
