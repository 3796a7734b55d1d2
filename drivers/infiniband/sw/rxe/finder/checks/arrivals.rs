// SPDX-License-Identifier: GPL-2.0

//! Checks on the peer's requests.

use super::super::scene::Scene;
use super::speaks_for_peer;
use crate::link::Batch;
use roce::wire::Operation::{CompareSwap, FetchAdd, ReadRequest};
use roce::{Packet, Psn, QpType, Qpn};
use rxe_common::event::{Kind, Mistake, Request};
use rxe_common::strict::Check;

/// Whether a QP's first receive has come in time for its first datagram.
#[derive(Clone, Copy, Default, PartialEq)]
enum FirstReceive {
    /// Neither has come.
    #[default]
    Awaited,
    /// A datagram has been lost. That is a mistake only if the program does post a receive.
    Overdue,
    Judged,
}

#[derive(Default)]
pub(crate) struct Arrivals {
    count: u32,
    /// The length of the last request packet's payload.
    last_len: u32,
    /// The last request packet was for a multicast group, whose members need not listen.
    is_multicast: bool,
    first_receive: FirstReceive,
    /// A datagram has found no receive, and the program has been told.
    has_told_of_drop: bool,
    /// How many READs and atomic operations have come since the last response left.
    unanswered: u32,
    /// The PSN of the latest of those, by which a duplicate is known.
    last_read: Option<Psn>,
}

impl Arrivals {
    /// How many batches of request packets have come.
    pub(crate) fn count(&self) -> u32 {
        self.count
    }

    /// A request packet is about to reach a transport that expects the PSN `expected`.
    pub(crate) fn receiving(
        &mut self,
        scene: &mut Scene<'_>,
        packet: &Packet<Batch<'_>>,
        expected: Psn,
    ) {
        self.count = self.count.wrapping_add(1);
        self.last_len = packet.len;
        self.is_multicast = packet.headers.destination == Qpn::MULTICAST;
        let psn = packet.headers.psn;
        let is_read = matches!(
            packet.headers.operation,
            ReadRequest | CompareSwap | FetchAdd
        );
        if !is_read || psn != expected || self.last_read == Some(psn) {
            return;
        }
        self.unanswered = self.unanswered.saturating_add(1);
        self.last_read = Some(psn);
        let limit = scene
            .qp
            .attributes
            .map_or(0, |ours| ours.max_dest_rd_atomic);
        let is_beyond = scene.link.qp_type == QpType::Rc && self.unanswered > limit.into();
        if is_beyond && speaks_for_peer(scene) {
            scene
                .qp
                .reporter
                .report(None, Mistake::PeerSentTooManyReads { limit });
        }
    }

    /// A response is about to leave.
    pub(crate) fn answering(&mut self) {
        self.unanswered = 0;
    }

    /// The last packet has been dropped, since the current receive is too short for it.
    pub(crate) fn receive_too_short(&self, scene: &mut Scene<'_>) {
        let len = self.last_len;
        let room = scene.queues.receive_sges().map_or(0, |sges| sges.total());
        if !scene.link.is_datagram() {
            return;
        }
        let receive = scene.queues.describe_receive();
        if len <= room {
            scene.report(receive, Mistake::NoGrhRoom { len, room });
        } else if scene.is_user() && !self.is_multicast {
            scene.report(receive, Mistake::ReceiveTooShort { len, room });
        }
    }

    /// The program has posted `receive`. Reports it if it is the first, and has come too late.
    pub(crate) fn see_receive(&mut self, scene: &mut Scene<'_>, receive: Request) {
        if self.first_receive == FirstReceive::Overdue {
            scene.report(receive, Mistake::NoReceive);
        }
        self.first_receive = FirstReceive::Judged;
    }

    /// The last packet has been dropped, since no receive is posted.
    pub(crate) fn no_receive(&mut self, scene: &mut Scene<'_>) {
        let is_checked = scene.is_user() && scene.has(Check::NoReceive);
        if !is_checked || !scene.link.is_datagram() || self.is_multicast {
            return;
        }
        // Only the first is judged, since protocols that send lost datagrams again may rightly run
        // out later. Other QPs may have emptied a shared queue.
        if self.first_receive == FirstReceive::Awaited && !scene.queues.receives.is_shared() {
            self.first_receive = FirstReceive::Overdue;
        }
        if !self.has_told_of_drop {
            self.has_told_of_drop = true;
            scene.qp.reporter.tell(Kind::DatagramDropped);
        }
    }

    pub(crate) fn reset(&mut self) {
        self.first_receive = FirstReceive::Awaited;
        self.unanswered = 0;
        self.last_read = None;
    }
}
