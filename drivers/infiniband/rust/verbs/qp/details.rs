// SPDX-License-Identifier: GPL-2.0

//! What `rdma resource show qp -dd` prints for a provider.

use crate::sys;
use crate::text::Text;
use core::marker::PhantomData;
use kernel::error::to_result;
use kernel::fmt;
use kernel::prelude::*;

/// The provider's part of a netlink message about one queue pair.
///
/// # Invariants
///
/// The message is ours to extend during `'a`.
pub struct Details<'a> {
    message: *mut sys::sk_buff,
    _borrow: PhantomData<&'a mut ()>,
}

impl Details<'_> {
    /// Lets `fill` add to `message`, and takes it all back if that fails.
    ///
    /// # Safety
    ///
    /// `message` must be the argument of a running `fill_res_*` operation.
    pub(super) unsafe fn nest(
        message: *mut sys::sk_buff,
        fill: impl FnOnce(&mut Details<'_>) -> Result,
    ) -> Result {
        // SAFETY: The operation may extend its message.
        let start = unsafe { sys::rs_nla_nest_start_driver(message) };
        if start.is_null() {
            return Err(EMSGSIZE);
        }
        let mut details = Details {
            message,
            _borrow: PhantomData,
        };
        if let Err(error) = fill(&mut details) {
            // SAFETY: `start` is the open nest of this message.
            unsafe { sys::rs_nla_nest_cancel(message, start) };
            return Err(error);
        }
        // SAFETY: `start` is the open nest of this message.
        unsafe { sys::rs_nla_nest_end(message, start) };
        Ok(())
    }

    /// Adds a number.
    pub fn number(&mut self, name: &CStr, value: u32) -> Result {
        // SAFETY: The message is ours by the type invariant, and the name is a C string.
        to_result(unsafe { sys::rdma_nl_put_driver_u32(self.message, name.as_char_ptr(), value) })
    }

    /// Adds text, cut short if it is very long.
    pub fn text(&mut self, name: &CStr, value: fmt::Arguments<'_>) -> Result {
        let value = Text::<256>::new(value);
        // SAFETY: The message is ours by the type invariant, and both are C strings.
        to_result(unsafe {
            sys::rdma_nl_put_driver_string(self.message, name.as_char_ptr(), value.as_char_ptr())
        })
    }
}
