// SPDX-License-Identifier: GPL-2.0

//! Loss recovery and congestion control, in simulated time. `--nocapture` shows the figures.

use crate::{ADAPTERS, C, OURS, SEND, WRITE};
use roce::{Count, Nanos, Request, Status, WrOpcode};
use simulator::{settings, Cpu, Engine, Link, World, MS, SECOND, US};

const MESSAGE: u32 = 64 << 10;
const MIB: f64 = (1 << 20) as f64;

/// About what an emulated guest takes, without segmentation offload.
const SLOW_CPU: Cpu = Cpu {
    turn: 30 * US,
    packet: 8 * US,
};

/// Keeps 16 messages queued on every connection, and returns the MiB/s of each.
fn stream(world: &mut World, opcode: WrOpcode, time: Nanos) -> Vec<f64> {
    let buffers: Vec<_> = world
        .ends
        .iter_mut()
        .map(|end| end.node.zeroed(MESSAGE))
        .collect();
    let before: Vec<_> = world.ends.iter().map(|end| end.node.sent.len()).collect();
    world.run_for(time, |world| {
        for (ends, buffers) in world.ends.chunks_mut(2).zip(buffers.chunks(2)) {
            while ends[0].node.outstanding() < 16 {
                ends[0].node.post(buffers[1].remote(opcode), buffers[0]);
            }
        }
    });
    let requesters = world.ends.iter().zip(before).step_by(2);
    let rates = requesters.map(|(end, before)| {
        assert!(end
            .node
            .sent
            .iter()
            .all(|&status| status == Status::Success));
        let bytes = (end.node.sent.len() - before) as f64 * f64::from(MESSAGE);
        bytes / MIB * SECOND as f64 / time as f64
    });
    rates.collect()
}

fn rate(engines: [Engine; 2], opcode: WrOpcode, link: impl Fn() -> Link) -> f64 {
    let mut world = World::new(1, engines, &settings());
    world.forward = link();
    world.backward = link();
    world.cpu = SLOW_CPU;
    let rate = stream(&mut world, opcode, 2 * SECOND)[0];
    let window = world.ends[0].qp.snapshot().window;
    let counters = world.ends[0].node.counters();
    println!("{engines:?} {opcode:?}: {rate:.1} MiB/s, window {window}, {counters:?}");
    rate
}

#[test]
fn random_loss_costs_little() {
    for opcode in [WRITE, WrOpcode::Read] {
        let clean = rate([OURS; 2], opcode, Link::clean);
        assert!(rate([OURS; 2], opcode, || Link::lossy(0.01)) > 0.8 * clean);
        assert!(rate([OURS; 2], opcode, || Link::lossy(0.05)) > 0.5 * clean);
    }
}

#[test]
fn either_half_of_ours_does_no_worse_with_the_c_driver_than_its_own() {
    for opcode in [WRITE, WrOpcode::Read] {
        let theirs = rate([C, C], opcode, || Link::lossy(0.01));
        assert!(rate([OURS, C], opcode, || Link::lossy(0.01)) > theirs);
        assert!(rate([C, OURS], opcode, || Link::lossy(0.01)) > 0.9 * theirs);
    }
}

#[test]
fn either_half_of_ours_does_no_worse_with_an_adapter_than_its_own() {
    for adapter in ADAPTERS {
        for opcode in [WRITE, WrOpcode::Read] {
            let theirs = rate([adapter; 2], opcode, || Link::lossy(0.01));
            assert!(rate([OURS, adapter], opcode, || Link::lossy(0.01)) > theirs);
            assert!(rate([adapter, OURS], opcode, || Link::lossy(0.01)) > 0.9 * theirs);
        }
    }
}

#[test]
fn reordering_costs_little() {
    for opcode in [WRITE, WrOpcode::Read] {
        let delayed = || Link {
            delay: MS,
            ..Link::clean()
        };
        let in_order = rate([OURS; 2], opcode, delayed);
        assert!(
            rate([OURS; 2], opcode, || Link {
                jumping: 0.01,
                ..delayed()
            }) > 0.9 * in_order
        );
    }
}

#[test]
fn reordering_by_more_than_the_first_guess_is_learnt() {
    let mut world = World::rc();
    world.forward = Link {
        delay: 10 * MS,
        jumping: 0.01,
        ..Link::clean()
    };
    stream(&mut world, WRITE, 2 * SECOND);
    let node = &world.ends[0].node;
    assert!(
        node.counted(Count::SelectiveRetry) < 10,
        "{:?}",
        node.counters()
    );
}

/// Three connections into one port, of which the fastest gets under `spread` times the slowest's.
fn bottleneck(opcode: WrOpcode, port: Link, spread: f64) -> World {
    let mut world = World::new(2, [OURS; 2], &settings());
    let capacity = port.rate as f64 / MIB;
    let queue = port.queue;
    // Which flow loses a packet is chance, so shares even out only over many fillings of the queue.
    // One that cannot hold a burst of each flow makes them wait for probes, which takes more still.
    let fillings = if queue < 32 << 10 { 18_000 } else { 3000 };
    let time = fillings * port.mark_above.unwrap_or(queue) * SECOND / port.rate;
    *(if opcode == WrOpcode::Read {
        &mut world.backward
    } else {
        &mut world.forward
    }) = port;
    world.cpu = Cpu {
        turn: 2 * US,
        packet: US,
    };
    // The first has the port to itself for a while.
    stream(&mut world, opcode, time / 10);
    world.connect([OURS; 2], &settings());
    world.connect([OURS; 2], &settings());
    let rates = stream(&mut world, opcode, time);
    let [dropped, offered] = [
        |link: &Link| link.overflows,
        |link: &Link| link.log.len() as u64,
    ]
    .map(|field| field(&world.forward) + field(&world.backward));
    println!(
        "{opcode:?} {capacity} MiB/s, queue {queue}: {rates:.2?}, dropped {dropped} of {offered}"
    );
    let least = rates.iter().copied().fold(f64::MAX, f64::min);
    assert!(rates.iter().all(|&rate| rate < spread * least), "unfair");
    assert!(rates.iter().sum::<f64>() > 0.85 * capacity, "idle");
    world
}

fn drop_tail(mib_per_second: u64, kib: u64) -> Link {
    Link {
        rate: mib_per_second << 20,
        queue: kib << 10,
        ..Link::clean()
    }
}

#[test]
fn three_senders_share_a_short_queue() {
    for opcode in [WRITE, WrOpcode::Read] {
        for (rate, queue) in [(5, 32), (5, 64), (50, 32)] {
            bottleneck(opcode, drop_tail(rate, queue), 1.2);
        }
    }
}

#[test]
fn three_senders_share_a_tiny_or_a_long_queue() {
    for opcode in [WRITE, WrOpcode::Read] {
        bottleneck(opcode, drop_tail(5, 16), 1.2);
        bottleneck(opcode, drop_tail(50, 200), 1.2);
    }
}

#[test]
fn marks_keep_a_long_queue_from_overflowing() {
    for opcode in [WRITE, WrOpcode::Read] {
        let port = Link {
            rate: 50 << 20,
            queue: 600 << 10,
            mark_above: Some(60 << 10),
            ..Link::clean()
        };
        let world = bottleneck(opcode, port, 1.1);
        assert_eq!(world.forward.overflows + world.backward.overflows, 0);
        let total = |count| {
            world
                .ends
                .iter()
                .map(|end| end.node.counted(count))
                .sum::<u64>()
        };
        assert!(total(Count::EcnMarked) > 0);
        assert_eq!(total(Count::CnpReceived) > 0, opcode == WRITE);
    }
}

#[test]
fn a_short_local_queue_only_slows_the_sender() {
    let port = || Link {
        rate: 10 << 20,
        queue: 10 << 10,
        local: true,
        ..Link::clean()
    };
    for opcode in [WRITE, WrOpcode::Read] {
        assert!(rate([OURS; 2], opcode, port) > 9.0);
    }
    assert!(rate([OURS, C], WRITE, port) > 5.0);
}

#[test]
fn responses_to_one_long_read_are_paced_after_local_drops() {
    let mut world = World::new(0, [C, OURS], &settings());
    world.backward = Link {
        rate: 10 << 20,
        queue: 100 << 10,
        local: true,
        ..Link::clean()
    };
    let [target, source] = [0, 1].map(|end| world.ends[end].node.zeroed(8 << 20));
    world.ends[0]
        .node
        .post(source.remote(WrOpcode::Read), target);
    let time = world.finish();
    println!("{} ms, {} packets", time / MS, world.backward.log.len());
    assert!(time < 8 * SECOND && world.backward.log.len() < 10 * 8192);
}

#[test]
fn a_clean_path_gets_whole_trains_and_few_acks() {
    let mut world = World::rc();
    world.cpu = SLOW_CPU;
    stream(&mut world, WRITE, 200 * MS);
    assert_eq!(world.ends[0].node.counters(), []);
    assert!(world.backward.log.len() * 60 < world.forward.log.len());
}

#[test]
fn stalls_cost_a_packet_or_two_each() {
    for peer in [OURS, C] {
        let mut world = World::new(0, [OURS, peer], &settings());
        world.cpu = SLOW_CPU;
        for _ in 0..10 {
            stream(&mut world, WRITE, 100 * MS);
            // Nothing leaves the queue for 60 ms.
            world.forward = Link {
                rate: 1 << 30,
                queue: 1 << 30,
                ..Link::clean()
            };
            world.forward.idle_at = world.now + 60 * MS;
        }
        let node = &world.ends[0].node;
        assert!(node.counted(Count::Probe) > 0);
        assert!(node.counted(Count::Resent) <= 40, "{:?}", node.counters());
    }
}

#[test]
fn credits_spare_a_slow_receiver() {
    let offered = |engines| {
        let mut world = World::new(0, engines, &settings());
        let [source, target] = [0, 1].map(|end| world.ends[end].node.zeroed(4096));
        for _ in 0..400 {
            world.ends[0].node.post(Request::new(SEND, 4096), source);
        }
        for _ in 0..100 {
            for _ in 0..4 {
                world.ends[1].node.post_receive(Ok(target));
            }
            world.run_for(2 * MS, |_| {});
        }
        assert_eq!(world.ends[0].node.sent, [Status::Success; 400]);
        println!("{engines:?}: {} packets", world.forward.log.len());
        world.forward.log.len()
    };
    assert!(offered([OURS, OURS]) < 1600 * 3 / 2);
    // With no credits to go by, it is the window that ends the storm.
    assert!(offered([OURS, Engine::Shared]) < offered([C, C]) / 5);
}
