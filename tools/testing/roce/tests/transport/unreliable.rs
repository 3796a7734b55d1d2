// SPDX-License-Identifier: GPL-2.0

//! UC, UD and the general services QP.

use crate::{post, post_with_receive, psn, same, SEND, WRITE};
use roce::{
    wire::{Extension, GSI_QKEY},
    Count, ImmOrInv, QpType, Received, Request, State,
    Status::*,
    WrOpcode,
};
use simulator::{settings, Buffer, Engine, World};

fn pair(kind: QpType) -> World {
    World::new(0, [Engine::Ours(kind); 2], &settings())
}

fn datagram(qkey: u32) -> WrOpcode {
    WrOpcode::Datagram {
        destination: World::number(1),
        qkey,
        immediate: Some(5),
    }
}

#[test]
fn uc_moves_data_and_answers_nothing() {
    let mut world = pair(QpType::Uc);
    for end in &mut world.ends {
        end.node.blocking = 0.2;
    }
    let moved = [
        post(&mut world, WRITE, 1 << 20),
        post_with_receive(&mut world, SEND, 3000, 3000),
    ];
    world.finish();
    assert!(moved.iter().all(|&buffers| same(&world, buffers)) && world.backward.log.is_empty());
    assert_eq!(world.ends[0].node.sent, [Success; 2]);
}

#[test]
fn uc_loses_a_whole_message_with_any_packet_and_keeps_the_receive() {
    for lost in 0..3 {
        let mut world = pair(QpType::Uc);
        world.forward.drop_first(1, psn(lost));
        let [_, target] = post_with_receive(&mut world, SEND, 3000, 3000);
        let [source, _] = post_with_receive(&mut world, SEND, 3000, 3000);
        world.finish();
        assert!(same(&world, [source, target]) && world.ends[1].node.received.len() == 1);
        assert!(world.ends[1].node.counted(Count::BrokenMessage) > 0);
    }
}

#[test]
fn uc_survives_the_senders_mistakes() {
    let mut world = pair(QpType::Uc);
    let [source, _] = post(&mut world, SEND, 8);
    world.ends[0].node.post(Request::new(WRITE, 8), source);
    world.finish();
    post_with_receive(&mut world, SEND, 9, 8);
    let good = post(&mut world, WRITE, 3000);
    world.finish();
    for count in [
        Count::NoReceive,
        Count::AccessViolation,
        Count::ReceiveTooShort,
    ] {
        assert_eq!(world.ends[1].node.counted(count), 1);
    }
    assert!(same(&world, good) && world.ends[1].qp.state() == State::Rts);
}

#[test]
fn a_datagram_follows_the_grh() {
    let mut world = pair(QpType::Ud);
    let [source, target] = post_with_receive(&mut world, datagram(0x1111), 1024, 1064);
    world.finish();
    let (grh, payload) = world.ends[1].node.contents(target).split_at(40);
    assert!(grh == [0x66; 40] && payload == world.ends[0].node.contents(source));
    let imm_or_inv = ImmOrInv::Immediate(5);
    let source = World::number(0);
    let received = Received {
        len: 1064,
        is_write: false,
        imm_or_inv,
        solicited: false,
        source,
    };
    assert_eq!(world.ends[1].node.received, [Ok(received)]);
}

#[test]
fn datagrams_that_cannot_be_delivered_are_counted() {
    for (qkey, len, room, end, count) in [
        (0x2222, 8, 48, 1, Count::BadQkey),
        (0x1111, 9, 48, 1, Count::ReceiveTooShort),
        (0x1111, 1025, 2000, 0, Count::DatagramTooLong),
    ] {
        let mut world = pair(QpType::Ud);
        post_with_receive(&mut world, datagram(qkey), len, room);
        for _ in 0..2 {
            post(&mut world, datagram(0x1111), 8);
        }
        world.finish();
        assert_eq!(world.ends[0].node.sent, [Success; 3]);
        assert_eq!(world.ends[end].node.counted(count), 1);
        assert_eq!(world.ends[1].node.counted(Count::NoReceive), 1);
        assert_eq!(world.ends[1].node.received.len(), 1);
    }
}

#[test]
fn controlled_and_general_services_qkeys_are_not_the_callers() {
    for (kind, asked, qkey) in [
        (QpType::Ud, 0x8000_0005, 0x1111),
        (QpType::Gsi, 5, GSI_QKEY),
    ] {
        let mut world = pair(kind);
        post_with_receive(&mut world, datagram(asked), 8, 48);
        world.finish();
        let source = World::number(0);
        assert_eq!(
            world.forward.log[0].extension,
            Extension::Datagram { qkey, source }
        );
        assert_eq!(world.ends[1].node.received.len(), 1);
    }
}

#[test]
fn a_bad_send_stops_only_the_send_queue() {
    for (kind, opcode) in [(QpType::Ud, datagram(0x1111)), (QpType::Uc, SEND)] {
        let mut world = pair(kind);
        let [source, target] = post_with_receive(&mut world, opcode, 8, 48);
        world.ends[0].node.post(
            Request::new(opcode, 8),
            Buffer {
                key: 0xbad,
                ..source
            },
        );
        post(&mut world, opcode, 8);
        world.finish();
        assert_eq!(world.ends[0].qp.state(), State::Sqe);

        let room = world.ends[0].node.zeroed(48);
        world.ends[0].node.post_receive(Ok(room));
        world.ends[1].node.post(Request::new(opcode, 8), target);
        world.finish();
        assert!(world.ends[0].node.received[0].is_ok());

        world.ends[0].enter(State::Rts);
        post_with_receive(&mut world, opcode, 8, 48);
        world.finish();
        assert_eq!(
            world.ends[0].node.sent,
            [Success, LocalProtection, Flushed, Success]
        );
        assert_eq!(world.ends[1].node.received.len(), 2);
    }
}
