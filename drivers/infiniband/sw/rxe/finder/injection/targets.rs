// SPDX-License-Identifier: GPL-2.0

//! The devices that rules can name.

use super::InjectionWorker;
use kernel::prelude::*;
use kernel::sync::{new_mutex, Arc, Mutex};

#[pin_data]
pub(crate) struct Targets {
    #[pin]
    pub(super) workers: Mutex<KVec<Arc<InjectionWorker>>>,
}

impl Targets {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let targets = pin_init!(Self { workers <- new_mutex!(KVec::new()) });
        Arc::pin_init(targets, GFP_KERNEL)
    }

    /// Adds the device of `worker`. [Remove](Self::remove) it in the end, even if this fails.
    pub(crate) fn add(&self, worker: &Arc<InjectionWorker>) -> Result {
        worker.injector.open(worker.clone())?;
        Ok(self.workers.lock().push(worker.clone(), GFP_KERNEL)?)
    }

    /// Removes a device, and its rules with it.
    pub(crate) fn remove(&self, worker: &Arc<InjectionWorker>) {
        self.workers
            .lock()
            .retain(|other| !Arc::ptr_eq(other, worker));
        worker.stop();
        worker.injector.close();
    }

    /// Returns a copy of the list, so that no device's removal waits for another's rules.
    pub(super) fn all(&self) -> Result<KVec<Arc<InjectionWorker>>> {
        let mut all = KVec::new();
        all.extend_from_slice(&self.workers.lock(), GFP_KERNEL)?;
        Ok(all)
    }
}
