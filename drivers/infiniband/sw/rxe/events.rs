// SPDX-License-Identifier: GPL-2.0

//! Sends a device's events to the kernel's log and to netlink's listeners.

mod cause;

pub(crate) use cause::Explained;

use crate::counters::{Count, PortCounters};
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::netlink::Broadcast;
use rdma::ratelimit::RateLimit;
use rdma::task::Process;
use rxe_common::event::{self, Event, Kind, Text};
use rxe_common::marks::Site;

/// How many lines a device logs in [`LOG_INTERVAL_SECONDS`].
#[derive(Clone, Copy)]
pub(crate) enum LogRate {
    /// The event is for listeners alone.
    None,
    /// Any user can cause these, and must not fill the log.
    Low,
    /// Root has turned strict mode on, so the limit only stops a flood.
    High,
    Unlimited,
}

const LOG_INTERVAL_SECONDS: u8 = 5;
const LOW_RATE: u16 = 50;
const HIGH_RATE: u16 = 2000;

/// Whom an event concerns.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject {
    pub(crate) process: Option<Process>,
    pub(crate) qp: Option<event::Qp>,
    pub(crate) request: Option<event::Request>,
    /// Where the program last modified the QP.
    pub(crate) modified_at: Option<Site>,
}

impl Subject {
    pub(crate) fn event<'a>(&'a self, device: &'a [u8], kind: Kind<'a>) -> Event<'a> {
        let process = self.process.as_ref().map(|process| event::Process {
            pid: process.pid,
            name: Text(process.name()),
        });
        Event {
            device: Text(device),
            process,
            qp: self.qp,
            // A kernel consumer's identifiers are kernel addresses.
            request: process.and(self.request),
            modified_at: self.modified_at,
            kind,
        }
    }
}

/// One device's way to the log and to the listeners.
#[pin_data]
pub(crate) struct Events {
    listeners: Arc<Broadcast>,
    #[pin]
    low_rate: RateLimit,
    #[pin]
    high_rate: RateLimit,
}

impl Events {
    pub(crate) fn new(listeners: Arc<Broadcast>) -> impl PinInit<Self> {
        pin_init!(Self {
            listeners,
            low_rate <- RateLimit::new(c"rdma_rxe", LOG_INTERVAL_SECONDS, LOW_RATE),
            high_rate <- RateLimit::new(c"rdma_rxe", LOG_INTERVAL_SECONDS, HIGH_RATE),
        })
    }

    /// Sends `event` to the listeners, and logs it as `rate` allows. Works in any context.
    #[cold]
    #[inline(never)]
    pub(crate) fn emit(&self, event: &Event<'_>, rate: LogRate, counters: &PortCounters) {
        let is_logged = match rate {
            LogRate::None => false,
            LogRate::Low => self.low_rate.allows(),
            LogRate::High => self.high_rate.allows(),
            LogRate::Unlimited => true,
        };
        if is_logged {
            pr_warn!("{}\n", format_args!("{event}"));
        }
        if self.listeners.has_listeners() && self.send(event).is_err() {
            counters.add(Count::LostEvents, 1);
        }
    }

    fn send(&self, event: &Event<'_>) -> Result {
        let mut room = [0; event::MAX_LEN];
        self.listeners.send(event.encode(&mut room).ok_or(E2BIG)?)
    }
}
