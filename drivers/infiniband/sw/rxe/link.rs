// SPDX-License-Identifier: GPL-2.0

//! How a QP's packets travel: over the wire, or by loopback to a QP of the same device.
//!
//! Both links carry the same batches of packets under the same transport.

mod batch;
mod buffer;
mod destination;
mod inbox;
mod loopback;
mod multicast;
mod reorder;
mod wire;

pub(crate) use batch::Batch;
pub(crate) use destination::{AddressHandle, Destination};
pub(crate) use inbox::{Backlog, Inbox};
pub(crate) use loopback::LocalQps;
pub(crate) use multicast::Groups;
pub(crate) use reorder::ReorderBuffer;

use crate::abi::send::Operand;
use crate::counters::QpCounters;
use crate::device::Device;
use crate::memory::{Gather, PdId};
use crate::net::{GsoBatch, TxError};
use kernel::sync::{Arc, SetOnce};
use rdma::net::{NamespaceId, SendBuffer};
use rdma::sync::IdTable;
use roce::wire::Headers;
use roce::{Fault, QpType, Qpn, Reason, Unsent};
use rxe_common::event::{self, Transport};

/// A QP's end of its links.
pub(crate) struct QpLink {
    pub(crate) qpn: Qpn,
    pub(crate) qp_type: QpType,
    /// The other end of a connection.
    pub(crate) peer: Option<Destination>,
    /// That of the process which made the QP. A kernel consumer may serve all namespaces.
    namespace: Option<NamespaceId>,
    handles: Arc<IdTable<AddressHandle>>,
    /// Made for the first packet that no window holds back.
    send_buffer: SetOnce<SendBuffer>,
}

impl QpLink {
    pub(crate) fn new(
        qpn: Qpn,
        qp_type: QpType,
        namespace: Option<NamespaceId>,
        handles: Arc<IdTable<AddressHandle>>,
    ) -> Self {
        Self {
            qpn,
            qp_type,
            peer: None,
            namespace,
            handles,
            send_buffer: SetOnce::new(),
        }
    }

    #[inline]
    pub(crate) fn is_datagram(&self) -> bool {
        matches!(self.qp_type, QpType::Ud | QpType::Gsi)
    }

    /// The QP, as events name it.
    pub(crate) fn name(&self) -> event::Qp {
        let transport = match self.qp_type {
            QpType::Rc => Transport::Rc,
            QpType::Uc => Transport::Uc,
            QpType::Ud => Transport::Ud,
            QpType::Gsi => Transport::Gsi,
        };
        event::Qp {
            transport,
            number: self.qpn.get(),
        }
    }

    /// Whether the QP may have packets with the addresses and the namespace of `batch`.
    #[inline]
    pub(crate) fn accepts(&self, batch: &Batch<'_>, device: &Device) -> bool {
        if let Some(peer) = &self.peer {
            // Another namespace may have the same two addresses.
            return batch.addresses() == (peer.vector.destination, peer.vector.source)
                && peer.path.shares_namespace_with(batch.interface());
        }
        match (self.namespace, device.port()) {
            (Some(namespace), Ok(port)) => port.delivers_to(namespace, batch.interface()),
            _ => true,
        }
    }

    /// Where a datagram with `operand` goes, from a QP of `pd`.
    pub(crate) fn address_handle(
        &self,
        device: &Device,
        pd: PdId,
        operand: Operand,
    ) -> Result<Arc<AddressHandle>, Fault> {
        let (handle, number) = match operand {
            Operand::AddressHandle(number) => (self.handles.get(number), number),
            Operand::Vector(vector) => (AddressHandle::unnumbered(device, pd, &vector).ok(), 0),
            _ => (None, 0),
        };
        (handle.filter(|handle| handle.pd == pd)).ok_or(Fault::new(Reason::AddressHandle, number))
    }
}

/// Sends the packets of one step. Those for the wire have left only after [`Self::flush`].
pub(crate) struct Transmitter<'a> {
    link: &'a QpLink,
    counters: &'a QpCounters<'a>,
    wire: GsoBatch<'a>,
}

impl<'a> Transmitter<'a> {
    #[inline]
    pub(crate) fn new(link: &'a QpLink, counters: &'a QpCounters<'a>, may_sleep: bool) -> Self {
        Self {
            link,
            counters,
            wire: GsoBatch::new(counters, may_sleep),
        }
    }

    /// Sends `count` packets with `headers`, consecutive PSNs and `len` bytes of `payload` each.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        to: &Destination,
        headers: &Headers,
        (len, count): (u32, u32),
        payload: Gather<'_>,
        local_qps: &mut dyn LocalQps,
    ) -> Result<(), Unsent> {
        match to.is_loopback {
            true => self.loop_back(to, headers, (len, count), payload, local_qps),
            false => self.put_on_wire(to, headers, (len, count), payload),
        }
    }

    /// Sends one packet that fails its receiver's check of the ICRC.
    #[cold]
    pub(crate) fn transmit_corrupt(&mut self, to: &Destination, headers: &Headers, payload: &[u8]) {
        if to.is_loopback {
            // Loopback has no ICRC, so this is all that the receiver would do.
            return self.counters.add(crate::net::Count::RcvdBadIcrc, 1);
        }
        let port = (to.vector).udp_source_port(self.link.qpn.get(), headers.destination.get());
        self.wire.push_corrupt(&to.path, port, headers, payload);
    }

    /// Whether this host's queues have room for another burst.
    #[inline]
    pub(crate) fn has_room(&mut self) -> bool {
        let link = self.link;
        // All users and namespaces share the GSI QP, so no one queue may hold it up.
        if link.qp_type == QpType::Gsi || link.peer.as_ref().is_some_and(|peer| peer.is_loopback) {
            return true;
        }
        let create = || {
            link.send_buffer.populate(SendBuffer::new()?);
            link.send_buffer.as_ref()
        };
        // Without memory for the buffer, these packets go uncounted.
        (link.send_buffer.as_ref().or_else(create)).is_none_or(|buffer| {
            self.wire.charge_to(buffer);
            buffer.has_room()
        })
    }

    #[inline]
    pub(crate) fn flush(&mut self) -> Result<(), TxError> {
        self.wire.flush()
    }
}
