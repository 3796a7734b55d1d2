// SPDX-License-Identifier: GPL-2.0

//! Each way for an RC connection to fail: the completions, the events and the explanation.

use crate::{buffers, connect, post, post_with_receive, psn, same, SEND, WRITE};
use roce::{
    wire::ICRC_LEN,
    Access, Atomic, Cause, Changes, Count, Event, Fault, Flush, ImmOrInv, Local, Mtu, Reason,
    Request, Rkey, State,
    Status::{self, *},
    WrOpcode,
};
use simulator::{settings, Buffer, World, MS, SECOND};

const ADD: WrOpcode = WrOpcode::Atomic(Atomic::FetchAdd(1));
const STORE: WrOpcode = WrOpcode::AtomicWrite([1; 8]);
const FLUSH: WrOpcode = WrOpcode::Flush(Flush {
    global: true,
    persistent: false,
    whole_region: false,
});

/// Checks that an endpoint failed once, for a cause whose text has these words.
fn assert_failed(world: &World, end: usize, words: &str) {
    let end = &world.ends[end];
    assert_eq!((end.qp.state(), end.node.failures.len()), (State::Error, 1));
    let text = end.qp.last_failure().unwrap().to_string();
    assert!(text.contains(words), "{text}");
}

/// Runs three good requests, what `bad` posts and one more, and checks that only `bad` is blamed.
fn fail_fourth(mut world: World, status: Status, bad: impl FnOnce(&mut World)) -> World {
    let good = [(); 3].map(|()| post_with_receive(&mut world, SEND, 100, 100));
    bad(&mut world);
    post(&mut world, WRITE, 8);
    world.finish();
    assert_eq!(
        world.ends[0].node.sent,
        [Success, Success, Success, status, Flushed]
    );
    assert!(good.iter().all(|&buffers| same(&world, buffers)));
    assert_eq!(world.ends[0].node.events, []);
    world
}

fn with_responder(changes: Changes) -> World {
    let mut world = World::rc();
    world.ends[1].bring_up(
        &Changes {
            peer: Some(World::number(0)),
            ..changes
        },
        State::Rts,
    );
    world
}

#[test]
fn a_wrong_lkey_fails_in_order_even_under_loss() {
    for opcode in [SEND, WRITE, WrOpcode::Read, ADD] {
        let mut world = World::rc();
        world.forward.drop_first(2, psn(1));
        let world = fail_fourth(world, LocalProtection, |world| {
            let [local, remote] = buffers(world, 8);
            world.ends[0].node.post(
                remote.remote(opcode),
                Buffer {
                    key: 0xbad,
                    ..local
                },
            );
        });
        assert_failed(&world, 0, "key 0xbad names no memory region");
    }
}

#[test]
fn a_buffer_that_runs_out_halfway_fails_its_request() {
    let world = fail_fourth(World::rc(), LocalProtection, |world| {
        let [local, remote] = buffers(world, 100_000);
        let node = &mut world.ends[0].node;
        let key = node
            .register(
                Buffer {
                    len: 70_000,
                    ..local
                },
                Access(0),
            )
            .key;
        node.post(remote.remote(WRITE), Buffer { key, ..local });
    });
    assert_failed(&world, 0, "does not cover");
}

#[test]
fn impossible_requests_fail_in_order() {
    let datagram = WrOpcode::Datagram {
        destination: World::number(1),
        qkey: 0,
        immediate: None,
    };
    for (request, status, words) in [
        (Request::new(datagram, 0), LocalQpOperation, "opcode 2"),
        (
            Request::new(WRITE, (1 << 31) + 1),
            LocalLength,
            "2147483649 bytes",
        ),
        (Request::new(ADD, 4), LocalLength, "4 bytes"),
        (Request::new(ADD, 16), LocalLength, "16 bytes"),
        (
            Request::new(WrOpcode::Local(Local::Invalidate), 0),
            LocalProtection,
            "key 0x0",
        ),
        (
            Request::new(WrOpcode::Local(Local::Bind), 0),
            WindowBind,
            "cannot bind",
        ),
    ] {
        let post = |world: &mut World| world.ends[0].node.post(request, Buffer::default());
        assert_failed(&fail_fourth(World::rc(), status, post), 0, words);
    }
    let malformed = Fault::new(Reason::Malformed, 33);
    let post = |world: &mut World| world.ends[0].node.post_malformed(malformed);
    assert_failed(
        &fail_fourth(World::rc(), LocalQpOperation, post),
        0,
        "out of range: 33",
    );
}

#[test]
fn a_remote_key_must_grant_the_right_and_cover_the_range() {
    for (opcode, len) in [
        (WRITE, 8),
        (WRITE, 5000),
        (WrOpcode::Read, 5000),
        (ADD, 8),
        (STORE, 8),
        (FLUSH, 8),
    ] {
        for (access, covered, words) in [
            (0, len, "access flag"),
            (u32::MAX, len - 1, "does not cover"),
        ] {
            let mut target = Buffer::default();
            let world = fail_fourth(World::rc(), RemoteAccess, |world| {
                let local = buffers(world, len)[0];
                let node = &mut world.ends[1].node;
                target = node.zeroed(len);
                target.key = node
                    .register(
                        Buffer {
                            len: covered,
                            ..target
                        },
                        Access(access),
                    )
                    .key;
                world.ends[0].node.post(target.remote(opcode), local);
            });
            assert_failed(
                &world,
                0,
                &format!("{len} bytes at {:#x} with rkey 0x101", target.address),
            );
            assert_failed(&world, 1, words);
            assert_eq!(world.ends[1].node.events, [Event::AccessError]);
            assert!(world.ends[1]
                .node
                .contents(target)
                .iter()
                .all(|&byte| byte == 0));
        }
    }
}

#[test]
fn an_empty_transfer_needs_no_key() {
    let mut world = World::rc();
    for opcode in [WRITE, WrOpcode::Read] {
        world.ends[0]
            .node
            .post(Request::new(opcode, 0), Buffer::default());
    }
    world.finish();
    assert_eq!(world.ends[0].node.sent, [Success; 2]);
}

#[test]
fn a_misaligned_word_is_left_alone() {
    for opcode in [ADD, STORE] {
        let mut area = Buffer::default();
        let world = fail_fourth(World::rc(), RemoteInvalidRequest, |world| {
            let local = world.ends[0].node.zeroed(8);
            area = world.ends[1].node.zeroed(16);
            let word = Buffer {
                address: area.address + 4,
                len: 8,
                ..area
            };
            world.ends[0].node.post(word.remote(opcode), local);
        });
        assert_failed(&world, 1, "not 8-byte aligned");
        assert_eq!(world.ends[1].node.events, [Event::RequestError]);
        assert_eq!(world.ends[1].node.contents(area), [0; 16]);
    }
}

#[test]
fn the_responders_settings_must_allow_the_request() {
    let closed = Changes {
        access: Some(Access(0)),
        ..settings()
    };
    let no_resources = Changes {
        max_dest_rd_atomic: Some(0),
        ..settings()
    };
    let mtu = |bytes| Changes {
        mtu: Mtu::new(bytes),
        ..settings()
    };
    let mut cases = [WRITE, WrOpcode::Read, ADD, STORE, FLUSH]
        .map(|opcode| (closed, opcode, "qp_access_flags"))
        .to_vec();
    cases.push((no_resources, WrOpcode::Read, "max_dest_rd_atomic is 0"));
    cases.push((mtu(512), WRITE, "1024 bytes but our path MTU is 512"));
    cases.push((mtu(4096), WRITE, "1024 bytes but our path MTU is 4096"));
    for (changes, opcode, words) in cases {
        let len = if opcode == ADD { 8 } else { 3000 };
        let post = |world: &mut World| _ = post(world, opcode, len);
        assert_failed(
            &fail_fourth(with_responder(changes), RemoteInvalidRequest, post),
            1,
            words,
        );
    }
    let read = |world: &mut World| _ = post(world, WrOpcode::Read, 1000);
    assert_failed(
        &fail_fourth(with_responder(mtu(512)), BadResponse, read),
        0,
        "512 bytes where 1000",
    );
}

#[test]
fn a_request_that_cannot_be_read_is_refused_in_its_turn() {
    let reserved = [0x15, 0x18, 0x19, 0x1a, 0x1b, 0x1e, 0x1f].map(|opcode| (opcode, vec![]));
    let short_reth = (0x0a, vec![0; 8]);
    let reserved_feth = (0x1c, vec![0xff; 20]);
    for (opcode, rest) in reserved.into_iter().chain([short_reth, reserved_feth]) {
        let mut world = World::rc();
        let bth = [opcode, 0, 0xff, 0xff, 0, 0, 0, 0x11, 0, 0, 0, 1];
        let packet = [&bth[..], &rest, &[0; ICRC_LEN]].concat();
        let datagram = simulator::Datagram {
            bytes: packet,
            is_marked: false,
        };
        world.ends[1].receive(world.now, &[datagram]);
        assert_eq!(world.ends[1].qp.state(), State::Rts);
        let good = post(&mut world, WRITE, 8);
        world.forward.drop_first(1, psn(1));
        post(&mut world, WRITE, 8);
        world.finish();
        assert_eq!(world.ends[0].node.sent, [Success, RemoteInvalidRequest]);
        assert!(same(&world, good));
        assert_failed(&world, 1, &format!("opcode {opcode:#04x}"));
        assert_eq!(world.ends[1].node.events, [Event::RequestError]);
        assert_eq!(world.ends[1].node.counted(Count::InvalidRequest), 1);
    }
}

#[test]
fn a_receive_that_is_in_use_reports_the_failure() {
    let check = |sender, receiver, words, post: &dyn Fn(&mut World)| {
        let world = fail_fourth(World::rc(), sender, |world| {
            post(world);
            world.ends[1].node.post_receive(Ok(Buffer::default()));
        });
        assert_eq!(
            world.ends[1].node.received[3..],
            [Err(receiver), Err(Flushed)]
        );
        assert_eq!(world.ends[1].node.events, []);
        assert_failed(&world, 1, words);
    };
    check(
        RemoteInvalidRequest,
        LocalLength,
        "receive holds 2999",
        &|world| {
            post_with_receive(world, SEND, 3000, 2999);
        },
    );
    check(RemoteAccess, RemoteInvalidRequest, "key 0xbad", &|world| {
        post_with_receive(
            world,
            WrOpcode::Send(ImmOrInv::Invalidate(Rkey(0xbad))),
            8,
            8,
        );
    });
    check(RemoteAccess, LocalAccess, "key 0x0", &|world| {
        post_with_receive(world, WrOpcode::Write(Some(1)), 8, 0);
    });
    check(
        RemoteOperation,
        LocalProtection,
        "bad receive request: key 0xbad",
        &|world| {
            world.ends[1].node.post_receive(Ok(Buffer {
                address: 0,
                len: 8,
                key: 0xbad,
            }));
            post(world, SEND, 8);
        },
    );
    check(
        RemoteOperation,
        LocalQpOperation,
        "out of range",
        &|world| {
            world.ends[1]
                .node
                .post_receive(Err(Fault::new(Reason::Malformed, 99)));
            post(world, SEND, 8);
        },
    );
}

#[test]
fn reads_before_a_bad_request_are_answered() {
    let mut world = World::rc();
    let good = post(&mut world, WrOpcode::Read, 5000);
    world.ends[0]
        .node
        .post(Request::new(WrOpcode::Read, 8), good[0]);
    world.finish();
    assert_eq!(world.ends[0].node.sent, [Success, RemoteAccess]);
    assert!(same(&world, good));
}

#[test]
fn a_region_that_goes_during_a_read_ends_it() {
    let mut world = World::rc();
    world.ends[1].budget = 64;
    let [local, remote] = buffers(&mut world, 1 << 20);
    let remote = world.ends[1].node.register(remote, Access::READ);
    world.ends[0]
        .node
        .post(remote.remote(WrOpcode::Read), local);
    while world.backward.log.len() < 100
        || world.ends[1].qp.snapshot().receive_psn.get() as usize == world.backward.log.len()
    {
        assert!(world.step(u64::MAX));
    }
    world.ends[1].node.regions.remove(&remote.key);
    world.finish();
    assert_eq!(world.ends[0].node.sent, [RemoteAccess]);
    assert_eq!(world.ends[1].node.events, [Event::AccessError]);
}

#[test]
fn a_repeated_read_of_a_region_that_has_gone_harms_nobody() {
    let mut world = World::rc();
    world.backward.delay = 20 * MS;
    let [local, remote] = buffers(&mut world, 100);
    let remote = world.ends[1].node.register(remote, Access::READ);
    world.ends[0]
        .node
        .post(remote.remote(WrOpcode::Read), local);
    world.run_for(MS, |_| {});
    world.ends[1].node.regions.remove(&remote.key);
    world.finish();
    assert_eq!(world.ends[0].node.sent, [Success]);
    assert_eq!(world.ends[1].node.counted(Count::StaleRequest), 1);
    assert_eq!(world.ends[1].qp.state(), State::Rts);
}

#[test]
fn retries_end_even_at_seven() {
    for (timeout, retries, seconds) in [(14, 7, 2.147), (14, 0, 0.268), (20, 1, 8.589)] {
        let mut world = connect(Changes {
            timeout: Some(timeout),
            retry_count: Some(retries),
            ..settings()
        });
        world.ends[1].enter(State::Reset);
        for _ in 0..2 {
            post(&mut world, WRITE, 8);
        }
        assert_eq!(world.complete() / MS, (seconds * 1000.0f64).round() as u64);
        assert_eq!(world.ends[0].node.sent, [RetryExceeded, Flushed]);
        assert_failed(&world, 0, &format!("after {retries} retries"));
        assert_failed(&world, 0, "never answered");
    }
}

#[test]
fn rnr_retries_end_except_at_seven() {
    for retries in [0, 3] {
        let world = connect(Changes {
            rnr_retry: Some(retries),
            ..settings()
        });
        let world = fail_fourth(world, RnrRetryExceeded, |world| _ = post(world, SEND, 3000));
        assert_eq!(
            world.ends[1].node.counted(Count::RnrSent),
            u64::from(retries) + 1
        );
        assert_failed(&world, 0, "no receive posted");
        assert_eq!(world.ends[1].qp.state(), State::Rts);
    }
    for opcode in [SEND, WrOpcode::Write(Some(1))] {
        let mut world = World::rc();
        let buffers = post(&mut world, opcode, 3000);
        world.run_for(20 * SECOND, |_| {});
        world.ends[1].node.post_receive(Ok(buffers[1]));
        assert!(world.finish() < MS && same(&world, buffers));
        assert_eq!(world.ends[0].node.sent, [Success]);
    }
}

#[test]
fn the_driver_can_fail_a_qp() {
    let too_small = Cause::PathMtu {
        needed: 1084,
        available: 576,
    };
    for (cause, status) in [
        (Cause::CqOverrun, Flushed),
        (Cause::SourceAddressGone, RetryExceeded),
        (too_small, LocalLength),
    ] {
        let mut world = World::rc();
        world.forward.loss = 1.0;
        for _ in 0..2 {
            post(&mut world, WRITE, 8);
        }
        world.run_for(MS, |_| {});
        let end = &mut world.ends[0];
        for _ in 0..2 {
            end.qp.fail(cause, &mut end.node);
        }
        world.kick(0);
        world.finish();
        assert_eq!(world.ends[0].node.sent, [status, Flushed]);
        assert_eq!(world.ends[0].node.events, [Event::Fatal]);
        assert_eq!(world.ends[0].node.failures, [cause]);
    }
}
