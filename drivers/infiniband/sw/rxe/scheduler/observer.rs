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

/// The pause before another attempt, while an owner is neither done nor asleep.
const RETRY: Delta = Delta::from_micros(100);

impl QpTask {
    /// For the owner, around a step that may sleep. Without memory, observers wait for the step.
    #[cold]
    pub(super) fn set_asleep(&self, engine: Option<&Engine>, now: Nanos) {
        let describe = |engine: &Engine| {
            KBox::new(engine.describe_asleep(self.device(), now), GFP_NOWAIT).ok()
        };
        let description = engine.and_then(describe);
        *self.asleep.lock() = description;
    }

    /// The QP as it is, or as it was before the step in which it sleeps, and then without its path.
    pub(crate) fn observe(self: &Arc<Self>) -> Result<(Description, Option<PathStatus>)> {
        loop {
            if let Some((_preemption, guard)) = self.owned.try_lock() {
                let describe = |engine: &Engine| {
                    (
                        engine.describe(self.device(), clock::now()),
                        engine.path_status(),
                    )
                };
                let seen = guard.as_ref().map(|owned| describe(&owned.engine));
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
