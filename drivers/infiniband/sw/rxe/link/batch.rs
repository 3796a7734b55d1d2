// SPDX-License-Identifier: GPL-2.0

//! Received packets, whether they crossed the wire or came from a QP of the same device.

use super::buffer::Buffer;
use super::metadata::Metadata;
use crate::net::{Counters, Grh, Peeked, RxBatch, NO_GRH};
use core::net::Ipv6Addr;
use kernel::alloc::Flags;
use kernel::prelude::*;
use rdma::net::Interface;
use rdma::span::Target;
use roce::invariant::Exact;
use roce::wire::Service;
use roce::{Fault, Packet};

/// Fills a target with the bytes of a sender's payloads, from an offset on.
type Reader<'a> = &'a (dyn Fn(u32, Target<'_>) -> Result<(), Fault> + Sync);

/// One or more packets for one QP. Only a `Batch<'static>` can be kept for later.
pub(crate) enum Batch<'a> {
    /// The packets are in the socket buffer in which they arrived.
    Wire(RxBatch),
    /// The payloads are still in the memory of a QP of this device, which is sending them right
    /// now.
    Borrowed(&'a mut Metadata, Reader<'a>),
    /// The payloads have been copied.
    Owned(KBox<OwnedBatch>),
}

/// A copy of packets, outside any socket buffer.
pub(crate) struct OwnedBatch {
    pub(super) metadata: Metadata,
    pub(super) payloads: Buffer,
}

/// What describes the packets of a [`Batch`].
enum Described<'a> {
    ByHeaders(&'a RxBatch),
    ByMetadata(&'a Metadata),
}

impl Batch<'_> {
    /// The first good packet and the like ones that follow it, as the transport takes them.
    ///
    /// Damaged packets before it are counted and dropped. The result holds the whole batch.
    #[inline]
    pub(crate) fn first(mut self, counters: &dyn Counters) -> Option<Packet<Self>> {
        let first = self.peek(counters)?;
        Some(Packet {
            headers: first.headers,
            len: first.payload_len,
            count: first.count,
            congested: matches!(&self, Self::Wire(wire) if wire.is_congested()),
            payload: self,
        })
    }

    /// Drops `taken` packets from the batch in `packet`, and makes `packet` describe the next good
    /// ones. Returns whether there are any.
    #[inline]
    pub(crate) fn advance(packet: &mut Packet<Self>, taken: u32, counters: &dyn Counters) -> bool {
        match &mut packet.payload {
            Self::Wire(wire) => wire.advance(taken),
            Self::Borrowed(metadata, _) => metadata.advance(taken),
            Self::Owned(owned) => owned.metadata.advance(taken),
        }
        let Some(next) = packet.payload.peek(counters) else {
            return false;
        };
        packet.headers = next.headers;
        packet.len = next.payload_len;
        packet.count = next.count;
        true
    }

    /// Fills `target` with the payloads of the [first](Self::first) packets, from `offset` on.
    ///
    /// If borrowed payloads cannot be read, the failure is the sender's. The receiver gets
    /// `WOULD_BLOCK`, which leaves its state as it was.
    #[inline]
    pub(crate) fn copy_to(&self, offset: usize, target: Target<'_>) -> Result<(), Fault> {
        match self {
            Self::Wire(wire) => wire.copy_to(offset, target),
            Self::Borrowed(metadata, read) => {
                let offset = metadata.offset.plus(offset as u32);
                read(offset, target).map_err(|_| Fault::WOULD_BLOCK)?;
            }
            Self::Owned(owned) => {
                let offset = offset.plus(owned.metadata.offset as usize);
                owned.payloads.copy_to(offset, target);
            }
        }
        Ok(())
    }

    /// Copies the first packet of `packet` by itself, so that it can be kept without its batch.
    pub(crate) fn detach(packet: &Packet<Self>, flags: Flags) -> Result<Packet<Batch<'static>>> {
        let batch = &packet.payload;
        let mut payloads = Buffer::zeroed(packet.len as usize, flags)?;
        let copied = payloads.fill(|offset, target| batch.copy_to(offset, target));
        copied.map_err(|_| EAGAIN)?;
        let metadata = Metadata {
            headers: packet.headers,
            payload_len: packet.len,
            count: 1,
            offset: 0,
            source: batch.source(),
            destination: batch.destination(),
            interface: batch.interface(),
            grh: match packet.headers.service {
                Service::Ud => batch.grh(),
                _ => NO_GRH,
            },
            uncounted_len: None,
        };
        Ok(Packet {
            headers: packet.headers,
            len: packet.len,
            count: 1,
            congested: false,
            payload: Batch::Owned(KBox::new(OwnedBatch { metadata, payloads }, flags)?),
        })
    }

    /// The sender's GID.
    #[inline]
    pub(crate) fn source(&self) -> Ipv6Addr {
        match self.described() {
            Described::ByHeaders(wire) => wire.source(),
            Described::ByMetadata(metadata) => metadata.source,
        }
    }

    /// The GID or multicast group that the packets were sent to.
    #[inline]
    pub(crate) fn destination(&self) -> Ipv6Addr {
        match self.described() {
            Described::ByHeaders(wire) => wire.destination(),
            Described::ByMetadata(metadata) => metadata.destination,
        }
    }

    /// The first packet's network header, for a UD receive buffer.
    pub(crate) fn grh(&self) -> Grh {
        match self.described() {
            Described::ByHeaders(wire) => wire.grh(),
            Described::ByMetadata(metadata) => metadata.grh,
        }
    }

    /// The interface on which the packets arrived or, for loopback, that of the sender's GID.
    #[inline]
    pub(crate) fn interface(&self) -> Interface {
        match self.described() {
            Described::ByHeaders(wire) => wire.interface(),
            Described::ByMetadata(metadata) => metadata.interface,
        }
    }

    /// As [`RxBatch::is_partial`]. Packets that have left their socket buffer never count as partial.
    #[inline]
    pub(crate) fn is_partial(&self) -> bool {
        match self.described() {
            Described::ByHeaders(wire) => wire.is_partial(),
            Described::ByMetadata(_) => false,
        }
    }

    /// How many packets are left.
    #[inline]
    pub(crate) fn packets(&self) -> u32 {
        match self.described() {
            Described::ByHeaders(wire) => wire.packets() as u32,
            Described::ByMetadata(metadata) => metadata.count,
        }
    }

    /// The length of the packets that are left. It includes transport headers only in a socket
    /// buffer.
    #[inline]
    pub(crate) fn bytes(&self) -> u32 {
        match self.described() {
            Described::ByHeaders(wire) => wire.bytes_left(),
            Described::ByMetadata(metadata) => metadata.bytes_left(),
        }
    }

    /// The bytes of memory that keeping this batch takes.
    pub(super) fn cost(&self) -> u32 {
        let held = match self.described() {
            Described::ByHeaders(wire) => wire.truesize(),
            Described::ByMetadata(metadata) => {
                // The payloads of the packets that have been taken are freed only with the rest.
                let payloads = metadata.offset.plus(metadata.bytes_left()) as usize;
                payloads.plus(size_of::<OwnedBatch>())
            }
        };
        u32::try_from(held.plus(size_of::<Self>())).unwrap_or(u32::MAX)
    }

    #[inline]
    fn peek(&mut self, counters: &dyn Counters) -> Option<Peeked> {
        match self {
            Self::Wire(wire) => wire.peek(counters),
            Self::Borrowed(metadata, _) => metadata.peek(counters),
            Self::Owned(owned) => owned.metadata.peek(counters),
        }
    }

    #[inline]
    fn described(&self) -> Described<'_> {
        match self {
            Self::Wire(wire) => Described::ByHeaders(wire),
            Self::Borrowed(metadata, _) => Described::ByMetadata(metadata),
            Self::Owned(owned) => Described::ByMetadata(&owned.metadata),
        }
    }
}
