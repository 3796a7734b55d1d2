// SPDX-License-Identifier: GPL-2.0

//! The provider's own part of a command from user space.

use super::{context::Context, Provider};
use crate::sys;
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::uaccess::UserSlice;

/// The calling context, and the provider-specific request and reply of its command.
pub struct UserData<'a, P: Provider> {
    udata: &'a sys::ib_udata,
    context: &'a Arc<P::Context>,
}

impl<'a, P: Provider> UserData<'a, P> {
    /// Gives `None` for a kernel consumer.
    ///
    /// # Safety
    ///
    /// `raw` must be null, or the argument of an operation of `P` that outlasts `'a` and acts on an
    /// object inside a context.
    pub(super) unsafe fn from_raw(raw: *mut sys::ib_udata) -> Option<Self> {
        // SAFETY: The command outlasts `'a`.
        let udata = unsafe { raw.as_ref() }?;
        // SAFETY: So does the context that the command holds, which is one of `P`'s.
        let context = unsafe { Context::<P>::get(sys::rs_ib_udata_context(raw)) };
        Some(Self { udata, context })
    }

    /// The context that the command runs in.
    pub fn context(&self) -> &'a Arc<P::Context> {
        self.context
    }

    /// The number of bytes in the request.
    pub fn request_len(&self) -> usize {
        self.udata.inlen
    }

    /// The number of bytes that the reply has room for.
    pub fn reply_len(&self) -> usize {
        self.udata.outlen
    }

    /// Reads the start of the request, or fails with `EINVAL` if it is too short. May sleep.
    pub fn read(&self, request: &mut [u8]) -> Result {
        let address = UserPtr::from_ptr(self.udata.inbuf.cast_mut());
        let mut reader = UserSlice::new(address, self.udata.inlen).reader();
        if request.len() > reader.len() {
            return Err(EINVAL);
        }
        reader.read_slice(request)
    }

    /// Writes the reply, or fails with `EINVAL` if there is no room. May sleep.
    pub fn reply(&self, reply: &[u8]) -> Result {
        let address = UserPtr::from_ptr(self.udata.outbuf);
        let mut writer = UserSlice::new(address, self.udata.outlen).writer();
        if reply.len() > writer.len() {
            return Err(EINVAL);
        }
        writer.write_slice(reply)
    }
}
