// SPDX-License-Identifier: GPL-2.0

//! Golden bytes. The whole packets here, ICRC included, were made by scapy's RoCE layer. Those in
//! `hardware_packets.txt` were sent by adapters.

use roce::{
    icrc::{self, Prefix},
    wire::{
        padding, Aeth, Credits, Extension, Headers, Malformed, Nak, Operation, RnrTimer, Service,
        Syndrome, MAX_HEADERS_LEN,
    },
    Atomic, Count, Flush, Mtu, Psn, Qpn, Range, Rkey,
};

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text
        .chars()
        .filter_map(|digit| digit.to_digit(16))
        .collect();
    digits
        .chunks(2)
        .map(|pair| (pair[0] * 16 + pair[1]) as u8)
        .collect()
}

fn crc32_le(crc: u32, bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
    bytes
        .iter()
        .fold(crc, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
}

fn headers(operation: Operation, extension: Extension) -> Headers {
    Headers {
        service: Service::Rc,
        operation,
        solicited: false,
        ack_request: false,
        pkey: 0xffff,
        destination: Qpn::new(0x11),
        psn: Psn::new(7),
        immediate: 0,
        extension,
    }
}

/// Checks `packet`, which ends in an ICRC, in both directions.
fn assert_encodes(headers: Headers, payload: &[u8], packet: &[u8]) {
    let (mut start, len) = ([0; MAX_HEADERS_LEN], payload.len() as u32);
    let headers_len = headers.encode(len, &mut start);
    let ours = [
        &start[..headers_len],
        payload,
        &[0; 3][..padding(len) as usize],
    ]
    .concat();
    assert_eq!(ours, packet[..packet.len() - 4], "{headers:?}");
    let parsed = Headers::parse(packet, packet.len()).unwrap();
    assert_eq!(
        (parsed.headers, parsed.headers_len, parsed.payload_len),
        (headers, headers_len, len)
    );
}

const SEND: &str = "45020034123440004011a47fc0000201c0000202 c12312b70020fdea
    04f0ffff0000001180abcdef 68656c6c6f000000 3ea9d3cc";
const MARKED_NAK: &str = "45030030fffe40004011b6b7c0000201c0000202 c12312b7001cb508
    1100ffff8012345600000007 60010203 dae5f074";
const CNP: &str = "4502003c000040004011b6abc0000201c0000202 c12312b70028f94f
    8100ffff4000001100000000 00000000000000000000000000000000 e3290a34";
const SEND_V6: &str = "66a1234500201109 20010db8000000000000000000000001
    20010db8000000000000000000000002 c12312b700201f68
    04b0ffff0000001180abcdef 68656c6c6f000000 538cc63b";

#[test]
fn the_table_agrees_with_the_bitwise_crc_at_every_short_length() {
    let bytes: Vec<u8> = (0..=icrc::SHORT).map(|at| (at * 37 + 11) as u8).collect();
    for len in 0..=icrc::SHORT {
        let seed = 0x1234_5678;
        let bytes = &bytes[..len];
        assert_eq!(icrc::absorb(seed, bytes), crc32_le(seed, bytes), "{len}");
    }
}

#[test]
fn one_crc_over_a_run_of_packets_finds_any_wrong_one() {
    let seeds = [0x1234_5678, 0, 0xdead_beef];
    for mtu in [256, 512, 1024, 2048, 4096] {
        let len = 12 + mtu + 4;
        let mut bytes = Vec::new();
        for seed in seeds {
            let body: Vec<u8> = (0..len - 4)
                .map(|at| (at * 37 + bytes.len()) as u8)
                .collect();
            bytes.extend(&body);
            bytes.extend(icrc::finish(crc32_le(seed, &body)));
        }
        let mut run = icrc::Run::new(len).unwrap();
        for &seed in &seeds[1..] {
            run.push(seed);
        }
        assert_eq!(crc32_le(seeds[0], &bytes), run.crc(), "{mtu}");
        for at in [0, len - 1, len + 100, 3 * len - 1] {
            bytes[at] ^= 1;
            assert_ne!(crc32_le(seeds[0], &bytes), run.crc(), "{mtu}, {at}");
            bytes[at] ^= 1;
        }
    }
    for len in [0, 16, 16 + 128, 16 + 300, 16 + 8192] {
        assert!(icrc::Run::new(len).is_none(), "{len}");
    }
}

#[test]
fn the_icrc_is_scapys() {
    for packet in [SEND, MARKED_NAK, CNP].map(hex) {
        let len = packet.len() as u16 - 28;
        let prefix = Prefix::ipv4(&[192, 0, 2, 1], &[192, 0, 2, 2], 0x4000, 0xc123, len);
        let (body, icrc) = packet[28..].split_last_chunk().unwrap();
        let id = u16::from_be_bytes([packet[4], packet[5]]);
        assert_eq!(&prefix.icrc(id, body, crc32_le), icrc);
        assert_ne!(&prefix.icrc(id.wrapping_add(1), body, crc32_le), icrc);
    }
    let packet = hex(SEND_V6);
    let [source, destination] = [8, 24].map(|at| packet[at..].first_chunk().unwrap());
    let (body, icrc) = packet[48..].split_last_chunk().unwrap();
    let prefix = Prefix::ipv6(source, destination, 0xc123, 24);
    assert_eq!(&prefix.icrc(0x5555, body, crc32_le), icrc);
}

#[test]
fn headers_are_scapys() {
    let send = Headers {
        solicited: true,
        ack_request: true,
        psn: Psn::new(0xabcdef),
        ..headers(Operation::SendOnly, Extension::None)
    };
    assert_encodes(send, b"hello", &hex(SEND)[28..]);
    let cnp = Headers {
        service: Service::Cnp,
        psn: Psn::new(0),
        ..headers(Operation::SendMiddle, Extension::Congestion)
    };
    assert_encodes(cnp, b"", &hex(CNP)[28..]);
    let nak = Headers::parse(&hex(MARKED_NAK)[28..], 20).unwrap().headers;
    let aeth = Aeth {
        syndrome: Syndrome::Nak(Nak::Sequence),
        msn: 0x010203,
    };
    assert_eq!(
        (nak.destination.get(), nak.extension),
        (0x123456, Extension::Ack(aeth))
    );
}

/// The captured packets, from the IPv4 header on.
fn hardware_packets() -> Vec<Vec<u8>> {
    let lines = include_str!("hardware_packets.txt").lines();
    let packets = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    packets.map(hex).collect()
}

#[test]
fn the_icrc_is_that_of_hardware() {
    assert_eq!(hardware_packets().len(), 8);
    for packet in hardware_packets() {
        let field = |at: usize| u16::from_be_bytes([packet[at], packet[at + 1]]);
        let [source, destination] = [12, 16].map(|at| packet[at..].first_chunk().unwrap());
        let len = packet.len() as u16 - 28;
        let prefix = Prefix::ipv4(source, destination, field(6), field(20), len);
        let (body, icrc) = packet[28..].split_last_chunk().unwrap();
        assert_eq!(&prefix.icrc(field(4), body, crc32_le), icrc);
    }
}

#[test]
fn headers_are_those_of_hardware() {
    let packet = |operation, destination, psn, extension| Headers {
        destination: Qpn::new(destination),
        psn: Psn::new(psn),
        ..headers(operation, extension)
    };
    let send = |destination, psn, immediate| Headers {
        ack_request: true,
        immediate,
        ..packet(
            Operation::SendOnlyImmediate,
            destination,
            psn,
            Extension::None,
        )
    };
    let ack = |destination, psn, credits, msn| {
        let syndrome = Syndrome::Ack(Credits::at_most(credits));
        let aeth = Extension::Ack(Aeth { syndrome, msn });
        packet(Operation::Acknowledge, destination, psn, aeth)
    };
    let cnp = Headers {
        service: Service::Cnp,
        ..packet(Operation::SendMiddle, 0x118, 0, Extension::Congestion)
    };
    let expected = [
        (send(0x48, 0, 1), 141),
        (ack(0x45, 0, 8, 1), 0),
        (ack(0x48, 0, 8, 0), 0),
        (ack(0x48, 1, 8, 1), 0),
        (ack(0x48, 5, 6, 3), 0),
        (send(0x45, 0x42, 0), 4),
        (ack(0x48, 0x42, 6, 0x22), 0),
        (cnp, 0),
    ];
    for (packet, (headers, len)) in hardware_packets().iter().zip(expected) {
        let mut bytes = packet[28..].to_vec();
        let parsed = Headers::parse(&bytes, bytes.len()).unwrap();
        assert_eq!((parsed.headers, parsed.payload_len), (headers, len));
        // The requests set a reserved bit, which we ignore and do not send.
        bytes[4] &= !0x10;
        assert_encodes(
            headers,
            &bytes[parsed.headers_len..][..len as usize],
            &bytes,
        );
    }
}

/// scapy has none of these; the bytes follow the specification's figures.
#[test]
fn extended_headers_are_the_specifications() {
    use {Extension as X, Operation::*};
    let range = Range {
        address: 0x0102_0304_0506_0708,
        rkey: Rkey(0xa1a2_a3a4),
        len: 8,
    };
    let at = "0102030405060708 a1a2a3a4";
    let bth = "40ffff 00000011 00000007";
    let aeth = Aeth {
        syndrome: Syndrome::Ack(Credits::at_most(7)),
        msn: 2,
    };
    let swap = Atomic::CompareSwap {
        compare: 1,
        swap: 2,
    };
    let datagram = X::Datagram {
        qkey: 0x8001_0000,
        source: Qpn::GSI,
    };
    let cases = [
        (
            WriteOnlyImmediate,
            X::Rdma(range),
            format!("0b{bth} {at} 00000008 c1c2c3c4"),
        ),
        (SendLastInvalidate, X::None, format!("16{bth} c1c2c3c4")),
        (
            ReadRequest,
            X::Rdma(range),
            format!("0c{bth} {at} 00000008"),
        ),
        (ReadResponseMiddle, X::None, format!("0e{bth}")),
        (ReadResponseLast, X::Ack(aeth), format!("0f{bth} 05000002")),
        (
            CompareSwap,
            X::Atomic(range, swap),
            format!("13{bth} {at} {:016x}{:016x}", 2, 1),
        ),
        (
            FetchAdd,
            X::Atomic(range, Atomic::FetchAdd(9)),
            format!("14{bth} {at} {:016x}{:016x}", 9, 0),
        ),
        (
            AtomicAcknowledge,
            X::AtomicAck(aeth, 5),
            format!("12{bth} 05000002 {:016x}", 5),
        ),
        (
            Flush,
            X::Flush(range, self::Flush::new(2, 1).unwrap()),
            format!("1c{bth} 00000012 {at} 00000008"),
        ),
        (
            AtomicWrite,
            X::AtomicWrite(range, *b"abcdefgh"),
            format!("1d{bth} {at} 00000008 6162636465666768"),
        ),
        (
            SendOnlyImmediate,
            datagram,
            format!("65{bth} 80010000 00000001 c1c2c3c4"),
        ),
    ];
    for (operation, extension, bytes) in cases {
        let mut headers = headers(operation, extension);
        if operation.has_immediate() || operation.invalidates() {
            headers.immediate = 0xc1c2_c3c4;
        }
        if extension == datagram {
            headers.service = Service::Ud;
        }
        assert_encodes(headers, b"", &hex(&(bytes + "00000000")));
    }
}

#[test]
fn malformed_packets_are_named() {
    for (bytes, error) in [
        ("0400ffff 00000011 00000007 000000", Malformed::Truncated),
        (
            "0430ffff 00000011 00000007 0000 00000000",
            Malformed::Truncated,
        ),
        (
            "2a00ffff 00000011 00000007 0000000000000000 00000000 00000000",
            Malformed::Truncated,
        ),
        ("0401ffff 00000011 00000007 00000000", Malformed::Version),
        ("1501ffff 00000011 00000007 00000000", Malformed::Version),
        ("1100ffff 00000011 00000007 00000000", Malformed::Truncated),
        ("7500ffff 00000011 00000007 00000000", Malformed::Opcode),
        ("2c00ffff 00000011 00000007 00000000", Malformed::Opcode),
        (
            "1100ffff 00000011 00000007 40000000 00000000",
            Malformed::Reserved,
        ),
    ] {
        let bytes = hex(bytes);
        assert_eq!(Headers::parse(&bytes, bytes.len()), Err(error));
    }
}

#[test]
fn the_logarithmic_scales_are_the_specifications() {
    for (posted, told) in [
        (0, 0),
        (1, 1),
        (3, 3),
        (5, 4),
        (7, 6),
        (100, 96),
        (u32::MAX, 32768),
    ] {
        assert_eq!(Credits::at_most(posted).get(), Some(told));
    }
    assert_eq!(Credits::UNLIMITED.get(), None);
    for (code, micros) in [
        (0, 655_360),
        (1, 10),
        (2, 20),
        (5, 60),
        (12, 640),
        (31, 491_520),
    ] {
        assert_eq!(RnrTimer::new(code).delay(), micros * 1000);
    }
}

#[test]
fn psns_wrap_and_mtus_are_powers_of_two() {
    let last = Psn::new(0xff_ffff);
    assert_eq!((last.next().get(), last.plus(5).since(last)), (0, 5));
    assert!(last.is_before(last.next()) && !last.is_before(last) && !last.next().is_before(last));
    assert_eq!([0, 128, 1000, 8192, 1 << 19].map(Mtu::new), [None; 5]);
    assert_eq!(
        [0, 256, 257, 1 << 31].map(|len| Mtu::MIN.packets(len)),
        [1, 1, 2, 1 << 23]
    );
}

#[test]
fn counters_have_distinct_names() {
    let names: std::collections::HashSet<_> = Count::ALL.iter().map(|count| count.name()).collect();
    assert_eq!(names.len(), Count::ALL.len());
}
