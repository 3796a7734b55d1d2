// SPDX-License-Identifier: GPL-2.0

//! Admitting packets to a QP, and passing each to the half that it is for.

use super::Qp;
use crate::context::{Context, Stop};
use crate::invariant::{holds, Exact};
use crate::page_wait::{Position, RNR_TIMER};
use crate::wire::{Headers, Operation, Service};
use crate::{Count, Event, Host, Nanos, Packet, QpType, State};

/// The bit of a P_Key that makes its holder a full member of the partition.
const FULL_MEMBER: u16 = 0x8000;

/// The packet needs memory that has to be paged in, which takes a context that may sleep.
///
/// Give it to the QP again once that is done, and before any later packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked;

/// Whether the holders of two P_Keys may talk to each other.
#[inline]
fn pkeys_match(theirs: u16, ours: u16) -> bool {
    let is_same_partition = (theirs ^ ours) & !FULL_MEMBER == 0;
    // One of the two must be a full member, and partition 0 is invalid.
    let has_full_member = (theirs | ours) > FULL_MEMBER;
    is_same_partition && has_full_member
}

impl Qp {
    /// Handles packets from the front of a batch, and returns how many it has taken: at least 1.
    ///
    /// ACKs are left to [`Qp::advance`], so that one covers all the packets that came together.
    #[inline]
    pub fn receive<H: Host>(
        &mut self,
        now: Nanos,
        batch: &Packet<H::Payload>,
        host: &mut H,
    ) -> Result<u32, Blocked> {
        let headers = &batch.headers;
        let is_usual = self.state == State::Rts
            && headers.service == self.setup.kind.service()
            && pkeys_match(headers.pkey, self.setup.attributes.pkey);
        if !is_usual && !self.admit(headers, host) {
            return Ok(1);
        }
        // Packets with an ECN mark are taken one by one, so that each mark is counted.
        let may_take_all =
            batch.count > 1 && !batch.congested && holds(headers.operation.is_middle());
        let count = if may_take_all { batch.count } else { 1 };
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        let result = match headers.service {
            Service::Rc if headers.operation.is_response() => {
                self.requester.receive(cx, batch, count)
            }
            Service::Rc => self.responder.receive_rc(cx, batch, count),
            Service::Uc => self.responder.receive_uc(cx, batch, count),
            Service::Ud | Service::Cnp => self.responder.receive_ud(cx, batch).map(|()| 1),
        };
        let taken = match result {
            Ok(taken) => taken,
            Err(Stop::Blocked) => {
                self.keep_peer_waiting(now, host);
                return Err(Blocked);
            }
            Err(stop) => {
                self.handle_stop(stop, host)?;
                1
            }
        };
        if batch.congested {
            self.handle_ecn_mark(now, headers, host);
        }
        Ok(taken)
    }

    /// Whether a packet may go on to the requester or the responder. If not, it is counted here.
    ///
    /// A congestion notification is acted on here too, and goes no further.
    #[inline(never)]
    fn admit<H: Host>(&mut self, headers: &Headers, host: &mut H) -> bool {
        let count = if !self.can_receive() {
            Count::WrongState
        } else if !pkeys_match(headers.pkey, self.setup.attributes.pkey) {
            Count::BadPkey
        } else if headers.service == Service::Cnp {
            self.requester.on_congestion(host.config());
            self.pacer.slow_down(host.config());
            Count::CnpReceived
        } else if headers.service != self.setup.kind.service() {
            Count::WrongService
        } else {
            self.raise_if_pending(Event::Established, host);
            return true;
        };
        host.count(count);
        false
    }

    /// Slows down the sender of a packet that a router has marked as congested.
    #[cold]
    fn handle_ecn_mark<H: Host>(&mut self, now: Nanos, headers: &Headers, host: &mut H) {
        host.count(Count::EcnMarked);
        // A UD QP has no path back to the sender, and ACKs are too small to be what fills a queue.
        if headers.service == Service::Ud || headers.operation == Operation::Acknowledge {
            return;
        }
        if headers.operation.is_response() {
            // Our own window sets the rate of READ responses. A CNP would slow them a second time.
            self.requester.on_congestion(host.config());
        } else if now >= self.cnp_allowed_at {
            self.is_cnp_due = true;
            self.cnp_allowed_at = now.plus(host.config().cnp_interval);
        }
    }

    /// Keeps both ends from timing out while what the peer has sent waits for a page.
    #[cold]
    pub(super) fn keep_peer_waiting<H: Host>(&mut self, now: Nanos, host: &mut H) {
        if self.setup.kind != QpType::Rc {
            return;
        }
        self.pause_timeout(now);
        let position = Position {
            unanswered_request: self.responder.first_unanswered(host).psn,
            missing_response: self.requester.unacked,
        };
        if self.page_wait.poll_nak(now, position, host.config()) {
            let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
            self.responder.put_peer_off(cx, RNR_TIMER);
        }
    }

    /// An access has blocked. The time that is spent waiting for pages brings no timeout nearer.
    pub(super) fn pause_timeout(&mut self, now: Nanos) {
        let waited = self.page_wait.on_blocked(now);
        self.requester.timer.postpone_timeout(waited);
    }
}
