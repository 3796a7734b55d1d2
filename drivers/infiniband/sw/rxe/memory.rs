// SPDX-License-Identifier: GPL-2.0

//! Registered memory: protection domains, keys, and a QP's checked access through them.

mod gather;
mod mkey;
mod pager;
mod qp;

pub(crate) use gather::{Gather, Origin};
pub(crate) use mkey::{KeyKind, Mkey, NewKey, Residency};
pub(crate) use pager::Pager;
pub(crate) use qp::QpMemory;

use crate::device::Device;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;
use rdma::sync::IdTable;

/// The keys of one device.
#[pin_data]
pub(crate) struct MkeyTable {
    pub(crate) device: Arc<Device>,
    #[pin]
    entries: IdTable<Mkey>,
}

impl MkeyTable {
    pub(crate) fn new(device: Arc<Device>) -> Result<Arc<Self>> {
        let table = pin_init!(Self { device, entries <- IdTable::new() });
        Arc::pin_init(table, GFP_KERNEL)
    }
}

/// Names a protection domain. No later domain gets the same one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PdId(u64);

/// A protection domain, and its device's keys.
#[derive(Clone)]
pub(crate) struct Pd {
    pub(crate) id: PdId,
    pub(crate) keys: Arc<MkeyTable>,
}

impl Pd {
    pub(crate) fn new(keys: Arc<MkeyTable>) -> Self {
        static NEXT_ID: Atomic<u64> = Atomic::new(0);
        let id = PdId(NEXT_ID.fetch_add(1, Relaxed));
        Self { id, keys }
    }
}
