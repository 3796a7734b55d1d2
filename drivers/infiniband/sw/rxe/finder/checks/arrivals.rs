// SPDX-License-Identifier: GPL-2.0

//! Checks on the peer's requests.

use super::super::scene::Scene;
use super::speaks_for_peer;
use crate::link::Batch;
use roce::wire::Operation::{CompareSwap, FetchAdd, ReadRequest};
use roce::{Packet, Psn, QpType};
use rxe_common::event::Mistake;

#[derive(Default)]
pub(crate) struct Arrivals {
    count: u32,
    /// The length of the last request packet's payload.
    last_len: u32,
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
        // The receiver is to blame only if the payload alone would fit, so that it forgot the GRH.
        if scene.link.is_datagram() && len <= room {
            scene.report(
                scene.queues.describe_receive(),
                Mistake::NoGrhRoom { len, room },
            );
        }
    }

    pub(crate) fn reset(&mut self) {
        self.unanswered = 0;
        self.last_read = None;
    }
}
