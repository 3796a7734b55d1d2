// SPDX-License-Identifier: GPL-2.0

//! A module's own tracepoints. `kernel::declare_trace!` reaches only the kernel's.
//!
//! For a tracepoint `NAME`, the module's C has a function `rs_trace_NAME` that fires it. That must
//! take nothing but numbers and C strings, and keep no pointer.

#[doc(hidden)]
pub use rdma_sys as __sys;

/// What a tracepoint can be given.
///
/// # Safety
///
/// `to_c` may return a pointer only to a C string that is valid while `self` is borrowed.
pub unsafe trait Argument<C> {
    /// The value as C takes it.
    fn to_c(&self) -> C;
}

// SAFETY: No pointer converts to `u64`, and the orphan rule keeps it so.
unsafe impl<T: Copy + Into<u64>> Argument<T> for T {
    fn to_c(&self) -> T {
        *self
    }
}

// SAFETY: By its type invariant, a text holds a NUL.
unsafe impl<const N: usize> Argument<*const kernel::ffi::c_char> for crate::text::Text<N> {
    fn to_c(&self) -> *const kernel::ffi::c_char {
        self.as_char_ptr()
    }
}

/// Whether a tracepoint is on. While it is off, this costs a no-op instruction.
#[macro_export]
macro_rules! trace_enabled {
    ($name:ident) => {{
        #[cfg(CONFIG_TRACEPOINTS)]
        let on = ::kernel::macros::paste! {{
            use ::kernel::bindings::tracepoint;
            extern "C" {
                #[allow(improper_ctypes)]
                static mut [<__tracepoint_ $name>]: tracepoint;
            }
            // SAFETY: Only tracepoints have such names, and their key may be tested at any time.
            unsafe { ::kernel::static_branch_unlikely!([<__tracepoint_ $name>], tracepoint, key) }
        }};
        #[cfg(not(CONFIG_TRACEPOINTS))]
        let on = false;
        on
    }};
}

/// Fires a tracepoint with variables that are [`Argument`]s.
#[macro_export]
macro_rules! trace {
    ($name:ident($($variable:ident),*)) => {{
        $(let $variable = $crate::trace::Argument::to_c(&$variable);)*
        // SAFETY: The signature is C's own, and each string outlives the call in its variable.
        unsafe { ::kernel::macros::paste!($crate::trace::__sys::[<rs_trace_ $name>]($($variable),*)) }
    }};
}
