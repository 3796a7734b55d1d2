// SPDX-License-Identifier: GPL-2.0

//! Each device's worker for injection rules, which may sleep and keeps their time.

use super::super::qp::QpFinder;
use super::Injector;
use crate::clock;
use crate::device::PORT;
use crate::engine::Signal;
use crate::net;
use crate::scheduler::{QpTask, Scheduler};
use kernel::impl_has_hr_timer;
use kernel::prelude::*;
use kernel::sync::{new_mutex, Arc, ArcBorrow, Mutex};
use kernel::time::hrtimer::{
    ArcHrTimerHandle, HrTimer, HrTimerCallback, HrTimerCallbackContext, HrTimerPointer,
    HrTimerRestart, RelativeMode,
};
use kernel::time::{Delta, Monotonic};
use kernel::workqueue::{impl_has_work, new_work, Work, WorkItem};
use rdma::device;
use rxe_common::injection::{Action, Event, Rule};

#[derive(Default)]
struct Running {
    /// The device has gone.
    is_stopped: bool,
    /// Dropping this cancels the timer.
    timer: Option<ArcHrTimerHandle<InjectionWorker>>,
}

/// Does for one device what its rules cannot do where they fire.
#[pin_data]
pub(crate) struct InjectionWorker {
    pub(super) injector: Arc<Injector>,
    scheduler: Arc<Scheduler>,
    /// Held for each run.
    #[pin]
    running: Mutex<Running>,
    #[pin]
    timer: HrTimer<Self>,
    #[pin]
    work: Work<Self>,
}

impl_has_work! {
    impl HasWork<Self> for InjectionWorker { self.work }
}

impl_has_hr_timer! {
    impl HasHrTimer<Self> for InjectionWorker {
        mode: RelativeMode<Monotonic>,
        field: self.timer
    }
}

impl InjectionWorker {
    pub(crate) fn new(scheduler: Arc<Scheduler>, injector: Arc<Injector>) -> Result<Arc<Self>> {
        let worker = pin_init!(Self {
            injector,
            scheduler,
            running <- new_mutex!(Running::default()),
            timer <- HrTimer::new(),
            work <- new_work!("rdma_rxe::InjectionWorker"),
        });
        Arc::pin_init(worker, GFP_KERNEL)
    }

    pub(super) fn device_name(&self) -> device::Name {
        self.scheduler.device.handle.name()
    }

    /// Has [`Self::catch_up`] run soon. Works in any context.
    pub(super) fn wake(self: &Arc<Self>) {
        // Work that is queued already will see the news too.
        let _ = self.scheduler.device.workqueues.event.enqueue(self.clone());
    }

    /// Waits for a run that has begun, and lets no other begin.
    pub(super) fn stop(&self) {
        let mut running = self.running.lock();
        running.is_stopped = true;
        running.timer = None;
    }

    /// Gives the device a rule. It fails, and adds none, unless every QP can be made to obey it.
    pub(super) fn add(self: &Arc<Self>, rule: Rule) -> Result {
        let is_for_qps = !matches!(rule.action, Action::Verb(..));
        if is_for_qps && !self.injector.has_qp_rules() {
            self.injector.wrap_qps();
            for task in self.qps() {
                QpFinder::install(&self.injector, &task)?;
            }
        }
        self.injector.add(rule)?;
        self.catch_up();
        Ok(())
    }

    /// The device's QPs in the order of their numbers, so that the same is first in every run.
    fn qps(&self) -> impl Iterator<Item = Arc<QpTask>> + '_ {
        let mut next = 0;
        core::iter::from_fn(move || {
            rdma::work::cond_resched();
            let (number, task) = self.scheduler.tasks.next(next)?;
            next = number.saturating_add(1);
            Some(task)
        })
    }

    /// Does all that the rules have made due.
    pub(super) fn catch_up(self: &Arc<Self>) {
        let mut running = self.running.lock();
        if running.is_stopped {
            return;
        }
        // The old handle goes first, or it would cancel the new expiry.
        running.timer = None;
        if let Some(at) = self.injector.tick() {
            let delay = at.saturating_sub(clock::now()) as i64;
            running.timer = Some(self.clone().start(Delta::from_nanos(delay)));
        }
        self.raise_events();
        let must_visit_all = self.injector.take_visit();
        for task in self.qps() {
            if !must_visit_all && !self.injector.awaits_qp() {
                break;
            }
            let needs_step = task.control(|engine, step| Ok(engine.visit(step)));
            if needs_step == Ok(true) {
                task.signal(Signal::Work);
            }
        }
    }

    fn raise_events(&self) {
        let device = &self.scheduler.device;
        while let Some(event) = self.injector.take_event() {
            let event = match event {
                Event::PortErr => {
                    device.counters.add(net::Count::LinkDowned, 1);
                    device::Event::PortError
                }
                Event::PortActive => device::Event::PortActive,
                Event::LidChange => device::Event::LidChange,
                Event::PkeyChange => device::Event::PkeyChange,
                Event::SmChange => device::Event::SmChange,
                Event::ClientReregister => device::Event::ClientReregister,
                Event::DeviceSpeedChange => device::Event::SpeedChange,
                Event::DeviceFatal => device::Event::Fatal,
                // The core raises GID_CHANGE only for a real change.
                _ => {
                    device.handle.refill_gid_table(PORT);
                    continue;
                }
            };
            device.handle.raise(PORT, event);
        }
    }
}

impl WorkItem for InjectionWorker {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.catch_up();
    }
}

impl HrTimerCallback for InjectionWorker {
    type Pointer<'a> = Arc<Self>;

    fn run(this: ArcBorrow<'_, Self>, _: HrTimerCallbackContext<'_, Self>) -> HrTimerRestart {
        Arc::<Self>::from(this).wake();
        HrTimerRestart::NoRestart
    }
}
