// SPDX-License-Identifier: GPL-2.0

//! An adapter as a responder: it keeps no out-of-order packet, and repeats a READ only to its end.

use crate::{
    model::{self, Opening, Placement},
    Node, Payload,
};
use roce::{
    wire::{Aeth, Credits, Extension, Headers, Nak, Operation, RnrTimer, Syndrome},
    Attributes, Count, Observer, Packet, Psn, Queues, Range,
};
use std::collections::VecDeque;

/// A request that has a response of its own.
struct Resource {
    request: Headers,
    packets: u32,
    msn: u32,
    /// What an atomic operation found.
    value: u64,
}

pub(super) struct Responder {
    attributes: Attributes,
    expected: Psn,
    msn: u32,
    nak_sent: bool,
    placement: Placement,
    resources: VecDeque<Resource>,
}

/// What `request` asks for, if it is a READ.
fn read_range(request: &Headers) -> Option<Range> {
    match (request.operation, request.extension) {
        (Operation::ReadRequest, Extension::Rdma(range)) => Some(range),
        _ => None,
    }
}

/// The AETH of an ACK, with the credits that `node` has.
fn accepted(node: &mut Node, msn: u32) -> Aeth {
    let syndrome = Syndrome::Ack(Credits::at_most(node.posted_receives()));
    Aeth { syndrome, msn }
}

impl Resource {
    fn answer(&self, attributes: &Attributes, node: &mut Node) {
        let request = &self.request;
        let aeth = accepted(node, self.msn);
        match read_range(request) {
            Some(range) => {
                model::answer_read(attributes, node, request.psn, range, aeth, Opening::First);
            }
            None => model::answer(attributes, node, request, aeth, self.value),
        }
    }
}

impl Responder {
    pub(super) fn new(attributes: Attributes, expected: Psn) -> Self {
        Self {
            attributes,
            expected,
            msn: 0,
            nak_sent: false,
            placement: Placement::default(),
            resources: VecDeque::new(),
        }
    }

    pub(super) fn receive(&mut self, packet: &Packet<Payload>, node: &mut Node) {
        let request = &packet.headers;
        let is_send_or_write = request.operation.is_send() || request.operation.is_write();
        if request.psn == self.expected {
            self.nak_sent = false;
            if is_send_or_write {
                self.place(packet, node);
            } else {
                self.execute(request, node);
            }
        } else if request.psn.is_before(self.expected) {
            if is_send_or_write {
                self.acknowledge(request, node);
            } else {
                self.repeat(request, node);
            }
        } else if !self.nak_sent {
            self.refuse(Syndrome::Nak(Nak::Sequence), node);
        }
    }

    fn place(&mut self, packet: &Packet<Payload>, node: &mut Node) {
        if !self.placement.place(&self.attributes, packet, node) {
            let timer = RnrTimer::new(self.attributes.min_rnr_timer);
            self.refuse(Syndrome::RnrNak(timer), node);
            return;
        }
        self.expected = self.expected.next();
        self.msn += u32::from(packet.headers.operation.ends());
        self.acknowledge(&packet.headers, node);
    }

    fn execute(&mut self, request: &Headers, node: &mut Node) {
        let mut packets = 1;
        let mut value = 0;
        match read_range(request) {
            Some(range) => packets = self.attributes.mtu.packets(range.len),
            None => value = model::execute(node, request),
        }
        self.expected = self.expected.plus(packets);
        self.msn += 1;
        let resource = Resource {
            request: *request,
            packets,
            msn: self.msn,
            value,
        };
        resource.answer(&self.attributes, node);
        self.resources.push_front(resource);
        self.resources
            .truncate(self.attributes.max_dest_rd_atomic.into());
    }

    /// Answers the duplicate of a request that has a response of its own.
    fn repeat(&mut self, request: &Headers, node: &mut Node) {
        let is_original =
            |resource: &&mut Resource| request.psn.since(resource.request.psn) < resource.packets;
        let Some(resource) = self.resources.iter_mut().find(is_original) else {
            node.count(Count::StaleRequest);
            return;
        };
        assert_eq!(request.operation, resource.request.operation);
        if let (Some(part), Some(whole)) = (read_range(request), read_range(&resource.request)) {
            let skipped = request.psn.since(resource.request.psn);
            let offset = self.attributes.mtu.span(skipped);
            // Habit: a repeated READ is ignored unless it runs to the original's end.
            if part != whole.part(offset, whole.len - offset) {
                node.count(Count::StaleRequest);
                return;
            }
            // Habit: it replaces the original, so nothing before it can be asked for again.
            resource.request = *request;
            resource.packets -= skipped;
        }
        resource.answer(&self.attributes, node);
    }

    /// Habit: an ACK only when asked, even for a duplicate, and for the latest PSN of any kind.
    fn acknowledge(&self, request: &Headers, node: &mut Node) {
        if request.ack_request {
            let aeth = accepted(node, self.msn);
            model::acknowledge(&self.attributes, node, self.expected.previous(), aeth);
        }
    }

    /// Habit: after a NAK of either kind, no other until the expected packet comes.
    fn refuse(&mut self, syndrome: Syndrome, node: &mut Node) {
        let msn = self.msn;
        self.nak_sent = true;
        model::acknowledge(
            &self.attributes,
            node,
            self.expected,
            Aeth { syndrome, msn },
        );
    }
}
