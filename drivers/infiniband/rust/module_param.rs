// SPDX-License-Identifier: GPL-2.0

//! Module parameters that can be read in sysfs, which those of `module!` cannot.

use kernel::prelude::*;
use kernel::types::Opaque;

/// The value of a Boolean parameter.
///
/// # Invariants
///
/// It holds a valid `bool`, which is written only before the module's code runs.
#[repr(transparent)]
pub struct Flag(Opaque<bool>);

// SAFETY: By the type invariant, nothing writes to it while it can be shared.
unsafe impl Sync for Flag {}

impl Flag {
    #[doc(hidden)]
    pub const fn new(default: bool) -> Self {
        Self(Opaque::new(default))
    }

    /// What the module was loaded with, or else the default.
    pub fn value(&self) -> bool {
        // SAFETY: By the type invariant, it is valid and does not change.
        unsafe { *self.0.get() }
    }
}

/// An entry of the section `__param`.
#[doc(hidden)]
#[repr(transparent)]
pub struct Entry(kernel::bindings::kernel_param);

// SAFETY: It has no methods, so only the kernel's parameter code reads it.
unsafe impl Sync for Entry {}

impl Entry {
    /// The entry for the parameter `name`, which must end in a NUL.
    pub const fn new(name: &'static str, flag: &'static Flag) -> Self {
        assert!(matches!(name.as_bytes(), [.., 0]));
        Self(kernel::bindings::kernel_param {
            name: name.as_ptr().cast(),
            #[cfg(MODULE)]
            mod_: &raw mut kernel::bindings::__this_module,
            #[cfg(not(MODULE))]
            mod_: core::ptr::null_mut(),
            ops: &raw const kernel::bindings::param_ops_bool,
            // INVARIANT: Without a write bit, sysfs has no way to store, even after a `chmod`.
            perm: 0o444,
            level: -1,
            flags: 0,
            __bindgen_anon_1: kernel::bindings::kernel_param__bindgen_ty_1 {
                arg: flag.0.get().cast::<c_void>(),
            },
        })
    }
}

/// The bytes of `text`, for a section that holds no pointers.
#[doc(hidden)]
pub const fn to_array<const N: usize>(text: &str) -> [u8; N] {
    match text.as_bytes().first_chunk() {
        Some(bytes) => *bytes,
        None => [0; N],
    }
}

/// Declares the module `parameters`, with a [`Flag`] for each parameter.
#[macro_export]
macro_rules! module_parameters {
    (module: $module:literal, $($name:ident: bool = $default:literal, $description:literal;)*) => {
        mod parameters {$(
            #[allow(non_upper_case_globals)]
            pub(crate) static $name: $crate::module_param::Flag =
                $crate::module_param::Flag::new($default);

            const _: () = {
                // Built in, a parameter shares its namespace with those of other modules.
                #[cfg(MODULE)]
                macro_rules! prefix { () => { "" } }
                #[cfg(not(MODULE))]
                macro_rules! prefix { () => { concat!($module, ".") } }

                #[link_section = "__param"]
                #[used(compiler)]
                static ENTRY: $crate::module_param::Entry = $crate::module_param::Entry::new(
                    concat!(prefix!(), stringify!($name), "\0"),
                    &$name,
                );

                const TEXT: &str = concat!(
                    prefix!(), "parmtype=", stringify!($name), ":bool\0",
                    prefix!(), "parm=", stringify!($name), ":", $description, "\0",
                );
                #[link_section = ".modinfo"]
                #[used(compiler)]
                static INFO: [u8; TEXT.len()] = $crate::module_param::to_array(TEXT);
            };
        )*}
    };
}
