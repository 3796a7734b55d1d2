// SPDX-License-Identifier: GPL-2.0

//! How a QP's packets travel: over the wire, or by loopback to a QP of the same device.
//!
//! Both links carry the same batches of packets under the same transport.

mod batch;
mod buffer;
mod destination;
mod inbox;
mod loopback;
mod metadata;
mod multicast;
mod reorder;
mod transmitter;

pub(crate) use batch::Batch;
pub(crate) use destination::{AddressHandle, Destination};
pub(crate) use inbox::{Backlog, Inbox};
pub(crate) use loopback::LocalQps;
pub(crate) use multicast::Groups;
pub(crate) use reorder::ReorderBuffer;
pub(crate) use transmitter::Transmitter;

use crate::abi::send::Operand;
use crate::device::Device;
use crate::memory::PdId;
use kernel::sync::{Arc, SetOnce};
use rdma::net::{NamespaceId, SendBuffer};
use rdma::sync::IdTable;
use roce::{Fault, QpType, Qpn, Reason};
use rxe_common::event::{self, Transport};

/// Who a QP is to the network, and whom it talks to.
pub(crate) struct QpLink {
    pub(crate) qpn: Qpn,
    pub(crate) qp_type: QpType,
    /// The other end of a connection.
    pub(crate) peer: Option<Destination>,
    /// The namespace of the process that made the QP. A kernel consumer has none, and serves all.
    namespace: Option<NamespaceId>,
    /// The device's address handles, by number.
    handles: Arc<IdTable<AddressHandle>>,
    /// Limits the QP's packets in this host's queues. It is made when it is first needed.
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

    /// Whether the QP may receive packets with the addresses and the namespace of `batch`.
    #[inline]
    pub(crate) fn accepts(&self, batch: &Batch<'_>, device: &Device) -> bool {
        if let Some(peer) = &self.peer {
            // Another namespace may have the same two addresses.
            return batch.source() == peer.vector.destination
                && batch.destination() == peer.vector.source
                && peer.path.shares_namespace_with(batch.interface());
        }
        match (self.namespace, device.port()) {
            (Some(namespace), Ok(port)) => port.delivers_to(namespace, batch.interface()),
            _ => true,
        }
    }

    /// The address handle that a datagram's `operand` names. It must belong to the QP's domain
    /// `pd`.
    pub(crate) fn address_handle(
        &self,
        device: &Device,
        pd: PdId,
        operand: Operand,
    ) -> Result<Arc<AddressHandle>, Fault> {
        let bad_handle = |number| Fault::new(Reason::AddressHandle, number);
        match operand {
            Operand::AddressHandle(number) => match self.handles.get(number) {
                Some(handle) if handle.pd == pd => Ok(handle),
                _ => Err(bad_handle(number)),
            },
            Operand::Vector(vector) => {
                AddressHandle::from_vector(device, pd, &vector).map_err(|_| bad_handle(0))
            }
            _ => Err(bad_handle(0)),
        }
    }

    /// The QP's send buffer, which the first call makes. It is `None` while there is no memory.
    #[inline]
    fn send_buffer(&self) -> Option<&SendBuffer> {
        if let Some(buffer) = self.send_buffer.as_ref() {
            return Some(buffer);
        }
        self.send_buffer.populate(SendBuffer::new()?);
        self.send_buffer.as_ref()
    }
}
