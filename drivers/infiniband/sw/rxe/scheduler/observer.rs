// SPDX-License-Identifier: GPL-2.0

//! Looking at a QP without waiting for its page faults.
//!
//! A fault worker owns its QP while it sleeps, so it leaves a description behind for each step.

use super::QpTask;
use crate::clock;
use crate::engine::{Description, Engine, PathStatus};
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::time::{delay::fsleep, Delta};
use roce::Nanos;

/// The pause before another attempt, while the QP's owner is neither done nor asleep.
const RETRY: Delta = Delta::from_micros(100);

impl QpTask {
    /// The owner calls this before a step that may sleep.
    ///
    /// If there is no memory for a description, observers wait for the step to end.
    #[cold]
    pub(super) fn leave_description(&self, engine: &Engine, now: Nanos) {
        let description = KBox::new(engine.describe_asleep(self.device(), now), GFP_NOWAIT);
        *self.asleep.lock() = description.ok();
    }

    /// The owner calls this after a step that may have slept.
    #[cold]
    pub(super) fn withdraw_description(&self) {
        *self.asleep.lock() = None;
    }

    /// Describes the QP and its path.
    ///
    /// If its owner is asleep, the description is from before that step, and has no path.
    pub(crate) fn observe(self: &Arc<Self>) -> Result<(Description, Option<PathStatus>)> {
        loop {
            if let Some((_preemption, guard)) = self.owned.try_lock() {
                let seen = guard.as_ref().map(|owned| {
                    let description = owned.engine.describe(self.device(), clock::now());
                    (description, owned.engine.path_status())
                });
                if guard.try_unlock().is_err() {
                    self.wake_worker();
                }
                return seen.ok_or(EINVAL);
            }
            if let Some(description) = self.asleep.lock().as_deref() {
                return Ok((*description, None));
            }
            fsleep(RETRY);
        }
    }
}
