// SPDX-License-Identifier: GPL-2.0

//! Received packets, whether they crossed the wire or came from a QP of the same device.

use super::buffer::Buffer;
use crate::net::{Count, Counters, Grh, Peeked, Preview, RxBatch, NO_GRH};
use core::net::Ipv6Addr;
use kernel::alloc::Flags;
use kernel::prelude::*;
use rdma::net::Interface;
use rdma::span::Target;
use roce::invariant::Exact;
use roce::wire::{Headers, Service};
use roce::{Fault, Packet, Psn};

/// Fills a target with a payload's bytes from an offset on.
type Reader<'a> = &'a (dyn Fn(u32, Target<'_>) -> Result<(), Fault> + Sync);

/// One or more packets for one QP. Only a `Batch<'static>` can wait.
pub(crate) enum Batch<'a> {
    Wire(RxBatch),
    /// Still in the memory of a QP of this device, which is in the act of sending them.
    Borrowed(&'a mut Metadata, Reader<'a>),
    Owned(KBox<OwnedBatch>),
}

/// A copy of packets, outside any socket buffer.
pub(crate) struct OwnedBatch {
    pub(super) metadata: Metadata,
    pub(super) bytes: Buffer,
}

/// All but the payloads of `count` packets that differ only in their consecutive PSNs.
pub(crate) struct Metadata {
    pub(super) headers: Headers,
    /// The length of each payload.
    pub(super) len: u32,
    pub(super) count: u32,
    /// Where the first payload starts.
    pub(super) offset: u32,
    pub(super) source: Ipv6Addr,
    pub(super) destination: Ipv6Addr,
    pub(super) interface: Interface,
    pub(super) grh: Grh,
    /// The length of each packet from the IP header on, until their receiver has counted them.
    pub(super) uncounted_len: u32,
}

impl Metadata {
    /// As [`RxBatch::peek`].
    fn peek(&mut self, counters: &dyn Counters) -> Option<Peeked> {
        if let len @ 1.. = core::mem::take(&mut self.uncounted_len) {
            counters.count(Count::RcvdPkts, self.count.into());
            counters.count(Count::RcvdBytes, self.count.times(len).into());
        }
        if self.count == 0 {
            return None;
        }
        Some(Peeked {
            headers: self.headers,
            payload_len: self.len,
            count: self.count,
        })
    }

    fn advance(&mut self, packets: u32) {
        self.headers.psn = self.headers.psn.plus(packets);
        self.offset = self.offset.plus(packets.times(self.len));
        self.count = self.count.minus(packets);
    }
}

impl Batch<'_> {
    #[inline]
    fn peek(&mut self, counters: &dyn Counters) -> Option<Peeked> {
        match self {
            Self::Wire(wire) => wire.peek(counters),
            Self::Borrowed(metadata, _) => metadata.peek(counters),
            Self::Owned(owned) => owned.metadata.peek(counters),
        }
    }

    /// The first packet and those that are like it, after skipping and counting damaged ones.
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

    /// Moves `packet` on by `taken` packets, and says whether any are left.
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

    /// Fills `target` with the first packets' payloads from `offset` on.
    ///
    /// Whatever keeps borrowed bytes from being read is the sender's affair. To the receiver it is
    /// `WOULD_BLOCK`, the fault that leaves it as it was.
    #[inline]
    pub(crate) fn copy_to(&self, offset: usize, target: Target<'_>) -> Result<(), Fault> {
        match self {
            Self::Wire(wire) => wire.copy_to(offset, target),
            Self::Borrowed(metadata, read) => {
                read(metadata.offset.plus(offset as u32), target).map_err(|_| Fault::WOULD_BLOCK)?
            }
            Self::Owned(owned) => {
                (owned.bytes).copy_to(offset.plus(owned.metadata.offset as usize), target)
            }
        }
        Ok(())
    }

    /// A copy of the first of `packet` alone, which pins nothing else.
    pub(crate) fn detach(packet: &Packet<Self>, flags: Flags) -> Result<Packet<Batch<'static>>> {
        let (headers, len, batch) = (packet.headers, packet.len, &packet.payload);
        let mut bytes = Buffer::zeroed(len as usize, flags)?;
        (bytes.fill(|offset, target| batch.copy_to(offset, target))).map_err(|_| EAGAIN)?;
        let (source, destination) = batch.addresses();
        let metadata = Metadata {
            headers,
            len,
            count: 1,
            offset: 0,
            source,
            destination,
            interface: batch.interface(),
            grh: match headers.service {
                Service::Ud => batch.grh(),
                _ => NO_GRH,
            },
            uncounted_len: 0,
        };
        Ok(Packet {
            headers,
            len,
            count: 1,
            congested: false,
            payload: Batch::Owned(KBox::new(OwnedBatch { metadata, bytes }, flags)?),
        })
    }

    /// Asks the packets from the wire, or else the metadata.
    #[inline]
    fn ask<R>(&self, wire: impl FnOnce(&RxBatch) -> R, local: impl FnOnce(&Metadata) -> R) -> R {
        match self {
            Self::Wire(batch) => wire(batch),
            Self::Borrowed(metadata, _) => local(metadata),
            Self::Owned(owned) => local(&owned.metadata),
        }
    }

    /// The GIDs of the sender and the receiver.
    #[inline]
    pub(crate) fn addresses(&self) -> (Ipv6Addr, Ipv6Addr) {
        self.ask(
            |wire| (wire.source(), wire.destination()),
            |local| (local.source, local.destination),
        )
    }

    pub(crate) fn grh(&self) -> Grh {
        self.ask(RxBatch::grh, |local| local.grh)
    }

    /// The interface that they came by or, within one device, that of the sender's GID.
    #[inline]
    pub(crate) fn interface(&self) -> Interface {
        self.ask(RxBatch::interface, |local| local.interface)
    }

    /// See [`RxBatch::preview`].
    #[inline]
    pub(crate) fn preview(&self) -> Option<(Psn, bool)> {
        let Preview {
            first_psn,
            is_partial,
        } = self.ask(RxBatch::preview, |_| None)?;
        Some((first_psn, is_partial))
    }

    /// How many packets are left.
    #[inline]
    pub(crate) fn packets(&self) -> u32 {
        self.ask(|wire| wire.packets() as u32, |local| local.count)
    }

    /// Their length from the BTH on or, within one device, that of their payloads.
    #[inline]
    pub(crate) fn bytes(&self) -> u32 {
        self.ask(RxBatch::bytes_left, |local| local.count.times(local.len))
    }

    /// The bytes of memory that holding this takes.
    pub(super) fn cost(&self) -> u32 {
        let bytes = |local: &Metadata| local.offset.plus(local.count.times(local.len)) as usize;
        let held = self.ask(RxBatch::truesize, |local| {
            bytes(local).plus(size_of::<OwnedBatch>())
        });
        u32::try_from(held.plus(size_of::<Self>())).unwrap_or(u32::MAX)
    }
}
