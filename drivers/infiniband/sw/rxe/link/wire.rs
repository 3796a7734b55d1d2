// SPDX-License-Identifier: GPL-2.0

//! Packets for the network.

use super::{Destination, Transmitter};
use crate::memory::Gather;
use crate::net::TxPackets;
use roce::invariant::Exact;
use roce::wire::Headers;
use roce::Unsent;

impl Transmitter<'_> {
    #[inline]
    pub(super) fn put_on_wire(
        &mut self,
        to: &Destination,
        first: &Headers,
        (len, count): (u32, u32),
        mut payload: Gather<'_>,
    ) -> Result<(), Unsent> {
        let port = (to.vector).udp_source_port(self.link.qpn.get(), first.destination.get());
        let (mut headers, mut sent) = (*first, 0);
        while sent < count {
            let (offset, mut pushed) = (sent.times(len), 0);
            let read = payload.read_packets(offset, len, count.minus(sent), |packets, reader| {
                let readable = TxPackets {
                    headers: &headers,
                    payload_len: len,
                    count: packets,
                };
                let result = self.wire.push(&to.path, port, readable, |place, room| {
                    reader.read(place.times(len), len, |piece| room.append(piece))
                });
                pushed = result.err().map_or(packets, |unsent| unsent.sent);
                result.map_err(|unsent| unsent.fault)
            });
            sent = sent.plus(pushed);
            read.map_err(|fault| Unsent { sent, fault })?;
            headers.psn = first.psn.plus(sent);
        }
        Ok(())
    }
}
