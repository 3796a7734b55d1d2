// SPDX-License-Identifier: GPL-2.0

//! What a hardware adapter needs of its peer. Its model panics if it runs out of retries.

use crate::{post, psn, same, ADAPTERS, OURS, WRITE};
use roce::{
    wire::{Extension, Headers},
    Changes, Count, WrOpcode,
};
use simulator::{settings, Engine, Link, World, MS, US};

/// A link on which packets arrive one by one, 10 µs apart.
fn serial() -> Link {
    Link {
        rate: 100 << 20,
        queue: 1 << 30,
        ..Link::clean()
    }
}

/// An adapter with three retries that sends to us.
fn from(adapter: Engine) -> World {
    let settings = Changes {
        retry_count: Some(3),
        ..settings()
    };
    let mut world = World::new(0, [adapter, OURS], &settings);
    world.forward = serial();
    world
}

/// Drops each of these PSNs as often as it is listed.
fn lose(link: &mut Link, psns: impl IntoIterator<Item = u32>) {
    let mut psns: Vec<_> = psns.into_iter().collect();
    link.filter = Some(Box::new(move |headers| {
        let position = psns.iter().position(|&psn| psn == headers.psn.get());
        position.map(|position| psns.remove(position)).is_some()
    }));
}

#[test]
fn one_nak_serves_for_all_that_an_adapter_sends_again() {
    let cases: [(&[u32], u64); 5] = [
        (&[3], 1),
        (&[3, 3], 1),
        (&[3, 4, 5, 6, 7, 8, 9, 10], 1),
        (&[3, 9, 20, 21, 40, 60], 1),
        // What it passes over a second time is a new gap.
        (&[3, 20, 20], 2),
    ];
    for adapter in ADAPTERS {
        for (lost, naks) in cases {
            let mut world = from(adapter);
            for round in 0..3 {
                lose(&mut world.forward, lost.iter().map(|psn| 64 * round + psn));
                let buffers = post(&mut world, WRITE, 64 << 10);
                world.finish();
                assert!(same(&world, buffers));
            }
            let sent = world.ends[1].node.counted(Count::OutOfSequence);
            assert_eq!(sent, 3 * naks, "{adapter:?} {lost:?}");
        }
    }
}

#[test]
fn an_adapter_that_once_seemed_selective_is_soon_known_again() {
    let scattered = (10..60).step_by(3).collect();
    for lost in [scattered, (10..40).collect::<Vec<_>>()] {
        let mut world = from(ADAPTERS[1]);
        post(&mut world, WRITE, 4 << 10);
        lose(&mut world.forward, [1, 2]);
        world.step(world.now);
        // Of all that it sends again, only the first packet arrives.
        lose(&mut world.forward, [2, 3]);
        world.finish();
        assert_eq!(world.ends[1].node.counted(Count::OutOfSequence), 2);
        lose(&mut world.forward, lost);
        let buffers = post(&mut world, WRITE, 64 << 10);
        assert!(world.finish() < 5 * MS && same(&world, buffers));
        assert!(world.ends[1].node.counted(Count::OutOfSequence) <= 4);
    }
}

#[test]
fn losses_do_not_delay_later_naks() {
    for adapter in ADAPTERS {
        let mut world = from(adapter);
        for round in 0..20 {
            world.forward.drop_first(1, psn(6 * round + 3));
            post(&mut world, WRITE, 6 << 10);
            assert!(world.finish() < 300 * US, "{adapter:?}, loss {round}");
        }
    }
}

#[test]
fn an_adapter_gets_the_acks_that_restore_its_retries() {
    let mut world = from(ADAPTERS[1]);
    // Each pass arrives as one batch, and has a loss that the one before did not reach.
    world.forward = Link::clean();
    world.ends[1].node.store_limit = 0;
    lose(
        &mut world.forward,
        (1..=8).flat_map(|n| vec![10 * n; n as usize]),
    );
    let buffers = post(&mut world, WRITE, 100 << 10);
    assert!(world.finish() < MS && same(&world, buffers));
}

#[test]
fn a_lost_read_response_is_asked_for_to_the_end_if_the_gap_alone_is_ignored() {
    let settings = Changes {
        timeout: Some(0),
        ..settings()
    };
    let mut world = World::new(0, [OURS, ADAPTERS[0]], &settings);
    world.backward = serial();
    for round in 0..10 {
        let first = 20 * round;
        lose(&mut world.backward, [first + 3, first + 9, first + 17]);
        let buffers = post(&mut world, WrOpcode::Read, 20 << 10);
        assert!(world.finish() < 2 * MS && same(&world, buffers));
    }
    // Only the first gap was asked for alone, and one repeated READ served for three.
    assert_eq!(world.ends[1].node.counted(Count::StaleRequest), 1);
    assert_eq!(world.ends[0].node.counted(Count::Resent), 11);
}

#[test]
fn a_late_response_does_not_pass_for_an_answer_to_the_gap_alone_for_ever() {
    let settings = Changes {
        timeout: Some(0),
        ..settings()
    };
    let mut world = World::new(0, [OURS, ADAPTERS[0]], &settings);
    world.backward.jitter = 30 * US;
    post(&mut world, WrOpcode::Read, 10 << 10);
    world.finish();
    assert!(world.ends[1].node.counted(Count::StaleRequest) > 0);
    world.backward = Link::clean();
    world.backward.drop_first(1, psn(13));
    let buffers = post(&mut world, WrOpcode::Read, 10 << 10);
    assert!(world.finish() < 10 * MS && same(&world, buffers));
}

/// The PSN and the MSN of each response that has both.
fn msns(world: &World) -> Vec<(u32, u32)> {
    let of = |headers: &Headers| match headers.extension {
        Extension::Ack(aeth) | Extension::AtomicAck(aeth, _) => Some((headers.psn.get(), aeth.msn)),
        _ => None,
    };
    world.backward.log.iter().filter_map(of).collect()
}

#[test]
fn each_response_has_the_msn_of_its_own_request() {
    let mut world = World::rc();
    world.forward.drop_first(1, psn(0));
    for _ in 0..3 {
        post(&mut world, WrOpcode::Read, 8);
    }
    world.finish();
    assert_eq!(msns(&world), [(0, 0), (0, 1), (1, 2), (2, 3)]);

    let mut world = World::rc();
    world.backward.drop_first(1, psn(1));
    for opcode in [WRITE, WrOpcode::Read, WrOpcode::Read] {
        post(&mut world, opcode, 8);
    }
    world.finish();
    assert_eq!(msns(&world), [(1, 2), (2, 3), (0, 1), (1, 2)]);
}
