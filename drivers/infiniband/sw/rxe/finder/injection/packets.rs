// SPDX-License-Identifier: GPL-2.0

//! Dropping, delaying, repeating and corrupting a QP's packets, one at a time.

use super::super::host::{wake_by, FinderHost};
use super::delay::{Delayed, Outgoing};
use super::matching::{Effect, Occasion};
use super::sequences::{Passing, Retried};
use crate::counters::Count;
use crate::engine::origin;
use crate::link::Batch;
use crate::memory::Origin;
use crate::net::{self, TxPackets};
use kernel::prelude::*;
use rdma::span::Target;
use roce::invariant::Exact;
use roce::wire::{Headers, Operation, Service};
use roce::{Blocked, Fault, Nanos, Packet, Progress, Source, Unsent};
use rxe_common::injection::{Direction, Fate};

/// The delayed packets that one step releases.
const RELEASE_PACKETS: u32 = 128;

/// The payload of the packet that is `skip` bytes after the one that `first` describes.
fn source_after(first: Source, skip: u32) -> Source {
    match first {
        Source::None => Source::None,
        Source::Request { index, offset, len } => Source::Request {
            index,
            offset: offset.plus(skip),
            len,
        },
        Source::Remote(range) => Source::Remote(range.part(skip, range.len)),
    }
}

impl<'a> FinderHost<'_, 'a> {
    /// Whether a link that is down stops this packet. If so, one that was to be sent is counted.
    ///
    /// What has crossed the link is still acknowledged, or its completions would be a race.
    fn cut_off(&self, direction: Direction, headers: &Headers) -> bool {
        if !self.finder.injector.is_link_down() || headers.operation == Operation::Acknowledge {
            return false;
        }
        if direction == Direction::Out {
            self.base.counters.add(net::Count::SendErr, 1);
            self.base.counters.add(net::Count::SendLinkDown, 1);
        }
        true
    }

    /// Offers `packet` to the rules.
    fn judge(&mut self, packet: &Passing<'_>) -> Effect {
        let only = |fate| Effect {
            fate,
            ..Effect::default()
        };
        if self.cut_off(packet.direction, packet.headers) {
            return only(Some(Fate::Drop));
        }
        let Some(injection) = &mut self.finder.injection else {
            return only(None);
        };
        if !injection.can_receive() || packet.headers.service == Service::Cnp {
            return only(None);
        }
        let sequence = injection.sequences.of(packet);
        let psn = packet.headers.psn;
        if let Some(retried) = sequence.retried.take_if(|retried| retried.psn == psn) {
            return only(retried.fate);
        }
        let described = sequence.note(packet, self.base.mtu);
        injection.offer(Occasion::Packet(described))
    }

    /// Sees that `packet`, which would block, has the same `fate` when it comes again.
    fn expect_retry(&mut self, packet: &Passing<'_>, fate: Option<Fate>) {
        if let Some(injection) = &mut self.finder.injection {
            let psn = packet.headers.psn;
            injection.sequences.of(packet).retried = Some(Retried { psn, fate });
        }
    }

    /// Holds `copy` back. Without a copy, or without room for it, the packet is lost.
    fn delay(&mut self, nanos: Nanos, copy: Option<Delayed>) {
        let due = self.base.step.now.plus(nanos);
        let is_kept = match (&mut self.finder.injection, copy) {
            (Some(injection), Some(copy)) => injection.delayed.push(due, copy),
            _ => false,
        };
        if !is_kept {
            self.base.counters.add(Count::InboxFull, 1);
        }
    }

    /// Whether the QP's peer is on this device. With `loopback=0` their packets cross the IP stack,
    /// and a rule must still strike at the same place.
    fn is_peer_local(&self) -> bool {
        let Some(peer) = &self.base.link.peer else {
            return false;
        };
        peer.vector.source == peer.vector.destination || peer.path.is_local()
    }

    /// Gives the transport the first packet of a batch, unless a rule drops, delays or spoils it.
    pub(crate) fn deliver_injecting<'b: 'a>(
        &mut self,
        transport: &mut roce::Qp,
        packet: &mut Packet<Batch<'b>>,
    ) -> Result<(), Blocked> {
        let headers = packet.headers;
        let is_to_itself = packet.payload.source() == packet.payload.destination();
        let has_crossed_network = matches!(packet.payload, Batch::Wire(_));
        let passing = Passing {
            direction: Direction::In,
            headers: &headers,
            len: packet.len,
            is_loopback: !has_crossed_network || is_to_itself || self.is_peer_local(),
        };
        let effect = self.judge(&passing);
        self.raise(transport, effect.events);
        packet.count = 1;
        // Acknowledge each message by itself. If it shared a later one's ACK, timing would decide
        // whether it fails along with that.
        if headers.operation.ends() && !headers.operation.is_response() {
            packet.headers.ack_request = true;
        }
        let result = self.deliver_with(transport, packet, effect.fate);
        if result.is_err() {
            // It waits for a page and will come again, but must not be counted twice.
            self.expect_retry(&passing, effect.fate);
        }
        result
    }

    fn deliver_with(
        &mut self,
        transport: &mut roce::Qp,
        packet: &Packet<Batch<'a>>,
        fate: Option<Fate>,
    ) -> Result<(), Blocked> {
        let copy = || Batch::detach(packet, GFP_ATOMIC | __GFP_NOWARN);
        match fate {
            None => {
                self.deliver_unharmed(transport, packet)?;
            }
            Some(Fate::Drop) => {}
            Some(Fate::Corrupt) => self.base.counters.add(net::Count::RcvdBadIcrc, 1),
            Some(Fate::Repeat) => {
                self.deliver_unharmed(transport, packet)?;
                if self.deliver_unharmed(transport, packet).is_err() {
                    self.delay(0, copy().ok().map(Delayed::In));
                }
            }
            Some(Fate::Delay(nanos)) => match copy() {
                Err(EAGAIN) => return Err(Blocked),
                copy => self.delay(nanos, copy.ok().map(Delayed::In)),
            },
        }
        Ok(())
    }

    /// As [`roce::Link::transmit`].
    pub(crate) fn transmit_injecting(
        &mut self,
        first: &Headers,
        source: Source,
        count: u32,
    ) -> Result<(), Unsent> {
        let len = source.payload_len();
        let is_loopback = self.is_peer_local();
        for sent in 0..count {
            let headers = Headers {
                psn: first.psn.plus(sent),
                ..*first
            };
            let passing = Passing {
                direction: Direction::Out,
                headers: &headers,
                len,
                is_loopback,
            };
            let fate = self.judge(&passing).fate;
            let source = source_after(source, sent.times(len));
            if let Err(fault) = self.transmit_with(&headers, source, fate) {
                self.expect_retry(&passing, fate);
                return Err(Unsent { sent, fault });
            }
        }
        Ok(())
    }

    fn transmit_with(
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
            (_, None) => self.base.counters.add(net::Count::SendNoMemory, 1),
            (Fate::Repeat, Some(copy)) => {
                self.send_copy(&copy, None);
                self.send_copy(&copy, None);
            }
            (Fate::Corrupt, Some(copy)) => self.send_copy(&copy, Some(fate)),
        }
        Ok(())
    }

    /// Copies a packet that is to be sent, unless memory is short.
    fn copy(&mut self, headers: &Headers, source: Source) -> Result<Option<Outgoing>, Fault> {
        let len = source.payload_len();
        let handle = self.address_handle(source)?;
        let Ok(mut payload) = KVec::zeroed(len as usize, GFP_ATOMIC | __GFP_NOWARN) else {
            return Ok(None);
        };
        let mut room = Target::from(payload.as_mut_slice());
        let mut copied = 0usize;
        let resources = &mut *self.base.resources;
        let origin = origin(&resources.queues, source);
        resources.memory.gather(origin).read(0, len, |piece| {
            copied = copied.plus(room.slice(copied, usize::MAX).copy_from(piece));
        })?;
        Ok(Some(Outgoing {
            headers: *headers,
            payload,
            handle,
        }))
    }

    /// Sends `copy`, with a wrong ICRC if that is its `fate`.
    fn send_copy(&mut self, copy: &Outgoing, fate: Option<Fate>) {
        let base = &mut *self.base;
        let named = copy.handle.as_ref().map(|handle| &handle.destination);
        let Some(to) = named.or(base.link.peer.as_ref()) else {
            return;
        };
        let packet = TxPackets {
            headers: &copy.headers,
            payload_len: copy.payload.len() as u32,
            count: 1,
        };
        base.trace_sent(packet);
        if fate == Some(Fate::Corrupt) {
            return base
                .transmitter
                .transmit_corrupt(to, &copy.headers, &copy.payload);
        }
        let payload = base.resources.memory.gather(Origin::Inline(&copy.payload));
        let local_qps = &mut *base.step.local_qps;
        // Only a want of memory can stop it, which is a loss.
        let _ = base.transmitter.transmit(to, packet, payload, local_qps);
    }

    /// Sends a packet that has been held back, unless the link is down by now.
    fn send_delayed(&mut self, copy: &Outgoing) {
        if !self.cut_off(Direction::Out, &copy.headers) {
            self.send_copy(copy, None);
        }
    }

    /// Lets delayed packets go on whose time has come.
    pub(super) fn release_packets(&mut self, transport: &mut roce::Qp, left: &mut Progress) {
        let now = self.base.step.now;
        for _ in 0..RELEASE_PACKETS {
            let Some(injection) = &mut self.finder.injection else {
                return;
            };
            let due = injection.delayed.next_due().unwrap_or(now);
            let packet = match injection.delayed.take_due(now) {
                None => break,
                Some(Delayed::Out(copy)) => {
                    self.send_delayed(&copy);
                    continue;
                }
                Some(Delayed::In(packet)) => packet,
            };
            if self.cut_off(Direction::In, &packet.headers) {
                continue;
            }
            if self.deliver_unharmed(transport, &packet).is_ok() {
                left.more = true;
                continue;
            }
            // It would block. It goes back ahead of those that are due at the same time.
            if let Some(injection) = &mut self.finder.injection {
                left.blocked |= injection
                    .delayed
                    .push(due.saturating_sub(1), Delayed::In(packet));
            }
            break;
        }
        if let Some(injection) = &self.finder.injection {
            wake_by(left, injection.delayed.next_due());
        }
    }

    /// The QP is being reset. What it has sent would outlive it in a network, so it leaves now.
    pub(crate) fn stop_injecting(&mut self) {
        let Some(mut injection) = self.finder.injection.take() else {
            return;
        };
        while let Some(packet) = injection.delayed.take_due(Nanos::MAX) {
            if let Delayed::Out(copy) = packet {
                self.send_delayed(&copy);
            }
        }
    }
}
