// SPDX-License-Identifier: GPL-2.0

//! What must hold for any batch.

use crate::count::{Count, Counters};
use crate::net::{Interface, IpUdpHeader};
use crate::rx_batch::RxBatch;
use crate::sender::{GsoBatch, Input};
use roce::wire::{Headers, Operation, Parsed, BTH_LEN};
use roce::Psn;
use std::cell::RefCell;

struct Tally(RefCell<Vec<u64>>);

impl Counters for Tally {
    fn count(&self, count: Count, amount: u64) {
        self.0.borrow_mut()[count as usize] += amount;
    }
}

impl Tally {
    fn get(&self, count: Count) -> u64 {
        self.0.borrow()[count as usize]
    }
}

/// The packet at `place`, if it parses and its ICRC is right for an id `step` above the first's.
fn judge(sent: &GsoBatch, place: usize, step: u16) -> Option<Parsed> {
    let packet = &sent.packets[place];
    let parsed = Headers::parse(packet, packet.len()).ok()?;
    let passes = 1 + usize::from(parsed.headers.operation == Operation::Flush);
    let fits = |passes| sent.icrc(packet, step, passes).as_ref() == packet.last_chunk();
    (1..=passes).any(fits).then_some(parsed)
}

/// Checks the current packet of `batch`, and those that were peeked with it.
fn check_current(
    sent: &GsoBatch,
    place: usize,
    batch: &RxBatch,
    (headers, len, count): (Headers, u32, u32),
    input: &mut Input<'_>,
) {
    assert!(count == 1 || (headers.operation.is_middle() && !headers.ack_request));
    let mut payload = Vec::new();
    for later in 0..count {
        let place = place + later as usize;
        // Receive offload does not say whether the ids stepped, so either will do.
        let parsed = judge(sent, place, place as u16).or_else(|| judge(sent, place, 0));
        let parsed = parsed.expect("a bad packet got through");
        let expected = Headers {
            psn: headers.psn.plus(later),
            ..headers
        };
        assert_eq!((parsed.headers, parsed.payload_len), (expected, len));
        payload.extend(&sent.packets[place][parsed.headers_len..][..len as usize]);
    }

    let offset = input.below(payload.len() + 2);
    let mut target = vec![0xee; input.below(payload.len() + 9)];
    let mut expected = payload.get(offset..).unwrap_or_default().to_vec();
    expected.resize(target.len(), 0xee);
    batch.copy_to(offset, target.as_mut_slice().into());
    assert_eq!(target, expected);

    // The GRH ends with the IP header, and so with the addresses.
    let headers = sent.headers(sent.packets[place].len(), 0);
    let addresses = if headers.len() == 28 { 12..20 } else { 8..40 };
    assert!(batch.grh().ends_with(&headers[addresses]));
}

/// A batch is partial only if each of its `packets` is.
fn check_preview(packets: &[Vec<u8>], batch: &RxBatch) {
    let bth = |packet: &Vec<u8>| {
        let (front, rest) = packet.split_first_chunk()?;
        Some((
            u64::from_be_bytes(*front),
            u32::from_be_bytes(*rest.first_chunk()?),
        ))
    };
    let is_partial =
        |packet| bth(packet).is_some_and(|(front, word)| Headers::is_partial(front, word));
    let preview = batch.preview();
    if let Some((_, word)) = bth(&packets[0]) {
        assert_eq!(
            preview,
            Some((Psn::new(word), packets.iter().all(is_partial)))
        );
    }
}

/// However a batch is damaged and cut up, each good packet reaches its own QP once, in order and
/// with its own bytes. Each other packet is counted and dropped.
pub fn batch(bytes: &[u8]) {
    for len in [0, 27, 28, 32, 48, 56] {
        let decoded = bytes.get(..len).and_then(IpUdpHeader::decode);
        assert!(decoded.is_none_or(|header| header.addresses.headers_len() == len));
    }

    let input = &mut Input(bytes);
    let sent = GsoBatch::new(input);
    let tally = Tally(RefCell::new(vec![0; Count::ALL.len()]));
    let mut delivered = vec![false; sent.packets.len()];
    let (mut rest, mut end) = (Some(RxBatch::new(sent.arrive(input), Interface)), 0);
    while let Some(mut batch) = rest {
        let qpn;
        (qpn, rest) = batch.split_by_qp();
        let start = end;
        end += batch.packets() as usize;
        assert!(end > start);
        assert_eq!(qpn.is_none(), sent.packets[start].len() < BTH_LEN);
        check_preview(&sent.packets[start..end], &batch);
        while let Some(current) = batch.peek(&tally) {
            assert_eq!(Some(current.0.destination.get()), qpn);
            // A packet that had to wait is looked at again.
            assert_eq!(batch.peek(&tally), Some(current));
            let place = end - batch.packets() as usize;
            check_current(&sent, place, &batch, current, input);
            // The transport may take only some.
            let count = current.2 as usize - input.below(current.2 as usize);
            for seen in &mut delivered[place..place + count] {
                assert!(!std::mem::replace(seen, true));
            }
            batch.advance(count as u32);
        }
    }
    assert_eq!(end, sent.packets.len());

    // Ids that step are the rule, but one packet with the first's id makes a batch of equal ones.
    let is_equal =
        |place| judge(&sent, place, 0).is_some() && judge(&sent, place, place as u16).is_none();
    let id_step = sent.id_step * u16::from(!(0..end).any(is_equal));
    for (place, &delivered) in delivered.iter().enumerate() {
        let is_good = judge(&sent, place, place as u16 * id_step).is_some();
        assert!(delivered || !is_good, "good packet {place} was dropped");
    }
    let dropped = delivered.iter().filter(|&&delivered| !delivered).count() as u64;
    assert_eq!(
        tally.get(Count::RcvdMalformed) + tally.get(Count::RcvdBadIcrc),
        dropped
    );
    assert_eq!(tally.get(Count::RcvdPkts), end as u64);
    let bytes = sent.packets.concat().len() + end * sent.headers_len();
    assert_eq!(tally.get(Count::RcvdBytes), bytes as u64);
}
