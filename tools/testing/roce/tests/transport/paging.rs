// SPDX-License-Identifier: GPL-2.0

//! Memory whose pages take long to come.

use crate::{connect, post, post_with_receive, psn, same, ADAPTERS, C, OURS, SEND, WRITE};
use roce::wire::{Aeth, Extension, Nak, Syndrome};
use roce::{Access, Atomic, Changes, Count, Nanos, Status, WrOpcode};
use simulator::{settings, Buffer, Engine, Link, Workload, World, MS, SECOND, US};

/// Far more than all the retries of the usual settings, which end after 2.1 s.
const SLOW: Nanos = 5 * SECOND;

const FETCH_ADD: WrOpcode = WrOpcode::Atomic(Atomic::FetchAdd(0));
const OPCODES: [WrOpcode; 4] = [SEND, WRITE, WrOpcode::Read, FETCH_ADD];

/// Makes every access of an endpoint block, and succeed when it is repeated `time` later.
fn page_out(world: &mut World, end: usize, time: Nanos) {
    world.ends[end].node.blocking = 1.0;
    world.ends[end].page_in_time = time;
}

/// Posts a request that leaves the same bytes in the two buffers that it returns.
fn post_any(world: &mut World, opcode: WrOpcode) -> [Buffer; 2] {
    match opcode {
        SEND => post_with_receive(world, opcode, 3000, 3000),
        FETCH_ADD => post(world, opcode, 8),
        _ => post(world, opcode, 3000),
    }
}

/// Panics unless the one request has succeeded, and neither end has failed.
fn assert_succeeded(world: &World, buffers: [Buffer; 2]) {
    assert_eq!(
        world.ends[0].node.sent,
        [Status::Success],
        "{}",
        world.describe()
    );
    assert!(same(world, buffers));
    for end in &world.ends {
        assert_eq!(end.node.failures, []);
    }
}

#[test]
fn a_slow_page_at_the_responder_fails_neither_end() {
    for requester in [OURS, C, ADAPTERS[0]] {
        for opcode in OPCODES {
            let mut world = World::new(0, [requester, OURS], &settings());
            page_out(&mut world, 1, SLOW);
            let buffers = post_any(&mut world, opcode);
            assert!(world.complete() >= SLOW);
            assert_succeeded(&world, buffers);
            assert!(world.ends[1].node.counted(Count::RnrSent) > 0);
        }
    }
}

#[test]
fn a_slow_page_at_the_requester_fails_neither_end() {
    for responder in [OURS, C, ADAPTERS[0]] {
        for opcode in OPCODES {
            let mut world = World::new(0, [OURS, responder], &settings());
            page_out(&mut world, 0, SLOW);
            let buffers = post_any(&mut world, opcode);
            assert!(world.complete() >= SLOW);
            assert_succeeded(&world, buffers);
            assert_eq!(world.ends[0].node.counted(Count::Timeout), 0);
        }
    }
}

#[test]
fn a_request_that_is_queued_behind_a_slow_response_does_not_time_out() {
    let mut world = World::rc();
    page_out(&mut world, 0, SLOW);
    post(&mut world, WrOpcode::Read, 3000);
    world.run_for(MS, |_| {});
    let buffer = world.ends[1].node.zeroed(0);
    world.ends[1].node.post(buffer.remote(WRITE), buffer);
    assert!(world.complete() > SLOW - 2 * MS);
    for end in &world.ends {
        assert_eq!(end.node.sent, [Status::Success]);
    }
}

#[test]
fn a_slow_page_for_a_retransmission_fails_neither_end() {
    let mut world = World::rc();
    world.forward.drop_first(1, psn(1));
    let buffers = post(&mut world, WRITE, 3000);
    world.run_for(US, |_| {});
    page_out(&mut world, 0, SLOW);
    assert!(world.complete() >= SLOW);
    assert_succeeded(&world, buffers);
}

#[test]
fn a_slow_page_for_a_repeated_read_fails_neither_end() {
    for requester in [OURS, C, ADAPTERS[0]] {
        for lost in 0..3 {
            let mut world = World::new(0, [requester, OURS], &settings());
            world.backward.drop_first(1, psn(lost));
            let buffers = post(&mut world, WrOpcode::Read, 3000);
            world.run_for(30 * US, |_| {});
            page_out(&mut world, 1, SLOW);
            assert!(world.complete() >= SLOW);
            assert_succeeded(&world, buffers);
        }
    }
}

#[test]
fn a_slow_page_for_a_needless_repeat_holds_up_no_later_request() {
    let mut world = World::rc();
    // The response is so late that a probe asks for it again, and then it comes.
    world.backward.delay = 10 * MS;
    post(&mut world, WrOpcode::Read, 8);
    world.run_for(MS, |_| {});
    page_out(&mut world, 1, SLOW);
    world.complete();
    assert_eq!(world.ends[1].node.counted(Count::DuplicateRequest), 1);

    // An empty WRITE needs no page.
    post(&mut world, WRITE, 0);
    assert!(world.complete() < 250 * MS);
    assert_eq!(world.ends[0].node.sent, [Status::Success; 2]);
}

/// Has the responder stop halfway through a READ, which follows a WRITE, and returns its NAK.
fn nak_within_a_read(stop: impl Fn(&mut World, Buffer)) -> Aeth {
    let mut world = World::rc();
    post(&mut world, WRITE, 8);
    world.finish();
    let [local, remote] = crate::buffers(&mut world, 100 << 10);
    let remote = world.ends[1].node.register(remote, Access::READ);
    world.ends[0]
        .node
        .post(remote.remote(WrOpcode::Read), local);
    // With this budget the responder accepts the READ in one turn, and answers it in the next.
    world.ends[1].budget = 0;
    world.step(Nanos::MAX);
    world.step(Nanos::MAX);
    stop(&mut world, remote);
    world.run_for(250 * MS, |_| {});
    match world.backward.log[1].extension {
        Extension::Ack(aeth) => aeth,
        other => panic!("it sent {other:?}"),
    }
}

/// An adapter completes requests by the MSN, and would do so without the READ's data.
#[test]
fn a_nak_for_a_read_does_not_count_that_read_as_complete() {
    let slow = nak_within_a_read(|world, _| page_out(world, 1, SLOW));
    assert!(matches!(slow.syndrome, Syndrome::RnrNak(_)));
    assert_eq!(slow.msn, 1);

    let gone = nak_within_a_read(|world, remote| {
        world.ends[1].node.regions.remove(&remote.key);
    });
    assert_eq!(gone, Aeth::new(Syndrome::Nak(Nak::RemoteAccess), 1));
}

#[test]
fn no_rnr_nak_is_sent_in_the_first_200_ms() {
    for opcode in OPCODES {
        let mut world = World::rc();
        page_out(&mut world, 1, SLOW);
        post_any(&mut world, opcode);
        world.run_for(200 * MS, |_| {});
        assert_eq!(world.backward.log, []);
        world.run_for(3 * MS, |_| {});
        assert_eq!(world.ends[0].node.counted(Count::RnrReceived), 1);
    }
}

#[test]
fn short_waits_do_not_add_up_to_an_rnr_nak() {
    let mut world = connect(Changes {
        rnr_retry: Some(0),
        ..settings()
    });
    page_out(&mut world, 1, 190 * MS);
    for opcode in OPCODES {
        post_any(&mut world, opcode);
        world.finish();
    }
    assert_eq!(world.ends[0].node.sent, [Status::Success; 4]);
    assert_eq!(world.ends[1].node.counted(Count::RnrSent), 0);
}

#[test]
fn short_waits_to_repeat_one_response_draw_no_rnr_nak() {
    let mut world = World::rc();
    page_out(&mut world, 1, 100 * US);
    world.backward.loss = 1.0;
    let buffers = post(&mut world, WrOpcode::Read, 3000);
    world.run_for(500 * MS, |_| {});
    assert_eq!(world.ends[1].node.counted(Count::RnrSent), 0);

    world.backward.loss = 0.0;
    world.complete();
    assert_succeeded(&world, buffers);
}

#[test]
fn a_repeated_read_that_was_put_off_is_answered_once_its_page_is_quick() {
    let mut world = World::rc();
    world.backward.drop_first(1, psn(0));
    let buffers = post(&mut world, WrOpcode::Read, 3000);
    world.run_for(30 * US, |_| {});
    page_out(&mut world, 1, 300 * MS);
    world.run_for(400 * MS, |_| {});
    assert_eq!(world.ends[1].node.counted(Count::RnrSent), 1);

    page_out(&mut world, 1, 100 * US);
    world.complete();
    assert_succeeded(&world, buffers);
    assert_eq!(world.ends[1].node.counted(Count::RnrSent), 1);
}

#[test]
fn a_requester_with_few_rnr_retries_gives_a_slow_page_up() {
    let mut world = connect(Changes {
        rnr_retry: Some(2),
        ..settings()
    });
    page_out(&mut world, 1, SLOW);
    post(&mut world, WRITE, 8);
    assert!(world.complete() < SLOW);
    assert_eq!(world.ends[0].node.sent, [Status::RnrRetryExceeded]);
}

#[test]
fn a_dead_peer_ends_the_retries_though_every_access_blocks_once() {
    for page_in_time in [0, 100 * US, 10 * MS, 300 * MS, SLOW] {
        for opcode in OPCODES {
            for requests in [1, 100] {
                let mut world = World::rc();
                page_out(&mut world, 0, page_in_time);
                world.forward.loss = 1.0;
                for _ in 0..requests {
                    post_any(&mut world, opcode);
                }
                world.complete();
                assert_eq!(world.ends[0].node.sent[0], Status::RetryExceeded);
                assert_eq!(world.ends[0].node.counted(Count::Timeout), 8);
            }
        }
    }
}

/// Runs every opcode both ways on a lossy path, while now and then a page takes seconds.
fn converse(seed: u64, peer: Engine) {
    let mut world = World::new(seed, [OURS, peer], &settings());
    world.forward = Link::lossy(0.02);
    world.backward = Link::lossy(0.02);
    for end in &mut world.ends {
        end.node.blocking = 0.005;
        end.page_in_time = 3 * SECOND;
    }
    let mut workloads = Vec::new();
    for requester in [0, 1] {
        let workload = Workload::post(&mut world, requester, 30);
        for &receive in &workload.receives {
            world.ends[World::peer(requester)]
                .node
                .post_receive(Ok(receive));
        }
        workloads.push(workload);
    }
    world.finish();
    for workload in &workloads {
        workload.verify(&world);
    }
}

#[test]
fn slow_pages_and_losses_together_fail_nothing() {
    for peer in [OURS, C, ADAPTERS[0]] {
        crate::properties::for_seeds(40, |random| converse(random.word(), peer));
    }
}
