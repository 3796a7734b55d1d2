// SPDX-License-Identifier: GPL-2.0

//! Datagrams to be sent.

use super::header::{UDP_CHECKSUM_AT, UDP_LEN};
use super::pages::CpuPages;
use super::{Addresses, EncodedHeader, IpUdpHeader, PagePool, Route, SendBuffer};
use crate::sys;
use core::ptr::NonNull;
use kernel::prelude::*;
use kernel::sync::Arc;

/// A first payload up to this length goes beside the headers, and needs no page.
const MAX_INLINE: usize = 256;
/// The most payload in one packet. With any link's header, that stays under the 64 KiB that
/// devices take in one piece.
const MAX_LEN: usize = 0xffff - EncodedHeader::MAX_LEN - 128;
/// The most datagrams in one packet, which is as many as receive offload merges.
const MAX_SEGMENTS: usize = 64;
const HEADROOM: usize = sys::RS_LL_MAX_HEADER as usize + EncodedHeader::MAX_LEN;

/// A packet that is freed when this is dropped.
///
/// # Invariants
///
/// Only the holder can reach the packet.
struct Skb(NonNull<sys::sk_buff>);

impl Drop for Skb {
    fn drop(&mut self) {
        // SAFETY: The packet is ours by the type invariant, and is not used again.
        unsafe { sys::rs_dev_consume_skb_any(self.0.as_ptr()) };
    }
}

/// How the stack is to treat a packet.
pub struct SendOptions<'a> {
    /// The priority, as `SO_PRIORITY` gives it.
    pub priority: u32,
    /// Tells the stack that the next hop is known to be reachable, as `MSG_CONFIRM` does.
    pub confirms_next_hop: bool,
    /// Where the packet takes room until it has left the host.
    pub buffer: Option<&'a SendBuffer>,
}

/// UDP payloads that cross the stack as one packet and leave as one datagram each.
///
/// All have the length of the first, except that the last may be shorter. The builder may sleep
/// between and during calls.
///
/// # Invariants
///
/// `skb` is `None` once it is sent. Until then it has `HEADROOM` bytes of headroom and `fragments`
/// fragments. While it is empty, it has room for `segment_len` bytes if that is at most
/// `MAX_INLINE`. The first `pending` unused bytes of the current page are payload that is not
/// attached yet, and there is a free fragment for it.
pub struct Outgoing {
    skb: Option<Skb>,
    pages: Option<CpuPages>,
    segment_len: usize,
    segments: usize,
    len: usize,
    fragments: u32,
    pending: usize,
}

impl Outgoing {
    /// Starts a packet whose first payload will have `segment_len` bytes.
    #[inline]
    pub fn new(segment_len: usize) -> Result<Self> {
        if !(1..=MAX_LEN).contains(&segment_len) {
            return Err(EINVAL);
        }
        let size = if segment_len <= MAX_INLINE {
            HEADROOM + segment_len
        } else {
            HEADROOM
        };
        // SAFETY: The flags suit any context.
        let skb = unsafe { sys::rs_alloc_skb(size as u32, sys::RS_GFP_PACKET) };
        let skb = Skb(NonNull::new(skb).ok_or(ENOMEM)?);
        // SAFETY: The packet is empty, and has this much room.
        unsafe { sys::rs_skb_reserve(skb.0.as_ptr(), HEADROOM as c_int) };
        Ok(Self {
            skb: Some(skb),
            pages: None,
            segment_len,
            segments: 0,
            len: 0,
            fragments: 0,
            pending: 0,
        })
    }

    /// The number of payloads so far.
    #[inline]
    pub fn segments(&self) -> usize {
        self.segments
    }

    /// Their length together.
    #[inline]
    pub fn payload_len(&self) -> usize {
        self.len
    }

    /// Whether a payload of `len` bytes may come next.
    #[inline]
    pub fn accepts(&self, len: usize) -> bool {
        if self.segments == 0 {
            return len == self.segment_len;
        }
        let are_all_full_length = self.len == self.segments * self.segment_len;
        (1..=self.segment_len).contains(&len)
            && are_all_full_length
            && self.segments < MAX_SEGMENTS
            && self.len + len <= MAX_LEN
            && self.fragments + 1 < sys::RS_MAX_SKB_FRAGS
    }

    /// Adds up to `most` payloads of `len` bytes, and returns how many.
    ///
    /// `write` gets room for at least one, end to end. It must overwrite those that it counts.
    /// Fails with `ENOMEM`, or `EINVAL` for a length that this does not [accept](Self::accepts).
    #[inline]
    pub fn append(
        &mut self,
        pool: &Arc<PagePool>,
        len: usize,
        most: usize,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<usize> {
        let skb = self.skb.as_ref().ok_or(EINVAL)?.0.as_ptr();
        if !self.accepts(len) {
            return Err(EINVAL);
        }
        let is_inline = self.segments == 0 && len <= MAX_INLINE;
        // Nothing may follow a payload that is shorter than the first.
        let may_add_several = most > 1 && len == self.segment_len;
        let segments_left = MAX_SEGMENTS - self.segments;
        let bytes_left = MAX_LEN - self.len;

        let room = if is_inline {
            // SAFETY: The packet is empty and ours, and has this room by the type invariant.
            unsafe {
                (*skb).data.write_bytes(0, len);
                core::slice::from_raw_parts_mut((*skb).data, len)
            }
        } else {
            self.page_room(pool, len).ok_or(ENOMEM)?
        };
        let count = if may_add_several {
            let fitting = room.len().min(bytes_left) / len;
            most.min(segments_left).min(fitting)
        } else {
            1
        };
        let room = room.get_mut(..count * len).ok_or(EINVAL)?;
        let added = write(room).min(count);

        if is_inline {
            // SAFETY: The room is there by the type invariant, and `added` is at most 1.
            unsafe { sys::skb_put(skb, (added * len) as u32) };
        } else {
            self.pending += added * len;
        }
        self.segments += added;
        self.len += added * len;
        Ok(added)
    }

    /// Hands the packet to the IP layer. Not for use with interrupts off.
    ///
    /// Nothing can be added or sent afterwards. A lone datagram has no UDP checksum; segmentation
    /// always adds one. Fails with `ENOBUFS` if a queue of this host is full, and with `EPERM` if
    /// its firewall objects.
    pub fn send(
        &mut self,
        route: Route<'_>,
        header: &IpUdpHeader,
        options: SendOptions<'_>,
    ) -> Result {
        let is_ipv4 = header.addresses.is_ipv4();
        if self.segments == 0 || is_ipv4 != route.is_ipv4() {
            return Err(EINVAL);
        }
        let net = route.namespace().ok_or(ENODEV)?;
        self.attach_pending();
        // Softirqs run inside the stack, and may want these pages for their own packets.
        self.pages = None;
        let skb = core::mem::ManuallyDrop::new(self.skb.take().ok_or(EINVAL)?);
        let skb = skb.0.as_ptr();

        if let Some(buffer) = options.buffer {
            // SAFETY: The packet is ours and has its final size, and the socket is alive.
            unsafe { sys::skb_set_owner_w(skb, buffer.0.as_ptr()) };
        }

        let mut headers = header.encode(self.len);
        if self.segments > 1 {
            headers.begin_udp_checksum();
        }
        let udp_at = (headers.len() - UDP_LEN) as u16;
        let protocol = if is_ipv4 {
            sys::ETH_P_IP
        } else {
            sys::ETH_P_IPV6
        } as u16;
        let hash = flow_hash(header);
        // SAFETY: The headers fit in the headroom and describe the packet, whose family is the
        // route's. RCU keeps the route and the namespace, and the stack consumes the packet.
        let verdict = unsafe {
            let start = sys::skb_push(skb, headers.len() as u32).cast::<u8>();
            start.copy_from_nonoverlapping(headers.as_ptr(), headers.len());
            sys::rs_skb_set_headers(skb, protocol.to_be(), udp_at.into(), hash, options.priority);
            if self.segments > 1 {
                sys::rs_skb_partial_csum_set(skb, udp_at, UDP_CHECKSUM_AT as u16);
                let shared = sys::rs_skb_shinfo(skb);
                (*shared).gso_type = sys::SKB_GSO_UDP_L4 as c_uint;
                (*shared).gso_size = self.segment_len as u16;
                (*shared).gso_segs = self.segments as u16;
            }
            sys::rs_skb_set_dst(skb, route.dst.as_ptr(), options.confirms_next_hop);
            if is_ipv4 {
                sys::ip_local_out(net, core::ptr::null_mut(), skb)
            } else {
                sys::ip6_local_out(net, core::ptr::null_mut(), skb)
            }
        };
        match verdict {
            ..0 => Err(Error::from_errno(verdict)),
            0 => Ok(()),
            // These are the `NET_XMIT_*` codes of a queue that is full.
            1.. => Err(ENOBUFS),
        }
    }

    /// At least `len` unused bytes in a page, after the pending payload if they fit there.
    #[inline]
    fn page_room(&mut self, pool: &Arc<PagePool>, len: usize) -> Option<&mut [u8]> {
        let current = self.pages.as_mut().and_then(CpuPages::current);
        if current.is_none_or(|page| page.unused().len() < self.pending + len) {
            self.attach_pending();
            if self.pages.is_none() {
                self.pages = CpuPages::take(pool);
            }
            self.pages.as_mut()?.make_room(len)?;
        }
        let unused = self.pages.as_mut()?.current()?.unused();
        unused.get_mut(self.pending..)
    }

    /// Makes the pending payload a fragment of the packet.
    #[inline]
    fn attach_pending(&mut self) {
        let len = core::mem::take(&mut self.pending);
        if len == 0 {
            return;
        }
        let Some(skb) = &self.skb else {
            return;
        };
        let Some(page) = self.pages.as_mut().and_then(CpuPages::current) else {
            return;
        };
        let shared = page.share(len);
        // SAFETY: The fragment is free by the type invariant, and takes the new reference.
        unsafe {
            sys::rs_skb_add_rx_frag(
                skb.0.as_ptr(),
                self.fragments as c_int,
                shared.page,
                shared.offset as c_int,
                len as c_int,
            );
        }
        self.fragments += 1;
    }
}

/// Spreads flows over queues and CPUs, and spares the stack from parsing the packet for that.
fn flow_hash(header: &IpUdpHeader) -> u32 {
    let addresses = match header.addresses {
        Addresses::V4 {
            source,
            destination,
        } => source.to_bits().rotate_left(8) ^ destination.to_bits(),
        Addresses::V6 {
            source,
            destination,
        } => ((source.to_bits() << 8) ^ destination.to_bits()) as u32,
    };
    let flow = addresses.rotate_left(16) ^ u32::from(header.source_port);
    // This is the kernel's `hash_32()`, with its upper half folded into the lower.
    let mixed = flow.wrapping_mul(0x61c8_8647);
    mixed ^ (mixed >> 16)
}
