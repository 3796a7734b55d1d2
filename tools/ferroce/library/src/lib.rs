// SPDX-License-Identifier: GPL-2.0

//! The library that stands between the guest's programs and rdma-core's rxe provider.
//!
//! libibverbs loads it as if it were one more provider, just after the rxe provider. It offers no
//! device. It has [`provider`] wrap the operations of each context that is opened from then on.
//!
//! It mends the provider's extended polling, and leaves out needless doorbells. It fails the calls
//! that never reach the driver when a rule or an adapter's profile says so. In strict mode it also
//! tells the driver and init where the program made each call.
//!
//! It runs on the machine's C library, which may be far older than the one that it was built with.
//! So it does without `std`, and calls only what `libc.so.6` has had since glibc 2.14.

#![no_std]

extern crate alloc;

mod abi;
mod ah;
mod call;
mod completions;
mod cq;
mod doorbell;
mod extended_poll;
mod extended_post;
mod imports;
mod init;
mod lock;
mod memory;
mod posts;
mod profiles;
mod provider;
mod qp;
mod rdma_cm;
mod records;
mod ring;
mod srq;
mod stack;
mod switches;
mod unfit;

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::{c_int, c_void};

#[link(name = "c")]
extern "C" {
    /// What `pthread_atfork()` calls. Only this has always been in `libc.so.6`.
    fn __register_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
        library: *mut c_void,
    ) -> c_int;
}

/// The dynamic linker calls this when it has loaded the library.
#[used]
#[link_section = ".init_array"]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    switches::map();
    // SAFETY: libibverbs never unloads a provider, so the handler stays.
    unsafe { __register_atfork(None, None, Some(after_fork), core::ptr::null_mut()) };
    provider::intercept();
    rdma_cm::intercept();
}

/// Another thread may hold a lock while one forks, and would never unlock it in the child.
extern "C" fn after_fork() {
    // SAFETY: The child has only this thread.
    unsafe {
        stack::reset_locks();
        ring::reset_locks();
    }
}

struct Malloc;

#[global_allocator]
static ALLOCATOR: Malloc = Malloc;

// SAFETY: `memalign` returns null or new memory of the layout, which `free` takes back.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: A layout's alignment is a power of two.
        unsafe { libc::memalign(layout.align(), layout.size()) }.cast()
    }

    unsafe fn dealloc(&self, memory: *mut u8, _layout: Layout) {
        // SAFETY: The caller vouches that it came from `alloc`.
        unsafe { libc::free(memory.cast()) };
    }
}

// The precompiled `alloc` names these two, to clean up after a panic. Here a panic aborts, so only a
// thread that is cancelled unwinds. The first lets it go on, and the second is then never called.
// Both are hidden, so that no program takes them for its own runtime's.
core::arch::global_asm!(
    ".globl rust_eh_personality, _Unwind_Resume",
    ".hidden rust_eh_personality, _Unwind_Resume",
    "rust_eh_personality:",
    "mov eax, {continue_unwind}",
    "ret",
    "_Unwind_Resume:",
    "ud2",
    continue_unwind = const URC_CONTINUE_UNWIND,
);

const URC_CONTINUE_UNWIND: u32 = 8;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    let message = "ferroce: a bug in libferroce.so has stopped this program\n";
    // SAFETY: The pointer and the length are those of `message`.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::abort()
    }
}
