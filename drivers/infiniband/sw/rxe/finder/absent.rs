// SPDX-License-Identifier: GPL-2.0

//! Stands in for `finder.rs` in a build without the bug finder. Nothing is checked or injected.

mod call;

pub(crate) use call::{Call, NewQp, Object};

use crate::engine::Wrapper;
use crate::scheduler::{QpTask, Scheduler};
use core::fmt;
use kernel::prelude::*;
use kernel::sync::Arc;
use rxe_common::profile::Profile;
use rxe_common::strict::Setting;

/// Tells whoever asks for strict mode why there is none.
fn refuse_strict_mode() -> Error {
    pr_warn!("this module was built without strict mode (CONFIG_RDMA_RXE_BUG_FINDER=n)\n");
    EOPNOTSUPP
}

pub(crate) struct Finder;

pub(crate) struct Files;

impl Finder {
    pub(crate) fn new(is_strict: bool) -> Result<Self> {
        if is_strict {
            return Err(refuse_strict_mode());
        }
        Ok(Self)
    }

    pub(crate) fn create_files(&self) -> Result<Files> {
        Ok(Files)
    }

    pub(crate) fn profile_for(&self, _name: &CStr) -> Profile {
        Profile::OWN
    }

    pub(crate) fn for_device(&self, _scheduler: &Arc<Scheduler>) -> Result<DeviceFinder> {
        Ok(DeviceFinder)
    }
}

pub(crate) struct DeviceFinder;

impl DeviceFinder {
    pub(crate) fn start(&self) -> Result {
        Ok(())
    }

    pub(crate) fn stop(&self) {}

    pub(crate) fn setting(&self) -> Setting {
        Setting::OFF
    }

    pub(crate) fn show_setting(&self, page: &mut dyn fmt::Write) -> fmt::Result {
        writeln!(page, "off")
    }

    pub(crate) fn store_setting(&self, _text: &[u8]) -> Result {
        Err(refuse_strict_mode())
    }

    pub(crate) fn admit(&self, _call: Call) -> Result {
        Ok(())
    }

    pub(crate) fn open_context(&self) -> Result {
        Ok(())
    }

    pub(crate) fn close_context(&self) {}

    pub(crate) fn is_link_down(&self) -> bool {
        false
    }

    pub(crate) fn destroying(&self, _object: Object) {}

    pub(crate) fn wrap(&self, _qp: NewQp<'_>) -> Result<Option<KBox<dyn Wrapper>>> {
        Ok(None)
    }

    pub(crate) fn adopt(&self, _task: &Arc<QpTask>) -> Result {
        Ok(())
    }
}

pub(crate) struct CqDelay;

impl CqDelay {
    pub(crate) fn new(_setting: Setting) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn wait(&self) {}
}
