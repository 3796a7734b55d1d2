// SPDX-License-Identifier: GPL-2.0

//! The layout of the rings that the driver shares with rdma-core (`rdma/rdma_user_rxe.h`).
//!
//! Whatever is read from a ring is untrusted, and is decoded from a private copy. These modules use
//! only `core` and `roce`, so that the host's tests and fuzzers reach them.

/// Declares a module `offset` with the offsets of a C structure's fields.
///
/// A kernel build asserts that each offset is that of the field after its `=>`, and that the
/// structure has the given size.
macro_rules! offsets {
    ($type:ident $(, of size $size:path)?:
     $($(#[$doc:meta])* $name:ident = $value:literal $(=> $($field:ident).+)?,)*) => {
        pub(crate) mod offset {
            $($(#[$doc])* pub(crate) const $name: usize = $value;)*
        }
        #[cfg(target_os = "none")]
        const _: () = {
            $($(assert!($value == core::mem::offset_of!(rdma_sys::$type, $($field).+));)?)*
            $(assert!($size == size_of::<rdma_sys::$type>());)?
        };
    };
}

/// Declares a module of constants. A kernel build asserts that each equals the C one after its
/// `=>`.
macro_rules! values {
    ($module:ident: $($name:ident = $value:literal => $constant:ident,)*) => {
        pub(crate) mod $module {
            $(pub(crate) const $name: u32 = $value;)*
        }
        #[cfg(target_os = "none")]
        const _: () = { $(assert!($value == rdma_sys::$constant);)* };
    };
}

pub(crate) mod completion;
mod field;
pub(crate) mod receive;
pub(crate) mod ring;
pub(crate) mod send;
pub(crate) mod sge;
