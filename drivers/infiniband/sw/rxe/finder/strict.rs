// SPDX-License-Identifier: GPL-2.0

//! Strict mode on one device: its setting, its counts of mistakes, and what has been destroyed.

use super::connections::Connections;
use super::fifo::Fifo;
use super::liberties::Horizon;
use super::Object;
use crate::device::Device;
use core::fmt::{self, Write};
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;
use rdma::{new_bh_lock, sync::BhLock};
use rxe_common::strict::{Check, Setting};

/// How many destroyed objects a device remembers.
const REMEMBERED: u32 = 256;

#[pin_data]
pub(super) struct Strict {
    pub(super) device: Arc<Device>,
    pub(super) connections: Arc<Connections>,
    /// When the last delayed request of any QP will have been sent.
    pub(super) delayed_until: Horizon,
    /// The last exiting task that has waited for that.
    waiter: Atomic<i32>,
    setting: Atomic<u32>,
    counts: [Atomic<u64>; Check::ALL.len()],
    #[pin]
    destroyed: BhLock<Fifo<Option<Object>>>,
}

impl Strict {
    pub(super) fn new(
        device: Arc<Device>,
        connections: Arc<Connections>,
        setting: Setting,
    ) -> Result<Arc<Self>> {
        let destroyed = Fifo::new(REMEMBERED).ok_or(ENOMEM)?;
        let strict = pin_init!(Self {
            device,
            connections,
            delayed_until: Horizon::new(),
            waiter: Atomic::new(0),
            setting: Atomic::new(setting.0),
            counts: core::array::from_fn(|_| Atomic::new(0)),
            destroyed <- new_bh_lock!(destroyed),
        });
        Arc::pin_init(strict, GFP_KERNEL)
    }

    pub(super) fn setting(&self) -> Setting {
        Setting(self.setting.load(Relaxed))
    }

    /// Takes what is written to sysfs.
    pub(super) fn store(&self, text: &[u8]) -> Result {
        let text = core::str::from_utf8(text).map_err(|_| EINVAL)?;
        match Setting::parse(text) {
            Ok(setting) => {
                self.setting.store(setting.0, Relaxed);
                Ok(())
            }
            Err(word) => {
                let name = self.device.handle.name();
                let word = word.escape_debug();
                pr_warn!(
                    "{}\n",
                    format_args!("{name}: '{word}' is not on, off or -RULE")
                );
                Err(EINVAL)
            }
        }
    }

    /// Writes what sysfs shows.
    pub(super) fn show(&self, page: &mut dyn Write) -> fmt::Result {
        let setting = self.setting();
        writeln!(page, "{}", if setting.is_on() { "on" } else { "off" })?;
        for (&check, count) in Check::ALL.iter().zip(&self.counts) {
            write!(page, "{} {}", check.name(), count.load(Relaxed))?;
            if setting.is_on() && !setting.has(check) {
                write!(page, " off")?;
            }
            writeln!(page)?;
        }
        Ok(())
    }

    /// A process is about to lose `object`. May sleep.
    pub(super) fn destroying(&self, object: Object) {
        let task = current!();
        let has_delayed_requests = self.delayed_until.is_ahead();
        let has_exited = task.mm().is_none();
        if !has_exited {
            if self.setting().is_on() || has_delayed_requests {
                self.destroyed.lock().push(Some(object));
            }
            return;
        }
        // The core frees the objects of a process that has ended in an order of its own. An adapter
        // would have sent its last requests by now, so wait for them, once for each task.
        if has_delayed_requests && self.waiter.xchg(task.pid(), Relaxed) != task.pid() {
            self.delayed_until.wait();
        }
    }

    /// Whether `object` is among those that were destroyed lately.
    pub(super) fn was_destroyed(&self, object: Object) -> bool {
        self.destroyed
            .lock()
            .iter()
            .any(|gone| gone == Some(object))
    }

    /// Counts `mistakes`, and says whether they are the first that `check` has found on the device.
    pub(super) fn count(&self, check: Check, mistakes: u32) -> bool {
        match self.counts.get(check as usize) {
            Some(count) => count.fetch_add(mistakes.into(), Relaxed) == 0,
            None => false,
        }
    }
}
