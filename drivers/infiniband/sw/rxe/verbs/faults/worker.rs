// SPDX-License-Identifier: GPL-2.0

//! Each device's worker for fault rules, which may sleep and keeps their time.

use crate::clock;
use crate::device::PORT;
use crate::engine::Signal;
use crate::faults::{Injector, Worker};
use crate::net;
use crate::scheduler::Scheduler;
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
use rxe_common::injection::Event;

/// Does for one device what its rules cannot do where they fire.
#[pin_data]
pub(crate) struct InjectionWorker {
    scheduler: Arc<Scheduler>,
    /// Held for each run. It is `None` once the device has gone.
    #[pin]
    running: Mutex<Option<Option<ArcHrTimerHandle<InjectionWorker>>>>,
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
    pub(crate) fn new(scheduler: Arc<Scheduler>) -> Result<Arc<Self>> {
        let worker = pin_init!(Self {
            scheduler,
            running <- new_mutex!(Some(None)),
            timer <- HrTimer::new(),
            work <- new_work!("rdma_rxe::InjectionWorker"),
        });
        Arc::pin_init(worker, GFP_KERNEL)
    }

    pub(super) fn injector(&self) -> &Injector {
        &self.scheduler.device.injector
    }

    pub(super) fn device_name(&self) -> device::Name {
        self.scheduler.device.handle.name()
    }

    /// Waits for a run that has begun, and lets no other begin.
    pub(super) fn stop(&self) {
        *self.running.lock() = None;
    }

    pub(super) fn catch_up(self: &Arc<Self>) {
        let mut running = self.running.lock();
        let Some(timer) = &mut *running else {
            return;
        };
        // First, or the old handle would cancel the new expiry.
        *timer = None;
        *timer = self.injector().tick().map(|at| {
            let delay = at.saturating_sub(clock::now()) as i64;
            self.clone().start(Delta::from_nanos(delay))
        });
        self.raise_events();
        // In the order of their numbers, so that the same QP gets an event in every run.
        let (visits_all, mut next) = (self.injector().take_visit(), 0);
        while visits_all || self.injector().awaits_qp() {
            let Some((number, task)) = self.scheduler.tasks.next(next) else {
                break;
            };
            if task.control(|engine, step| Ok(engine.inject(step))) == Ok(true) {
                task.signal(Signal::Work);
            }
            next = number.saturating_add(1);
            rdma::work::cond_resched();
        }
    }

    fn raise_events(&self) {
        let device = &self.scheduler.device;
        while let Some(event) = device.injector.take_event() {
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

impl Worker for InjectionWorker {
    fn wake(self: Arc<Self>) {
        // Work that is queued already will see the news too.
        let _ = (self.scheduler.device.workqueues.event).enqueue(self.clone());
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
