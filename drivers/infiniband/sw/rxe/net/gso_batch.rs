// SPDX-License-Identifier: GPL-2.0

//! Collects outgoing packets, so that those of one length and path cross the IP stack together.

use super::count::{Count, Counters};
use super::error::{DropReason, TxError};
use super::gso_skb::GsoSkb;
use super::path::Path;
use super::softirqs::DeferredSoftirqs;
use super::tx_packet::{icrc_passes, NextPacket, PayloadWriter, TxPackets, Written};
use rdma::net::SendBuffer;
use rdma::sync::AccessOnce;
use roce::invariant::Exact;
use roce::wire::{Headers, Operation, MAX_HEADERS_LEN};
use roce::{Fault, Unsent};

/// Takes packets, and sends them in as few socket buffers as it can.
///
/// Packets that have not been [flushed](Self::flush) when it is dropped are lost. Do not use it
/// with interrupts off.
pub(crate) struct GsoBatch<'a> {
    counters: &'a dyn Counters,
    send_buffer: Option<&'a SendBuffer>,
    /// The socket buffer that is being filled.
    pending: Option<GsoSkb>,
    softirqs: DeferredSoftirqs,
    /// The most serious error since the last flush.
    error: Option<TxError>,
}

impl<'a> GsoBatch<'a> {
    /// An empty batch, which holds no memory. `may_sleep` says whether reading a payload may sleep.
    #[inline]
    pub(crate) fn new(counters: &'a dyn Counters, may_sleep: bool) -> Self {
        Self {
            counters,
            send_buffer: None,
            pending: None,
            softirqs: DeferredSoftirqs::new(may_sleep),
            error: None,
        }
    }

    /// Makes the packets that are sent from now on take room in `buffer` until they leave the host.
    #[inline]
    pub(crate) fn charge_to(&mut self, buffer: &'a SendBuffer) {
        self.send_buffer = Some(buffer);
    }

    /// Adds `packets`. `fill` writes each payload, and is told the packet's place, counted from 0.
    ///
    /// This fails only if `fill` does. A packet that this host drops counts as sent, perhaps
    /// without a call of `fill`, and [`Self::flush`] reports the reason.
    #[inline]
    pub(crate) fn push(
        &mut self,
        path: &Path,
        source_port: u16,
        packets: TxPackets<'_>,
        mut fill: impl FnMut(u32, &mut PayloadWriter<'_>) -> Result<(), Fault>,
    ) -> Result<(), Unsent> {
        let mut buffer = [0; MAX_HEADERS_LEN];
        let mut next = NextPacket::new(path, source_port, packets, &mut buffer);
        let first_psn = next.rc_psn();
        if let Some(first_psn) = first_psn {
            path.fallback.before_send(first_psn, self.counters);
        }

        let mut sent = 0;
        let mut fault = None;
        while sent < packets.count && fault.is_none() {
            let left = packets.count.minus(sent);
            let written = self.append::<{ icrc_passes::STANDARD }>(&next, left, |place, writer| {
                fill(sent.plus(place), writer)
            });
            if packets.headers.operation == Operation::Flush {
                self.repeat_flush_for_c_driver(next, packets.headers);
            }
            next.advance(written.packets);
            sent = sent.plus(written.packets);
            fault = written.fault;
        }

        path.next_ip_id.write_once(next.ip_id.into());
        if let Some(first_psn) = first_psn {
            if sent > 0 {
                path.fallback.after_send(first_psn, sent);
            }
        }
        match fault {
            Some(fault) => Err(Unsent { sent, fault }),
            None => Ok(()),
        }
    }

    /// Adds one packet whose ICRC is wrong.
    #[cold]
    pub(crate) fn push_corrupt(
        &mut self,
        path: &Path,
        source_port: u16,
        headers: &Headers,
        payload: &[u8],
    ) {
        let packets = TxPackets {
            headers,
            payload_len: payload.len() as u32,
            count: 1,
        };
        let mut buffer = [0; MAX_HEADERS_LEN];
        let mut packet = NextPacket::new(path, source_port, packets, &mut buffer);
        // This packet is meant to be lost, which must not count against batches.
        packet.watched_in = None;
        let next_ip_id = packet.ip_id.wrapping_add(1);
        path.next_ip_id.write_once(next_ip_id.into());
        self.append::<{ icrc_passes::CORRUPT }>(&packet, 1, |_, writer| {
            writer.append(payload.into());
            Ok(())
        });
    }

    /// Adds the FLUSH `packet` again in [the C driver's form](super::flush), if its path needs
    /// that.
    #[cold]
    fn repeat_flush_for_c_driver(&mut self, mut packet: NextPacket<'_>, headers: &Headers) {
        let forms = &packet.path.flush_forms;
        forms.on_flush(headers.psn);
        if forms.needs_both() {
            // The peer may well drop this form, which must not count against batches.
            packet.watched_in = None;
            self.append::<{ icrc_passes::C_DRIVER_FLUSH }>(&packet, 1, |_, _| Ok(()));
        }
    }

    /// Sends what is pending. Fails if any packet was dropped on this host since the last call.
    #[inline]
    pub(crate) fn flush(&mut self) -> Result<(), TxError> {
        self.send_pending();
        self.softirqs.run();
        match self.error.take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Adds up to `most` packets from `packet` on to one socket buffer, with payloads from `fill`
    /// and ICRCs of the form [`PASSES`](icrc_passes).
    ///
    /// If no buffer can be had, `packet` is dropped and counts as written, like any lost packet.
    #[inline]
    fn append<const PASSES: u8>(
        &mut self,
        packet: &NextPacket<'_>,
        most: u32,
        fill: impl FnMut(u32, &mut PayloadWriter<'_>) -> Result<(), Fault>,
    ) -> Written {
        let Some(skb) = self.skb_for(packet) else {
            return Written::without_fault(1);
        };
        match skb.append::<PASSES>(packet, most, fill) {
            Ok(written) => written,
            Err(reason) => {
                self.record_drop(1, reason);
                Written::without_fault(1)
            }
        }
    }

    /// A socket buffer that accepts `packet`: the pending one, or else a new one.
    ///
    /// If no new one can be made, this records `packet` as dropped and returns `None`.
    fn skb_for(&mut self, packet: &NextPacket<'_>) -> Option<&mut GsoSkb> {
        match &self.pending {
            Some(skb) if skb.accepts(packet, self.counters) => {
                if skb.packets() == 1 {
                    if let Some(second_psn) = packet.rc_psn() {
                        packet.path.fallback.on_new_batch(skb.first_psn, second_psn);
                    }
                }
            }
            _ => self.start_skb(packet),
        }
        self.pending.as_mut()
    }

    /// Sends the pending socket buffer, and starts a new one for `packet`.
    #[inline]
    fn start_skb(&mut self, packet: &NextPacket<'_>) {
        let bytes = self.pending.as_ref().map_or(0, GsoSkb::bytes);
        self.softirqs.before_send(bytes);
        self.send_pending();
        self.softirqs.after_send();
        match GsoSkb::new(packet) {
            Ok(skb) => self.pending = Some(skb),
            Err(reason) => self.record_drop(1, reason),
        }
    }

    #[inline]
    fn send_pending(&mut self) {
        // A `GsoSkb` is large, so it is sent in place. Taking it out would copy it.
        let Some(skb) = &mut self.pending else {
            return;
        };
        let packets = skb.packets();
        if packets > 0 {
            if let Err(reason) = skb.send(self.send_buffer, self.counters) {
                self.record_drop(packets as u64, reason);
            }
        }
        self.pending = None;
    }

    /// Counts `packets` as dropped, and keeps the reason for [`Self::flush`] to report.
    #[cold]
    fn record_drop(&mut self, packets: u64, reason: DropReason) {
        self.counters.count(Count::SendErr, packets);
        self.counters.count(reason.counter(), packets);
        let error = TxError::from(reason);
        if self.error.is_none_or(|earlier| error.replaces(earlier)) {
            self.error = Some(error);
        }
    }
}
