// SPDX-License-Identifier: GPL-2.0

//! Sends a QP's packets by the link that leads to their destination.

use super::{loopback, Destination, LocalQps, QpLink};
use crate::counters::QpCounters;
use crate::memory::Gather;
use crate::net::{self, GsoBatch, TxError, TxPackets};
use roce::invariant::Exact;
use roce::wire::Headers;
use roce::{QpType, Unsent};

/// Sends the packets of one step. Those for the wire have left only after [`Self::flush`].
pub(crate) struct Transmitter<'a> {
    link: &'a QpLink,
    counters: &'a QpCounters<'a>,
    wire: GsoBatch<'a>,
}

impl<'a> Transmitter<'a> {
    /// `may_sleep` says whether reading a payload may sleep.
    #[inline]
    pub(crate) fn new(link: &'a QpLink, counters: &'a QpCounters<'a>, may_sleep: bool) -> Self {
        Self {
            link,
            counters,
            wire: GsoBatch::new(counters, may_sleep),
        }
    }

    /// Sends `packets` to `to`. `payload` holds their payloads, end to end.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        to: &Destination,
        packets: TxPackets<'_>,
        payload: Gather<'_>,
        local_qps: &mut dyn LocalQps,
    ) -> Result<(), Unsent> {
        if to.is_loopback {
            let metadata = loopback::describe(self.link, to, packets);
            loopback::transmit(metadata, payload, local_qps, self.counters)
        } else {
            self.put_on_wire(to, packets, payload)
        }
    }

    /// Sends one packet that fails its receiver's check of the ICRC.
    #[cold]
    pub(crate) fn transmit_corrupt(&mut self, to: &Destination, headers: &Headers, payload: &[u8]) {
        if to.is_loopback {
            // Loopback has no ICRC to spoil, so do what the receiver would: count it and drop it.
            self.counters.add(net::Count::RcvdBadIcrc, 1);
        } else {
            let port = self.udp_source_port(to, headers);
            self.wire.push_corrupt(&to.path, port, headers, payload);
        }
    }

    /// Whether this host's queues have room for another burst of the QP's packets.
    ///
    /// From this call on, the step's packets take room in the QP's send buffer until they leave.
    #[inline]
    pub(crate) fn has_room(&mut self) -> bool {
        let link = self.link;
        let is_loopback = link.peer.as_ref().is_some_and(|peer| peer.is_loopback);
        // All users and namespaces share the GSI QP, so one full queue must not hold it up.
        if is_loopback || link.qp_type == QpType::Gsi {
            return true;
        }
        // Without memory for a send buffer, nothing holds the packets back.
        let Some(buffer) = link.send_buffer() else {
            return true;
        };
        self.wire.charge_to(buffer);
        buffer.has_room()
    }

    /// Sends what is pending. Fails if any packet was dropped on this host since the last call.
    #[inline]
    pub(crate) fn flush(&mut self) -> Result<(), TxError> {
        self.wire.flush()
    }

    /// Copies `packets` into the GSO batch, in groups whose payloads need one check of a key.
    #[inline]
    fn put_on_wire(
        &mut self,
        to: &Destination,
        packets: TxPackets<'_>,
        mut payload: Gather<'_>,
    ) -> Result<(), Unsent> {
        let port = self.udp_source_port(to, packets.headers);
        let len = packets.payload_len;
        let mut headers = *packets.headers;
        let mut sent = 0;
        while sent < packets.count {
            headers.psn = packets.headers.psn.plus(sent);
            let offset = sent.times(len);
            let left = packets.count.minus(sent);
            let result = payload.read_packets(offset, len, left, |count, reader| {
                let group = TxPackets {
                    headers: &headers,
                    payload_len: len,
                    count,
                };
                let pushed = self.wire.push(&to.path, port, group, |place, writer| {
                    reader.read(place.times(len), len, |piece| writer.append(piece))
                });
                if let Err(unsent) = pushed {
                    sent = sent.plus(unsent.sent);
                    return Err(unsent.fault);
                }
                sent = sent.plus(count);
                Ok(())
            });
            if let Err(fault) = result {
                return Err(Unsent { sent, fault });
            }
        }
        Ok(())
    }

    #[inline]
    fn udp_source_port(&self, to: &Destination, headers: &Headers) -> u16 {
        let source_qpn = self.link.qpn.get();
        to.vector
            .udp_source_port(source_qpn, headers.destination.get())
    }
}
