// SPDX-License-Identifier: GPL-2.0

//! The C driver as a responder: it answers each packet at once and keeps none.

use crate::{
    model::{self, Opening, Placement},
    Node, Payload,
};
use roce::{
    wire::{Aeth, Credits, Extension, Nak, Operation, RnrTimer, Syndrome},
    Attributes, Packet, Psn, Range,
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
    placement: Placement,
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
            placement: Placement::default(),
            resources: VecDeque::new(),
        }
    }

    pub(super) fn receive(&mut self, packet: &Packet<Payload>, node: &mut Node) {
        if packet.headers.psn == self.expected {
            self.nak_sent = false;
            self.execute(packet, node);
        } else if packet.headers.psn.is_before(self.expected) {
            self.repeat(packet, node);
        } else if !self.nak_sent {
            // Habit: one NAK, and then silence until the missing packet comes.
            self.nak_sent = true;
            self.ack(node, self.expected, Syndrome::Nak(Nak::Sequence));
        }
    }

    fn execute(&mut self, packet: &Packet<Payload>, node: &mut Node) {
        let psn = self.expected;
        let resource = match packet.headers.extension {
            Extension::Rdma(range) if packet.headers.operation == Operation::ReadRequest => {
                self.read(node, psn, range, Opening::First);
                Resource {
                    psn,
                    packets: self.attributes.mtu.packets(range.len),
                    value: range.address,
                }
            }
            Extension::Atomic(..) | Extension::AtomicWrite(..) | Extension::Flush(..) => {
                let value = model::execute(node, &packet.headers);
                self.acknowledged = psn;
                self.answer(node, packet, value);
                Resource {
                    psn,
                    packets: 1,
                    value,
                }
            }
            _ => {
                self.place(packet, node);
                return;
            }
        };
        self.expected = psn.plus(resource.packets);
        self.resources.push_front(resource);
        self.resources
            .truncate(self.attributes.max_dest_rd_atomic.into());
    }

    fn place(&mut self, packet: &Packet<Payload>, node: &mut Node) {
        if !self.placement.place(&self.attributes, packet, node) {
            let timer = RnrTimer::new(self.attributes.min_rnr_timer);
            self.ack(node, self.expected, Syndrome::RnrNak(timer));
            return;
        }
        self.acknowledged = self.expected;
        self.expected = self.expected.next();
        // Habit: an ACK only when asked.
        if packet.headers.ack_request {
            self.ack(node, self.acknowledged, ACK);
        }
    }

    /// Answers a duplicate request.
    fn repeat(&mut self, packet: &Packet<Payload>, node: &mut Node) {
        let psn = packet.headers.psn;
        let operation = packet.headers.operation;
        if operation.is_send() || operation.is_write() {
            self.ack(node, self.acknowledged, ACK);
            return;
        }
        let is_original = |resource: &&mut Resource| psn.since(resource.psn) < resource.packets;
        let Some(resource) = self.resources.iter_mut().find(is_original) else {
            return;
        };
        let value = resource.value;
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
                // Habit: a READ that is restarted halfway begins with MIDDLE or LAST.
                let opening = if psn == resource.psn {
                    Opening::First
                } else {
                    Opening::Middle
                };
                self.read(node, psn, range, opening);
            }
            _ => self.answer(node, packet, value),
        }
    }

    /// Habit: all the responses to a READ go at once.
    fn read(&self, node: &mut Node, psn: Psn, range: Range, opening: Opening) {
        model::answer_read(&self.attributes, node, psn, range, aeth(ACK), opening);
    }

    fn answer(&self, node: &mut Node, request: &Packet<Payload>, value: u64) {
        model::answer(&self.attributes, node, &request.headers, aeth(ACK), value);
    }

    fn ack(&self, node: &mut Node, psn: Psn, syndrome: Syndrome) {
        model::acknowledge(&self.attributes, node, psn, aeth(syndrome));
    }
}
