// SPDX-License-Identifier: GPL-2.0

//! The driver's side of the [marks](rxe_common::marks) that it shares with the guest's library.

use super::Ring;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use kernel::sync::barrier::{smp_mb, Full};
use rdma::span::Target;
use rxe_common::marks::{offset, Site};

/// The length of one slot's site.
pub(super) const SITE_LEN: usize = size_of::<u32>();

impl Ring {
    /// Lets the library post without a doorbell, until the ring holds `most` requests.
    #[inline]
    pub(crate) fn waive_doorbells(&self, most: u32) {
        let waiver = self.buffer.word::<{ offset::DOORBELL_WAIVER }>();
        waiver.store(most, Relaxed);
    }

    /// After this, a request is either seen by the next look at the ring, or has a doorbell.
    #[inline]
    pub(crate) fn require_doorbells(&self) {
        self.waive_doorbells(0);
        smp_mb(Full);
    }

    /// Where the program posted entry `index`.
    #[inline]
    pub(crate) fn site(&self, index: u32) -> Option<Site> {
        if !self.has_marks {
            return None;
        }
        let within_array = (self.geometry.wrap(index) as usize).wrapping_mul(SITE_LEN);
        let place = self.geometry.size().wrapping_add(within_array);
        let mut mark = [0; SITE_LEN];
        Target::from(&mut mark[..]).copy_from(self.buffer.span(place, SITE_LEN).into_source());
        Site::from_mark(u32::from_ne_bytes(mark))
    }

    /// Where the program last modified the QP whose send ring this is.
    pub(crate) fn modified_at(&self) -> Option<Site> {
        if !self.has_marks {
            return None;
        }
        Site::from_mark(self.buffer.word::<{ offset::MODIFIED_AT }>().load(Acquire))
    }

    /// How many successful send completions the program has polled, if the library counts them.
    pub(crate) fn polled(&self) -> Option<u32> {
        if !self.has_marks || self.buffer.word::<{ offset::COUNTS_POLLS }>().load(Acquire) == 0 {
            return None;
        }
        Some(self.buffer.word::<{ offset::POLLED }>().load(Acquire))
    }

    /// Tells the library whether it must ring the doorbell when it polls a send completion.
    pub(crate) fn set_awaits_poll(&self, awaits_poll: bool) {
        let word = self.buffer.word::<{ offset::AWAITS_POLL }>();
        word.store(awaits_poll.into(), Release);
    }
}
