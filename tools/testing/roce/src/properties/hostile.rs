// SPDX-License-Identifier: GPL-2.0

//! One QP against a peer and an application that keep to no rule.

use super::{any_settings, Input};
use crate::{Buffer, Datagram, Endpoint, Engine, KEY, MS, SECOND, US};
use roce::{
    wire::{ACK_REQUEST, ICRC_LEN},
    Access, Atomic, Cause, Changes, Fault, Flush, ImmOrInv, Local, Mtu, Psn, QpType, Qpn, Reason,
    Request, Rkey, State, WrOpcode, MAX_WINDOW,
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
    // Each bit says whether one more setting is to be changed.
    let mut chosen = input.word();
    let mut maybe = |value: u32| {
        let is_chosen = chosen & 1 == 1;
        chosen >>= 1;
        is_chosen.then_some(value)
    };
    let mut maybe_byte = || maybe(input.byte().into()).map(|value| value as u8);
    let timeout = maybe_byte();
    let retry_count = maybe_byte();
    let rnr_retry = maybe_byte();
    let min_rnr_timer = maybe_byte();
    let max_rd_atomic = maybe_byte();
    let max_dest_rd_atomic = maybe_byte();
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
            0..=17 => receive_any(&mut input, &mut end, kind, now),
            18..=20 => post_any(&mut input, &mut end, kind),
            21..=22 => post_any_receive(&mut input, &mut end),
            23 => any_verb_on_qp(&mut input, &mut end, now),
            _ => {
                now += input.pick(&[0, US, 300 * US, 10 * MS, 300 * MS]);
                end.advance(now);
                end.node.outbox.clear();
                if end.qp.state() == State::Error {
                    assert_flushes(&mut end, engine, now);
                    let state = input.pick(&[State::Rts, State::Rts, State::Rts, State::Rtr]);
                    end.bring_up(&settings, state);
                }
            }
        }
        let snapshot = end.qp.snapshot();
        assert!(snapshot.send_psn.since(snapshot.unacknowledged_psn) <= MAX_WINDOW);
    }
    end.enter(State::Error);
    assert_flushes(&mut end, engine, now);
}

/// Gives the QP a packet, or a run of them with consecutive PSNs.
fn receive_any(input: &mut Input<'_>, end: &mut Endpoint, kind: QpType, now: u64) {
    let bytes = any_packet(input, end, kind);
    let is_marked = input.byte() > 240;
    let mut copies = input.pick(&[1, 1, 1, 1, 1, 2, 2, 3, 5, 70]);
    if input.byte() == 255 {
        // That is more than a window.
        copies = 600;
    }
    let mut run = Vec::new();
    for step in 0..copies {
        let bytes = later(&bytes, step);
        run.push(Datagram { bytes, is_marked });
    }
    end.receive(now, &run);
}

fn post_any_receive(input: &mut Input<'_>, end: &mut Endpoint) {
    let buffer = Buffer {
        address: 0,
        len: input.pick(&[4096, 300, 0]),
        key: input.mostly(KEY),
    };
    if input.byte() < 250 {
        end.node.post_receive(Ok(buffer));
    } else {
        end.node.post_receive(Err(Fault::new(Reason::Malformed, 0)));
    }
}

/// Runs a QP that is in error until it is idle, and panics unless it has let go of everything.
fn assert_flushes(end: &mut Endpoint, engine: Engine, now: u64) {
    while end.advance(now).is_some() {}
    assert_eq!(end.node.outstanding(), 0);
    assert_eq!(end.node.kept(), 0);
    assert!(engine == Engine::Shared || end.node.unused_receives() == 0);
    for cause in end.node.failures.drain(..) {
        assert!(!cause.to_string().is_empty());
    }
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
        buffer = end.node.reserve_key(buffer);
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
    let is_response = (0x0d..=0x12).contains(&opcode);
    let due = if is_response {
        snapshot.unacknowledged_psn
    } else {
        snapshot.receive_psn
    };
    let distance = input.pick(&[0, 0, 0, 1, 1, 2, 3, 9, 63, 511, 512, -1, -1, -2, -4, -600]);
    let psn = due.plus(input.mostly(distance as u32));
    let ack_request = if input.byte() & 1 == 1 {
        ACK_REQUEST
    } else {
        0
    };
    let address = input.pick(&[0, 256, 512, 4, MEMORY]);
    let key = input.mostly(KEY);
    let len = input.pick(&[256, 256, 512, 8, 0, 1024, 200_000]);
    let len = input.mostly(len);
    let aeth = input.pick(&[0x1f, 0x1f, 0x00, 0x02, 0x60, 0x60, 0x60, 0x21, 0x2c, 0x62]) << 24;
    // The words of the extended headers, and the length of the payload. The packet is put together
    // by hand, so that it may be one that our own encoder would never write.
    let (extension, payload) = match opcode & 0x1f {
        // A CNP.
        _ if opcode == 0x81 => (vec![0; 4], 0),
        // A datagram.
        _ if opcode >= 0x64 => (vec![input.pick(&[0x1111, 0x8001_0000]), 7], 256),
        // The start of a WRITE.
        0x06 | 0x0a | 0x0b => (vec![0, address, key, len], len.min(256)),
        // A READ request.
        0x0c => (vec![0, address, key, len], 0),
        // A READ response other than a MIDDLE.
        0x0d | 0x0f | 0x10 => (vec![aeth], input.pick(&[256, 256, 8, 0])),
        // An ACK or a NAK.
        0x11 => (vec![aeth], 0),
        // An atomic response.
        0x12 => (vec![aeth, 0, 0], 0),
        // An atomic request.
        0x13 | 0x14 => (vec![0, address, key, 0, 1, 0, 0], 0),
        // A FLUSH.
        0x1c => (vec![1, 0, address, key, len], 0),
        // An ATOMIC WRITE.
        0x1d => (vec![0, address, key, 8, 0, 1], 0),
        _ => (vec![], 256),
    };
    // These have immediate data or a key to invalidate.
    let trailer = matches!(opcode & 0x1f, 0x03 | 0x05 | 0x09 | 0x0b | 0x16 | 0x17).then_some(key);
    let bth = [
        (u32::from(opcode) << 24) | (input.mostly(0xffff) & 0xffff),
        2,
        ack_request | psn.get(),
    ];
    let words = bth.into_iter().chain(extension).chain(trailer);
    let mut bytes: Vec<u8> = words.flat_map(u32::to_be_bytes).collect();
    bytes.resize(
        bytes.len() + input.mostly(payload) as usize % 1024 + ICRC_LEN,
        0,
    );
    bytes
}
