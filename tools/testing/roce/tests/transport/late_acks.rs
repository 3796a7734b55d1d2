// SPDX-License-Identifier: GPL-2.0

//! Fetching the ACK of a stream's last requests, which left without asking for one.

use crate::{buffers, psn, same, ADAPTERS, C, OURS, WRITE};
use roce::wire::{Extension, Headers, Operation};
use roce::{Access, Count, Psn, QpType, Range, Request, State, Status};
use simulator::{settings, Buffer, Engine, World, MS, US};

const PEERS: [Engine; 3] = [OURS, C, ADAPTERS[0]];

/// The WRITEs of a stream. Only the first asks for an ACK.
const STREAM: usize = 5;

/// Sends a stream of one-packet WRITEs from a region of its own, and returns their buffers.
fn send_stream(world: &mut World) -> Vec<[Buffer; 2]> {
    let mut stream = Vec::new();
    for _ in 0..STREAM {
        let [local, remote] = buffers(world, 64);
        let local = world.ends[0].node.register(local, Access(0));
        let request = Request {
            ack_optional: true,
            ..remote.remote(WRITE)
        };
        world.ends[0].node.post(request, local);
        world.run_for(100 * US, |_| {});
        stream.push([local, remote]);
    }
    assert_eq!(world.ends[0].node.outstanding(), STREAM - 1);
    stream
}

/// Deregisters the sources of a stream, so that reading one again fails the QP.
fn free_sources(world: &mut World, stream: &[[Buffer; 2]]) {
    for [local, _] in stream {
        world.ends[0].node.regions.remove(&local.key);
    }
}

/// Calls `Qp::collect_ack` on endpoint 0, and has any packet that it sends leave at once.
fn collect_ack(world: &mut World) -> bool {
    let end = &mut world.ends[0];
    let is_expected = end.qp.collect_ack(world.now, &mut end.node);
    world.kick(0);
    is_expected
}

/// Panics unless all that followed the stream was one empty duplicate WRITE that asks for an ACK.
fn assert_one_empty_write(world: &World) {
    let [write] = world.forward.log[STREAM..] else {
        panic!("{}", world.describe());
    };
    let expected = Headers {
        operation: Operation::WriteOnly,
        extension: Extension::Rdma(Range::default()),
        psn: Psn::new(0),
        ack_request: true,
        ..write
    };
    assert_eq!(write, expected);
}

#[test]
fn the_first_probe_is_an_empty_duplicate_write_that_reads_no_buffer() {
    for peer in PEERS {
        let mut world = World::new(0, [OURS, peer], &settings());
        let stream = send_stream(&mut world);
        free_sources(&mut world, &stream);
        assert!(world.finish() < 9 * MS);
        assert_one_empty_write(&world);
        assert_eq!(world.ends[0].node.sent, [Status::Success; STREAM]);
        assert_eq!(world.ends[0].node.counted(Count::Probe), 1);
        assert_eq!(world.ends[0].node.counted(Count::Resent), 0);
        assert!(stream.iter().all(|&buffers| same(&world, buffers)));
    }
}

#[test]
fn a_lost_tail_is_sent_again_without_a_timeout() {
    for peer in PEERS {
        let mut world = World::new(0, [OURS, peer], &settings());
        world.forward.drop_first(1, psn(STREAM as u32 - 1));
        let stream = send_stream(&mut world);
        assert!(world.finish() < 20 * MS);
        assert_eq!(world.ends[0].node.sent, [Status::Success; STREAM]);
        assert!(stream.iter().all(|&buffers| same(&world, buffers)));
    }
}

#[test]
fn a_lost_empty_write_or_its_ack_is_made_good_by_the_next_probe() {
    for peer in PEERS {
        for loses_ack in [false, true] {
            let mut world = World::new(0, [OURS, peer], &settings());
            send_stream(&mut world);
            if loses_ack {
                world.backward.drop_first(1, |_| true);
            } else {
                world.forward.drop_first(1, |_| true);
            }
            assert!(world.finish() < 25 * MS);
            assert_eq!(world.ends[0].node.sent, [Status::Success; STREAM]);
        }
    }
}

#[test]
fn a_collected_ack_saves_what_has_arrived_from_the_flush() {
    for peer in PEERS {
        let mut world = World::new(0, [OURS, peer], &settings());
        let stream = send_stream(&mut world);
        free_sources(&mut world, &stream);
        let start = world.now;
        while collect_ack(&mut world) {
            world.run_for(10 * US, |_| {});
        }
        assert_eq!(world.now - start, 40 * US, "it takes one round trip");
        world.ends[0].enter(State::Error);
        world.finish();
        assert_one_empty_write(&world);
        assert_eq!(world.ends[0].node.sent, [Status::Success; STREAM]);
    }
}

#[test]
fn the_ack_that_an_unsignaled_request_has_asked_for_is_awaited_too() {
    let mut world = World::rc();
    let [local, remote] = buffers(&mut world, 64);
    let request = Request {
        ack_optional: true,
        ..remote.remote(WRITE)
    };
    world.ends[0].node.post(request, local);
    world.run_for(30 * US, |_| {});
    assert_eq!(world.ends[0].node.outstanding(), 1);
    while collect_ack(&mut world) {
        world.run_for(10 * US, |_| {});
    }
    world.ends[0].enter(State::Error);
    world.finish();
    assert_eq!(world.forward.log.len(), 1);
    assert_eq!(world.ends[0].node.sent, [Status::Success]);
}

#[test]
fn a_dead_peer_is_waited_for_only_briefly() {
    let mut world = World::rc();
    send_stream(&mut world);
    world.forward.loss = 1.0;
    let start = world.now;
    while collect_ack(&mut world) {
        world.run_for(MS, |_| {});
    }
    assert_eq!(world.now - start, 250 * MS);
}

#[test]
fn there_is_nothing_to_collect_unless_a_packet_left_without_asking() {
    let mut idle = World::rc();
    let mut asked = World::rc();
    let mut unreliable = World::new(0, [Engine::Ours(QpType::Uc); 2], &settings());
    let mut failed = World::rc();
    for world in [&mut asked, &mut unreliable] {
        world.forward.loss = 1.0;
        crate::post(world, WRITE, 64);
        world.run_for(MS, |_| {});
    }
    send_stream(&mut failed);
    failed.ends[0].enter(State::Error);

    for world in [&mut idle, &mut asked, &mut unreliable, &mut failed] {
        let sent = world.forward.log.len();
        assert!(!collect_ack(world));
        world.run_for(MS, |_| {});
        assert_eq!(world.forward.log.len(), sent);
    }
}
