// SPDX-License-Identifier: GPL-2.0

//! Which packets an RC connection sends, and sends again.

use crate::{connect, post, post_with_receive, psn, psns, same, ADAPTERS, C, OURS, SEND, WRITE};
use roce::{
    wire::{Extension, Operation},
    Changes, Count, Flush, Mtu, Psn, Status, WrOpcode,
};
use simulator::{settings, Link, World, MS, SECOND, US};

#[test]
fn every_size_arrives_at_every_mtu_across_the_psn_wrap() {
    for mtu in [256, 512, 1024, 2048, 4096] {
        let start = Some(Psn::new(0xff_fff0));
        let settings = Changes {
            mtu: Mtu::new(mtu),
            send_psn: start,
            receive_psn: start,
            ..settings()
        };
        let mut world = connect(settings);
        for len in (0..8).chain([mtu - 1, mtu, mtu + 1, 16 << 20]) {
            let moved = [
                post(&mut world, WRITE, len),
                post(&mut world, WrOpcode::Read, len),
                post_with_receive(&mut world, SEND, len, len),
            ];
            world.finish();
            assert!(
                moved.iter().all(|&buffers| same(&world, buffers)),
                "{len} at {mtu}"
            );
        }
        assert_eq!(world.ends[0].node.sent, [Status::Success; 36]);
        assert_eq!(world.ends[0].node.counted(Count::Resent), 0);
        for end in &world.ends {
            assert!(end.node.batched.sent > 0 && end.node.batched.received > 0);
        }
    }
}

/// The PSNs sent for a WRITE of ten packets, after the first ten, when these are lost once.
fn resent(peer: simulator::Engine, lost: &'static [u32]) -> Vec<u32> {
    let mut world = World::new(0, [OURS, peer], &settings());
    world.forward.drop_first(lost.len() as u32, |headers| {
        lost.contains(&headers.psn.get())
    });
    let buffers = post(&mut world, WRITE, 10 * 1024);
    assert!(world.finish() < 20 * MS && same(&world, buffers));
    psns(&world.forward).split_off(10)
}

#[test]
fn only_what_was_lost_is_sent_again() {
    assert_eq!(resent(OURS, &[3]), [3]);
    assert_eq!(resent(OURS, &[0, 4, 7]), [0, 4, 7]);
    assert_eq!(resent(OURS, &[1, 2, 3, 4, 5, 6, 7]), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(resent(OURS, &[9]), [9]);
    assert_eq!(resent(OURS, &[8, 9]), [9, 8]);
}

#[test]
fn a_peer_that_keeps_nothing_gets_everything_again() {
    for peer in [C, ADAPTERS[0]] {
        assert_eq!(resent(peer, &[6]), [6, 7, 8, 9]);
        assert_eq!(resent(peer, &[8, 9]), [9, 8, 9]);
    }
}

#[test]
fn a_lost_nak_or_retransmission_waits_only_for_a_probe() {
    for peer in [OURS, C, ADAPTERS[0]] {
        for (naks, copies) in [(1, 1), (0, 2), (2, 3)] {
            let mut world = World::new(0, [OURS, peer], &settings());
            world.forward.drop_first(copies, psn(3));
            world.backward.drop_first(naks, |_| true);
            let buffers = post(&mut world, WRITE, 10 * 1024);
            assert!(world.finish() < 268 * MS && same(&world, buffers));
            assert_eq!(world.ends[0].node.counted(Count::Timeout), 0);
        }
    }
}

#[test]
fn only_a_lost_read_response_is_asked_for_again() {
    for peer in [OURS, C] {
        let mut world = World::new(0, [OURS, peer], &settings());
        world.backward.drop_first(1, psn(3));
        let [local, remote] = post(&mut world, WrOpcode::Read, 10 * 1024);
        assert!(world.finish() < MS && same(&world, [local, remote]));
        let missing = remote.remote(WrOpcode::Read).range().part(3 * 1024, 1024);
        assert_eq!(world.forward.log[1].extension, Extension::Rdma(missing));
        assert_eq!(psns(&world.backward).split_off(10), [3]);
    }
}

#[test]
fn a_flush_whose_response_is_lost_completes_even_on_the_c_driver() {
    for peer in [OURS, C] {
        let mut world = World::new(0, [OURS, peer], &settings());
        world.backward.drop_first(1, |_| true);
        post(&mut world, WrOpcode::Flush(Flush::new(1, 0).unwrap()), 8);
        world.finish();
        assert_eq!(world.ends[0].node.sent, [Status::Success]);
        assert_eq!(world.ends[1].node.flushes.len(), 1);
    }
}

#[test]
fn reads_keep_to_max_rd_atomic() {
    let mut world = connect(Changes {
        max_rd_atomic: Some(2),
        ..settings()
    });
    world.backward = Link::lossy(1.0);
    for _ in 0..5 {
        post(&mut world, WrOpcode::Read, 8);
    }
    world.run_for(MS, |_| {});
    assert_eq!(psns(&world.forward), [0, 1]);
}

#[test]
fn a_responder_with_fewer_reply_slots_than_the_requester_thinks_still_answers() {
    let mut world = World::rc();
    let settings = Changes {
        max_dest_rd_atomic: Some(1),
        peer: Some(World::number(0)),
        ..settings()
    };
    world.ends[1].bring_up(&settings, roce::State::Rts);
    let reads: Vec<_> = (0..16)
        .map(|_| post(&mut world, WrOpcode::Read, 2000))
        .collect();
    assert!(world.finish() < MS && reads.iter().all(|&buffers| same(&world, buffers)));
}

#[test]
fn an_outage_is_reported_and_a_new_path_used_at_once() {
    let mut world = World::rc();
    world.forward.loss = 1.0;
    let buffers = post(&mut world, WRITE, 100_000);
    world.run_for(SECOND, |_| {});
    assert!(world.ends[0].node.neighbour_rechecks >= 4 && world.forward.log.len() < 100);
    world.forward.loss = 0.0;
    world.ends[0].qp.path_changed();
    world.kick(0);
    assert!(world.finish() < MS && same(&world, buffers));
}

#[test]
fn timeout_zero_waits_for_ever() {
    let mut world = connect(Changes {
        timeout: Some(0),
        retry_count: Some(0),
        ..settings()
    });
    world.forward.loss = 1.0;
    post(&mut world, WRITE, 8);
    world.run_for(100 * SECOND, |_| {});
    world.forward.loss = 0.0;
    assert!(world.finish() < 150 * MS);
    assert_eq!(world.ends[0].node.sent, [Status::Success]);
}

#[test]
fn a_receiver_with_no_credits_left_is_tried_all_the_same() {
    let mut world = World::rc();
    for _ in 0..3 {
        post_with_receive(&mut world, SEND, 8, 8);
        assert!(world.finish() < MS);
    }
    let is_ack = |headers: &roce::wire::Headers| headers.operation == Operation::Acknowledge;
    assert!(world.forward.log.len() == 3 && world.backward.log.iter().all(is_ack));
}

#[test]
fn early_packets_of_a_peer_that_has_gone_are_let_go() {
    let mut world = World::rc();
    world.forward.drop_first(u32::MAX, psn(0));
    post(&mut world, WRITE, 10 * 1024);
    world.run_for(MS, |_| {});
    assert_eq!(world.ends[1].node.kept(), 9);
    world.finish();
    assert_eq!(world.ends[1].node.kept(), 0);
}

#[test]
fn a_stream_of_unsignaled_requests_shares_acks() {
    for peer in [OURS, C] {
        for (pause, acks) in [(100 * US, 5), (2 * MS, 100)] {
            let mut world = World::new(0, [OURS, peer], &settings());
            let [local, remote] = crate::buffers(&mut world, 64);
            for _ in 0..100 {
                let request = roce::Request {
                    ack_optional: true,
                    ..remote.remote(WRITE)
                };
                world.ends[0].node.post(request, local);
                world.run_for(pause, |_| {});
            }
            assert!(world.finish() < 10 * MS);
            assert_eq!(world.backward.log.len(), acks);
        }
    }
}

#[test]
fn a_responder_whose_acks_go_astray_says_so() {
    let mut world = World::rc();
    world.backward.loss = 1.0;
    post(&mut world, WRITE, 8);
    world.run_for(15 * MS, |_| {});
    assert_eq!(world.ends[1].node.neighbour_rechecks, 0);
    world.run_for(15 * MS, |_| {});
    assert_eq!(world.ends[1].node.neighbour_rechecks, 1);
}

#[test]
fn one_retransmission_that_finds_nothing_kept_does_not_end_selective_repair() {
    let mut world = World::rc();
    for (round, limit) in [0, 512, 0, 512].into_iter().enumerate() {
        world.ends[1].node.store_limit = limit;
        world.forward.drop_first(1, psn(10 * round as u32 + 3));
        post(&mut world, WRITE, 10 * 1024);
        world.finish();
    }
    assert_eq!(world.ends[0].node.counted(Count::GoBack), 2);
}

/// The C driver follows its RNR NAK with a sequence NAK for the same packet.
#[test]
fn a_packet_that_found_no_receive_is_not_taken_for_lost() {
    let mut world = World::new(0, [OURS, C], &settings());
    let buffers = post(&mut world, SEND, 3000);
    world.run_for(10 * MS, |_| {});
    assert!(!world.ends[0].qp.flight(world.now).is_lossy);
    world.ends[1].node.post_receive(Ok(buffers[1]));
    assert!(world.finish() < MS && same(&world, buffers));
    assert!(world.ends[0].node.counted(Count::SequenceNakReceived) > 0);
    assert_eq!(world.ends[0].node.counted(Count::SelectiveRetry), 0);
}
