// SPDX-License-Identifier: GPL-2.0

//! The revocable way from a provider back to an object of the core.

use crate::sync::BhLockBackend;
use crate::sys;
use core::ptr::NonNull;
use kernel::prelude::*;
use kernel::sync::lock::{Backend, Lock};
use kernel::sync::{Arc, LockClassKey};

struct Pointer<Raw>(Option<NonNull<Raw>>);

// SAFETY: The core's objects belong to no thread.
unsafe impl<Raw> Send for Pointer<Raw> {}

/// A pointer to a C object, for one caller at a time, while the object is whole.
///
/// Callers hold a lock of kind `B`, which decides whether they may sleep.
///
/// # Invariants
///
/// The pointer, while there is one, is valid.
pub(crate) struct Upcall<Raw, B: Backend = BhLockBackend>(Arc<Lock<Pointer<Raw>, B>>);

impl<Raw, B: Backend> Upcall<Raw, B> {
    /// One that points nowhere yet. May sleep.
    pub(crate) fn new(class: Pin<&'static LockClassKey>) -> Result<Self> {
        let lock = Lock::new(Pointer(None), c"rdma::Upcall", class);
        Ok(Self(Arc::pin_init(lock, GFP_KERNEL_ACCOUNT)?))
    }

    /// Lets calls reach `raw`.
    ///
    /// # Safety
    ///
    /// `raw` must be ready for its handlers, and stay allocated until [`Self::revoke`].
    pub(crate) unsafe fn enable(&self, raw: *mut Raw) {
        *self.0.lock() = Pointer(NonNull::new(raw));
    }

    /// Waits for a running call, and lets no other begin.
    pub(crate) fn revoke(&self) {
        *self.0.lock() = Pointer(None);
    }

    /// Runs `call` on the valid object, unless it is gone.
    #[inline]
    pub(crate) fn with<R>(&self, call: impl FnOnce(*mut Raw) -> R) -> Option<R> {
        let pointer = self.0.lock();
        let raw = pointer.0?;
        Some(call(raw.as_ptr()))
    }
}

impl<Raw, B: Backend> Clone for Upcall<Raw, B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Gives the upcalls to a `$raw` the method `raise`. `$element` is the object's name in an
/// `ib_event`, and `$context` is its field for the consumer's own pointer.
macro_rules! impl_raise {
    ($raw:ty, $element:ident, $context:ident) => {
        impl<B: Backend> Upcall<$raw, B> {
            /// Calls the object's event handler, if it has one.
            pub(super) fn raise(&self, kind: sys::ib_event_type) {
                // SAFETY: All zeroes are a valid event. The upcall keeps the object whole, and its
                // handler gets its own context.
                self.with(|object| unsafe {
                    let mut event: sys::ib_event = core::mem::zeroed();
                    event.device = (*object).device;
                    event.element.$element = object;
                    event.event = kind;
                    if let Some(handler) = (*object).event_handler {
                        handler(&mut event, (*object).$context);
                    }
                });
            }
        }
    };
}

impl_raise!(sys::ib_cq, cq, cq_context);
impl_raise!(sys::ib_qp, qp, qp_context);
impl_raise!(sys::ib_srq, srq, srq_context);
