// SPDX-License-Identifier: GPL-2.0

//! The C driver as a responder: it answers each packet at once and keeps none.

use super::headers;
use crate::Node;
use roce::{
    wire::{Aeth, Credits, Extension, Nak, Operation, RnrTimer, Syndrome},
    Attributes, Delivery, Extra, Memory, Packet, Psn, Queues, Range, Rkey, Sink, Source, Wire,
};
use std::collections::VecDeque;

/// Habit: it never gives credits.
const ACK: Syndrome = Syndrome::Ack(Credits::UNLIMITED);

/// An answered request.
struct Resource {
    psn: Psn,
    packets: u32,
    /// For a READ the lowest address that may be asked for again; else the word's old value.
    value: u64,
}

pub(super) struct Responder {
    attributes: Attributes,
    expected: Psn,
    /// The latest PSN executed, READs apart.
    acknowledged: Psn,
    nak_sent: bool,
    write: Range,
    offset: u32,
    resources: VecDeque<Resource>,
}

fn aeth(syndrome: Syndrome) -> Aeth {
    Aeth { syndrome, msn: 0 }
}

impl Responder {
    pub(super) fn new(attributes: Attributes, expected: Psn) -> Self {
        Self {
            attributes,
            expected,
            acknowledged: expected.previous(),
            nak_sent: false,
            write: Range::default(),
            offset: 0,
            resources: VecDeque::new(),
        }
    }

    pub(super) fn receive(&mut self, packet: &Packet<Vec<u8>>, node: &mut Node) {
        if packet.headers.psn == self.expected {
            self.nak_sent = false;
            self.execute(packet, node);
        } else if packet.headers.psn.is_before(self.expected) {
            self.repeat(packet, node);
        } else if !std::mem::replace(&mut self.nak_sent, true) {
            // Habit: one NAK, and then silence until the missing packet comes.
            self.ack(node, self.expected, Syndrome::Nak(Nak::Sequence));
        }
    }

    fn execute(&mut self, packet: &Packet<Vec<u8>>, node: &mut Node) {
        let psn = self.expected;
        let (packets, value) = match packet.headers.extension {
            Extension::Rdma(range) if packet.headers.operation == Operation::ReadRequest => {
                self.read(node, psn, range, true);
                (self.attributes.mtu.packets(range.len), range.address)
            }
            Extension::Atomic(word, atomic) => (1, node.atomic(word, atomic).unwrap()),
            Extension::AtomicWrite(word, value) => {
                node.atomic_write(word, value).map(|()| (1, 0)).unwrap()
            }
            Extension::Flush(range, flush) => node.flush(range, flush).map(|()| (1, 0)).unwrap(),
            _ => return self.place(packet, node),
        };
        self.expected = psn.plus(packets);
        if packet.headers.operation != Operation::ReadRequest {
            self.acknowledged = psn;
            self.answer(node, packet, value);
        }
        self.resources.push_front(Resource {
            psn,
            packets,
            value,
        });
        self.resources
            .truncate(self.attributes.max_dest_rd_atomic.into());
    }

    fn place(&mut self, packet: &Packet<Vec<u8>>, node: &mut Node) {
        let (operation, immediate) = (packet.headers.operation, packet.headers.immediate);
        assert_eq!(operation.starts(), self.offset == 0);
        assert!(operation.ends() || packet.len == self.attributes.mtu.bytes());
        let takes_receive = if operation.is_send() {
            operation.starts()
        } else {
            operation.has_immediate()
        };
        if takes_receive && node.take_receive().is_none() {
            let timer = RnrTimer::new(self.attributes.min_rnr_timer);
            return self.ack(node, self.expected, Syndrome::NotReady(timer));
        }
        if let Extension::Rdma(range) = packet.headers.extension {
            self.write = range;
        }
        let Range { rkey, address, .. } = self.write.part(self.offset, 0);
        let sink = match operation.is_send() {
            true => Sink::Receive {
                offset: self.offset,
            },
            false => Sink::Remote {
                rkey,
                address,
                last: operation.ends(),
            },
        };
        if packet.len > 0 {
            node.place(sink, packet).unwrap();
        }
        let len = self.offset + packet.len;
        self.offset = if operation.ends() { 0 } else { len };
        let extra = if operation.invalidates() {
            node.invalidate(Rkey(immediate)).unwrap();
            Extra::Invalidate(Rkey(immediate))
        } else if operation.has_immediate() {
            Extra::Immediate(immediate)
        } else {
            Extra::None
        };
        if operation.ends() && (operation.is_send() || takes_receive) {
            let (written, solicited) = (operation.is_write(), packet.headers.solicited);
            let source = self.attributes.peer;
            node.complete_receive(
                &Delivery {
                    len,
                    written,
                    extra,
                    solicited,
                    source,
                },
                packet,
            );
        }
        (self.acknowledged, self.expected) = (self.expected, self.expected.next());
        // Habit: an ACK only when asked.
        if packet.headers.ack_request {
            self.ack(node, self.acknowledged, ACK);
        }
    }

    fn repeat(&mut self, packet: &Packet<Vec<u8>>, node: &mut Node) {
        let (psn, operation) = (packet.headers.psn, packet.headers.operation);
        if operation.is_send() || operation.is_write() {
            return self.ack(node, self.acknowledged, ACK);
        }
        let Some(resource) = self
            .resources
            .iter_mut()
            .find(|r| psn.since(r.psn) < r.packets)
        else {
            return;
        };
        let (value, from_start) = (resource.value, psn == resource.psn);
        match packet.headers.extension {
            // Habit: a repeated FLUSH gets no answer.
            Extension::Flush(..) => {}
            // Habit: once a READ is repeated from some address, nothing below it can be.
            Extension::Rdma(range) if range.address < value => {}
            Extension::Rdma(range) => {
                let end = psn.since(resource.psn) + self.attributes.mtu.packets(range.len);
                assert!(
                    end <= resource.packets,
                    "a repeated READ is longer than the first"
                );
                resource.value = range.address;
                self.read(node, psn, range, from_start);
            }
            _ => self.answer(node, packet, value),
        }
    }

    /// Habit: all responses go at once, and a READ restarted halfway begins with MIDDLE or LAST.
    fn read(&self, node: &mut Node, psn: Psn, range: Range, from_start: bool) {
        let mtu = self.attributes.mtu;
        let packets = mtu.packets(range.len);
        for number in 0..packets {
            let ack = Extension::Ack(aeth(ACK));
            let (operation, extension) = match (from_start && number == 0, number + 1 == packets) {
                (true, true) => (Operation::ReadResponseOnly, ack),
                (true, false) => (Operation::ReadResponseFirst, ack),
                (false, true) => (Operation::ReadResponseLast, ack),
                (false, false) => (Operation::ReadResponseMiddle, Extension::None),
            };
            let piece = range.part(
                mtu.span(number),
                mtu.bytes().min(range.len - mtu.span(number)),
            );
            let source = if piece.len > 0 {
                Source::Remote(piece)
            } else {
                Source::None
            };
            let headers = headers(&self.attributes, operation, psn.plus(number), extension);
            node.transmit(&headers, source).unwrap();
        }
    }

    fn answer(&self, node: &mut Node, request: &Packet<Vec<u8>>, value: u64) {
        let (operation, extension) = match request.headers.extension {
            Extension::Atomic(..) => (
                Operation::AtomicAcknowledge,
                Extension::AtomicAck(aeth(ACK), value),
            ),
            _ => (Operation::ReadResponseOnly, Extension::Ack(aeth(ACK))),
        };
        let headers = headers(&self.attributes, operation, request.headers.psn, extension);
        node.transmit(&headers, Source::None).unwrap();
    }

    fn ack(&self, node: &mut Node, psn: Psn, syndrome: Syndrome) {
        let extension = Extension::Ack(aeth(syndrome));
        let headers = headers(&self.attributes, Operation::Acknowledge, psn, extension);
        node.transmit(&headers, Source::None).unwrap();
    }
}
