// SPDX-License-Identifier: GPL-2.0

//! Which send requests still take up their slots.
//!
//! An adapter's library frees a slot only when the program polls the completion of that request,
//! or of a later one.

use super::super::fifo::Fifo;

/// How many requests do not fit their queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Excess {
    /// The number if the completions that are in the CQ have not been seen.
    pub(crate) unless_polled: u32,
    /// The number even if all of those have been seen.
    pub(crate) in_any_case: u32,
}

/// A completion that may not have been polled.
#[derive(Clone, Copy, Default)]
struct Completion {
    /// How many completions its CQ had received before this one.
    number: u32,
    /// Polling it frees the slots of all requests before this index.
    frees_until: u32,
}

pub(crate) struct Retirement {
    unpolled: Fifo<Completion>,
    /// The index of the first request that still has its slot.
    retired: u32,
}

impl Retirement {
    /// Makes room for a send queue of `depth`, unless memory is short. May sleep.
    pub(crate) fn new(depth: u32) -> Option<Self> {
        Some(Self {
            unpolled: Fifo::new(depth.saturating_add(1))?,
            retired: 0,
        })
    }

    /// Request `index` gets a completion, with at least `produced` before it in the CQ.
    pub(crate) fn completed(&mut self, index: u32, produced: u32) {
        let frees_until = index.wrapping_add(1);
        if !self.unpolled.is_full() {
            self.unpolled.push(Completion {
                number: produced,
                frees_until,
            });
            return;
        }
        // There is no room, so polling the newest will pass for polling this one too.
        let newest = self.unpolled.end().wrapping_sub(1);
        if let Some(completion) = self.unpolled.get_mut(newest) {
            completion.frees_until = frees_until;
        }
    }

    /// The CQ has had `produced` completions, of which the last `waiting` are still there.
    pub(crate) fn polled(&mut self, produced: u32, waiting: u32) {
        let is_polled =
            |completion: &Completion| produced.wrapping_sub(completion.number) > waiting;
        while let Some(completion) = self.unpolled.pop_if(is_polled) {
            self.retired = completion.frees_until;
        }
    }

    /// How many of the last `new` requests before index `end` do not fit a queue of `depth`.
    pub(crate) fn excess(&self, end: u32, new: u32, depth: u32) -> Excess {
        let beyond = |first: u32| end.wrapping_sub(first).saturating_sub(depth).min(new);
        let retired_by_all = match self.unpolled.iter().next_back() {
            Some(newest) => newest.frees_until,
            None => self.retired,
        };
        Excess {
            unless_polled: beyond(self.retired),
            in_any_case: beyond(retired_by_all),
        }
    }

    /// Whether request `index` fits a queue of `depth` by now, or is even retired.
    pub(crate) fn fits(&self, index: u32, depth: u32) -> bool {
        (index.wrapping_sub(self.retired) as i32) < depth as i32
    }

    pub(crate) fn reset(&mut self) {
        self.unpolled.clear();
        self.retired = 0;
    }
}
