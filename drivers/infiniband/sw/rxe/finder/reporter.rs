// SPDX-License-Identifier: GPL-2.0

//! Turns a QP's mistakes into events.
//!
//! A program that is wrong once is often wrong a million times. So only the first mistake that each
//! check finds is an event of its own, and the number of the others follows when the QP goes.

use super::strict::Strict;
use crate::events::{LogRate, Subject};
use kernel::sync::Arc;
use rdma::task::Process;
use rxe_common::event::{self, Kind, Mistake, Request};
use rxe_common::strict::{Check, Setting};

pub(super) struct Reporter {
    pub(super) strict: Arc<Strict>,
    /// As it was when the QP was made.
    pub(super) setting: Setting,
    /// The one that made the QP. A kernel consumer has none.
    pub(super) process: Option<Process>,
    qp: event::Qp,
    /// For each check that has been reported, the mistakes since then.
    repeats: [Option<u32>; Check::ALL.len()],
}

impl Reporter {
    pub(super) fn new(
        strict: Arc<Strict>,
        setting: Setting,
        process: Option<Process>,
        qp: event::Qp,
    ) -> Self {
        Self {
            strict,
            setting,
            process,
            qp,
            repeats: [None; Check::ALL.len()],
        }
    }

    /// Reports a mistake, unless its check is off.
    pub(super) fn report(&mut self, request: Option<Request>, mistake: Mistake) {
        self.report_many(request, mistake, 1);
    }

    /// Reports `count` like mistakes, the first of which is in `request`.
    #[cold]
    pub(super) fn report_many(&mut self, request: Option<Request>, mistake: Mistake, count: u32) {
        let check = mistake.check();
        if !self.setting.has(check) {
            return;
        }
        let is_first_on_device = self.strict.count(check, count);
        match self.repeats.get_mut(check as usize) {
            Some(Some(repeats)) => *repeats = repeats.saturating_add(count),
            Some(unreported) => {
                *unreported = Some(0);
                let rate = if is_first_on_device {
                    LogRate::Unlimited
                } else {
                    LogRate::High
                };
                self.emit(request, Kind::Mistake { mistake, count }, rate);
            }
            None => {}
        }
    }

    /// Emits an event that is no mistake.
    pub(super) fn tell(&self, kind: Kind<'_>) {
        self.emit(None, kind, LogRate::High);
    }

    fn emit(&self, request: Option<Request>, kind: Kind<'_>, rate: LogRate) {
        let subject = Subject {
            process: self.process,
            qp: Some(self.qp),
            request,
        };
        self.strict.device.report(&subject, kind, rate);
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        for (&check, repeats) in Check::ALL.iter().zip(self.repeats) {
            if let Some(count @ 1..) = repeats {
                self.emit(None, Kind::MoreMistakes { check, count }, LogRate::None);
            }
        }
    }
}
