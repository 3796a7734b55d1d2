// SPDX-License-Identifier: GPL-2.0

//! The performance management agent (IBA 16.1), behind `perfquery` and sysfs's `counters`.

use crate::counters::PortCounters;
use crate::device::PORT;
use crate::net::Count;
use rdma::verbs::provider::{MadOutcome, MAD_SIZE};

const CLASS: u8 = 0x04;
const GET: u8 = 0x01;
const SET: u8 = 0x02;
const GET_RESPONSE: u8 = 0x81;
const UNSUPPORTED: u16 = 0x000c;

const CLASS_PORT_INFO: u16 = 0x0001;
const PORT_COUNTERS: u16 = 0x0012;
const PORT_COUNTERS_EXTENDED: u16 = 0x001d;
/// The capability that says that `PortCountersExtended` is supported.
const EXTENDED_WIDTH: u16 = 1 << 9;

/// The offsets of the fields of a MAD's header.
const CLASS_OFFSET: usize = 1;
const METHOD_OFFSET: usize = 3;
const STATUS_OFFSET: usize = 4;
const ATTRIBUTE_OFFSET: usize = 16;
const HEADER_LEN: usize = 24;
/// Where the attribute's data starts.
const DATA: usize = 64;

/// Writes `value` as the big-endian field of `LEN` bytes at `OFFSET`. A value that is too large is
/// written as the largest that fits.
fn put<const OFFSET: usize, const LEN: usize>(reply: &mut [u8; MAD_SIZE], value: u64) {
    let largest = const { u64::MAX >> (64 - 8 * LEN) };
    let bytes = value.min(largest).to_be_bytes();
    let low_bytes = bytes.iter().skip(const { 8 - LEN });
    for (to, from) in reply.iter_mut().skip(OFFSET).zip(low_bytes) {
        *to = *from;
    }
}

/// Answers a request of this class, and leaves all others alone.
pub(super) fn answer(
    counters: &PortCounters,
    request: &[u8; MAD_SIZE],
    reply: &mut [u8; MAD_SIZE],
) -> MadOutcome {
    let method = request[METHOD_OFFSET];
    if request[CLASS_OFFSET] != CLASS || !matches!(method, GET | SET) {
        return MadOutcome::Ignored;
    }
    reply[..HEADER_LEN].copy_from_slice(&request[..HEADER_LEN]);
    reply[METHOD_OFFSET] = GET_RESPONSE;
    put::<STATUS_OFFSET, 2>(reply, 0);

    // Data is counted in words of four bytes.
    let sent_words = counters.total(Count::SentBytes) / 4;
    let received_words = counters.total(Count::RcvdBytes) / 4;
    let sent_packets = counters.total(Count::SentPkts);
    let received_packets = counters.total(Count::RcvdPkts);
    let attribute = u16::from_be_bytes([request[ATTRIBUTE_OFFSET], request[ATTRIBUTE_OFFSET + 1]]);
    match (method, attribute) {
        (GET, CLASS_PORT_INFO) => {
            // The base version and the class version are both 1.
            put::<DATA, 2>(reply, 0x0101);
            put::<{ DATA + 2 }, 2>(reply, EXTENDED_WIDTH.into());
        }
        (GET, PORT_COUNTERS) => {
            put::<{ DATA + 1 }, 1>(reply, PORT.into());
            put::<{ DATA + 7 }, 1>(reply, counters.total(Count::LinkDowned));
            put::<{ DATA + 24 }, 4>(reply, sent_words);
            put::<{ DATA + 28 }, 4>(reply, received_words);
            put::<{ DATA + 32 }, 4>(reply, sent_packets);
            put::<{ DATA + 36 }, 4>(reply, received_packets);
        }
        (GET, PORT_COUNTERS_EXTENDED) => {
            put::<{ DATA + 1 }, 1>(reply, PORT.into());
            put::<{ DATA + 8 }, 8>(reply, sent_words);
            put::<{ DATA + 16 }, 8>(reply, received_words);
            put::<{ DATA + 24 }, 8>(reply, sent_packets);
            put::<{ DATA + 32 }, 8>(reply, received_packets);
        }
        _ => put::<STATUS_OFFSET, 2>(reply, UNSUPPORTED.into()),
    }
    MadOutcome::Replied
}
