// SPDX-License-Identifier: GPL-2.0

//! Sending: packets of one length and path cross the network stack together.

use super::count::{Count, Counters};
use super::error::{DropReason, PathError, TxError, NO_MEMORY, QUEUE_FULL};
use super::fallback::RcPsn;
use super::ip::icrc_prefix;
use super::path::Path;
use super::peer::Peer;
use super::softirqs::DeferredSoftirqs;
use core::mem::take;
use kernel::prelude::*;
use kernel::sync::{rcu, Arc};
use rdma::net::{IpUdpHeader, Outgoing, Route, SendBuffer};
use rdma::span::{Source, Target};
use rdma::sync::AccessOnce;
use roce::icrc::{self, Prefix};
use roce::invariant::{Exact, OrWarn};
use roce::wire::{padding, Headers, Operation, ACK_REQUEST, BTH_LEN, ICRC_LEN, MAX_HEADERS_LEN};
use roce::{Psn, PsnSpace};

/// Takes the payload of one packet.
pub(crate) struct PayloadWriter<'a> {
    room: Target<'a>,
    filled: usize,
}

impl PayloadWriter<'_> {
    /// Copies `source` to the end of the payload, as far as there is room.
    #[inline]
    pub(crate) fn append(&mut self, source: Source<'_>) {
        let copied = self.room.slice(self.filled, usize::MAX).copy_from(source);
        self.filled = self.filled.plus(copied);
    }
}

/// The next of some packets that differ only in their PSNs and payloads.
#[derive(Clone, Copy)]
struct Packet<'a> {
    path: &'a Path,
    source_port: u16,
    /// Its IP id, should it start a batch.
    id: u16,
    headers: &'a [u8],
    /// What shares the last word of the BTH with the PSN.
    flags: u32,
    psn: Psn,
    /// Set if the path's [fallback](super::fallback) is to hear of it.
    space: Option<PsnSpace>,
    payload_len: usize,
    /// From the BTH to the ICRC.
    len: usize,
}

impl<'a> Packet<'a> {
    #[inline]
    fn new(
        (path, source_port): (&'a Path, u16),
        headers: &Headers,
        payload_len: u32,
        buffer: &'a mut [u8; MAX_HEADERS_LEN],
    ) -> Self {
        let headers_len = headers.encode(payload_len, buffer);
        let padded = payload_len.plus(padding(payload_len)) as usize;
        Self {
            path,
            source_port,
            id: path.next_id.read_once() as u16,
            headers: buffer.get(..headers_len).or_warn().unwrap_or_default(),
            flags: if headers.ack_request { ACK_REQUEST } else { 0 },
            psn: headers.psn,
            space: RcPsn::space_of(headers),
            payload_len: payload_len as usize,
            len: padded.plus(headers_len.plus(ICRC_LEN)),
        }
    }

    #[inline]
    fn rc_psn(&self) -> Option<RcPsn> {
        let psn = self.psn;
        self.space.map(|space| RcPsn { psn, space })
    }

    #[inline]
    fn advance(&mut self, count: u32) {
        self.id = self.id.wrapping_add(count as u16);
        self.psn = self.psn.plus(count);
    }

    /// Makes `bytes` the packet that comes `place` after this one, all but its ICRC. Whatever
    /// `fill` leaves becomes zeros: nothing of an older packet may leak.
    #[inline]
    fn write<E>(
        &self,
        bytes: &mut [u8],
        place: u32,
        fill: impl FnOnce(&mut PayloadWriter<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let bth = bytes.split_first_chunk_mut::<BTH_LEN>();
        let Some(((bth, rest), (front, extension))) =
            bth.zip(self.headers.split_first_chunk()).or_warn()
        else {
            return Ok(());
        };
        *bth = *front;
        bth[8..].copy_from_slice(&(self.flags | self.psn.plus(place).get()).to_be_bytes());
        let mut whole = Target::from(&mut *rest);
        if !extension.is_empty() {
            whole.copy_from(extension.into());
        }
        let room = whole.slice(extension.len(), self.payload_len);
        let mut writer = PayloadWriter { room, filled: 0 };
        fill(&mut writer)?;
        let end = extension.len().plus(writer.filled);
        if let Some(padding @ [_, ..]) = rest.get_mut(end..) {
            padding.fill(0);
        }
        Ok(())
    }
}

/// The packets that have not left yet.
struct Pending {
    peer: Arc<Peer>,
    header: IpUdpHeader,
    pcp: u8,
    outgoing: Outgoing,
    /// The length of the first packet, and the ICRC prefix for that length.
    packet_len: usize,
    prefix: Prefix,
    first: Option<RcPsn>,
}

impl Pending {
    #[inline]
    fn new(first: &Packet<'_>) -> Result<Self, DropReason> {
        let header = first.path.header(first.source_port, first.id)?;
        Ok(Self {
            outgoing: Outgoing::new(first.len).map_err(|_| NO_MEMORY)?,
            peer: first.path.peer.clone(),
            prefix: icrc_prefix(&header, first.len),
            header,
            pcp: first.path.pcp,
            packet_len: first.len,
            first: first.rc_psn(),
        })
    }

    /// The route is asked about the second packet only, so that a lone one is spared.
    #[inline]
    fn accepts(&self, packet: &Packet<'_>, counters: &dyn Counters) -> bool {
        let suits = |route: Route<'_>| !route.is_transformed();
        Arc::ptr_eq(&self.peer, &packet.path.peer)
            && self.header.source_port == packet.source_port
            && self.header.hop_limit == packet.path.hop_limit
            && self.header.flow_label == packet.path.flow_label
            && self.pcp == packet.path.pcp
            && self.outgoing.accepts(packet.len)
            && (self.outgoing.segments() != 1
                || packet.path.allows_gso()
                    && self.route(&rcu::read_lock(), counters).is_ok_and(suits))
    }

    /// A route that the packets fit.
    #[inline]
    fn route<'a>(&self, rcu: &'a rcu::Guard, to: &dyn Counters) -> Result<Route<'a>, PathError> {
        let route = self.peer.route(rcu, to)?;
        let needed = self.packet_len.plus(self.header.addresses.headers_len()) as u32;
        match route.mtu() {
            mtu if mtu < needed => Err(PathError::TooBig { needed, mtu }),
            _ => Ok(route),
        }
    }

    fn send(
        &mut self,
        buffer: Option<&SendBuffer>,
        counters: &dyn Counters,
    ) -> Result<(), DropReason> {
        let rcu = rcu::read_lock();
        let route = self.route(&rcu, counters)?;
        let priority = match self.pcp {
            0 => 0,
            pcp => route.priority_for_pcp(pcp).unwrap_or(0),
        };
        let confirm = self.peer.confirm_neighbour(route, counters);
        let sent = (self.outgoing).send(route, &self.header, priority, confirm, buffer);
        self.peer.set_filtered(sent == Err(EPERM));
        sent.map_err(|error| match error {
            ENOBUFS | ENOMEM => QUEUE_FULL,
            EPERM => PathError::Filtered.into(),
            _ => PathError::NoRoute(self.peer.destination).into(),
        })?;

        let packets = self.outgoing.segments();
        let headers = packets.times(self.header.addresses.headers_len());
        let bytes = headers.plus(self.outgoing.payload_len());
        counters.count(Count::SentPkts, packets as u64);
        counters.count(Count::SentBytes, bytes as u64);
        if packets > 1 {
            counters.count(Count::SentBatches, 1);
        }
        Ok(())
    }
}

/// Collects packets, and sends them in as few pieces as it can.
///
/// Packets that have not been [flushed](Self::flush) when it is dropped are lost. Not for use with
/// interrupts off.
pub(crate) struct GsoBatch<'a> {
    counters: &'a dyn Counters,
    buffer: Option<&'a SendBuffer>,
    pending: Option<Pending>,
    softirqs: DeferredSoftirqs,
    error: Option<TxError>,
}

impl<'a> GsoBatch<'a> {
    /// An empty batch, which holds no memory.
    #[inline]
    pub(crate) fn new(counters: &'a dyn Counters, may_sleep: bool) -> Self {
        Self {
            counters,
            buffer: None,
            pending: None,
            softirqs: DeferredSoftirqs::new(may_sleep),
            error: None,
        }
    }

    /// From now on, packets take room in `buffer` until they have left the host.
    #[inline]
    pub(crate) fn charge_to(&mut self, buffer: &'a SendBuffer) {
        self.buffer = Some(buffer);
    }

    /// Adds `count` packets with `headers` and consecutive PSNs. Each has `len` bytes from `fill`,
    /// which is told the packet's place from 0, then padding and the ICRC.
    ///
    /// `fill` may sleep if [`Self::new`] was told so. If it fails, its error is returned with the
    /// number of packets before. A packet that the network refuses counts as added, perhaps without
    /// a call of `fill`: see [`Self::flush`].
    #[inline]
    pub(crate) fn push<E>(
        &mut self,
        path: &Path,
        source_port: u16,
        headers: &Headers,
        len: u32,
        count: u32,
        mut fill: impl FnMut(u32, &mut PayloadWriter<'_>) -> Result<(), E>,
    ) -> Result<(), (u32, E)> {
        let mut buffer = [0; MAX_HEADERS_LEN];
        let mut packet = Packet::new((path, source_port), headers, len, &mut buffer);
        let (first, mut added, mut result) = (packet.rc_psn(), 0, Ok(()));
        if first.is_some_and(|first| path.fallback.sending(first)) {
            self.counters.count(Count::GsoFallbacks, 1);
        }
        while added < count && result.is_ok() {
            let more = self.append::<1>(&packet, count.minus(added), |place, writer| {
                let filled = fill(added.plus(place), writer);
                filled.map_err(|error| result = Err(error))
            });
            if headers.operation == Operation::Flush && path.flush_forms.needs_both(headers.psn) {
                self.append_other_flush(packet);
            }
            packet.advance(more);
            added = added.plus(more);
        }
        path.next_id.write_once(packet.id.into());
        if let (Some(first), 1..) = (first, added) {
            path.fallback.sent(first, added);
        }
        result.map_err(|error| (added, error))
    }

    /// Adds one packet whose ICRC is wrong.
    #[cold]
    pub(crate) fn push_corrupt(&mut self, path: &Path, port: u16, headers: &Headers, bytes: &[u8]) {
        let mut buffer = [0; MAX_HEADERS_LEN];
        let mut packet = Packet::new((path, port), headers, bytes.len() as u32, &mut buffer);
        packet.space = None;
        path.next_id.write_once(packet.id.wrapping_add(1).into());
        self.append::<0>(&packet, 1, |_, writer| {
            writer.append(bytes.into());
            Ok(())
        });
    }

    /// Adds a FLUSH in [the C driver's form](super::flush). Its loss says nothing of batches.
    #[cold]
    fn append_other_flush(&mut self, mut packet: Packet<'_>) {
        packet.space = None;
        self.append::<2>(&packet, 1, |_, _| Ok(()));
    }

    /// Adds up to `most` packets, until `fill` fails, and returns how many. Each ICRC covers its
    /// packet `PASSES` times.
    #[inline]
    fn append<const PASSES: u8>(
        &mut self,
        packet: &Packet<'_>,
        most: u32,
        mut fill: impl FnMut(u32, &mut PayloadWriter<'_>) -> Result<(), ()>,
    ) -> u32 {
        let Some(pending) = self.make_room(packet) else {
            return 1;
        };
        let segments = pending.outgoing.segments();
        let id = pending.header.id.wrapping_add(segments as u16);
        let prefix = match packet.len == pending.packet_len {
            true => pending.prefix,
            false => icrc_prefix(&pending.header, packet.len),
        };
        // Whether a second packet may join the first is yet to be asked.
        let most = if segments == 0 { 1 } else { most as usize };
        let pages = &packet.path.registry.pages;
        let appended = (pending.outgoing).append(pages, (packet.len, most), |mut room| {
            let mut place = 0u32;
            while let Some((bytes, rest)) = take(&mut room).split_at_mut_checked(packet.len) {
                let Some((covered, icrc)) = bytes.split_last_chunk_mut().or_warn() else {
                    break;
                };
                if (packet.write(covered, place, |writer| fill(place, writer))).is_err() {
                    break;
                }
                *icrc = prefix.icrc(id.wrapping_add(place as u16), covered, crc32::<PASSES>);
                (room, place) = (rest, place.wrapping_add(1));
            }
            place as usize
        });
        appended.unwrap_or_else(|_| {
            self.count_drop(1, NO_MEMORY);
            1
        }) as u32
    }

    /// Sends what is left, and tells whether all packets since the last call have left.
    #[inline]
    pub(crate) fn flush(&mut self) -> Result<(), TxError> {
        self.transmit();
        self.softirqs.run();
        self.error.take().map_or(Ok(()), Err)
    }

    /// The pending packets, ready to take `packet`; or `None` if that is lost.
    fn make_room(&mut self, packet: &Packet<'_>) -> Option<&mut Pending> {
        match &self.pending {
            Some(pending) if pending.accepts(packet, self.counters) => {
                if let (1, Some(second)) = (pending.outgoing.segments(), packet.rc_psn()) {
                    packet.path.fallback.batch_formed(pending.first, second);
                }
            }
            pending => {
                let bytes = pending.as_ref().map_or(0, |it| it.outgoing.payload_len());
                self.softirqs.sending(bytes);
                self.transmit();
                self.softirqs.sent();
                match Pending::new(packet) {
                    Ok(pending) => self.pending = Some(pending),
                    Err(reason) => self.count_drop(1, reason),
                }
            }
        }
        self.pending.as_mut()
    }

    #[inline]
    fn transmit(&mut self) {
        // It is large, so it is sent from where it is.
        if let Some(pending) = &mut self.pending {
            let packets = pending.outgoing.segments() as u64;
            let sent = (packets > 0).then(|| pending.send(self.buffer, self.counters));
            self.pending = None;
            if let Some(Err(reason)) = sent {
                self.count_drop(packets, reason);
            }
        }
    }

    #[cold]
    fn count_drop(&mut self, packets: u64, DropReason(count, error): DropReason) {
        self.counters.count(Count::SendErr, packets);
        self.counters.count(count, packets);
        // The sender hears of the error that matters most.
        self.error = match self.error {
            Some(TxError::Path(old)) if old.is_fatal() || error == TxError::Congested => self.error,
            _ => Some(error),
        };
    }
}

#[inline]
fn crc32<const PASSES: u8>(seed: u32, bytes: &[u8]) -> u32 {
    (0..PASSES).fold(seed, |crc, _| match bytes.len() <= icrc::SHORT {
        true => icrc::absorb(crc, bytes),
        false => Source::from(bytes).crc32(crc),
    })
}
