// SPDX-License-Identifier: GPL-2.0

//! A generic netlink family that only sends, to one multicast group.

use crate::sys;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::types::Opaque;

/// The command of each message, and the type of its one attribute.
const COMMAND: u8 = 1;
const ATTRIBUTE: c_int = 1;

struct Registration {
    family: Opaque<sys::genl_family>,
    group: sys::genl_multicast_group,
}

/// A registered family. Only root in the first network namespace can listen. Dropping it sleeps.
///
/// # Invariants
///
/// The family in the box is registered, and has the group beside it.
pub struct Broadcast(KBox<Registration>);

// SAFETY: Any thread may unregister a family.
unsafe impl Send for Broadcast {}
// SAFETY: Sending only reads the family, which does not change while it is registered.
unsafe impl Sync for Broadcast {}

fn copy_name(room: &mut [c_char], name: &CStr) -> Result {
    let name = name.to_bytes_with_nul();
    room.get_mut(..name.len())
        .ok_or(EINVAL)?
        .copy_from_slice(name);
    Ok(())
}

impl Broadcast {
    /// Registers `family` with its `group`. Each name has at most 15 bytes. May sleep.
    pub fn register(family: &CStr, group: &CStr) -> Result<Self> {
        // SAFETY: All zeroes are a valid family and a valid group.
        let zeroed: Registration = unsafe { core::mem::zeroed() };
        let mut registration = KBox::new(zeroed, GFP_KERNEL)?;
        copy_name(&mut registration.group.name, group)?;
        registration.group.flags = sys::RS_GENL_MCAST_CAP_SYS_ADMIN;

        let raw = registration.family.get();
        // SAFETY: The family is ours alone until it is registered. The group stays in its box.
        unsafe {
            copy_name(&mut (*raw).name, family)?;
            (*raw).version = 1;
            (*raw).mcgrps = &raw const registration.group;
            (*raw).n_mcgrps = 1;
        }
        // SAFETY: The family stays in its box until `drop` has unregistered it.
        to_result(unsafe { sys::genl_register_family(raw) })?;
        Ok(Self(registration))
    }

    /// Whether anybody has joined the group. Works in any context.
    pub fn has_listeners(&self) -> bool {
        // SAFETY: The family is registered, and has a group.
        unsafe { sys::rs_genl_has_listeners(self.0.family.get()) }
    }

    /// Sends `bytes` to the group. It fails if no listener has got them. Works in any context.
    pub fn send(&self, bytes: &[u8]) -> Result {
        let family = self.0.family.get();
        let len = c_int::from(u16::try_from(bytes.len())?);
        // SAFETY: It only allocates.
        let message = unsafe { sys::rs_genlmsg_new_atomic(len) };
        if message.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The message is new, and the family is registered.
        let header = unsafe { sys::genlmsg_put(message, 0, 0, family, 0, COMMAND) };
        // SAFETY: The message is ours, and `bytes` has that length.
        let status = unsafe { sys::nla_put(message, ATTRIBUTE, len, bytes.as_ptr().cast()) };
        if header.is_null() || status != 0 {
            // SAFETY: The message is ours.
            unsafe { sys::rs_dev_consume_skb_any(message) };
            return Err(ENOMEM);
        }
        // SAFETY: `header` is that of the message, which the second call consumes.
        to_result(unsafe {
            sys::rs_genlmsg_end(message, header);
            sys::rs_genlmsg_multicast_atomic(family, message)
        })
    }
}

impl Drop for Broadcast {
    fn drop(&mut self) {
        // SAFETY: The family is registered, by the type invariant.
        unsafe { sys::genl_unregister_family(self.0.family.get()) };
    }
}
