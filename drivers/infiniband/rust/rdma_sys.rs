// SPDX-License-Identifier: GPL-2.0

//! Generated declarations of the C interfaces that the `rdma` crate wraps.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]
// bindgen 0.71 transmutes bit fields. Compilers before 1.88 do not know the lint against that.
#![allow(unknown_lints, unnecessary_transmutes)]

// bindgen gets these wrong on some architectures, so the kernel's parameters leave them out.
pub type __kernel_size_t = usize;
pub type __kernel_ssize_t = isize;
pub type __kernel_ptrdiff_t = isize;

include!(env!("RDMA_SYS_GENERATED"));
