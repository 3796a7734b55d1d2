// SPDX-License-Identifier: GPL-2.0

//! Parsing what arrives, and joining it into batches as receive offload does.

use crate::{Payload, Random};
use roce::wire::Headers;
use roce::Packet;

/// A packet as it arrives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Datagram {
    /// The UDP payload.
    pub bytes: Vec<u8>,
    /// A router has marked it "congestion experienced".
    pub is_marked: bool,
}

impl Datagram {
    /// A batch of one packet, unless it is malformed.
    pub(super) fn parse(&self) -> Option<Packet<Payload>> {
        let parsed = Headers::parse(&self.bytes, self.bytes.len()).ok()?;
        let payload = &self.bytes[parsed.headers_len..][..parsed.payload_len as usize];
        Some(Packet {
            headers: parsed.headers,
            count: 1,
            len: parsed.payload_len,
            congested: self.is_marked,
            payload: Payload {
                bytes: payload.to_vec(),
                ends_message: parsed.headers.operation.ends(),
            },
        })
    }
}

/// Makes a batch of the first of `packets` and a random number of those that could follow it.
pub(super) fn join_some(packets: &[Packet<Payload>], random: &mut Random) -> Packet<Payload> {
    let mut longest = 1;
    while longest < packets.len() && may_follow(&packets[longest - 1], &packets[longest]) {
        longest += 1;
    }
    let some = 1 + random.below(longest as u64) as usize;
    let count = random.pick(&[some, longest]);
    let mut batch = packets[0].clone();
    for packet in &packets[1..count] {
        batch.payload.bytes.extend(&packet.payload.bytes);
        batch.count += 1;
    }
    batch
}

/// Whether `second` could follow `first` in a batch.
fn may_follow(first: &Packet<Payload>, second: &Packet<Payload>) -> bool {
    let next_headers = Headers {
        psn: first.headers.psn.next(),
        ..first.headers
    };
    first.headers.operation.is_middle()
        && !first.headers.ack_request
        && second.headers == next_headers
        && second.len == first.len
        && second.congested == first.congested
}
