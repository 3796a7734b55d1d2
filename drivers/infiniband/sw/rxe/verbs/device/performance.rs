// SPDX-License-Identifier: GPL-2.0

//! The performance management agent (IBA 16.1), behind `perfquery` and sysfs's `counters`.

use crate::counters::PortCounters;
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
/// `PortCountersExtended` is there.
const EXTENDED_WIDTH: u16 = 1 << 9;

const HEADER_LEN: usize = 24;
/// Where the attribute starts.
const DATA: usize = 64;

/// Writes `value` as the big-endian field of `LEN` bytes at `OFFSET`, saturating.
fn put<const OFFSET: usize, const LEN: usize>(reply: &mut [u8; MAD_SIZE], value: u64) {
    let bytes = u64::min(value, const { u64::MAX >> (64 - 8 * LEN) }).to_be_bytes();
    let field = reply.iter_mut().skip(OFFSET);
    (field.zip(bytes.iter().skip(const { 8 - LEN }))).for_each(|(to, from)| *to = *from);
}

/// Answers a request of this class, and leaves all others alone.
pub(super) fn answer(
    counters: &PortCounters,
    request: &[u8; MAD_SIZE],
    reply: &mut [u8; MAD_SIZE],
) -> MadOutcome {
    let (class, method) = (request[1], request[3]);
    if class != CLASS || !matches!(method, GET | SET) {
        return MadOutcome::Ignored;
    }
    reply[..HEADER_LEN].copy_from_slice(&request[..HEADER_LEN]);
    reply[3] = GET_RESPONSE;
    put::<4, 2>(reply, 0);
    // Data is counted in units of four bytes.
    let [sent_words, received_words] =
        [Count::SentBytes, Count::RcvdBytes].map(|bytes| counters.total(bytes) / 4);
    let [sent, received] =
        [Count::SentPkts, Count::RcvdPkts].map(|packets| counters.total(packets));
    match (method, u16::from_be_bytes([request[16], request[17]])) {
        (GET, CLASS_PORT_INFO) => {
            // The base version and the class version.
            put::<DATA, 2>(reply, 0x0101);
            put::<{ DATA + 2 }, 2>(reply, EXTENDED_WIDTH.into());
        }
        (GET, PORT_COUNTERS) => {
            put::<{ DATA + 1 }, 1>(reply, 1);
            put::<{ DATA + 7 }, 1>(reply, counters.total(Count::LinkDowned));
            put::<{ DATA + 24 }, 4>(reply, sent_words);
            put::<{ DATA + 28 }, 4>(reply, received_words);
            put::<{ DATA + 32 }, 4>(reply, sent);
            put::<{ DATA + 36 }, 4>(reply, received);
        }
        (GET, PORT_COUNTERS_EXTENDED) => {
            put::<{ DATA + 1 }, 1>(reply, 1);
            put::<{ DATA + 8 }, 8>(reply, sent_words);
            put::<{ DATA + 16 }, 8>(reply, received_words);
            put::<{ DATA + 24 }, 8>(reply, sent);
            put::<{ DATA + 32 }, 8>(reply, received);
        }
        _ => put::<4, 2>(reply, UNSUPPORTED.into()),
    }
    MadOutcome::Replied
}
