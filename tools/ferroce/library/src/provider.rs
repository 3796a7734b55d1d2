// SPDX-License-Identifier: GPL-2.0

//! Puts the library's operations in the place of the rxe provider's, in each new context.
//!
//! A provider hands its table of operations to libibverbs with `verbs_set_ops()`, which the library
//! intercepts. A later call overrides the entries that its table has, so the wrappers need only a
//! second call.

use crate::abi::{Context, Operation, Operations, VerbsContext};
use crate::call::Call;
use crate::imports::Import;
use crate::{
    ah, completions, cq, doorbell, memory, posts, profiles, qp, rdma_cm, ring, srq, switches,
};
use core::ffi::{c_int, c_void, CStr};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicPtr, Ordering};
use core::{mem, ptr};
use rxe_common::injection::Verb;

type SetOps = unsafe extern "C" fn(context: *mut VerbsContext, table: *const Operation);
/// `ibv_cmd_get_context()`. It has five arguments or six, by version, and all are in registers.
type GetContext =
    unsafe extern "C" fn(*mut VerbsContext, usize, usize, usize, usize, usize) -> c_int;

/// The table is private to rdma-core, and has about 80 entries.
const MOST_OPERATIONS: usize = 128;

static SET_OPS: Original<SetOps> = Original::new();
static GET_CONTEXT: Original<GetContext> = Original::new();

/// The function of type `F` whose place a wrapper has taken.
pub struct Original<F> {
    function: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

impl<F: Copy> Original<F> {
    pub const fn new() -> Self {
        assert!(size_of::<F>() == size_of::<Operation>());
        Self {
            function: AtomicPtr::new(ptr::null_mut()),
            signature: PhantomData,
        }
    }

    /// Remembers `function`, and returns `wrapper` to be put in its place.
    ///
    /// # Safety
    ///
    /// `function` has the type `F`.
    pub unsafe fn replace(&self, function: Operation, wrapper: F) -> Operation {
        self.function.store(function.cast_mut(), Ordering::Release);
        // SAFETY: `F` is the type of a function, and so a pointer.
        unsafe { mem::transmute_copy(&wrapper) }
    }

    /// Has the provider call `wrapper` in place of the function `name` of another library.
    ///
    /// # Safety
    ///
    /// That function has the type `F`.
    pub unsafe fn redirect(&self, name: &CStr, wrapper: F) {
        if let Some(import) = Import::find(b"librxe-rdmav", name) {
            // SAFETY: The caller vouches for the type.
            unsafe { import.redirect(self.replace(import.target(), wrapper).cast_mut()) };
        }
    }

    /// Only a wrapper may ask, since it is not called before it has replaced the function.
    pub fn get(&self) -> F {
        let function = self.function.load(Ordering::Acquire);
        assert!(!function.is_null());
        // SAFETY: The caller of `replace` vouched for its type.
        unsafe { mem::transmute_copy(&function) }
    }
}

/// The wrappers for one context, as `struct verbs_context_ops`.
///
/// The indexes of that table differ between versions. So each entry is found by its value, which
/// the public context shows.
pub struct Table {
    providers: *const Operation,
    pub shown: Operations,
    wrappers: [Operation; MOST_OPERATIONS],
}

impl Table {
    /// Puts `wrapper` in the place of the provider's function `shown`, if the provider has it.
    ///
    /// # Safety
    ///
    /// `shown` has the type `F`.
    pub unsafe fn wrap<F: Copy>(&mut self, shown: Operation, original: &Original<F>, wrapper: F) {
        if let Some(index) = self.index_of(shown) {
            // SAFETY: The caller vouches for it.
            self.wrappers[index] = unsafe { original.replace(shown, wrapper) };
        }
    }

    /// Does the same for the extended form of `shown`, which follows it in the alphabetical table.
    ///
    /// # Safety
    ///
    /// `shown` has an extended form, of the type `F`.
    pub unsafe fn wrap_extended<F: Copy>(
        &mut self,
        shown: Operation,
        original: &Original<F>,
        wrapper: F,
    ) {
        let Some(index) = self.index_of(shown) else {
            return;
        };
        // SAFETY: The caller vouches that another entry follows.
        let extended = unsafe { self.providers.add(index + 1).read() };
        // The oldest providers have no extended forms.
        if !extended.is_null() {
            // SAFETY: The caller vouches for the type.
            self.wrappers[index + 1] = unsafe { original.replace(extended, wrapper) };
        }
    }

    fn index_of(&self, function: Operation) -> Option<usize> {
        if function.is_null() {
            return None;
        }
        // SAFETY: A search that passes the table's end stays within the provider's constant data.
        let is_it = |index: &usize| unsafe { self.providers.add(*index).read() } == function;
        (0..MOST_OPERATIONS - 1).find(is_it)
    }
}

/// Does nothing if the provider is not loaded. The program then finds no device anyway.
pub fn intercept() {
    // SAFETY: These are the functions' types.
    unsafe {
        SET_OPS.redirect(c"verbs_set_ops", set_ops);
        ring::intercept();
        doorbell::intercept();
        if switches::is_strict() {
            GET_CONTEXT.redirect(c"ibv_cmd_get_context", get_context);
            ah::intercept();
        }
    }
}

unsafe extern "C" fn get_context(
    context: *mut VerbsContext,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
    sixth: usize,
) -> c_int {
    // SAFETY: These are the provider's own arguments, and libibverbs has initialized the context.
    unsafe {
        let error = GET_CONTEXT.get()(context, second, third, fourth, fifth, sixth);
        if let Some(context) = VerbsContext::context(context) {
            Call::new(c"ibv_open_device", context)
                .counts_as(Verb::OpenDevice)
                .returned(error);
        }
        error
    }
}

unsafe extern "C" fn set_ops(context: *mut VerbsContext, providers: *const Operation) {
    // SAFETY: These are the provider's own arguments.
    unsafe { SET_OPS.get()(context, providers) };
    // SAFETY: libibverbs has initialized the context.
    let Some(public): Option<*mut Context> = (unsafe { VerbsContext::context(context) }) else {
        return;
    };
    // SAFETY: The context has its device by now.
    profiles::learn(unsafe { &*public });
    let mut table = Table {
        providers,
        // SAFETY: libibverbs has just filled it from the provider's table.
        shown: unsafe { (*public).operations },
        wrappers: [ptr::null(); MOST_OPERATIONS],
    };
    cq::wrap(&mut table);
    qp::wrap(&mut table);
    posts::wrap(&mut table);
    if switches::is_strict() {
        ah::wrap(&mut table);
        completions::wrap(&mut table);
        memory::wrap(&mut table);
        srq::wrap(&mut table);
    }
    // SAFETY: `wrappers` is longer than the provider's table, and its entries have the right types.
    unsafe { SET_OPS.get()(context, table.wrappers.as_ptr()) };

    // The program may have loaded librdmacm since this library started.
    rdma_cm::intercept();
}
