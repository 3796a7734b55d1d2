// SPDX-License-Identifier: GPL-2.0

//! Sending.

use super::QpHost;
use crate::link::AddressHandle;
use crate::memory::Origin;
use crate::net::TxPackets;
use crate::queues::QpQueues;
use kernel::sync::Arc;
use roce::invariant::OrWarn;
use roce::wire::Headers;
use roce::{Fault, Link, Source, Unsent};

/// Where the payload of `source` starts.
#[inline(always)]
pub(crate) fn origin(queues: &QpQueues, source: Source) -> Origin<'_> {
    match source {
        Source::None => Origin::Inline(&[]),
        Source::Remote(first) => Origin::Remote(first),
        Source::Request { index, offset, .. } => {
            let buffers = queues.send_buffers(index);
            Origin::of(queues.sends.data(index), buffers, offset)
        }
    }
}

impl QpHost<'_> {
    /// Where `source` goes, if it is a datagram.
    #[inline(always)]
    pub(crate) fn address_handle(
        &self,
        source: Source,
    ) -> Result<Option<Arc<AddressHandle>>, Fault> {
        match source {
            Source::Request { index, .. } if self.link.is_datagram() => {
                let operand = self.resources.queues.sends.operand(index);
                let pd = self.resources.memory.pd();
                self.link.address_handle(self.device, pd, operand).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// As [`Link::transmit`], to `handle` or else to the QP's peer.
    #[inline(always)]
    pub(crate) fn transmit_to(
        &mut self,
        handle: Option<&AddressHandle>,
        headers: &Headers,
        source: Source,
        count: u32,
    ) -> Result<(), Unsent> {
        let named = handle.map(|handle| &handle.destination);
        let Some(destination) = named.or(self.link.peer.as_ref()).or_warn() else {
            return Ok(());
        };
        let packets = TxPackets {
            headers,
            payload_len: source.payload_len(),
            count,
        };
        self.trace_sent(packets);
        let origin = origin(&self.resources.queues, source);
        let payload = self.resources.memory.gather(origin);
        let local_qps = &mut *self.step.local_qps;
        self.transmitter
            .transmit(destination, packets, payload, local_qps)
    }
}

impl Link for QpHost<'_> {
    fn transmit(&mut self, headers: &Headers, source: Source, count: u32) -> Result<(), Unsent> {
        match self.address_handle(source) {
            Ok(handle) => self.transmit_to(handle.as_deref(), headers, source, count),
            Err(fault) => Err(Unsent { sent: 0, fault }),
        }
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        self.transmitter.has_room()
    }

    fn recheck_neighbour(&mut self) {
        if let Some(peer) = self.link.peer.as_ref().filter(|peer| !peer.is_loopback) {
            peer.path.stalled(self.link.qpn.get());
        }
    }

    #[inline]
    fn confirm_neighbour(&mut self) {
        if let Some(peer) = &self.link.peer {
            peer.path.confirm();
        }
    }
}
