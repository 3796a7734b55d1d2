// SPDX-License-Identifier: GPL-2.0

//! The parsers of packets, work requests and ring indices.

use super::Input;
use crate::rxe::abi::{
    receive,
    ring::{offset, Geometry},
    send::{Data, Limits, SendWqe},
    sge::Sges,
};
use roce::wire::{padding, Headers, ICRC_LEN, MAX_HEADERS_LEN};
use roce::{Local, WrOpcode};

/// A packet that parses lies within its bytes, and means the same when written out again.
pub fn packet(bytes: &[u8]) {
    let start = &bytes[..bytes.len().min(MAX_HEADERS_LEN)];
    let result = Headers::parse(start, bytes.len());
    assert_eq!(result, Headers::parse(bytes, bytes.len()));
    let Ok(parsed) = result else {
        return;
    };
    let len = parsed.headers_len + parsed.payload_len as usize + ICRC_LEN;
    assert!((len..len + 4).contains(&bytes.len()));
    let front = u64::from_be_bytes(*start.first_chunk().unwrap());
    assert_eq!(Headers::destination_in(front), parsed.headers.destination);
    // What makes a request invalid may lie in its payload.
    let mut again = [0; MAX_HEADERS_LEN];
    again[..start.len()].copy_from_slice(start);
    assert_eq!(
        parsed.headers.encode(parsed.payload_len, &mut again),
        parsed.headers_len
    );
    assert_eq!(
        Headers::parse(&again, len + padding(parsed.payload_len) as usize),
        Ok(parsed)
    );
}

/// A work request that decodes keeps to its queue's limits, and survives being encoded again.
pub fn work_request(bytes: &[u8]) {
    let mut input = Input(bytes);
    let limits = Limits {
        max_sge: u32::from(input.byte() % 33),
        max_inline: u32::from(input.byte()) * 2,
        datagram: input.pick(&[false, true]),
        kernel: input.pick(&[false, true]),
    };
    let offset = input.word();
    let len = input.word();
    let check = |sges: Sges<'_>| {
        assert!(sges.count() <= limits.max_sge as usize);
        let total: u64 = sges.map(|sge| u64::from(sge.len)).sum();
        let covered: u64 = sges.range(offset, len).map(|sge| u64::from(sge.len)).sum();
        assert_eq!(u64::from(sges.total()), total.min(u32::MAX.into()));
        assert_eq!(covered, total.saturating_sub(offset.into()).min(len.into()));
    };
    let mut copy = vec![0xee; limits.entry_len()];
    if let Ok(sges) = receive::decode(input.0, limits.max_sge) {
        check(sges);
        let used = receive::encode(receive::id(input.0), sges, limits.max_sge, &mut copy).unwrap();
        assert_eq!(receive::decode(&copy[..used], limits.max_sge), Ok(sges));
    }
    let Ok((wqe, data)) = SendWqe::decode(input.0, &limits) else {
        return;
    };
    assert!(limits.kernel || wqe.request.opcode != WrOpcode::Local(Local::Register));
    match data {
        Data::Sges(sges) => {
            check(sges);
            let used = wqe.encode(sges, &limits, &mut copy).unwrap();
            copy.truncate(used);
        }
        Data::Inline(bytes) => wqe
            .encode_inline(&limits, &mut copy)
            .unwrap()
            .copy_from_slice(bytes),
    }
    assert_eq!(SendWqe::decode(&copy, &limits), Ok((wqe, data)));
}

/// Whatever the indices, slots lie within the ring and it never seems fuller than it can be.
pub fn ring(bytes: &[u8]) {
    let mut input = Input(bytes);
    let entries = input.word() >> (input.byte() % 32);
    let entry_len = (input.word() >> (input.byte() % 32)) as usize;
    let Some(ring) = Geometry::new(entries, entry_len) else {
        // Only a huge ring may be refused.
        assert!((u64::from(entries) + 1) * entry_len.max(64) as u64 > 1 << 29);
        return;
    };
    assert!(ring.capacity() >= entries && ring.slot_len() >= entry_len);
    assert!(ring.size() <= u32::MAX as usize);
    let producer = input.word();
    let consumer = input.word();
    let index = input.word();
    assert!((offset::DATA..=ring.size() - ring.slot_len()).contains(&ring.slot_offset(index)));
    let used = ring.used(producer, consumer);
    assert!(used <= ring.capacity());
    assert_eq!(ring.wrap(consumer.wrapping_add(used)), ring.wrap(producer));
    assert_eq!(ring.is_full(producer, consumer), used == ring.capacity());
    assert!(!ring.holds(consumer.wrapping_add(used), producer, consumer));
    assert_eq!(ring.holds(consumer, producer, consumer), used > 0);
}
