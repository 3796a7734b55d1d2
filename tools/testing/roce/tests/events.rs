// SPDX-License-Identifier: GPL-2.0

//! The driver's events: their lines in the log, and their encoding.

use rxe_common::event::*;
use rxe_common::marks::Site;
use rxe_common::strict::Check;
use simulator::Random;

const CAUSE: Explanation<'_> = Explanation {
    code: Text(b"send/unknown-key"),
    text: Text(b"key 0x7 names nothing"),
};

fn event(kind: Kind<'_>) -> Event<'_> {
    Event {
        device: Text(b"rxe0"),
        process: Some(Process {
            pid: 412,
            name: Text(b"my server\n"),
        }),
        qp: Some(Qp {
            transport: Transport::Rc,
            number: 17,
        }),
        request: Some(Request {
            id: 5,
            queue: Queue::Send,
            slot: 3,
            thread: Some(413),
            site: Site::from_mark(9),
        }),
        modified_at: Site::from_mark(2),
        kind,
    }
}

fn kinds_and_lines() -> [(Kind<'static>, &'static str); 8] {
    let mistake = Mistake::TooManyReads {
        in_flight: 3,
        limit: 2,
    };
    let peer = Some(Peer {
        gid: "::ffff:10.0.0.2".parse().unwrap(),
        qpn: 1017,
    });
    let refused = Kind::VerbRefused {
        verb: Text(b"modify_qp"),
        arguments: Text(b"from INIT to RTR"),
        errno: 22,
        cause: CAUSE,
    };
    [
        (
            Kind::Mistake { mistake, count: 1 },
            "strict: too-many-reads: my_server_[412] RC QP 17 wr_id 0x5: it makes 3 READs and \
             atomics in flight, but the peer's max_dest_rd_atomic is 2. On hardware: the responder \
             may refuse it with REM_INV_REQ_ERR, and both QPs fail. Cure: set max_rd_atomic no \
             higher than the other side's max_dest_rd_atomic.",
        ),
        (
            Kind::MoreMistakes {
                check: Check::CqOverflow,
                site: None,
                count: 9,
            },
            "strict: cq-overflow: my_server_[412] RC QP 17 wr_id 0x5: 9 more",
        ),
        (
            Kind::QpFailed { peer, cause: CAUSE },
            "RC QP 17 (peer 10.0.0.2 QP 1017) failed: key 0x7 names nothing",
        ),
        (
            Kind::CompletionLost { cause: CAUSE },
            "RC QP 17: key 0x7 names nothing",
        ),
        (
            refused,
            "RC QP 17: modify_qp from INIT to RTR refused: key 0x7 names nothing",
        ),
        (
            Kind::NoDrainEvent,
            "RC QP 17: no SQ_DRAINED will come, since en_sqd_async_notify is not in attr_mask",
        ),
        (
            Kind::DatagramDropped,
            "RC QP 17: has dropped a datagram, since no receive was posted",
        ),
        (
            Kind::Injected {
                rule: Text(b"rxe0 drop"),
            },
            "fault: fired on QP 17: rxe0 drop",
        ),
    ]
}

#[test]
fn each_kind_has_its_line() {
    for (kind, line) in kinds_and_lines() {
        assert_eq!(event(kind).to_string(), format!("rxe0: {line}"));
    }
}

#[test]
fn an_event_is_decoded_whole_or_not_at_all() {
    for (kind, _) in kinds_and_lines() {
        let mut room = [0; MAX_LEN];
        let bytes = event(kind).encode(&mut room).unwrap();
        assert_eq!(Event::decode(bytes), Some(event(kind)));
        for len in 0..bytes.len() {
            assert_eq!(Event::decode(&bytes[..len]), None);
            assert_eq!(event(kind).encode(&mut vec![0; len]), None);
        }
    }
}

#[test]
fn whatever_is_decoded_encodes_to_the_same_event() {
    let mut random = Random(1);
    let mut decoded = 0;
    for _ in 0..20_000 {
        let (kind, _) = random.pick(&kinds_and_lines());
        let mut bytes = event(kind).encode(&mut [0; MAX_LEN]).unwrap().to_vec();
        let place = random.below(bytes.len() as u64) as usize;
        bytes[place] = random.below(20) as u8;
        if let Some(damaged) = Event::decode(&bytes) {
            let mut room = [0; MAX_LEN];
            assert_eq!(
                Event::decode(damaged.encode(&mut room).unwrap()),
                Some(damaged)
            );
            assert!(!damaged.to_string().contains('\n'));
            decoded += 1;
        }
    }
    assert!(decoded > 10_000, "{decoded}");
}
