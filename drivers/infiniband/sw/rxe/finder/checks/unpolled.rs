// SPDX-License-Identifier: GPL-2.0

//! The check `buffer-changed`, from a request's completion until the program polls that.
//!
//! By then the bytes have long been sent. But the program cannot know that, and on another day it
//! would have changed them too soon. Only the guest's library can say when a poll comes.

use super::checksum::checksum;
use crate::abi::sge::{Sges, SGE_LEN};
use crate::finder::fifo::Fifo;
use crate::finder::scene::Scene;
use rxe_common::event::{Mistake, Request};

/// At most this many requests of a QP are watched. Older ones are then forgotten.
const MOST_REQUESTS: u32 = 256;
/// A request with a longer scatter list is not watched.
const MOST_SGES: usize = 4;

/// A SEND or a WRITE whose completion waits in its CQ.
#[derive(Clone, Copy)]
pub(super) struct Completed {
    name: Request,
    checksum: u32,
    /// The [count of arrivals](super::Arrivals::count) when it completed.
    arrivals: u32,
    /// A copy of its scatter list, since its slot may be used again.
    sge_bytes: [u8; MOST_SGES * SGE_LEN],
    sge_count: usize,
}

impl Completed {
    /// Returns `None` if the scatter list is too long to keep.
    pub(super) fn new(name: Request, sges: Sges<'_>, checksum: u32, arrivals: u32) -> Option<Self> {
        let list = sges.as_bytes();
        let mut sge_bytes = [0; MOST_SGES * SGE_LEN];
        sge_bytes.get_mut(..list.len())?.copy_from_slice(list);
        Some(Self {
            name,
            checksum,
            arrivals,
            sge_bytes,
            sge_count: list.len() / SGE_LEN,
        })
    }

    /// Reports a mistake if the request's bytes are no longer those that it sent.
    fn check(&self, scene: &mut Scene<'_>) {
        let list = self.sge_bytes.get(..self.sge_count.saturating_mul(SGE_LEN));
        let mut sges = Sges::from(list.unwrap_or_default());
        if checksum(scene.memory, sges).is_some_and(|now| now != self.checksum) {
            let len = sges.total();
            let address = sges.next().map_or(0, |first| first.address);
            scene.report(self.name, Mistake::BufferChangedBeforePoll { address, len });
        }
    }
}

/// A request that is watched until the library has counted `number` completions.
#[derive(Clone, Copy)]
struct Watched {
    number: u32,
    request: Completed,
}

/// The successful send completions of one QP that the program has not polled.
pub(super) struct Unpolled {
    /// How many there have been since the QP was reset, polled or not.
    completions: u32,
    watched: Fifo<Option<Watched>>,
}

impl Unpolled {
    /// Makes room for a send queue of `depth`, unless memory is short. May sleep.
    pub(super) fn new(depth: u32) -> Option<Self> {
        Some(Self {
            completions: 0,
            watched: Fifo::new(depth.min(MOST_REQUESTS))?,
        })
    }

    /// Counts a successful completion that is about to appear, and watches its `request` if given.
    pub(super) fn completing(&mut self, scene: &Scene<'_>, request: Option<Completed>) {
        self.completions = self.completions.wrapping_add(1);
        let ring = &scene.queues.sends.ring;
        if let (Some(request), Some(_)) = (request, ring.polled()) {
            let number = self.completions;
            self.watched.push(Some(Watched { number, request }));
            ring.set_awaits_poll(true);
        }
    }

    /// Checks the oldest request, if the program is about to get its completion. Returns whether it
    /// was, since there may then be more.
    pub(super) fn check_next(&mut self, scene: &mut Scene<'_>, arrivals: u32) -> bool {
        let ring = &scene.queues.sends.ring;
        let Some(polled) = ring.polled() else {
            return false;
        };
        let is_polled = |watched: &Option<Watched>| {
            watched.is_none_or(|watched| polled.wrapping_sub(watched.number) as i32 >= 0)
        };
        let Some(Some(watched)) = self.watched.pop_if(is_polled) else {
            return false;
        };
        // A program that has had an answer meanwhile knows that its message has arrived.
        if watched.request.arrivals == arrivals {
            watched.request.check(scene);
        }
        // This comes last, so that no poll returns while its buffer is being checked.
        ring.set_awaits_poll(self.watched.len() > 0);
        true
    }

    pub(super) fn reset(&mut self) {
        self.completions = 0;
        self.watched.clear();
    }
}
