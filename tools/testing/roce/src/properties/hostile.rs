// SPDX-License-Identifier: GPL-2.0

//! One QP against a peer and an application that keep to no rule.

use super::{any_settings, Input};
use crate::{Buffer, Endpoint, Engine, KEY, MS, SECOND, US};
use roce::{
    wire::ICRC_LEN, Access, Atomic, Cause, Changes, Fault, Flush, ImmOrInv, Local, Mtu, Psn,
    QpType, Qpn, Reason, Request, Rkey, State, WrOpcode, MAX_WINDOW,
};

const MEMORY: u32 = 1 << 18;

/// Whatever the peer sends and the application does, the transport keeps its promises to the host,
/// and in the end completes every request exactly once.
pub fn hostile_peer(bytes: &[u8]) {
    mistreat(bytes, |_, _| {});
}

/// The same while the QP is modified in any state, to any state, with any values: more than the
/// driver lets through.
pub fn attributes(bytes: &[u8]) {
    mistreat(bytes, |input, end| {
        if input.byte() >= 200 {
            modify_anyhow(input, end);
        }
    });
}

fn modify_anyhow(input: &mut Input<'_>, end: &mut Endpoint) {
    use State::*;
    let present = input.word();
    let mut bits = (0..).map(|bit| (present >> bit) & 1 == 1);
    let mut maybe = |value: u32| bits.next().unwrap().then_some(value);
    let mut small = || maybe(input.byte().into()).map(|value| value as u8);
    let (timeout, retry_count, rnr_retry) = (small(), small(), small());
    let (min_rnr_timer, max_rd_atomic, max_dest_rd_atomic) = (small(), small(), small());
    let state = input.pick(&[Rts, Rts, Sqd, Sqd, Rtr, Init, Sqe, Error, Reset]);
    let changes = Changes {
        state: maybe(0).map(|_| state),
        receive_psn: maybe(input.word()).map(Psn::new),
        send_psn: maybe(input.word()).map(Psn::new),
        mtu: maybe(input.byte().into()).and_then(|code| Mtu::new(256 << (code % 5))),
        peer: maybe(input.word()).map(Qpn::new),
        access: maybe(input.word()).map(Access),
        pkey: maybe(input.mostly(0xffff)).map(|pkey| pkey as u16),
        qkey: maybe(input.mostly(0x1111)),
        notify_drained: maybe(input.byte().into()).map(|flag| flag != 0),
        timeout,
        retry_count,
        rnr_retry,
        min_rnr_timer,
        max_rd_atomic,
        max_dest_rd_atomic,
    };
    end.modify(&changes);
}

/// Gives a QP packets, requests and time as the bytes say, and lets `meddle` at it in between.
fn mistreat(bytes: &[u8], meddle: impl Fn(&mut Input<'_>, &mut Endpoint)) {
    let mut input = Input(bytes);
    let kind = input.pick(&[
        QpType::Rc,
        QpType::Rc,
        QpType::Rc,
        QpType::Uc,
        QpType::Ud,
        QpType::Gsi,
    ]);
    let engine = input.pick(&[Engine::Ours(kind), Engine::Ours(kind), Engine::Shared]);
    let settings = any_settings(&mut input, &[256]);
    let mut end = Endpoint::new(engine, Qpn::new(2), &settings, 0);
    end.node.zeroed(MEMORY);
    end.node.blocking = input.pick(&[0.0, 0.2]);
    end.node.store_limit = input.pick(&[512, 512, 2]);
    end.budget = input.pick(&[64, 1]);
    let mut now = SECOND;
    while !input.0.is_empty() {
        meddle(&mut input, &mut end);
        match input.byte() % 32 {
            0..=17 => {
                let bytes = any_packet(&mut input, &end, kind);
                let (marked, copies) = (
                    input.byte() > 240,
                    input.pick(&[1, 1, 1, 1, 1, 2, 2, 3, 5, 70]),
                );
                let copies = if input.byte() == 255 { 600 } else { copies };
                let batch: Vec<_> = (0..copies)
                    .map(|step| (later(&bytes, step), marked))
                    .collect();
                end.receive(now, &batch);
            }
            18..=20 => post_any(&mut input, &mut end, kind),
            21..=22 => {
                let buffer = Buffer {
                    address: 0,
                    len: input.pick(&[4096, 300, 0]),
                    key: input.mostly(KEY),
                };
                let malformed = Fault::new(Reason::Malformed, 0);
                end.node
                    .post_receive((input.byte() < 250).then_some(buffer).ok_or(malformed));
            }
            23 => any_verb_on_qp(&mut input, &mut end, now),
            _ => {
                now += input.pick(&[0, US, 300 * US, 10 * MS, 300 * MS]);
                end.advance(now);
                end.node.outbox.clear();
                if end.qp.state() == State::Error {
                    assert_flushes(&mut end, engine, now);
                    end.bring_up(
                        &settings,
                        input.pick(&[State::Rts, State::Rts, State::Rts, State::Rtr]),
                    );
                }
            }
        }
        let snapshot = end.qp.snapshot();
        assert!(snapshot.send_psn.since(snapshot.unacknowledged_psn) <= MAX_WINDOW);
    }
    end.enter(State::Error);
    assert_flushes(&mut end, engine, now);
}

fn assert_flushes(end: &mut Endpoint, engine: Engine, now: u64) {
    while end.advance(now).is_some() {}
    assert_eq!((end.node.outstanding(), end.node.kept()), (0, 0));
    assert!(engine == Engine::Shared || end.node.unused_receives() == 0);
    assert!(end
        .node
        .failures
        .drain(..)
        .all(|cause| !cause.to_string().is_empty()));
}

fn any_verb_on_qp(input: &mut Input<'_>, end: &mut Endpoint, now: u64) {
    match (input.byte() % 8, end.qp.state()) {
        (_, State::Reset) => end.enter(State::Init),
        (_, State::Init) => end.enter(State::Rtr),
        (_, State::Rtr | State::Sqd | State::Sqe) => end.enter(State::Rts),
        (0, State::Rts) => end.enter(State::Sqd),
        (1, _) => end.qp.fail(Cause::SourceAddressGone, &mut end.node),
        (2..=4, _) => end.qp.path_changed(),
        _ => end.report_local_drop(now),
    }
}

fn post_any(input: &mut Input<'_>, end: &mut Endpoint, kind: QpType) {
    let datagram = WrOpcode::Datagram {
        destination: Qpn::new(3),
        qkey: 1,
        immediate: None,
    };
    let opcodes = [
        datagram,
        WrOpcode::Send(ImmOrInv::None),
        WrOpcode::Write(Some(1)),
        WrOpcode::Write(None),
        WrOpcode::Read,
        WrOpcode::Atomic(Atomic::FetchAdd(1)),
        WrOpcode::AtomicWrite([0; 8]),
        WrOpcode::Flush(Flush {
            global: true,
            persistent: false,
            whole_region: false,
        }),
        WrOpcode::Local(Local::Register),
    ];
    let suitable: Vec<_> = opcodes
        .into_iter()
        .filter(|opcode| opcode.is_valid_for(kind))
        .collect();
    let opcode = if input.byte() < 250 {
        input.pick(&suitable)
    } else {
        input.pick(&opcodes)
    };
    let len = match (opcode, input.pick(&[256, 8, 0, 512, 1024, 200_000])) {
        (WrOpcode::Atomic(_), 256..) => 8,
        (_, len) => len,
    };
    let mut buffer = Buffer {
        address: 0,
        len,
        key: input.mostly(KEY),
    };
    if opcode == WrOpcode::Local(Local::Register) {
        buffer = end.node.register(buffer, Access(0));
        end.node
            .regions
            .entry(buffer.key)
            .and_modify(|region| region.valid = false);
    }
    let request = Request {
        fence: input.byte() > 230,
        rkey: Rkey(KEY),
        ..Request::new(opcode, len)
    };
    end.node.post(request, buffer);
}

/// The same packet, `step` PSNs later.
fn later(packet: &[u8], step: u32) -> Vec<u8> {
    let psn = Psn::new(u32::from_be_bytes([0, packet[9], packet[10], packet[11]])).plus(step);
    [&packet[..9], &psn.get().to_be_bytes()[1..], &packet[12..]].concat()
}

/// A packet that is near enough to what the QP expects to get past its first checks.
fn any_packet(input: &mut Input<'_>, end: &Endpoint, kind: QpType) -> Vec<u8> {
    let operation = input.byte() % 0x20;
    let opcode = match kind {
        _ if input.byte() > 250 => input.pick(&[0x81, 0x04, 0x24, 0x64]),
        QpType::Rc => operation,
        QpType::Uc => 0x20 + operation % 12,
        QpType::Ud | QpType::Gsi => 0x64 + operation % 2,
    };
    let snapshot = end.qp.snapshot();
    let response = (0x0d..=0x12).contains(&opcode);
    let due = if response {
        snapshot.unacknowledged_psn
    } else {
        snapshot.receive_psn
    };
    let distance = input.pick(&[0, 0, 0, 1, 1, 2, 3, 9, 63, 511, 512, -1, -1, -2, -4, -600]);
    let psn = due.plus(input.mostly(distance as u32)).get() | (u32::from(input.byte() & 1) << 31);
    let (address, key) = (input.pick(&[0, 256, 512, 4, MEMORY]), input.mostly(KEY));
    let len = input.pick(&[256, 256, 512, 8, 0, 1024, 200_000]);
    let len = input.mostly(len);
    let aeth = input.pick(&[0x1f, 0x1f, 0x00, 0x02, 0x60, 0x60, 0x60, 0x21, 0x2c, 0x62]) << 24;
    let (extension, payload) = match opcode & 0x1f {
        _ if opcode == 0x81 => (vec![0; 4], 0),
        _ if opcode >= 0x64 => (vec![input.pick(&[0x1111, 0x8001_0000]), 7], 256),
        0x06 | 0x0a | 0x0b => (vec![0, address, key, len], len.min(256)),
        0x0c => (vec![0, address, key, len], 0),
        0x0d | 0x0f | 0x10 => (vec![aeth], input.pick(&[256, 256, 8, 0])),
        0x11 => (vec![aeth], 0),
        0x12 => (vec![aeth, 0, 0], 0),
        0x13 | 0x14 => (vec![0, address, key, 0, 1, 0, 0], 0),
        0x1c => (vec![1, 0, address, key, len], 0),
        0x1d => (vec![0, address, key, 8, 0, 1], 0),
        _ => (vec![], 256),
    };
    let trailer = matches!(opcode & 0x1f, 0x03 | 0x05 | 0x09 | 0x0b | 0x16 | 0x17).then_some(key);
    let bth = [
        (u32::from(opcode) << 24) | (input.mostly(0xffff) & 0xffff),
        2,
        psn,
    ];
    let words = bth.into_iter().chain(extension).chain(trailer);
    let mut bytes: Vec<u8> = words.flat_map(u32::to_be_bytes).collect();
    bytes.resize(
        bytes.len() + input.mostly(payload) as usize % 1024 + ICRC_LEN,
        0,
    );
    bytes
}
