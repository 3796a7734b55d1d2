// SPDX-License-Identifier: GPL-2.0

//! The counters of `rdma statistic`: those of the port, and sets bound to queue pairs.
//!
//! The core reports a port's counter as the sum of both kinds.

use super::qp::{Operations as _, Qp};
use super::{errno, provider::Device, Object, Provider, Vtable};
use crate::sys::{self, ib_device, ib_qp, rdma_counter, rdma_hw_stats};
use kernel::{prelude::*, sync::Arc, sync::SetOnce};

/// A provider's set of counters for queue pairs.
#[vtable]
pub trait Operations: Sized + Send + Sync {
    /// The names of the counters, in the order of their values. The port has the same ones.
    fn names() -> impl Iterator<Item = &'static CStr>;

    /// Makes a set of zeroes. May sleep.
    fn create() -> Result<Arc<Self>>;

    /// Reads the set.
    fn read(&self, values: &mut [u64]);
}

/// A counter gets its set when the first queue pair is bound to it. Of the core's earlier calls,
/// one cannot fail, and the other may not be followed by `counter_dealloc`, which frees the set.
type Counter<P> = Object<rdma_counter, SetOnce<Arc<<P as Provider>::Counters>>>;

/// The values of `stats`.
///
/// # Safety
///
/// `stats` must come from `alloc_port_stats`, and be the caller's alone during `'a`.
unsafe fn values<'a>(stats: *mut rdma_hw_stats) -> &'a mut [u64] {
    // SAFETY: The values follow the structure, and their number is in it.
    unsafe {
        let count = (*stats).num_counters as usize;
        core::slice::from_raw_parts_mut((&raw mut (*stats).value).cast(), count)
    }
}

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn alloc_port_stats(device: *mut ib_device, _: u32) -> *mut rdma_hw_stats {
        // SAFETY: A device is filled before it is registered.
        let names = &unsafe { Device::<P>::get(device) }.counter_names;
        // SAFETY: The names live until the device is gone. A lifespan of zero keeps reads fresh.
        unsafe { sys::rdma_alloc_hw_stats_struct(names.as_ptr(), names.len() as c_int, 0) }
    }

    unsafe extern "C" fn get_hw_stats(
        device: *mut ib_device,
        stats: *mut rdma_hw_stats,
        port: u32,
        _index: c_int,
    ) -> c_int {
        // SAFETY: The device is filled.
        let data = unsafe { Device::<P>::get(device) };
        // SAFETY: The core holds the lock of the port's values.
        let values = unsafe { values(stats) };
        data.provider.read_counters(port, values);
        values.len() as c_int
    }

    unsafe extern "C" fn counter_init(counter: *mut rdma_counter) {
        // SAFETY: The counter is new, and has `size_rdma_counter` bytes.
        unsafe { Counter::<P>::fill(counter, SetOnce::new()) };
    }

    unsafe extern "C" fn counter_alloc_stats(counter: *mut rdma_counter) -> *mut rdma_hw_stats {
        // SAFETY: The core has set the device and the port.
        unsafe { Self::alloc_port_stats((*counter).device, (*counter).port) }
    }

    unsafe extern "C" fn counter_bind(counter: *mut rdma_counter, qp: *mut ib_qp, _: u32) -> c_int {
        // SAFETY: `counter_init` has filled the counter.
        let set = unsafe { Counter::<P>::get(counter) };
        // SAFETY: The core holds the QP.
        let data = unsafe { Qp::<P>::get(qp) };
        errno(|| {
            if set.as_ref().is_none() {
                set.populate(P::Counters::create()?);
            }
            data.provider.bind_counters(set.as_ref().cloned());
            // SAFETY: The core leaves this field to the driver.
            unsafe { (*qp).counter = counter };
            Ok(())
        })
    }

    unsafe extern "C" fn counter_unbind(qp: *mut ib_qp, _port: u32) -> c_int {
        // SAFETY: The core unbinds a QP before it destroys it, and leaves `qp->counter` to us.
        unsafe {
            Qp::<P>::get(qp).provider.bind_counters(None);
            (*qp).counter = core::ptr::null_mut();
        }
        0
    }

    unsafe extern "C" fn counter_update_stats(counter: *mut rdma_counter) -> c_int {
        // SAFETY: The counter is filled.
        if let Some(set) = unsafe { Counter::<P>::get(counter) }.as_ref() {
            // SAFETY: The core holds the counter's mutex or its last reference.
            set.read(unsafe { values((*counter).stats) });
        }
        0
    }

    unsafe extern "C" fn counter_dealloc(counter: *mut rdma_counter) -> c_int {
        // SAFETY: The counter's last reference has gone.
        drop(unsafe { Counter::<P>::take(counter) });
        0
    }

    pub(super) fn install_counter(ops: &mut sys::ib_device_ops) {
        ops.alloc_hw_port_stats = Some(Self::alloc_port_stats);
        ops.get_hw_stats = Some(Self::get_hw_stats);
        crate::compat::if_qp_counters! {
            ops.size_rdma_counter = Counter::<P>::SIZE;
            ops.counter_init = Some(Self::counter_init);
            ops.counter_alloc_stats = Some(Self::counter_alloc_stats);
            ops.counter_bind_qp = Some(Self::counter_bind);
            ops.counter_unbind_qp = Some(Self::counter_unbind);
            ops.counter_update_stats = Some(Self::counter_update_stats);
            ops.counter_dealloc = Some(Self::counter_dealloc);
        }
    }
}
