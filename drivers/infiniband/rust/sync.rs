// SPDX-License-Identifier: GPL-2.0

//! Synchronisation between process context and softirqs, which the `kernel` crate lacks.

mod baton;
mod bh_lock;
mod rcu_cell;
mod rw_lock;
mod table;

pub use baton::{Baton, Held};
pub use bh_lock::{BhLock, BhLockBackend};
pub use rcu_cell::RcuCell;
pub use rw_lock::{ReadGuard, RwLock, WriteGuard};
pub use table::Table;
