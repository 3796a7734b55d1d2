// SPDX-License-Identifier: GPL-2.0

//! Turns a QP's mistakes into events.
//!
//! A program that is wrong once is often wrong a million times. So only the first mistake that each
//! check finds at each site is an event of its own, and the number of the others follows when the
//! QP goes.

use super::strict::Strict;
use crate::events::{LogRate, Subject};
use kernel::sync::Arc;
use rdma::task::Process;
use rxe_common::event::{self, Kind, Mistake, Request};
use rxe_common::marks::Site;
use rxe_common::strict::{Check, Setting};

/// The mistakes of one QP are told apart at this many sites. Any others count as having none.
const MOST_SITES: usize = 16;

/// A check that has been reported at a site.
#[derive(Clone, Copy)]
struct Reported {
    check: Check,
    site: Option<Site>,
    /// The like mistakes since then.
    repeats: u32,
}

pub(super) struct Reporter {
    pub(super) strict: Arc<Strict>,
    /// As it was when the QP was made.
    pub(super) setting: Setting,
    /// The one that made the QP. A kernel consumer has none.
    pub(super) process: Option<Process>,
    /// Where the program last modified the QP.
    pub(super) modified_at: Option<Site>,
    qp: event::Qp,
    /// There is room for [`MOST_SITES`] with a site, and for one without for each check.
    reported: [Option<Reported>; MOST_SITES + Check::ALL.len()],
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
            modified_at: None,
            qp,
            reported: [None; MOST_SITES + Check::ALL.len()],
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
        let mut site = match request {
            Some(request) => request.site,
            None => self.modified_at,
        };
        if self.find(check, site).is_none() && self.site_count() >= MOST_SITES {
            site = None;
        }
        if let Some(reported) = self.find(check, site) {
            reported.repeats = reported.repeats.saturating_add(count);
            return;
        }
        if let Some(free) = self.reported.iter_mut().find(|place| place.is_none()) {
            *free = Some(Reported {
                check,
                site,
                repeats: 0,
            });
        }
        let rate = if is_first_on_device {
            LogRate::Unlimited
        } else {
            LogRate::High
        };
        self.emit(request, Kind::Mistake { mistake, count }, rate);
    }

    fn find(&mut self, check: Check, site: Option<Site>) -> Option<&mut Reported> {
        let mut all = self.reported.iter_mut().flatten();
        all.find(|reported| reported.check == check && reported.site == site)
    }

    /// How many of the reports so far have had a site.
    fn site_count(&self) -> usize {
        let all = self.reported.iter().flatten();
        all.filter(|reported| reported.site.is_some()).count()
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
            modified_at: self.modified_at,
        };
        self.strict.device.report(&subject, kind, rate);
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        for reported in self.reported.iter().flatten() {
            if reported.repeats > 0 {
                let kind = Kind::MoreMistakes {
                    check: reported.check,
                    site: reported.site,
                    count: reported.repeats,
                };
                self.emit(None, kind, LogRate::None);
            }
        }
    }
}
