// SPDX-License-Identifier: GPL-2.0

//! Strict mode: takes the liberties that adapters take, and reports a program's mistakes.
//!
//! A false report is worse than a missed one. So whatever cannot be known, or does not fit a
//! bounded record, counts in the program's favour.

mod connections;
mod delays;
mod fifo;
mod mistake;
mod qp;
mod reads;
mod retirement;

pub(crate) use connections::Connections;
pub(crate) use qp::{Checker, QpChecks};
pub(crate) use rxe_common::strict::{Check, Setting};

use crate::device::Device;
use crate::memory::MkeyObserver;
use core::fmt::{self, Write};
use fifo::Fifo;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;
use kernel::time::{delay::fsleep, ClockSource, Delta, Monotonic};
use rdma::{new_bh_lock, ratelimit::RateLimit, sync::BhLock};
use roce::Nanos;

/// How many destroyed objects a device remembers.
const REMEMBERED: u32 = 256;

/// The storage of a [`Fifo`].
type Slots<T> = KVVec<T>;

fn slots<T: Clone + Default>(count: usize) -> Option<Slots<T>> {
    KVVec::from_elem(T::default(), count, GFP_KERNEL_ACCOUNT).ok()
}

/// An object of a process, as a work request names it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Object {
    Region { lkey: u32 },
    AddressHandle(u32),
}

/// Strict mode on one device.
#[pin_data]
pub(crate) struct Strict {
    device: Arc<Device>,
    connections: Arc<Connections>,
    setting: Atomic<u32>,
    counts: [Atomic<u64>; Check::ALL.len()],
    /// When the last delayed request will have been sent.
    delayed_until: Atomic<Nanos>,
    /// The last task that has waited for that.
    waiter: Atomic<i32>,
    #[pin]
    destroyed: BhLock<Fifo<Option<Object>>>,
    #[pin]
    log_limit: RateLimit,
}

impl Strict {
    pub(crate) fn new(
        device: Arc<Device>,
        connections: Arc<Connections>,
        setting: Setting,
    ) -> Result<Arc<Self>> {
        let destroyed = Fifo::new(REMEMBERED).ok_or(ENOMEM)?;
        let strict = pin_init!(Self {
            device,
            connections,
            setting: Atomic::new(setting.0),
            counts: core::array::from_fn(|_| Atomic::new(0)),
            delayed_until: Atomic::new(0),
            waiter: Atomic::new(0),
            destroyed <- new_bh_lock!(destroyed),
            // Root has asked to be told everything, so this only stops a flood.
            log_limit <- RateLimit::new(c"rdma_rxe", 5, 2000),
        });
        Arc::pin_init(strict, GFP_KERNEL)
    }

    /// What holds for an object that is made now.
    pub(crate) fn setting(&self) -> Setting {
        Setting(self.setting.load(Relaxed))
    }

    pub(crate) fn has(&self, rule: Check) -> bool {
        self.setting().has(rule)
    }

    /// Takes what is written to sysfs.
    pub(crate) fn store(&self, text: &[u8]) -> Result {
        let setting = Setting::parse(core::str::from_utf8(text).map_err(|_| EINVAL)?);
        let setting = setting.map_err(|word| {
            let word = word.escape_debug();
            (self.device).log(format_args!("'{word}' is not on, off or -RULE"));
            EINVAL
        })?;
        self.setting.store(setting.0, Relaxed);
        Ok(())
    }

    /// Writes what sysfs shows.
    pub(crate) fn show(&self, page: &mut dyn Write) -> fmt::Result {
        let setting = self.setting();
        writeln!(page, "{}", if setting.is_on() { "on" } else { "off" })?;
        (Check::ALL.iter().zip(&self.counts)).try_for_each(|(&rule, count)| {
            let is_off = setting.is_on() && !setting.has(rule);
            let (count, state) = (count.load(Relaxed), if is_off { " off" } else { "" });
            writeln!(page, "{} {count}{state}", rule.name())
        })
    }

    /// A process is about to lose `object`. May sleep.
    pub(crate) fn destroying(&self, object: Object) {
        let task = current!();
        let left = (self.delayed_until.load(Relaxed) as i64).saturating_sub(Monotonic::ktime_get());
        if task.mm().is_some() {
            if self.setting().is_on() || left > 0 {
                self.destroyed.lock().push(Some(object));
            }
        } else if left > 0 && self.waiter.xchg(task.pid(), Relaxed) != task.pid() {
            // The process has ended, and the core frees its objects in an order of its own. An
            // adapter would have sent its last requests by now.
            fsleep(Delta::from_nanos(left));
        }
    }

    fn was_destroyed(&self, object: Object) -> bool {
        self.destroyed.lock().iter().any(|it| it == Some(object))
    }

    /// Counts mistakes, and says whether they are the first of their rule.
    fn count(&self, rule: Check, mistakes: u32) -> bool {
        let count = self.counts.get(rule as usize);
        count.is_some_and(|count| count.fetch_add(mistakes.into(), Relaxed) == 0)
    }

    /// Logs a line that names the device, and says whether it did.
    fn log(&self, is_unlimited: bool, message: fmt::Arguments<'_>) -> bool {
        let is_logged = is_unlimited || self.log_limit.allows();
        if is_logged {
            let name = self.device.handle.name();
            pr_warn!("{}\n", format_args!("{name}: {message}"));
        }
        is_logged
    }
}

impl MkeyObserver for Strict {
    fn deregistering(&self, lkey: u32) {
        self.destroying(Object::Region { lkey });
    }
}
