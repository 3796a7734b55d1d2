// SPDX-License-Identifier: GPL-2.0

//! Raising a QP's asynchronous events, with what follows each.

use super::super::host::FinderHost;
use super::matching::Events;
use crate::counters::Count;
use rdma::verbs::qp;
use roce::{Cause, Observer};
use rxe_common::injection::Event;

const BY_RULE: Cause = Cause::Other("a fault rule has raised an error event");

impl FinderHost<'_, '_> {
    pub(super) fn raise(&mut self, transport: &mut roce::Qp, events: Events) {
        for event in events.iter() {
            self.raise_one(transport, event);
        }
    }

    fn raise_one(&mut self, transport: &mut roce::Qp, event: Event) {
        use roce::Event::{AccessError, Fatal, RequestError};
        let queues = &mut self.base.resources.queues;
        match event {
            Event::CommEst => self.base.raise_async_event(qp::Event::Established),
            Event::SqDrained => self.base.raise_async_event(qp::Event::Drained),
            Event::PathMig => self.base.raise_async_event(qp::Event::PathMigrated),
            Event::PathMigErr => self.base.raise_async_event(qp::Event::PathMigrationFailed),
            Event::SrqLimitReached => queues.receives.reach_limit(),
            Event::SrqErr => {
                queues.receives.fail();
                self.finder.injector.visit_qps();
                transport.abort(BY_RULE, Fatal, self);
            }
            Event::CqErr => {
                queues.overrun_send_cq();
                self.base.counters.add(Count::CqOverrun, 1);
                self.base.notify();
                transport.abort(Cause::CqOverrun, Fatal, self);
            }
            // A QP with an SRQ raises the second by itself, once it has failed.
            Event::QpFatal | Event::QpLastWqeReached => transport.abort(BY_RULE, Fatal, self),
            Event::QpReqErr => {
                self.count(roce::Count::InvalidRequest);
                transport.abort(BY_RULE, RequestError, self);
            }
            Event::QpAccessErr => {
                self.count(roce::Count::AccessViolation);
                transport.abort(BY_RULE, AccessError, self);
            }
            // The injector has raised those of the port and the device.
            _ => {}
        }
    }
}
