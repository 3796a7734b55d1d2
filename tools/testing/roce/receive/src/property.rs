// SPDX-License-Identifier: GPL-2.0

//! What must hold for any received batch.

use crate::count::{Count, Counters};
use crate::net::{Interface, IpUdpHeader};
use crate::rx_batch::{Peeked, RxBatch};
use crate::sender::{IcrcForm, Input, SentBatch};
use roce::wire::{Headers, Operation, Parsed, BTH_LEN};
use std::cell::RefCell;

/// A value for each counter.
struct Tally(RefCell<Vec<u64>>);

impl Counters for Tally {
    fn count(&self, count: Count, amount: u64) {
        self.0.borrow_mut()[count as usize] += amount;
    }
}

impl Tally {
    fn new() -> Self {
        Self(RefCell::new(vec![0; Count::ALL.len()]))
    }

    fn get(&self, count: Count) -> u64 {
        self.0.borrow()[count as usize]
    }
}

/// The packet at `place`, if it parses and has the right ICRC for an IP id that is `id_offset`
/// above the first packet's.
fn good_packet(sent: &SentBatch, place: usize, id_offset: u16) -> Option<Parsed> {
    let packet = &sent.packets[place];
    let parsed = Headers::parse(packet, packet.len()).ok()?;
    let has_icrc = |form| sent.icrc(packet, id_offset, form).as_ref() == packet.last_chunk();
    let is_flush = parsed.headers.operation == Operation::Flush;
    let is_good = has_icrc(IcrcForm::Standard) || (is_flush && has_icrc(IcrcForm::CDriverFlush));
    is_good.then_some(parsed)
}

/// Checks that the `peeked` packets are the good ones that were sent from `first_place` on, and
/// returns their payloads, end to end.
fn check_peeked(sent: &SentBatch, first_place: usize, peeked: Peeked) -> Vec<u8> {
    let headers = peeked.headers;
    assert!(peeked.count == 1 || (headers.operation.is_middle() && !headers.ack_request));
    let mut payloads = Vec::new();
    for later in 0..peeked.count {
        let place = first_place + later as usize;
        // Receive offload does not say whether the ids were consecutive or equal, so either will
        // do.
        let parsed = good_packet(sent, place, place as u16)
            .or_else(|| good_packet(sent, place, 0))
            .expect("a bad packet got through");
        let expected = Headers {
            psn: headers.psn.plus(later),
            ..headers
        };
        assert_eq!(parsed.headers, expected);
        assert_eq!(parsed.payload_len, peeked.payload_len);
        payloads.extend(&sent.packets[place][parsed.headers_len..][..peeked.payload_len as usize]);
    }
    payloads
}

/// Checks a copy of any part of the peeked `payloads`, which may reach past their end.
fn check_copy(batch: &RxBatch, payloads: &[u8], input: &mut Input<'_>) {
    const UNTOUCHED: u8 = 0xee;

    let offset = input.below(payloads.len() + 2);
    let mut target = vec![UNTOUCHED; input.below(payloads.len() + 9)];
    let mut expected = payloads.get(offset..).unwrap_or_default().to_vec();
    expected.resize(target.len(), UNTOUCHED);
    batch.copy_to(offset, target.as_mut_slice().into());
    assert_eq!(target, expected);
}

/// Checks that `batch`, which holds `packets`, is called partial only if each of them is.
fn check_partial(packets: &[Vec<u8>], batch: &RxBatch) {
    let front = |packet: &[u8]| u64::from_be_bytes(packet[..8].try_into().unwrap());
    let last_word = |packet: &[u8]| u32::from_be_bytes(packet[8..BTH_LEN].try_into().unwrap());
    let is_partial = |packet: &Vec<u8>| {
        packet.len() >= BTH_LEN && Headers::is_partial(front(packet), last_word(packet))
    };
    if packets[0].len() >= BTH_LEN {
        assert_eq!(batch.is_partial(), packets.iter().all(is_partial));
    }
}

/// Checks that IP and UDP headers are decoded only if they have the length of their IP version.
fn check_header_decoding(bytes: &[u8]) {
    for len in [0, 27, 28, 32, 48, 56] {
        let decoded = bytes.get(..len).and_then(IpUdpHeader::decode);
        assert!(decoded.is_none_or(|header| header.addresses.headers_len() == len));
    }
}

/// Goes through the packets of `sent` as the driver does, checking each step. Returns for each
/// packet whether it reached its QP.
fn receive(sent: &SentBatch, tally: &Tally, input: &mut Input<'_>) -> Vec<bool> {
    let mut delivered = vec![false; sent.packets.len()];
    let mut rest = Some(RxBatch::new(sent.arrive(input), Interface));
    let mut end = 0;
    while let Some(mut batch) = rest {
        let qpn = batch.first_qpn();
        rest = batch.split_off_other_qps(qpn);
        let start = end;
        end += batch.packets() as usize;
        assert!(end > start);
        assert_eq!(qpn.is_none(), sent.packets[start].len() < BTH_LEN);
        check_partial(&sent.packets[start..end], &batch);

        while let Some(peeked) = batch.peek(tally) {
            assert_eq!(Some(peeked.headers.destination.get()), qpn);
            // The driver peeks again at a packet that had to wait.
            assert_eq!(batch.peek(tally), Some(peeked));
            let place = end - batch.packets() as usize;
            let payloads = check_peeked(sent, place, peeked);
            check_copy(&batch, &payloads, input);
            assert!(batch.grh().ends_with(sent.addresses()));

            // The transport may take only some of the peeked packets.
            let taken = peeked.count as usize - input.below(peeked.count as usize);
            for is_delivered in &mut delivered[place..place + taken] {
                assert!(!*is_delivered, "a packet was delivered twice");
                *is_delivered = true;
            }
            batch.advance(taken as u32);
        }
    }
    assert_eq!(end, sent.packets.len());
    delivered
}

fn check_no_good_packet_dropped(sent: &SentBatch, delivered: &[bool]) {
    // One packet that is right only with the first one's IP id makes all ids count as equal.
    let repeats_first_id = |place| {
        good_packet(sent, place, 0).is_some() && good_packet(sent, place, place as u16).is_none()
    };
    let has_equal_ids = (0..sent.packets.len()).any(repeats_first_id);
    let id_step = if has_equal_ids { 0 } else { sent.id_step };
    for (place, &is_delivered) in delivered.iter().enumerate() {
        let is_good = good_packet(sent, place, place as u16 * id_step).is_some();
        assert!(is_delivered || !is_good, "good packet {place} was dropped");
    }
}

fn check_counters(sent: &SentBatch, delivered: &[bool], tally: &Tally) {
    let dropped = delivered.iter().filter(|&&is_delivered| !is_delivered);
    let counted_as_dropped = tally.get(Count::RcvdMalformed) + tally.get(Count::RcvdBadIcrc);
    assert_eq!(counted_as_dropped, dropped.count() as u64);
    let packets = sent.packets.len();
    assert_eq!(tally.get(Count::RcvdPkts), packets as u64);
    let bytes = sent.packets.concat().len() + packets * sent.headers_len();
    assert_eq!(tally.get(Count::RcvdBytes), bytes as u64);
}

/// However a batch is damaged and cut up, each good packet reaches its own QP once, in order and
/// with its own bytes. Each other packet is counted and dropped.
pub fn batch(bytes: &[u8]) {
    check_header_decoding(bytes);
    let input = &mut Input(bytes);
    let sent = SentBatch::new(input);
    let tally = Tally::new();
    let delivered = receive(&sent, &tally, input);
    check_no_good_packet_dropped(&sent, &delivered);
    check_counters(&sent, &delivered, &tally);
}
