// SPDX-License-Identifier: GPL-2.0

//! Rings and their entries, as rdma-core 56 writes and reads them.

#[path = "../../../../../drivers/infiniband/sw/rxe"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod rxe {
    pub(crate) mod abi;
}

use roce::{Atomic, Fault, Flush, ImmOrInv, Local, Qpn, Reason, Received, Rkey, Status, WrOpcode};
use rxe::abi::{
    completion::Completion,
    receive,
    ring::Geometry,
    send::{Data, Limits, Operand, SendWqe},
    sge::Sge,
};

const LIMITS: Limits = Limits {
    max_sge: 2,
    max_inline: 32,
    datagram: false,
    kernel: false,
};

/// A slot with these 32-bit words at these offsets, and zeros elsewhere.
fn slot(words: &[(usize, u32)]) -> Vec<u8> {
    let mut slot = vec![0; 256];
    for &(offset, word) in words {
        slot[offset..][..4].copy_from_slice(&word.to_ne_bytes());
    }
    slot
}

fn decode(words: &[(usize, u32)], limits: Limits) -> Result<SendWqe, Fault> {
    SendWqe::decode(&slot(words), &limits).map(|(wqe, _)| wqe)
}

#[test]
fn a_ring_has_a_header_and_one_spare_slot() {
    let ring = Geometry::new(16, LIMITS.entry_len()).unwrap();
    assert_eq!(
        (ring.capacity(), ring.log2_slot_len(), ring.size()),
        (31, 8, 384 + 32 * 256)
    );
    assert_eq!((ring.slot_offset(33), ring.used(1, 30)), (384 + 256, 3));
    assert_eq!(Geometry::new(4 << 20, 48).unwrap().slot_len(), 64);
    assert_eq!(
        [Geometry::new(u32::MAX, 48), Geometry::new(1 << 26, 48)],
        [None; 2]
    );
}

#[test]
#[cfg(target_endian = "little")]
fn a_write_takes_its_length_from_its_scatter_list() {
    let header = [
        (0, 77),
        (12, 1),
        (16, 7),
        (20, 0x0403_0201),
        (24, 0x5000),
        (32, 9),
    ];
    let list = [
        (184, 20),
        (196, 2),
        (208, 0x100),
        (216, 10),
        (220, 3),
        (224, 0x200),
        (232, 30),
        (236, 4),
    ];
    let slot = slot(&[&header[..], &list].concat());
    let (
        SendWqe {
            id: 77,
            signaled: true,
            request,
            ..
        },
        Data::Sges(sges),
    ) = SendWqe::decode(&slot, &LIMITS).unwrap()
    else {
        panic!("not a signaled request with a scatter list");
    };
    assert_eq!(request.opcode, WrOpcode::Write(Some(0x0102_0304)));
    assert_eq!(
        (request.len, request.address, request.rkey),
        (40, 0x5000, Rkey(9))
    );
    assert!(request.fence && request.solicited);
    let pieces = [
        Sge {
            address: 0x108,
            len: 2,
            lkey: 3,
        },
        Sge {
            address: 0x200,
            len: 5,
            lkey: 4,
        },
    ];
    assert!(sges.range(8, 7).eq(pieces));
}

#[test]
fn inline_data_needs_no_flag() {
    let data = u32::from_ne_bytes(*b"abcd");
    for (flags, count) in [(8, 1), (0, 0)] {
        let slot = slot(&[(12, 2), (16, flags), (184, 3), (196, count), (208, data)]);
        assert_eq!(
            SendWqe::decode(&slot, &LIMITS).unwrap().1,
            Data::Inline(b"abc")
        );
    }
}

#[test]
#[cfg(target_endian = "little")]
fn each_verb_finds_its_arguments() {
    let arguments = |opcode, limits| {
        let words: Vec<_> = (20..56)
            .step_by(4)
            .map(|offset| (offset, offset as u32))
            .collect();
        decode(&[&words[..], &[(12, opcode), (208, 1)]].concat(), limits).unwrap()
    };
    let pair = |low: u64| low | ((low + 4) << 32);
    let swap = arguments(5, LIMITS).request;
    assert_eq!(
        swap.opcode,
        WrOpcode::Atomic(Atomic::CompareSwap {
            compare: pair(32),
            swap: pair(40)
        })
    );
    assert_eq!((swap.address, swap.rkey), (pair(24), Rkey(48)));
    assert_eq!(
        arguments(9, LIMITS).request.opcode,
        WrOpcode::Send(ImmOrInv::Invalidate(Rkey(20)))
    );
    assert_eq!(
        arguments(15, LIMITS).request.opcode,
        WrOpcode::AtomicWrite(1u64.to_ne_bytes())
    );
    assert_eq!(arguments(7, LIMITS).operand, Operand::Invalidate(20));
    let Operand::Bind(bind) = arguments(8, LIMITS).operand else {
        panic!("not a bind")
    };
    assert_eq!(
        (bind.region, bind.window, bind.rkey, bind.access, bind.len),
        (40, 44, 48, 52, pair(32))
    );
    let register = arguments(
        0x20,
        Limits {
            kernel: true,
            ..LIMITS
        },
    );
    assert_eq!(register.request.opcode, WrOpcode::Local(Local::Register));
    assert_eq!(
        register.operand,
        Operand::Register {
            key: 32,
            access: 36
        }
    );

    let ud = Limits {
        datagram: true,
        ..LIMITS
    };
    let verb = WrOpcode::Datagram {
        destination: Qpn::new(24),
        qkey: 28,
        immediate: None,
    };
    assert_eq!(
        (arguments(2, ud).request.opcode, arguments(2, ud).operand),
        (verb, Operand::AddressHandle(36))
    );
    let Operand::Vector(route) = decode(&[(12, 2), (64, 0xfe), (84, 0x030201)], ud)
        .unwrap()
        .operand
    else {
        panic!("no route");
    };
    assert_eq!(
        (
            route.dgid[0],
            route.sgid_index,
            route.hop_limit,
            route.traffic_class
        ),
        (0xfe, 1, 2, 3)
    );

    let flush = decode(&[(12, 14), (36, 5), (40, 0x0102), (184, 99)], LIMITS)
        .unwrap()
        .request;
    assert_eq!(
        (flush.opcode, flush.rkey, flush.len),
        (WrOpcode::Flush(Flush::new(2, 1).unwrap()), Rkey(5), 99)
    );
}

#[test]
fn what_the_queue_does_not_allow_is_refused() {
    let refusal = |words| decode(words, LIMITS).map_err(|fault| (fault.reason, fault.value));
    assert_eq!(refusal(&[(12, 0x20)]), Err((Reason::Opcode, 0x20)));
    assert_eq!(refusal(&[(12, 10)]), Err((Reason::Opcode, 10)));
    assert_eq!(refusal(&[(196, 3)]), Err((Reason::Malformed, 3)));
    assert_eq!(refusal(&[(184, 33)]), Err((Reason::Malformed, 33)));
    assert!(receive::decode(&slot(&[(28, 3)]), 2).is_err());
    assert_eq!(
        receive::decode(&slot(&[(28, 2), (48, 5), (64, 6)]), 2)
            .unwrap()
            .total(),
        11
    );
    let sge = Sge {
        address: 0,
        len: 1,
        lkey: 1,
    };
    assert!(receive::encode(1, [sge; 3], 2, &mut [0; 256]).is_err());
}

#[test]
#[cfg(target_endian = "little")]
fn completions_are_ib_uverbs_wc() {
    let imm_or_inv = ImmOrInv::Immediate(0x0102_0304);
    let source = Qpn::new(6);
    let received = Received {
        len: 50,
        is_write: true,
        imm_or_inv,
        solicited: false,
        source,
    };
    let port = (44, 1 << 16);
    let expected = slot(&[
        (0, 9),
        (12, 129),
        (20, 50),
        (24, 0x0403_0201),
        (28, 5),
        (32, 6),
        (36, 3),
        port,
    ]);
    assert_eq!(
        Completion::received(9, Qpn::new(5), &received).encode(None),
        expected[..48]
    );
    let invalidated = Received {
        imm_or_inv: ImmOrInv::Invalidate(Rkey(7)),
        ..received
    };
    let entry = Completion::received(9, Qpn::new(5), &invalidated).encode(Some(true));
    assert_eq!((entry[24], entry[36], entry[44]), (7, 1 | 8, 2));
    let failed = Completion::failed_send(9, Qpn::new(5), Status::RetryExceeded);
    assert_eq!(
        failed.encode(None),
        slot(&[(0, 9), (8, 12), (28, 5), port])[..48]
    );
}
