// SPDX-License-Identifier: GPL-2.0

//! Calls a verb that fails, in a thread, from a method that is inlined.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

#[link(name = "ibverbs")]
extern "C" {
    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut c_void;
    fn ibv_open_device(device: *mut c_void) -> *mut c_void;
    fn ibv_create_cq(
        context: *mut c_void,
        entries: c_int,
        cq_context: *mut c_void,
        channel: *mut c_void,
        vector: c_int,
    ) -> *mut c_void;
}

struct Channel(*mut c_void);

impl Channel {
    #[inline(always)]
    fn open(&self, depth: c_int) -> *mut c_void {
        // SAFETY: The context is open.
        unsafe { ibv_create_cq(self.0, depth, null_mut(), null_mut(), 0) } /* at the-call */
    }
}

#[inline(never)]
fn connect() {
    // SAFETY: The guest has a device.
    let channel = Channel(unsafe { ibv_open_device(*ibv_get_device_list(null_mut())) });
    let cq = channel.open(1 << 30); /* at the-caller */
    assert!(cq.is_null());
}

fn main() {
    std::thread::spawn(connect).join().unwrap();
}
