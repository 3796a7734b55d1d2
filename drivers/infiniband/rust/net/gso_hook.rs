// SPDX-License-Identifier: GPL-2.0

//! Keeps packets of many datagrams whole on their way to an encapsulation socket.
//!
//! The UDP layer cuts such a packet up before it calls any `encap_rcv`, whatever `UDP_GRO` says,
//! unless the packet is marked as a tunnel's (`udp_unexpected_gso`). A socket without `encap_rcv`
//! would get it whole, but through one queue for all CPUs and users, where one user's flood drops
//! another's packets. So a hook adds the mark, although the packet has no inner headers.
//!
//! It is the last hook of the input path, so firewalls and connection tracking never see the mark,
//! and nothing segments the packet afterwards. Without netfilter, datagrams arrive one by one.

use super::header::{IPV4_FIRST_BYTE, IPV4_LEN, IPV6_LEN, PROTOCOL_UDP, UDP_LEN};
use crate::sys;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::types::Opaque;

/// The hooks of one namespace.
///
/// # Invariants
///
/// `hooks` are registered in `net`.
pub(super) struct GsoHook {
    net: *mut sys::net,
    hooks: KBox<[Opaque<sys::nf_hook_ops>; 2]>,
}

impl GsoHook {
    /// Marks the packets for UDP port `port`. Sleeps, as does dropping the result.
    ///
    /// # Safety
    ///
    /// `net` must stay in working order until the result is dropped.
    pub(super) unsafe fn new(net: *mut sys::net, port: u16) -> Result<Self> {
        let hooks = [sys::NFPROTO_IPV4, sys::NFPROTO_IPV6].map(|family| {
            // SAFETY: All zeros are valid: the structure is numbers and optional pointers.
            let mut hook: sys::nf_hook_ops = unsafe { core::mem::zeroed() };
            hook.hook = Some(mark);
            hook.priv_ = core::ptr::without_provenance_mut(port.to_be().into());
            hook.pf = family as u8;
            hook.hooknum = sys::NF_INET_LOCAL_IN;
            hook.priority = c_int::MAX;
            Opaque::new(hook)
        });
        let hooks = KBox::new(hooks, GFP_KERNEL)?;
        // SAFETY: `net` works as the caller guarantees, and the hooks stay where they are until
        // `drop`.
        to_result(unsafe { sys::nf_register_net_hooks(net, hooks.as_ptr().cast(), 2) })?;
        Ok(Self { net, hooks })
    }
}

impl Drop for GsoHook {
    fn drop(&mut self) {
        // SAFETY: The hooks are registered, and readers leave them before they are freed.
        unsafe {
            sys::nf_unregister_net_hooks(self.net, self.hooks.as_ptr().cast(), 2);
            sys::synchronize_net();
        }
    }
}

/// Whether `skb` stands for several UDP datagrams to `port`, which is in network order.
///
/// # Safety
///
/// The caller must be a hook for `skb`, whose head must start with a checked IP header.
unsafe fn is_batch_for(skb: *mut sys::sk_buff, port: u16) -> bool {
    const IPV4_PROTOCOL_AT: usize = 9;
    const IPV6_NEXT_HEADER_AT: usize = 6;
    const UDP_DESTINATION_PORT_AT: usize = 2;

    // SAFETY: The shared information lives with the packet.
    let gso_type = unsafe { (*sys::rs_skb_shinfo(skb)).gso_type };
    let is_udp_batch = gso_type & sys::SKB_GSO_UDP_L4 as c_uint != 0;
    if !is_udp_batch || gso_type & sys::SKB_GSO_FRAGLIST as c_uint != 0 {
        return false;
    }
    // SAFETY: A hook may pull its packet. Each read is within the IP header or what was pulled.
    unsafe {
        let first_byte = (*skb).data.read();
        let is_ipv4 = first_byte == IPV4_FIRST_BYTE;
        let is_ipv6 = first_byte >> 4 == 6;
        if !is_ipv4 && !is_ipv6 {
            return false;
        }
        let protocol_at = if is_ipv4 {
            IPV4_PROTOCOL_AT
        } else {
            IPV6_NEXT_HEADER_AT
        };
        let udp_at = if is_ipv4 { IPV4_LEN } else { IPV6_LEN };
        if (*skb).data.add(protocol_at).read() != PROTOCOL_UDP {
            return false;
        }
        if !sys::rs_pskb_may_pull(skb, (udp_at + UDP_LEN) as u32) {
            return false;
        }
        let destination = (*skb).data.add(udp_at + UDP_DESTINATION_PORT_AT);
        destination.cast::<u16>().read_unaligned() == port
    }
}

/// The hook. Its private pointer is the port's number.
///
/// # Safety
///
/// Only netfilter may call this, on the local input path of IPv4 or IPv6.
unsafe extern "C" fn mark(
    port: *mut c_void,
    skb: *mut sys::sk_buff,
    _state: *const sys::nf_hook_state,
) -> c_uint {
    // SAFETY: On that path a packet starts with a checked IP header.
    if !unsafe { is_batch_for(skb, port.addr() as u16) } {
        return sys::NF_ACCEPT;
    }
    // SAFETY: A hook may change its packet. The shared information is written only once no clone
    // shares it.
    unsafe {
        if sys::rs_skb_unclone(skb, sys::RS_GFP_PACKET) == 0 {
            (*sys::rs_skb_shinfo(skb)).gso_type |= sys::SKB_GSO_UDP_TUNNEL as c_uint;
        }
    }
    sys::NF_ACCEPT
}
