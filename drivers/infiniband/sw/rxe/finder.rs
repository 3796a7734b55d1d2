// SPDX-License-Identifier: GPL-2.0

//! The bug finder: strict mode, faults on demand, and the choice of an adapter's profile.
//!
//! It has three parts. *Checks* look at what a QP does, and only emit events. *Liberties* do what an
//! adapter may do and the driver otherwise would not. *Injection* makes things fail by rule.
//!
//! It meets the driver in two places. Verbs call a [`DeviceFinder`], and a QP's engine calls a
//! [`Wrapper`], which puts a host of its own around the QP's. `finder/absent.rs` has the same
//! interface, for a build without all this.

mod call;
mod checks;
mod connections;
mod fifo;
mod host;
mod injection;
mod liberties;
mod profiles;
mod qp;
mod reporter;
mod scene;
mod storage;
mod strict;
mod strict_qp;
mod text_file;

pub(crate) use call::{Call, NewQp, Object};
pub(crate) use liberties::CqDelay;

use crate::engine::Wrapper;
use crate::scheduler::{QpTask, Scheduler};
use crate::LocalModule;
use connections::Connections;
use core::fmt;
use injection::{InjectionWorker, Injector, Rules, Targets};
use kernel::prelude::*;
use kernel::sync::Arc;
use profiles::Profiles;
use qp::QpFinder;
use rdma::debugfs::{File, Folder};
use rxe_common::profile::Profile;
use rxe_common::strict::Setting;
use strict::Strict;
use strict_qp::StrictQp;

/// What the bug finders of all devices share.
pub(crate) struct Finder {
    /// That of a new device.
    setting: Setting,
    connections: Arc<Connections>,
    targets: Arc<Targets>,
    profiles: Profiles,
}

/// The files in debugfs. Dropping them sleeps.
pub(crate) struct Files {
    _faults: File<Rules>,
    _profiles: File<Profiles>,
}

impl Finder {
    pub(crate) fn new(is_strict: bool) -> Result<Self> {
        Ok(Self {
            setting: if is_strict { Setting::ON } else { Setting::OFF },
            connections: Connections::new()?,
            targets: Targets::new()?,
            profiles: Profiles::new()?,
        })
    }

    pub(crate) fn create_files(&self) -> Result<Files> {
        let folder = Folder::new(c"rdma_rxe")?;
        Ok(Files {
            _faults: File::new::<LocalModule>(&folder, c"faults", Rules(self.targets.clone()))?,
            _profiles: File::new::<LocalModule>(&folder, c"profiles", self.profiles.clone())?,
        })
    }

    /// The profile for a new device that is called `name`. May sleep.
    pub(crate) fn profile_for(&self, name: &CStr) -> Profile {
        self.profiles.of(name.to_bytes())
    }

    /// Makes the bug finder of the device whose QPs `scheduler` runs.
    pub(crate) fn for_device(&self, scheduler: &Arc<Scheduler>) -> Result<DeviceFinder> {
        let device = &scheduler.device;
        let injector = Injector::new(device.clone())?;
        Ok(DeviceFinder {
            strict: Strict::new(device.clone(), self.connections.clone(), self.setting)?,
            worker: InjectionWorker::new(scheduler.clone(), injector.clone())?,
            injector,
            targets: self.targets.clone(),
        })
    }
}

/// The bug finder of one device.
pub(crate) struct DeviceFinder {
    strict: Arc<Strict>,
    injector: Arc<Injector>,
    worker: Arc<InjectionWorker>,
    targets: Arc<Targets>,
}

impl DeviceFinder {
    /// Lets rules name the device. Call [`Self::stop`] in the end, even if this fails.
    pub(crate) fn start(&self) -> Result {
        self.targets.add(&self.worker)
    }

    pub(crate) fn stop(&self) {
        self.targets.remove(&self.worker);
    }

    /// The checks and liberties for an object that is made now.
    pub(crate) fn setting(&self) -> Setting {
        self.strict.setting()
    }

    /// Writes what the device's file `strict` shows.
    pub(crate) fn show_setting(&self, page: &mut dyn fmt::Write) -> fmt::Result {
        self.strict.show(page)
    }

    /// Takes what is written to that file.
    pub(crate) fn store_setting(&self, text: &[u8]) -> Result {
        self.strict.store(text)
    }

    /// Fails a verb if a rule says so. Works in any context.
    #[inline]
    pub(crate) fn admit(&self, call: Call) -> Result {
        self.injector.admit(call)
    }

    /// The calling process opens the device, unless a rule says no.
    pub(crate) fn open_context(&self) -> Result {
        self.injector.open_context()
    }

    pub(crate) fn close_context(&self) {
        self.injector.close_context();
    }

    /// Whether a rule has taken the port down.
    pub(crate) fn is_link_down(&self) -> bool {
        self.injector.is_link_down()
    }

    /// A process is about to lose `object`. May sleep.
    pub(crate) fn destroying(&self, object: Object) {
        self.strict.destroying(object);
    }

    /// Makes the wrapper of a QP in strict mode, which the calling task is creating.
    pub(crate) fn wrap(&self, qp: NewQp<'_>) -> Result<Option<KBox<dyn Wrapper>>> {
        if !qp.setting.is_on() {
            return Ok(None);
        }
        let strict = StrictQp::new(&self.strict, &qp)?;
        QpFinder::create(&self.injector, Some(strict)).map(Some)
    }

    /// Brings a QP under the device's rules, once it can be found by its number.
    pub(crate) fn adopt(&self, task: &Arc<QpTask>) -> Result {
        if self.injector.wraps_qps() {
            QpFinder::install(&self.injector, task)?;
        }
        Ok(())
    }
}
