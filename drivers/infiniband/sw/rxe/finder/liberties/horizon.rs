// SPDX-License-Identifier: GPL-2.0

//! Waiting until delayed requests have been sent.

use crate::clock;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;
use kernel::time::{delay::fsleep, Delta};
use roce::Nanos;
use rxe_common::strict::{Check, Setting};

/// The time by which some delayed requests will all have been sent.
pub(crate) struct Horizon(Atomic<Nanos>);

impl Horizon {
    pub(crate) fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Moves the horizon on to `time`, unless it is later already.
    pub(crate) fn extend_to(&self, time: Nanos) {
        // If two callers race, the earlier time may win. That is harmless: both were reckoned from
        // the same moment, so the wait is only a little shorter.
        self.0.store(self.0.load(Relaxed).max(time), Relaxed);
    }

    /// Whether a delayed request may still be unsent.
    pub(crate) fn is_ahead(&self) -> bool {
        self.0.load(Relaxed) > clock::now()
    }

    /// Sleeps until the delayed requests have been sent.
    pub(crate) fn wait(&self) {
        let left = self.0.load(Relaxed).saturating_sub(clock::now());
        if left > 0 {
            fsleep(Delta::from_nanos(left as i64));
        }
    }
}

/// The [`Horizon`] of the requests that will complete in one CQ, if that is in strict mode.
#[derive(Clone)]
pub(crate) struct CqDelay(Option<Arc<Horizon>>);

impl CqDelay {
    pub(crate) fn new(setting: Setting) -> Result<Self> {
        if !setting.has(Check::Delay) {
            return Ok(Self(None));
        }
        Ok(Self(Some(Arc::new(Horizon::new(), GFP_KERNEL_ACCOUNT)?)))
    }

    pub(super) fn extend_to(&self, time: Nanos) {
        if let Some(horizon) = &self.0 {
            horizon.extend_to(time);
        }
    }

    /// Sleeps until the delayed requests have been sent. Call this before arming the CQ, so that a
    /// delay cannot hide from a program that it arms too late.
    #[inline]
    pub(crate) fn wait(&self) {
        if let Some(horizon) = &self.0 {
            horizon.wait();
        }
    }
}
