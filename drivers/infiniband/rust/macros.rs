// SPDX-License-Identifier: GPL-2.0

//! Types for the constants of C.

/// Declares an enum of C constants. Converting any other number fails with `EOPNOTSUPP`.
macro_rules! c_enum {
    ($(#[$doc:meta])* $type:ident { $($name:ident = $value:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(u32)]
        pub enum $type {
            $(#[doc = stringify!($value)] $name = $crate::sys::$value,)*
        }

        impl TryFrom<u32> for $type {
            type Error = kernel::error::Error;

            #[inline]
            fn try_from(value: u32) -> kernel::error::Result<Self> {
                match value {
                    $($crate::sys::$value => Ok(Self::$name),)*
                    _ => Err(kernel::error::code::EOPNOTSUPP),
                }
            }
        }
    };
}

/// Declares a set of C flags, and an enum of its members, with [`kernel::impl_flags!`].
///
/// A set that is made from a number keeps all its bits, even those that have no name here.
macro_rules! c_flags {
    ($(#[$doc:meta])* $set:ident($bits:ident) of $flag:ident { $($name:ident = $value:ident,)* }) => {
        kernel::impl_flags!(
            $(#[$doc])*
            #[derive(Clone, Copy, PartialEq, Eq)]
            pub struct $set($bits);

            #[doc = concat!("One of [`", stringify!($set), "`].")]
            #[derive(Clone, Copy)]
            pub enum $flag {
                $(#[doc = stringify!($value)] $name = $crate::sys::$value as $bits,)*
            }
        );

        impl From<$bits> for $set {
            #[inline]
            fn from(bits: $bits) -> Self {
                Self(bits)
            }
        }
    };
}

pub(crate) use {c_enum, c_flags};
