// SPDX-License-Identifier: GPL-2.0

//! Each QP follows the configuration of its own host.

use crate::{post, OURS, WRITE};
use roce::{Cause, Changes, Config, Nanos, State, MAX_WINDOW};
use simulator::{settings, Link, Workload, World, MS, SECOND};
use std::num::{NonZeroU32, NonZeroU64};

/// Gives an endpoint another configuration, and connects its QP afresh.
fn configure(world: &mut World, end: usize, config: Config) {
    assert!(config.is_valid());
    world.ends[end].node.config = config;
    let settings = Changes {
        peer: Some(World::number(World::peer(end))),
        ..settings()
    };
    world.ends[end].bring_up(&settings, State::Rts);
}

/// How long an endpoint waited before it gave its peer up.
fn waited(world: &World, end: usize) -> Nanos {
    match world.ends[end].node.failures[..] {
        [Cause::RetryExceeded { waited_ms, .. }] => Nanos::from(waited_ms) * MS,
        ref failures => panic!("it failed with {failures:?}"),
    }
}

#[test]
fn two_qps_with_the_same_attributes_time_out_as_their_own_configurations_say() {
    let mut world = World::rc();
    world.connect([OURS; 2], &settings());
    let impatient = Config {
        min_timeout: 0,
        ..Config::DEFAULT
    };
    configure(&mut world, 2, impatient);
    world.forward.loss = 1.0;
    for end in [0, 2] {
        let buffer = world.ends[end].node.zeroed(8);
        world.ends[end].node.post(buffer.remote(WRITE), buffer);
    }
    world.finish();

    // There are eight timeouts: of 268.4 ms by default, and else of the 67.1 ms of code 14.
    assert_eq!(waited(&world, 0), 2147 * MS);
    assert_eq!(waited(&world, 2), 536 * MS);
}

#[test]
fn the_first_window_is_the_configured_one() {
    for initial_window in [8, 64, 256] {
        let mut world = World::rc();
        let config = Config {
            initial_window,
            ..Config::DEFAULT
        };
        configure(&mut world, 0, config);
        world.backward.loss = 1.0;
        post(&mut world, WRITE, 1 << 20);
        world.run_for(MS, |_| {});
        assert_eq!(world.forward.log.len(), initial_window as usize);
    }
}

#[test]
fn values_that_would_hang_or_overflow_are_not_valid() {
    let spoilers: [fn(&mut Config); 9] = [
        |config| config.max_burst = 0,
        |config| config.max_burst = 65,
        |config| config.min_window = 1,
        |config| config.initial_window = MAX_WINDOW + 1,
        |config| config.max_pace = u32::MAX,
        |config| config.pace_decay = NonZeroU32::MIN,
        |config| config.min_probe_wait = 0,
        |config| config.min_timeout = Nanos::MAX,
        |config| config.reorder_doublings = 64,
    ];
    assert!(Config::DEFAULT.is_valid());
    for spoil in spoilers {
        let mut config = Config::DEFAULT;
        spoil(&mut config);
        assert!(!config.is_valid(), "{config:?}");
    }
}

#[test]
fn the_extremes_of_what_is_valid_still_deliver_everything_on_a_lossy_path() {
    let smallest = Config {
        max_burst: 1,
        min_window: 2,
        initial_window: 2,
        window_gain: 0,
        loss_cut: NonZeroU32::MIN,
        congestion_cut: NonZeroU32::MIN,
        max_cut: NonZeroU32::MAX,
        small_window: 0,
        min_pace: 0,
        pace_tick: 0,
        pace_decay: NonZeroU32::MIN,
        ack_interval: 0,
        rtt_weight: NonZeroU64::MIN,
        rtt_outlier: NonZeroU64::MIN,
        reorder_packets: 0,
        reorder_time: 0,
        reorder_memory: 0,
        go_back_memory: 0,
        whole_reread_memory: 0,
        ..Config::DEFAULT
    };
    let largest = Config {
        min_window: MAX_WINDOW,
        initial_window: MAX_WINDOW,
        window_gain: MAX_WINDOW,
        small_window: u32::MAX,
        // A least value may even exceed the most.
        min_pace: u32::MAX,
        min_go_back_wait: Nanos::MAX,
        pace_holdoff: u32::MAX,
        ack_interval: u32::MAX,
        loss_memory: 3600 * SECOND,
        reorder_packets: u32::MAX,
        reorder_doublings: 16,
        reorder_memory: u8::MAX,
        ..Config::DEFAULT
    };
    for config in [smallest, largest] {
        let mut world = World::rc();
        configure(&mut world, 0, config.clone());
        configure(&mut world, 1, config);
        world.forward = Link::lossy(0.05);
        world.backward = Link::lossy(0.05);
        let workload = Workload::post(&mut world, 0, 200);
        for &receive in &workload.receives {
            world.ends[1].node.post_receive(Ok(receive));
        }
        world.finish();
        workload.verify(&world);
    }
}
