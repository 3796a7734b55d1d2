// SPDX-License-Identifier: GPL-2.0

//! The counters of `rdma statistic`: those of the port, and sets bound to queue pairs.
//!
//! The core reports a port's counter as the sum of both kinds.

use super::{errno, operations, qp, Object};
use crate::device::{self, Provider};
use crate::sys;
use crate::verbs::qp::Operations as _;
use core::ptr::null_mut;
use kernel::prelude::*;
use kernel::sync::Arc;

/// A provider's set of counters for queue pairs.
pub trait Operations: Sized + Send + Sync {
    /// The names of the counters, in the order of their values. The port has the same ones.
    fn names() -> impl Iterator<Item = &'static CStr>;

    /// Makes a set of zeroes. May sleep.
    fn create() -> Result<Arc<Self>>;

    /// Reads the set.
    fn read(&self, values: &mut [u64]);
}

/// The set is made when the first queue pair is bound, since nothing earlier both may fail and is
/// followed by `counter_dealloc`. The counter's mutex guards it until then.
type Counter<P> = Object<sys::rdma_counter, Option<Arc<<P as Provider>::Counters>>>;

/// # Safety
///
/// `stats` must come from `allocate`, and be the caller's alone during `'a`.
unsafe fn values<'a>(stats: *mut sys::rdma_hw_stats) -> &'a mut [u64] {
    // SAFETY: The values follow the structure, and their number is in it.
    unsafe {
        core::slice::from_raw_parts_mut(
            (&raw mut (*stats).value).cast(),
            (*stats).num_counters as usize,
        )
    }
}

operations! {
    fn allocate<P>(device: *mut sys::ib_device, _port: u32) -> *mut sys::rdma_hw_stats {
        // SAFETY: The device is the argument of this call.
        let names = unsafe { device::counter_names::<P>(device) };
        // SAFETY: The names live until the device is gone. A lifespan of zero keeps reads fresh.
        unsafe { sys::rdma_alloc_hw_stats_struct(names.as_ptr(), names.len() as c_int, 0) }
    }

    fn read_port<P>(device: *mut sys::ib_device, stats: *mut sys::rdma_hw_stats, _port: u32, _index: c_int) -> c_int {
        // SAFETY: These are the arguments of this call, and the core has locked the values.
        let (data, values) = unsafe { (device::data::<P>(device), values(stats)) };
        data.read_counters(values);
        values.len() as c_int
    }

    fn init<P>(counter: *mut sys::rdma_counter) {
        // SAFETY: The core allocated the size that we asked for.
        unsafe { Counter::<P>::fill(counter, None) };
    }

    fn allocate_set<P>(counter: *mut sys::rdma_counter) -> *mut sys::rdma_hw_stats {
        // SAFETY: The core has set the device and the port.
        unsafe { allocate::<P>((*counter).device, (*counter).port) }
    }

    fn bind<P>(counter: *mut sys::rdma_counter, qp: *mut sys::ib_qp, _port: u32) -> c_int {
        errno(|| {
            // SAFETY: The counter is initialised, and the core holds its mutex.
            let set = unsafe { Counter::<P>::get(counter) }.clone().map_or_else(P::Counters::create, Ok)?;
            // SAFETY: As above. The provider is the one to record the binding.
            unsafe {
                drop(Counter::<P>::take(counter));
                Counter::<P>::fill(counter, Some(set.clone()));
                qp::data::<P>(qp).count_in(Some(set));
                (*qp).counter = counter;
            }
            Ok(())
        })
    }

    fn unbind<P>(qp: *mut sys::ib_qp, _port: u32) -> c_int {
        // SAFETY: The queue pair is the argument of this call.
        unsafe {
            qp::data::<P>(qp).count_in(None);
            (*qp).counter = null_mut();
        }
        0
    }

    fn read_set<P>(counter: *mut sys::rdma_counter) -> c_int {
        // SAFETY: The counter is initialised, and the core holds its mutex or its last reference.
        let (set, values) = unsafe { (Counter::<P>::get(counter), values((*counter).stats)) };
        if let Some(set) = set {
            set.read(values);
        }
        0
    }

    fn destroy<P>(counter: *mut sys::rdma_counter) -> c_int {
        // SAFETY: This is the counter's last use.
        drop(unsafe { Counter::<P>::take(counter) });
        0
    }
}

pub(super) fn install<P: Provider>(ops: &mut sys::ib_device_ops) {
    ops.alloc_hw_port_stats = Some(allocate::<P>);
    ops.get_hw_stats = Some(read_port::<P>);
    ops.size_rdma_counter = Counter::<P>::SIZE;
    ops.counter_init = Some(init::<P>);
    ops.counter_alloc_stats = Some(allocate_set::<P>);
    ops.counter_bind_qp = Some(bind::<P>);
    ops.counter_unbind_qp = Some(unbind::<P>);
    ops.counter_update_stats = Some(read_set::<P>);
    ops.counter_dealloc = Some(destroy::<P>);
}
