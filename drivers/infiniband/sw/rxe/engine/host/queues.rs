// SPDX-License-Identifier: GPL-2.0

//! Taking work requests, and completing them.

use super::QpHost;
use crate::abi::completion::Completion;
use crate::counters::Count;
use crate::link::Batch;
use crate::trace;
use rdma::verbs::cq::Sender;
use roce::{Fault, Packet, Queues, Received, Request, SendSlot, Status};

impl QpHost<'_> {
    /// Out of line, as most looks at the send queue find nothing.
    #[inline(never)]
    pub(super) fn take_request(&mut self, index: u32) -> Result<Request, Fault> {
        let sends = &mut self.resources.queues.sends;
        let request = sends.fetch(index)?;
        trace::request(&self.device.handle, self.link.qpn.get(), &request, || {
            sends.id(index)
        });
        self.traffic.posted(request.len, sends.is_signaled(index));
        (self.strictly(|it| it.fetched(index, &request))).transpose()?;
        Ok(request)
    }

    #[inline]
    fn trace(&self, completion: &Completion) {
        let (device, qpn) = (&self.device.handle, completion.qp.get());
        let status = completion.status as u32;
        trace::completion(
            device,
            qpn,
            completion.opcode,
            status,
            completion.len,
            completion.id,
        );
    }

    /// The VLAN of the GID that a datagram came to. Only kernel consumers' completions have one.
    fn vlan_id(&self, datagram: &Batch<'_>) -> Option<u16> {
        let is_kernel = self.step.inbox.context.is_none();
        let port = self.device.port().ok().filter(|_| is_kernel)?;
        port.vlan_id(datagram.interface(), datagram.addresses().1)
    }

    #[inline]
    fn push_receive(&mut self, completion: Completion, sender: Option<Sender>, solicited: bool) {
        self.strictly(|it| it.completing_receive(completion.status));
        self.trace(&completion);
        if !(self.resources.queues).complete_receive(completion, sender, solicited) {
            self.counters.add(Count::CqOverrun, 1);
        }
    }
}

impl<'a> Queues for QpHost<'a> {
    #[inline]
    fn fetch(&mut self, index: u32) -> Option<Result<Request, Fault>> {
        let sends = &self.resources.queues.sends;
        let producer = self.producer.unwrap_or_else(|| sends.ring.producer());
        let is_ready = sends.can_fetch(index, producer)
            && self.strictly(|it| it.may_fetch(index)).unwrap_or(true);
        match is_ready {
            true if self.is_injecting() => self.fetch_injecting(index),
            _ => is_ready.then(|| self.take_request(index)),
        }
    }

    #[inline]
    fn slot(&mut self, index: u32) -> Option<&mut SendSlot> {
        self.resources.queues.sends.slot(index)
    }

    fn complete_send(&mut self, oldest: u32, mut status: Status) {
        if let Some(injection) = &mut self.resources.injection {
            status = injection.complete_send(oldest, status);
        }
        self.strictly(|it| it.completing_send(oldest, status));
        let sends = &mut self.resources.queues.sends;
        let Some((completion, is_wanted)) = sends.complete(self.link.qpn, status) else {
            return;
        };
        self.trace(&completion);
        if !self.resources.queues.complete_send(completion, is_wanted) {
            self.counters.add(Count::CqOverrun, 1);
        }
    }

    fn take_receive(&mut self) -> Option<Result<u32, Fault>> {
        match (
            self.resources.queues.take_receive(),
            &self.resources.injection,
        ) {
            (Some(Ok(len)), Some(injection)) => Some(injection.take_receive(len)),
            (receive, _) => receive,
        }
    }

    #[inline]
    fn posted_receives(&mut self) -> u32 {
        self.resources.queues.receives.posted()
    }

    fn complete_receive(&mut self, received: &Received, last: &Packet<Batch<'a>>) {
        if let Some(injection) = &self.resources.injection {
            injection.complete_receive(received.len);
        }
        let sender = self.link.is_datagram().then(|| Sender {
            qpn: received.source.get(),
            is_ipv4: last.payload.addresses().0.to_ipv4_mapped().is_some(),
            vlan: self.vlan_id(&last.payload),
        });
        let id = self.resources.queues.receive_id();
        let completion = Completion::received(id, self.link.qpn, received);
        self.resources.clocks.received = self.step.now;
        self.push_receive(completion, sender, received.solicited);
    }

    fn fail_receive(&mut self, status: Status) {
        let id = self.resources.queues.receive_id();
        let completion = Completion::failed_receive(id, self.link.qpn, status);
        self.resources.clocks.received = self.step.now;
        self.push_receive(completion, None, false);
    }
}
