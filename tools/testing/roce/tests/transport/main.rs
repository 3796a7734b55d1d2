// SPDX-License-Identifier: GPL-2.0

//! The transport and the ring formats, from outside.

mod abi;
mod adapters;
mod config;
mod errors;
mod late_acks;
mod ordering;
mod paging;
mod properties;
mod recovery;
mod states;
mod throughput;
mod unreliable;
mod wire;

use roce::{wire::Headers, Changes, ImmOrInv, QpType, Request, WrOpcode};
use simulator::{Buffer, Engine, Link, World};

const OURS: Engine = Engine::Ours(QpType::Rc);
const C: Engine = Engine::CDriver;
const ADAPTERS: [Engine; 2] = [
    Engine::Adapter { always_asks: false },
    Engine::Adapter { always_asks: true },
];
const SEND: WrOpcode = WrOpcode::Send(ImmOrInv::None);
const WRITE: WrOpcode = WrOpcode::Write(None);

/// An RC connection between two QPs of ours.
fn connect(settings: Changes) -> World {
    World::new(0, [OURS; 2], &settings)
}

/// Posts `opcode` on endpoint 0 with new random buffers at both ends, and returns them.
fn post(world: &mut World, opcode: WrOpcode, len: u32) -> [Buffer; 2] {
    let [local, remote] = buffers(world, len);
    world.ends[0].node.post(remote.remote(opcode), local);
    [local, remote]
}

/// Posts a SEND-like `opcode` on endpoint 0, and a receive of `room` bytes on endpoint 1.
fn post_with_receive(world: &mut World, opcode: WrOpcode, len: u32, room: u32) -> [Buffer; 2] {
    let [local, _] = buffers(world, len);
    let target = world.ends[1].node.zeroed(room);
    world.ends[1].node.post_receive(Ok(target));
    world.ends[0].node.post(Request::new(opcode, len), local);
    [local, target]
}

fn buffers(world: &mut World, len: u32) -> [Buffer; 2] {
    [0, 1].map(|end| {
        world.ends[end]
            .node
            .allocate(&world.random.bytes(len as usize))
    })
}

fn same(world: &World, [local, remote]: [Buffer; 2]) -> bool {
    world.ends[0].node.contents(local) == world.ends[1].node.contents(remote)
}

/// Picks the packet with this PSN.
fn psn(psn: u32) -> impl Fn(&Headers) -> bool {
    move |headers| headers.psn.get() == psn
}

fn psns(link: &Link) -> Vec<u32> {
    link.log.iter().map(|headers| headers.psn.get()).collect()
}
