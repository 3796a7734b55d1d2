// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use crate::device::Device;
use core::sync::atomic::{AtomicU64, Ordering};
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::pd;

/// Names a domain. Never used twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PdId(u64);

pub(crate) struct Pd {
    pub(crate) device: Arc<Device>,
    pub(crate) id: PdId,
}

impl pd::Operations<Device> for Pd {
    fn create(device: &Arc<Device>) -> Result<Arc<Self>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = PdId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let pd = Self {
            device: device.clone(),
            id,
        };
        device
            .census
            .pds
            .admit(|| Ok(Arc::new(pd, GFP_KERNEL_ACCOUNT)?))
    }

    fn destroy(&self) {
        self.device.census.pds.give_back(1);
    }
}
