// SPDX-License-Identifier: GPL-2.0

//! Packets between QPs of one device.
//!
//! They pass the same checks in the receiver as any other packets, but have no ICRC. As on the
//! wire, a payload is read while its packet is sent, and never later. If the receiver can take it
//! at once, it is copied straight from region to region. Otherwise a copy waits in the receiver's
//! inbox.

use super::batch::{Batch, OwnedBatch};
use super::buffer::Buffer;
use super::metadata::Metadata;
use super::{Destination, QpLink};
use crate::counters::{Count, QpCounters};
use crate::memory::{Gather, Residency};
use crate::net::{self, TxPackets, NO_GRH};
use core::num::NonZeroU32;
use kernel::prelude::*;
use rdma::span::Target;
use roce::invariant::Exact;
use roce::wire::{padding, ICRC_LEN, MAX_HEADERS_LEN};
use roce::{Fault, Unsent};

/// How a running QP reaches the other QPs of its device.
pub(crate) trait LocalQps {
    /// Lets QP `qpn` take as much of `batch` as it can without waiting. Returns whether it took
    /// all.
    fn try_receive(&mut self, qpn: u32, batch: Batch<'_>) -> bool;
    /// Puts `batch` in the inbox of QP `qpn`, and sees that the QP runs.
    fn enqueue(&mut self, qpn: u32, batch: Batch<'static>);
    /// Fails QP `qpn`, whose completion queue has overrun.
    fn cq_overran(&mut self, qpn: u32);
}

/// Why payloads could not be copied for the receiver's inbox.
enum CopyError {
    /// Memory is short even for a task that may sleep, so the packets are dropped.
    NoMemory,
    /// The payloads cannot be read, or the sender must try again from a task that may sleep.
    Fault(Fault),
}

/// What the receiver would learn from the headers of `packets`, if `link` sent them to `to` by
/// wire.
#[inline]
pub(super) fn describe(link: &QpLink, to: &Destination, packets: TxPackets<'_>) -> Metadata {
    let payload_len = packets.payload_len;
    let headers_len = packets
        .headers
        .encode(payload_len, &mut [0; MAX_HEADERS_LEN]);
    let padded_len = payload_len.plus(padding(payload_len)) as usize;
    let udp_payload_len = padded_len.plus(headers_len.plus(ICRC_LEN));
    let ip_len = udp_payload_len.plus(to.path.headers_len()) as u32;
    Metadata {
        headers: *packets.headers,
        payload_len,
        count: packets.count,
        offset: 0,
        source: to.vector.source,
        destination: to.vector.destination,
        interface: to.path.interface(),
        grh: if link.is_datagram() {
            to.path.grh(udp_payload_len)
        } else {
            NO_GRH
        },
        uncounted_len: NonZeroU32::new(ip_len),
    }
}

/// Passes the packets of `metadata` and `payload` to their destination QP, or to its inbox.
pub(super) fn transmit(
    mut metadata: Metadata,
    mut payload: Gather<'_>,
    local_qps: &mut dyn LocalQps,
    counters: &QpCounters<'_>,
) -> Result<(), Unsent> {
    // The receiver must not act on a packet that could not have been sent.
    let checked = payload.check(metadata.bytes_left());
    let residency = checked.map_err(|fault| Unsent { sent: 0, fault })?;
    let is_paged = residency == Residency::OnDemand;

    let qpn = metadata.headers.destination.get();
    let all = metadata.count;
    let ip_len = metadata.uncounted_len.map_or(0, NonZeroU32::get);
    let count_sent = |packets: u32| {
        counters.add(net::Count::SentPkts, packets.into());
        counters.add(net::Count::SentBytes, packets.times(ip_len).into());
    };

    // The receiver may not sleep, so it cannot read memory that is paged on demand.
    let read = |offset, target: Target<'_>| payload.read_nested(offset, target);
    if !is_paged && local_qps.try_receive(qpn, Batch::Borrowed(&mut metadata, &read)) {
        count_sent(all);
        return Ok(());
    }

    let left = metadata.count;
    let taken = all.minus(left);
    match copy_rest(metadata, &mut payload) {
        Ok(batch) => {
            local_qps.enqueue(qpn, batch);
            count_sent(all);
            Ok(())
        }
        Err(CopyError::NoMemory) => {
            count_sent(taken);
            counters.add(net::Count::SendErr, left.into());
            counters.add(net::Count::SendNoMemory, left.into());
            Ok(())
        }
        Err(CopyError::Fault(fault)) => {
            count_sent(taken);
            // Pinned memory passed the check above, so its key has been revoked since.
            if !is_paged && !fault.would_block() {
                counters.add(Count::Revoked, left.into());
            }
            Err(Unsent { sent: taken, fault })
        }
    }
}

/// Copies the packets that `metadata` has left into a batch that can wait.
fn copy_rest(
    mut metadata: Metadata,
    payload: &mut Gather<'_>,
) -> Result<Batch<'static>, CopyError> {
    let no_memory = if payload.may_sleep() {
        CopyError::NoMemory
    } else {
        CopyError::Fault(Fault::WOULD_BLOCK)
    };
    let start = metadata.offset;
    let len = metadata.bytes_left();
    metadata.offset = 0;

    let flags = payload.allocation_flags() | __GFP_NOWARN;
    let Ok(payloads) = Buffer::zeroed(len as usize, flags) else {
        return Err(no_memory);
    };
    let Ok(mut owned) = KBox::new(OwnedBatch { metadata, payloads }, flags) else {
        return Err(no_memory);
    };
    let mut copied = 0;
    let result = payload.read(start, len, |piece| {
        owned.payloads.copy_from(copied, piece);
        copied = copied.plus(piece.len());
    });
    result.map_err(CopyError::Fault)?;
    Ok(Batch::Owned(owned))
}
