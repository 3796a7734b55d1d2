// SPDX-License-Identifier: GPL-2.0

//! Taking work requests, and completing them.

use super::QpHost;
use crate::abi::completion::Completion;
use crate::counters::Count;
use crate::link::Batch;
use crate::queues::CqEntry;
use crate::trace;
use rdma::verbs::cq::Sender;
use roce::{Fault, Packet, Queues, Received, Request, SendSlot, Status};

impl QpHost<'_> {
    /// Whether request `index` has been posted, and this step may take it.
    #[inline]
    pub(crate) fn can_fetch(&self, index: u32) -> bool {
        let sends = &self.resources.queues.sends;
        let producer = self.producer.unwrap_or_else(|| sends.ring.producer());
        sends.can_fetch(index, producer)
    }

    /// Out of line, as most looks at the send queue find nothing.
    #[inline(never)]
    pub(crate) fn take_request(&mut self, index: u32) -> Result<Request, Fault> {
        let sends = &mut self.resources.queues.sends;
        let request = sends.fetch(index)?;
        let qpn = self.link.qpn.get();
        trace::request(&self.device.handle, qpn, &request, || sends.id(index));
        self.traffic.posted(request.len, sends.is_signaled(index));
        Ok(request)
    }

    /// The VLAN of the GID that a datagram came to. Only kernel consumers' completions have one.
    fn vlan_id(&self, datagram: &Batch<'_>) -> Option<u16> {
        let is_kernel = self.step.inbox.context.is_none();
        let port = self.device.port().ok().filter(|_| is_kernel)?;
        port.vlan_id(datagram.interface(), datagram.destination())
    }

    #[inline]
    fn push_receive(&mut self, entry: &CqEntry) {
        trace::completion(&self.device.handle, &entry.completion);
        if self.resources.queues.complete_receive(entry).is_err() {
            self.counters.add(Count::CqOverrun, 1);
        }
    }
}

impl<'a> Queues for QpHost<'a> {
    #[inline]
    fn fetch(&mut self, index: u32) -> Option<Result<Request, Fault>> {
        if !self.can_fetch(index) {
            return None;
        }
        Some(self.take_request(index))
    }

    #[inline]
    fn slot(&mut self, index: u32) -> Option<&mut SendSlot> {
        self.resources.queues.sends.slot(index)
    }

    fn complete_send(&mut self, _oldest: u32, status: Status) {
        let sends = &mut self.resources.queues.sends;
        let Some(retired) = sends.retire(self.link.qpn, status) else {
            return;
        };
        trace::completion(&self.device.handle, &retired.completion);
        if self.resources.queues.complete_send(retired).is_err() {
            self.counters.add(Count::CqOverrun, 1);
        }
    }

    fn take_receive(&mut self) -> Option<Result<u32, Fault>> {
        self.resources.queues.take_receive()
    }

    #[inline]
    fn posted_receives(&mut self) -> u32 {
        self.resources.queues.receives.posted()
    }

    fn complete_receive(&mut self, received: &Received, last: &Packet<Batch<'a>>) {
        let sender = self.link.is_datagram().then(|| Sender {
            qpn: received.source.get(),
            is_ipv4: last.payload.source().to_ipv4_mapped().is_some(),
            vlan: self.vlan_id(&last.payload),
        });
        let id = self.resources.queues.receive_id();
        let completion = Completion::received(id, self.link.qpn, received);
        self.resources.clocks.received = self.step.now;
        self.push_receive(&CqEntry {
            completion,
            sender,
            solicited: received.solicited,
        });
    }

    fn fail_receive(&mut self, status: Status) {
        let id = self.resources.queues.receive_id();
        let completion = Completion::failed_receive(id, self.link.qpn, status);
        self.resources.clocks.received = self.step.now;
        self.push_receive(&CqEntry::new(completion));
    }
}
