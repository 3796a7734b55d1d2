// SPDX-License-Identifier: GPL-2.0

//! Two well-behaved QPs on a bad path.

use super::{any_settings, Input};
use crate::{Engine, Link, Workload, World, MS, US};
use roce::{Mtu, QpType, MAX_WINDOW};

/// Every opcode, both ways at once, has its effect exactly once and in order, on any path that
/// delivers some packets and against every kind of peer.
pub fn conversation(bytes: &[u8]) {
    let mut input = Input(bytes);
    let ours = Engine::Ours(QpType::Rc);
    let always_asks = input.pick(&[false, true]);
    let adapter = Engine::Adapter { always_asks };
    let peer = input.pick(&[ours, Engine::Shared, Engine::CDriver, adapter]);
    let mut settings = any_settings(&mut input, &[1024, 256, 256, 512, 4096, 2048]);
    if peer == adapter {
        // The worst of these paths lose the same packet seven times, through no fault of ours.
        settings.retry_count = Some(30);
    }
    let mut world = World::new(input.word().into(), [ours, peer], &settings);
    for link in [&mut world.forward, &mut world.backward] {
        *link = Link {
            delay: input.pick(&[20 * US, US, MS, 30 * MS]),
            jitter: input.pick(&[0, 0, 50 * US, 3 * MS]),
            loss: input.pick(&[0.0, 0.01, 0.05, 0.15]),
            duplication: input.pick(&[0.0, 0.0, 0.05]),
            jumping: input.pick(&[0.0, 0.0, 0.02]),
            rate: input.pick(&[0, 0, 100 << 20]),
            queue: 12 * u64::from(settings.mtu.map_or(0, Mtu::bytes)),
            mark_above: input.pick(&[None, Some(2000)]),
            local: input.pick(&[false, true]),
            ..Link::default()
        };
        if peer == Engine::CDriver {
            // The C driver itself cannot take responses or repeated READs out of order.
            link.jitter = 0;
            link.jumping = 0.0;
        }
    }
    if peer == adapter {
        // An adapter runs out of retries if its requests are shuffled. A few may overtake.
        world.backward.jitter = 0;
    }
    for end in &mut world.ends {
        end.budget = input.pick(&[64, 1, 11, 1000]);
        end.node.blocking = input.pick(&[0.0, 0.0, 0.02, 0.5]);
        end.node.store_limit = input.pick(&[MAX_WINDOW as usize, MAX_WINDOW as usize, 5, 0]);
    }
    let count = 80;
    let workloads = [
        Workload::post(&mut world, 0, count),
        Workload::post(&mut world, 1, count),
    ];
    let pause = input.pick(&[0, 0, 300 * US, 20 * MS]);
    for turn in 0..count {
        for (requester, workload) in workloads.iter().enumerate() {
            if let Some(&receive) = workload.receives.get(turn) {
                world.ends[World::peer(requester)]
                    .node
                    .post_receive(Ok(receive));
            }
        }
        if pause > 0 {
            world.run_for(pause, |_| {});
        }
    }
    world.finish();
    for workload in &workloads {
        workload.verify(&world);
    }
}
