// SPDX-License-Identifier: GPL-2.0

//! How a running QP reaches the other QPs of its device.

use super::runner::Runner;
use crate::clock;
use crate::counters::Count;
use crate::engine::Signal;
use crate::link::{Batch, LocalQps};
use roce::State;

impl LocalQps for Runner<'_> {
    fn try_receive(&mut self, qpn: u32, batch: Batch<'_>) -> bool {
        if !self.may_run_others {
            return false;
        }
        let Some(task) = self.own.scheduler.tasks.get(qpn) else {
            return false;
        };
        let Some(mut guard) = task.owned.signal_or_lock(0) else {
            return false;
        };
        let mut is_taken = false;
        if let Some(owned) = guard.as_mut() {
            // The receiver must not run a third QP in turn, or the stack could grow without bound.
            self.may_run_others = false;
            is_taken = owned.engine.receive(self.step(&task, clock::now()), batch);
            self.may_run_others = true;
            task.publish_state(&owned.engine);
        }
        drop(guard);
        // The receiver answers in a step of its own.
        self.make_ready(task);
        is_taken
    }

    fn enqueue(&mut self, qpn: u32, batch: Batch<'static>) {
        let Some(task) = self.own.scheduler.tasks.get(qpn) else {
            let counters = &self.own.device().counters;
            counters.add(Count::NoQp, batch.packets().into());
            return;
        };
        task.enqueue(batch);
        if self.may_run_others {
            self.make_ready(task);
        } else {
            task.signal(Signal::Work);
        }
    }

    fn cq_overran(&mut self, qpn: u32) {
        let Some(task) = self.own.scheduler.tasks.get(qpn) else {
            return;
        };
        // A QP in RESET does not fail. Decide that now, as it may have moved on when a worker runs.
        if task.has_reached(State::Init) {
            task.signal(Signal::CqOverrun);
        }
    }
}
