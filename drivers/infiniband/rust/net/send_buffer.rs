// SPDX-License-Identifier: GPL-2.0

//! The account of a sender's packets that have not left this host yet.

use crate::sys;
use core::ptr::{null_mut, NonNull};

/// The most packets that may wait in netem, which tells their number but not their size. Its
/// default limit of 1,000 holds those of several senders.
const MAX_ORPHANS: u32 = 128;

/// A socket that does nothing but own [`Outgoing`](super::Outgoing) packets, as that of a tun
/// device does. Works in any context.
///
/// Its protocol, its callbacks and its packets' destructor are all the stack's own. So it may
/// outlive the module, dropping it never waits, and nobody is told when it has room again.
///
/// # Invariants
///
/// The pointer is a counted reference to an initialised socket.
pub struct SendBuffer(pub(super) NonNull<sys::sock>);

// SAFETY: The last reference to a socket may be dropped on any thread.
unsafe impl Send for SendBuffer {}
// SAFETY: Only the socket's atomic counts change once it is made.
unsafe impl Sync for SendBuffer {}

impl SendBuffer {
    /// An empty buffer of `net.core.wmem_default` bytes, if there is memory.
    pub fn new() -> Option<Self> {
        let net = &raw mut sys::init_net;
        let protocol = &raw mut sys::udp_prot;
        let family = sys::AF_UNSPEC as i32;
        // SAFETY: The namespace and the protocol are statics of the kernel, and the flags suit any
        // context. Without a family, nothing takes the socket for one of UDP.
        let sk = unsafe { sys::sk_alloc(net, family, sys::RS_GFP_PACKET, protocol, 1) };
        let sk = NonNull::new(sk)?;
        // SAFETY: The socket is new and ours alone, and needs no `struct socket`.
        unsafe {
            sys::sock_init_data(null_mut(), sk.as_ptr());
            // There is nobody for `sock_wfree` to wake.
            sys::rs_sock_set_flag(sk.as_ptr(), sys::SOCK_USE_WRITE_QUEUE);
        }
        // INVARIANT: `sock_init_data` counted one reference.
        Some(Self(sk))
    }

    /// Whether a socket would take another datagram.
    ///
    /// netem takes the packets that it delays off the account, and leaves each a reference to the
    /// socket instead (`skb_orphan_partial`). Those count too, or a sender would overflow it.
    #[inline]
    pub fn has_room(&self) -> bool {
        let sk = self.0.as_ptr();
        // SAFETY: The socket is valid by the type invariant.
        unsafe { sys::rs_sk_has_sndbuf_room(sk) && sys::rs_sk_refcnt(sk) <= MAX_ORPHANS }
    }
}

impl Drop for SendBuffer {
    fn drop(&mut self) {
        // SAFETY: This gives up our counted reference. The last packet frees the socket.
        unsafe { sys::rs_sock_put(self.0.as_ptr()) };
    }
}
