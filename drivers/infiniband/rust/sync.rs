// SPDX-License-Identifier: GPL-2.0

//! Synchronisation between process context and softirqs, which the `kernel` crate lacks.

mod access_once;
mod bh;
mod bh_lock;
mod id_table;
mod owner_lock;
mod preempt;
mod rcu_cell;
mod rw_lock;

pub use access_once::AccessOnce;
pub use bh::{local_bh_disable, BhGuard};
pub use bh_lock::{BhLock, BhLockBackend};
pub use id_table::IdTable;
pub use owner_lock::{OwnerGuard, OwnerLock};
pub use preempt::{preempt_disable, PreemptGuard};
pub use rcu_cell::RcuCell;
pub use rw_lock::{ReadGuard, RwLock, WriteGuard};
