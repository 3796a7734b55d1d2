// SPDX-License-Identifier: GPL-2.0

//! Dropping, delaying, repeating and corrupting a QP's packets, one at a time.

use super::super::{link::origin, QpHost};
use super::delay::{Delayed, Outgoing};
use crate::counters::Count;
use crate::faults::{self, Effect, Occasion, SeenPsns};
use crate::link::Batch;
use crate::memory::Origin;
use crate::net;
use kernel::prelude::*;
use rdma::span::Target;
use roce::invariant::Exact;
use roce::wire::{Extension, Headers, Operation, Service};
use roce::{Blocked, Fault, Nanos, Packet, Progress, Psn, Source, Unsent};
use rxe_common::injection::{Direction, Fate, Opcode};

/// The delayed packets that one step releases.
const RELEASE_PACKETS: u32 = 128;

/// The requests or the responses that go in one direction.
#[derive(Default)]
struct Sequence {
    seen: SeenPsns,
    /// A packet that has been counted but would block, and so comes again.
    blocked: Option<(Psn, Option<Fate>)>,
}

/// By direction, requests first.
#[derive(Default)]
pub(super) struct Sequences([[Sequence; 2]; 2]);

impl Sequences {
    fn of(&mut self, direction: Direction, headers: &Headers) -> &mut Sequence {
        let [requests, responses] = match (direction, &mut self.0) {
            (Direction::Out, [sent, _]) => sent,
            (Direction::In, [_, received]) => received,
        };
        match headers.operation.is_response() {
            true => responses,
            false => requests,
        }
    }
}

fn opcodes_of(operation: Operation) -> [Opcode; 2] {
    [match operation {
        Operation::AtomicAcknowledge => return [Opcode::CompareSwap, Opcode::FetchAdd],
        Operation::Acknowledge => Opcode::Ack,
        Operation::CompareSwap => Opcode::CompareSwap,
        Operation::FetchAdd => Opcode::FetchAdd,
        Operation::AtomicWrite => Opcode::AtomicWrite,
        Operation::Flush => Opcode::Flush,
        _ if operation.is_send() => Opcode::Send,
        _ if operation.is_write() => Opcode::Write,
        _ => Opcode::Read,
    }; 2]
}

impl<'a> QpHost<'a> {
    /// Whether a link that is down stops this packet.
    ///
    /// What has crossed it is still acknowledged, or the completions of that would be a race.
    fn is_cut_off(&self, direction: Direction, headers: &Headers) -> bool {
        let is_cut_off =
            self.device.injector.is_link_down() && headers.operation != Operation::Acknowledge;
        if is_cut_off && direction == Direction::Out {
            self.counters.add(net::Count::SendErr, 1);
            self.counters.add(net::Count::SendLinkDown, 1);
        }
        is_cut_off
    }

    /// Offers a packet with `len` bytes of payload to the rules.
    fn judge(
        &mut self,
        direction: Direction,
        headers: &Headers,
        len: u32,
        is_loopback: bool,
    ) -> Effect {
        let (mut effect, operation) = (Effect::default(), headers.operation);
        if self.is_cut_off(direction, headers) {
            effect.fate = Some(Fate::Drop);
            return effect;
        }
        let it = self.resources.injection.as_mut();
        let Some(it) = it.filter(|it| it.can_receive() && headers.service != Service::Cnp) else {
            return effect;
        };
        let sequence = it.sequences.of(direction, headers);
        if let Some((_, fate)) = sequence.blocked.take_if(|it| it.0 == headers.psn) {
            effect.fate = fate;
            return effect;
        }
        let is_new = match (operation, headers.extension) {
            (Operation::Acknowledge, _) => false,
            // Each sender has PSNs of its own.
            (_, Extension::Datagram { .. }) if direction == Direction::In => true,
            (Operation::ReadRequest, Extension::Rdma(range)) => {
                let responses = range.len.div_ceil(self.mtu.bytes()).max(1);
                sequence.seen.insert(headers.psn, responses)
            }
            _ => sequence.seen.insert(headers.psn, 1),
        };
        it.offer(Occasion::Packet(faults::Packet {
            direction,
            opcodes: opcodes_of(operation),
            len,
            is_new,
            starts_request: operation.starts() && !operation.is_response(),
            is_loopback,
        }))
    }

    fn note_blocked(&mut self, direction: Direction, headers: &Headers, fate: Option<Fate>) {
        if let Some(it) = &mut self.resources.injection {
            it.sequences.of(direction, headers).blocked = Some((headers.psn, fate));
        }
    }

    /// Without room for it, or without a copy, the packet is lost.
    fn delay(&mut self, nanos: Nanos, packet: Option<Delayed>) {
        let both = self.resources.injection.as_mut().zip(packet);
        if !both.is_some_and(|(it, packet)| it.delayed.push(self.step.now.plus(nanos), packet)) {
            self.counters.add(Count::InboxFull, 1);
        }
    }

    /// As [`roce::Qp::receive`], for the first packet alone.
    #[cold]
    pub(in crate::engine) fn receive_injecting<'b: 'a>(
        &mut self,
        transport: &mut roce::Qp,
        packet: &mut Packet<Batch<'b>>,
    ) -> Result<u32, Blocked> {
        let headers = packet.headers;
        let is_loopback = !matches!(packet.payload, Batch::Wire(_));
        let Effect { fate, events, .. } =
            self.judge(Direction::In, &headers, packet.len, is_loopback);
        self.raise(transport, events);
        packet.count = 1;
        // Whether a message shares a later one's ACK depends on timing, and the later may fail.
        packet.headers.ack_request |= headers.operation.ends() && !headers.operation.is_response();
        let result = match fate {
            None => self.deliver(transport, packet).map(drop),
            Some(Fate::Drop) => Ok(()),
            Some(Fate::Corrupt) => {
                self.counters.add(net::Count::RcvdBadIcrc, 1);
                Ok(())
            }
            Some(Fate::Repeat) => self.deliver(transport, packet).map(|_| {
                if self.deliver(transport, packet).is_err() {
                    let copy = Batch::detach(packet, GFP_ATOMIC | __GFP_NOWARN);
                    self.delay(0, copy.ok().map(Delayed::In));
                }
            }),
            Some(Fate::Delay(nanos)) => match Batch::detach(packet, GFP_ATOMIC | __GFP_NOWARN) {
                Err(error) if error == EAGAIN => Err(Blocked),
                copy => {
                    self.delay(nanos, copy.ok().map(Delayed::In));
                    Ok(())
                }
            },
        };
        (result.map(|()| 1)).inspect_err(|_| self.note_blocked(Direction::In, &headers, fate))
    }

    /// As [`roce::Link::transmit`].
    #[cold]
    pub(in crate::engine::host) fn transmit_injecting(
        &mut self,
        first: &Headers,
        source: Source,
        count: u32,
    ) -> Result<(), Unsent> {
        let len = source.payload_len();
        let is_loopback = self.link.peer.as_ref().is_some_and(|peer| peer.is_loopback);
        (0..count).try_for_each(|sent| {
            let (psn, skip) = (first.psn.plus(sent), sent.times(len));
            let (headers, mut source) = (Headers { psn, ..*first }, source);
            match &mut source {
                Source::None => {}
                Source::Request { offset, .. } => *offset = offset.plus(skip),
                Source::Remote(range) => *range = range.part(skip, len),
            }
            let fate = self.judge(Direction::Out, &headers, len, is_loopback).fate;
            self.transmit_one(&headers, source, fate).map_err(|fault| {
                self.note_blocked(Direction::Out, &headers, fate);
                Unsent { sent, fault }
            })
        })
    }

    fn transmit_one(
        &mut self,
        headers: &Headers,
        source: Source,
        fate: Option<Fate>,
    ) -> Result<(), Fault> {
        let Some(fate) = fate else {
            let result = self.transmit_unharmed(headers, source, 1);
            return result.map_err(|unsent| unsent.fault);
        };
        // A packet that is lost has been read too, so a bad key fails its request all the same.
        match (fate, self.copy(headers, source)?) {
            (Fate::Delay(nanos), copy) => self.delay(nanos, copy.map(Delayed::Out)),
            (Fate::Drop, _) => {}
            (_, None) => self.counters.add(net::Count::SendNoMemory, 1),
            (Fate::Repeat, Some(copy)) => (0..2).for_each(|_| self.send_copy(&copy, false)),
            (Fate::Corrupt, Some(copy)) => self.send_copy(&copy, true),
        }
        Ok(())
    }

    /// Unless memory is short.
    fn copy(&mut self, headers: &Headers, source: Source) -> Result<Option<Outgoing>, Fault> {
        let (len, handle) = (source.payload_len(), self.address_handle(source)?);
        let Ok(mut payload) = KVec::zeroed(len as usize, GFP_ATOMIC | __GFP_NOWARN) else {
            return Ok(None);
        };
        let (mut room, mut done) = (Target::from(payload.as_mut_slice()), 0usize);
        let origin = origin(&self.resources.queues, source);
        self.resources.memory.gather(origin).read(0, len, |piece| {
            done = done.plus(room.slice(done, usize::MAX).copy_from(piece));
        })?;
        Ok(Some(Outgoing {
            headers: *headers,
            payload,
            handle,
        }))
    }

    fn send_copy(&mut self, copy: &Outgoing, is_corrupt: bool) {
        let (headers, len) = (&copy.headers, copy.payload.len() as u32);
        let handle = copy.handle.as_ref().map(|handle| &handle.destination);
        let Some(to) = handle.or(self.link.peer.as_ref()) else {
            return;
        };
        self.trace_packets(true, headers, len, 0..1, 1);
        if is_corrupt {
            return (self.transmitter).transmit_corrupt(to, headers, &copy.payload);
        }
        let payload = self.resources.memory.gather(Origin::Inline(&copy.payload));
        // Only a want of memory can stop it, which is a loss.
        let _ = (self.transmitter).transmit(to, headers, (len, 1), payload, self.step.local_qps);
    }

    /// Lets delayed packets go on whose time has come.
    pub(super) fn release_packets(&mut self, transport: &mut roce::Qp, left: &mut Progress) {
        let now = self.step.now;
        for _ in 0..RELEASE_PACKETS {
            let Some(it) = &mut self.resources.injection else {
                return;
            };
            let due = it.delayed.next_due().unwrap_or(now);
            match it.delayed.take_due(now) {
                None => break,
                Some(Delayed::Out(copy)) if self.is_cut_off(Direction::Out, &copy.headers) => {}
                Some(Delayed::Out(copy)) => self.send_copy(&copy, false),
                Some(Delayed::In(packet)) if self.is_cut_off(Direction::In, &packet.headers) => {}
                Some(Delayed::In(packet)) if self.deliver(transport, &packet).is_ok() => {
                    left.more = true;
                }
                Some(blocked) => {
                    // Ahead of those that are due at the same time.
                    let it = self.resources.injection.as_mut();
                    left.blocked |=
                        it.is_some_and(|it| it.delayed.push(due.saturating_sub(1), blocked));
                    break;
                }
            }
        }
        let due = (self.resources.injection.as_ref()).and_then(|it| it.delayed.next_due());
        left.deadline = [left.deadline, due].into_iter().flatten().min();
    }

    /// The QP is being reset. What it has sent would outlive it in a network, so it leaves now.
    #[cold]
    pub(in crate::engine) fn stop_injecting(&mut self) {
        let Some(mut it) = self.resources.injection.take() else {
            return;
        };
        while let Some(packet) = it.delayed.take_due(Nanos::MAX) {
            match packet {
                Delayed::Out(copy) if !self.is_cut_off(Direction::Out, &copy.headers) => {
                    self.send_copy(&copy, false)
                }
                _ => {}
            }
        }
    }
}
