// SPDX-License-Identifier: GPL-2.0

//! What cannot happen unless the driver is wrong.
//!
//! In the kernel a broken invariant warns once, and the code goes on with a harmless value. In a
//! test it panics. Nothing that a peer or a process can cause belongs here.

/// Reports a broken invariant, with the caller's file and line.
#[cold]
#[track_caller]
pub fn broken() {
    #[cfg(CONFIG_RUST)]
    {
        use kernel::sync::atomic::{Atomic, Relaxed};

        static WARNED: Atomic<u32> = Atomic::new(0);
        let place = core::panic::Location::caller();
        if WARNED.xchg(1, Relaxed) == 0 {
            kernel::pr_err!("broken invariant at {}:{}\n", place.file(), place.line());
            kernel::warn_on!(true);
        }
    }
    #[cfg(not(CONFIG_RUST))]
    unreachable!("broken invariant");
}

/// Returns `condition`, and reports a broken invariant if it is false.
#[inline]
#[track_caller]
pub fn holds(condition: bool) -> bool {
    if !condition {
        broken();
    }
    condition
}

/// Checks a value that must be there.
pub trait OrWarn {
    /// Returns `self`, and reports a broken invariant if it is `None` or `Err`.
    fn or_warn(self) -> Self;
}

impl<T> OrWarn for Option<T> {
    #[inline]
    #[track_caller]
    fn or_warn(self) -> Self {
        holds(self.is_some());
        self
    }
}

impl<T, E> OrWarn for Result<T, E> {
    #[inline]
    #[track_caller]
    fn or_warn(self) -> Self {
        holds(self.is_ok());
        self
    }
}

/// Arithmetic whose result must fit. If it does not, it reports a broken invariant and saturates.
pub trait Exact {
    /// The sum.
    fn plus(self, other: Self) -> Self;
    /// The difference.
    fn minus(self, other: Self) -> Self;
    /// The product.
    fn times(self, other: Self) -> Self;
}

macro_rules! impl_exact {
    ($($type:ty),*) => {$(
        impl Exact for $type {
            #[inline]
            #[track_caller]
            fn plus(self, other: Self) -> Self {
                self.checked_add(other).or_warn().unwrap_or(Self::MAX)
            }

            #[inline]
            #[track_caller]
            fn minus(self, other: Self) -> Self {
                self.checked_sub(other).or_warn().unwrap_or(0)
            }

            #[inline]
            #[track_caller]
            fn times(self, other: Self) -> Self {
                self.checked_mul(other).or_warn().unwrap_or(Self::MAX)
            }
        }
    )*};
}

impl_exact!(u8, u16, u32, u64, usize);
