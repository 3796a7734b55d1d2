// SPDX-License-Identifier: GPL-2.0

//! The host that the bug finder puts around a QP's own.
//!
//! Each call passes strict mode and injection, if the QP has them, on its way to the `base`.

use super::qp::QpFinder;
use crate::engine::step::StepHost;
use crate::engine::QpHost;
use crate::events::LogRate;
use crate::link::{AddressHandle, Batch};
use kernel::sync::Arc;
use roce::invariant::Exact;
use roce::wire::Headers;
use roce::{Access, Atomic, Blocked, Cause, Count, Event, Fault, Flush, Link, Memory, Observer};
use roce::{Config, Configured};
use roce::{Packet, Progress, Psn, PsnSpace, Queues, Range, Received, Request, ResponderResource};
use roce::{Rkey, SendSlot, Sink, Source, State, Status, Store, Unsent};

pub(super) struct FinderHost<'f, 'a> {
    pub(super) base: &'f mut QpHost<'a>,
    pub(super) finder: &'f mut QpFinder,
}

/// What happens once injection has let a packet or a request pass.
impl<'a> FinderHost<'_, 'a> {
    /// Gives the transport packets that have come, and returns how many it has taken.
    pub(super) fn deliver_unharmed(
        &mut self,
        transport: &mut roce::Qp,
        packet: &Packet<Batch<'a>>,
    ) -> Result<u32, Blocked> {
        if let Some(strict) = &mut self.finder.strict {
            strict.receiving(self.base, packet, transport.snapshot().receive_psn);
        }
        transport.receive(self.base.step.now, packet, self)
    }

    /// Reads request `index`, which must have been posted.
    pub(super) fn take_request(&mut self, index: u32) -> Result<Request, Fault> {
        let request = self.base.take_request(index)?;
        if let Some(strict) = &mut self.finder.strict {
            strict.fetched(self.base, index, &request)?;
        }
        Ok(request)
    }

    /// The address handle to which the payload `source` is sent, if it is a datagram's.
    ///
    /// If the handle has been destroyed since the post, strict mode supplies the one that it kept.
    pub(super) fn address_handle(
        &mut self,
        source: Source,
    ) -> Result<Option<Arc<AddressHandle>>, Fault> {
        let fault = match self.base.address_handle(source) {
            Ok(handle) => return Ok(handle),
            Err(fault) => fault,
        };
        let Source::Request { index, .. } = source else {
            return Err(fault);
        };
        let strict = self.finder.strict.as_mut().ok_or(fault)?;
        let kept = strict.handle_lost(self.base, index).ok_or(fault)?;
        Ok(Some(kept))
    }

    /// Sends `count` packets, whatever the injection rules say.
    pub(super) fn transmit_unharmed(
        &mut self,
        headers: &Headers,
        source: Source,
        count: u32,
    ) -> Result<(), Unsent> {
        match self.address_handle(source) {
            Ok(handle) => self
                .base
                .transmit_to(handle.as_deref(), headers, source, count),
            Err(fault) => Err(Unsent { sent: 0, fault }),
        }
    }
}

impl<'a> StepHost<'a> for FinderHost<'_, 'a> {
    fn base(&mut self) -> &mut QpHost<'a> {
        self.base
    }

    fn deliver<'b: 'a>(
        &mut self,
        transport: &mut roce::Qp,
        packet: &mut Packet<Batch<'b>>,
    ) -> Result<u32, Blocked> {
        if self.finder.injection.is_some() {
            self.deliver_injecting(transport, packet)?;
            return Ok(1);
        }
        self.deliver_unharmed(transport, packet)
    }

    fn advance(&mut self, transport: &mut roce::Qp, budget: u32) -> Progress {
        let now = self.base.step.now;
        let strict = self.finder.strict.as_mut();
        let pause = strict.and_then(|strict| strict.pause(self.base));
        let mut left = match pause {
            Some(until) => Progress {
                deadline: Some(until),
                ..Progress::default()
            },
            None => transport.advance(now, budget, self),
        };
        if let Some(strict) = &self.finder.strict {
            wake_by(&mut left, strict.next_start(now));
        }
        self.end_injecting(transport, &mut left);
        left
    }

    fn lose_completion(&mut self, transport: &mut roce::Qp) {
        let cause = self.base.resources.queues.overrun_cause();
        if let Some(strict) = &self.finder.strict {
            strict.completion_lost(&cause);
        }
        transport.fail(cause, self);
    }
}

/// Makes the QP take another step by `deadline`, if there is one.
pub(super) fn wake_by(left: &mut Progress, deadline: Option<roce::Nanos>) {
    left.deadline = [left.deadline, deadline].into_iter().flatten().min();
}

impl<'a> Queues for FinderHost<'_, 'a> {
    fn fetch(&mut self, index: u32) -> Option<Result<Request, Fault>> {
        if !self.base.can_fetch(index) {
            return None;
        }
        if let Some(strict) = &mut self.finder.strict {
            if !strict.may_fetch(self.base, index) {
                return None;
            }
        }
        if self.finder.injection.is_some() {
            return self.fetch_injecting(index);
        }
        Some(self.take_request(index))
    }

    fn slot(&mut self, index: u32) -> Option<&mut SendSlot> {
        self.base.slot(index)
    }

    fn complete_send(&mut self, index: u32, mut status: Status) {
        if let Some(injection) = &mut self.finder.injection {
            status = injection.status_of(index, status);
        }
        if let Some(strict) = &mut self.finder.strict {
            strict.completing_send(self.base, index, status);
        }
        self.base.complete_send(index, status);
    }

    fn take_receive(&mut self) -> Option<Result<u32, Fault>> {
        let receive = self.base.take_receive()?;
        match (receive, &self.finder.injection) {
            (Ok(len), Some(injection)) => Some(injection.take_receive(len)),
            _ => Some(receive),
        }
    }

    fn posted_receives(&mut self) -> u32 {
        self.base.posted_receives()
    }

    fn complete_receive(&mut self, received: &Received, last: &Packet<Batch<'a>>) {
        if let Some(injection) = &self.finder.injection {
            injection.complete_receive(received.len);
        }
        if let Some(strict) = &mut self.finder.strict {
            strict.completing_receive(self.base, Status::Success);
        }
        self.base.complete_receive(received, last);
    }

    fn fail_receive(&mut self, status: Status) {
        if let Some(strict) = &mut self.finder.strict {
            strict.completing_receive(self.base, status);
        }
        self.base.fail_receive(status);
    }
}

impl Link for FinderHost<'_, '_> {
    fn transmit(&mut self, headers: &Headers, source: Source, count: u32) -> Result<(), Unsent> {
        if let Some(strict) = &mut self.finder.strict {
            strict.transmitting(self.base, headers, source, count);
        }
        if self.finder.injection.is_some() {
            return self.transmit_injecting(headers, source, count);
        }
        self.transmit_unharmed(headers, source, count)
    }

    fn has_room(&mut self) -> bool {
        self.base.has_room()
    }

    fn recheck_neighbour(&mut self) {
        self.base.recheck_neighbour();
    }

    fn confirm_neighbour(&mut self) {
        self.base.confirm_neighbour();
    }
}

impl Configured for FinderHost<'_, '_> {
    fn config(&self) -> &Config {
        self.base.config()
    }
}

impl Observer for FinderHost<'_, '_> {
    fn count(&mut self, count: Count) {
        self.base.count(count);
        let Some(strict) = &mut self.finder.strict else {
            return;
        };
        match count {
            Count::ReceiveTooShort => strict.receive_too_short(self.base),
            Count::NoReceive => strict.no_receive(self.base),
            _ => {}
        }
    }

    fn event(&mut self, event: Event) {
        self.base.event(event);
    }

    fn failed(&mut self, cause: &Cause) {
        if let Some(injection) = &mut self.finder.injection {
            injection.state = State::Error;
        }
        let Some(strict) = &mut self.finder.strict else {
            return self.base.failed(cause);
        };
        strict.failed(self.base, cause);
        let request = strict.failing_request(self.base, cause);
        self.base.report_failure(cause, request, LogRate::High);
    }
}

impl<'a> Memory for FinderHost<'_, 'a> {
    type Payload = Batch<'a>;

    fn place(&mut self, sink: Sink, payload: &Batch<'a>, len: u32) -> Result<(), Fault> {
        let Some(strict) = &mut self.finder.strict else {
            return self.base.place(sink, payload, len);
        };
        let Sink::Remote {
            rkey,
            address,
            last,
        } = sink
        else {
            return self.base.place(sink, payload, len);
        };
        // Strict mode may keep the start of a WRITE back. Only the rest is placed now.
        let late = strict.placing(self.base, Range { address, rkey, len }, payload);
        let rest = Sink::Remote {
            rkey,
            address: address.wrapping_add(late.into()),
            last,
        };
        self.base
            .place_part(rest, payload, late as usize, len.minus(late))
    }

    fn check(&mut self, range: Range, access: Access) -> Result<(), Fault> {
        self.base.check(range, access)
    }

    fn place_grh(&mut self, packet: &Packet<Batch<'a>>) -> Result<(), Fault> {
        self.base.place_grh(packet)
    }

    fn place_atomic(&mut self, index: u32, original: u64) -> Result<(), Fault> {
        self.base.place_atomic(index, original)
    }

    fn atomic(&mut self, word: Range, atomic: Atomic) -> Result<u64, Fault> {
        self.base.atomic(word, atomic)
    }

    fn atomic_write(&mut self, word: Range, value: [u8; 8]) -> Result<(), Fault> {
        self.base.atomic_write(word, value)
    }

    fn flush(&mut self, range: Range, flush: Flush) -> Result<(), Fault> {
        self.base.flush(range, flush)
    }

    fn invalidate(&mut self, rkey: Rkey) -> Result<(), Fault> {
        self.base.invalidate(rkey)
    }

    fn execute(&mut self, index: u32) -> Result<(), Fault> {
        self.base.execute(index)
    }
}

impl<'a> Store for FinderHost<'_, 'a> {
    fn keep(&mut self, space: PsnSpace, packet: &Packet<Batch<'a>>) -> bool {
        self.base.keep(space, packet)
    }

    fn take(&mut self, space: PsnSpace, psn: Psn) -> Option<Packet<Batch<'a>>> {
        self.base.take(space, psn)
    }

    fn clear(&mut self, space: PsnSpace) {
        self.base.clear(space);
    }

    fn responder_resources(&mut self) -> &mut [ResponderResource] {
        self.base.responder_resources()
    }
}
