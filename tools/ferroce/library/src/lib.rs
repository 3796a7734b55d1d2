// SPDX-License-Identifier: GPL-2.0

//! The library that stands between the guest's programs and rdma-core's rxe provider.
//!
//! libibverbs loads it as if it were one more provider, just after the rxe provider. It offers no
//! device. It has [`provider`] wrap the operations of each context that is opened from then on.
//!
//! It runs on the machine's C library, which may be far older than the one that it was built with.
//! So it does without `std`, and calls only what `libc.so.6` has always had.

#![no_std]

mod abi;
mod cq;
mod imports;
mod provider;
mod records;

#[link(name = "c")]
extern "C" {}

/// The dynamic linker calls this when it has loaded the library.
#[used]
#[link_section = ".init_array"]
static CONSTRUCTOR: extern "C" fn() = provider::intercept;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    let message = "ferroce: a bug in libferroce.so has stopped this program\n";
    // SAFETY: The pointer and the length are those of `message`.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::abort()
    }
}
