// SPDX-License-Identifier: GPL-2.0

//! Raising a QP's events, with what follows each.

use super::QpHost;
use crate::counters::Count;
use crate::faults::Events;
use rdma::verbs::qp;
use roce::{Cause, Observer};
use rxe_common::injection::Event;

impl QpHost<'_> {
    pub(super) fn raise(&mut self, transport: &mut roce::Qp, events: Events) {
        use roce::Event::{AccessError, Fatal, RequestError};
        let ordered = Cause::Other("a fault rule has raised an error event");
        for event in events.iter() {
            let queues = &mut self.resources.queues;
            let tell = |event| (self.resources.events).raise(&self.device.workqueues.event, event);
            match event {
                Event::CommEst => tell(qp::Event::Established),
                Event::SqDrained => tell(qp::Event::Drained),
                Event::PathMig => tell(qp::Event::PathMigrated),
                Event::PathMigErr => tell(qp::Event::PathMigrationFailed),
                Event::SrqLimitReached => queues.receives.reach_limit(),
                Event::SrqErr => {
                    queues.receives.fail();
                    self.device.injector.visit_qps();
                    transport.abort(ordered, Fatal, self);
                }
                Event::CqErr => {
                    queues.overrun_send_cq();
                    self.counters.add(Count::CqOverrun, 1);
                    self.notify();
                    transport.abort(Cause::CqOverrun, Fatal, self);
                }
                // A QP with an SRQ raises the second by itself, once it has failed.
                Event::QpFatal | Event::QpLastWqeReached => transport.abort(ordered, Fatal, self),
                Event::QpReqErr => {
                    self.count(roce::Count::InvalidRequest);
                    transport.abort(ordered, RequestError, self);
                }
                Event::QpAccessErr => {
                    self.count(roce::Count::AccessViolation);
                    transport.abort(ordered, AccessError, self);
                }
                // The injector has raised those of the port and the device.
                _ => {}
            }
        }
    }
}
