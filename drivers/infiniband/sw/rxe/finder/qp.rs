// SPDX-License-Identifier: GPL-2.0

//! The bug finder's part of a QP, as the engine calls it.

use super::host::FinderHost;
use super::injection::{Injection, Injector};
use super::strict_qp::StrictQp;
use crate::engine::step::{self, Work};
use crate::engine::{QpHost, Wrapper, STEP_PACKETS};
use crate::link::{Backlog, Batch};
use crate::scheduler::QpTask;
use kernel::prelude::*;
use kernel::sync::Arc;
use roce::{Changes, Progress, State};

pub(super) struct QpFinder {
    pub(super) injector: Arc<Injector>,
    /// Only while the device has rules, or something is left of their effects.
    pub(super) injection: Option<Injection>,
    /// Only if the QP was made in strict mode.
    pub(super) strict: Option<KBox<StrictQp>>,
}

impl QpFinder {
    pub(super) fn create(
        injector: &Arc<Injector>,
        strict: Option<KBox<StrictQp>>,
    ) -> Result<KBox<dyn Wrapper>> {
        let finder = Self {
            injector: injector.clone(),
            injection: None,
            strict,
        };
        Ok(KBox::new(finder, GFP_KERNEL_ACCOUNT)?)
    }

    /// Gives a QP a wrapper, unless it has one or has been destroyed. May sleep.
    pub(super) fn install(injector: &Arc<Injector>, task: &Arc<QpTask>) -> Result {
        let mut spare = Some(Self::create(injector, None)?);
        let _ = task.control(|engine, _| {
            if engine.wrapper.is_none() {
                engine.wrapper = spare.take();
            }
            Ok(())
        });
        Ok(())
    }

    fn around<'f, 'a>(&'f mut self, base: &'f mut QpHost<'a>) -> FinderHost<'f, 'a> {
        FinderHost { base, finder: self }
    }
}

impl Wrapper for QpFinder {
    fn is_active(&self) -> bool {
        self.strict.is_some() || self.injection.is_some() || self.injector.has_qp_rules()
    }

    fn step(
        &mut self,
        transport: &mut roce::Qp,
        base: &mut QpHost<'_>,
        work: Work<'_>,
    ) -> Progress {
        let mut host = self.around(base);
        host.begin_injecting(transport);
        step::run(transport, &mut host, work)
    }

    fn receive<'a>(
        &mut self,
        transport: &mut roce::Qp,
        base: &mut QpHost<'a>,
        backlog: &mut Backlog,
        batch: Batch<'a>,
    ) -> bool {
        let mut host = self.around(base);
        host.begin_injecting(transport);
        step::receive(transport, &mut host, backlog, batch)
    }

    fn modify(&mut self, transport: &mut roce::Qp, base: &mut QpHost<'_>, changes: &Changes) {
        let now = base.step.now;
        let mut changes = *changes;
        let mut has_released = false;
        if let Some(strict) = &mut self.strict {
            strict.modifying(base, transport.state(), &mut changes);
            has_released = strict.release_requests(now);
        }
        let mut host = self.around(base);
        if has_released {
            // An adapter would have begun them by the time that it obeys a command.
            let _ = transport.advance(now, STEP_PACKETS, &mut host);
        }
        transport.modify(&changes, &mut host);
        if let Some(strict) = &mut host.finder.strict {
            strict.modified(host.base, transport);
        }
        if changes.state == Some(State::Reset) {
            host.stop_injecting();
        }
        step::finish(transport, &mut host);
    }

    fn see_posts(&mut self, base: &mut QpHost<'_>) -> bool {
        match &mut self.strict {
            Some(strict) => {
                strict.check_polled(base) || strict.inspect(base, Some(current!().pid()))
            }
            None => false,
        }
    }

    fn visit(&mut self, transport: &mut roce::Qp, base: &mut QpHost<'_>) -> bool {
        let mut host = self.around(base);
        host.begin_injecting(transport);
        step::finish(transport, &mut host) || transport.state() == State::Error
    }
}
