// SPDX-License-Identifier: GPL-2.0

//! Received datagrams.

use super::device::{Interface, NetDevice};
use super::header::{EncodedHeader, IpUdpHeader, UDP_LEN};
use crate::span::{Source, Target};
use crate::sys;
use core::mem::offset_of;
use core::ptr::NonNull;
use kernel::{ffi::c_char, static_assert};

type ControlBuffer = [c_char; 48];

/// So many datagrams were dropped because they are empty, or have IP options or extensions.
pub struct Unsupported(pub usize);

/// What the UDP layer has delivered.
pub(super) struct Arrival {
    pub(super) packet: Result<Incoming, Unsupported>,
    /// The interface by which it came.
    pub(super) interface: Interface,
}

/// The UDP payloads of one or more datagrams of one flow, end to end.
///
/// It holds no device, route or socket, so it can be kept for any time. Clones share the bytes.
/// Its methods work in any context.
///
/// # Invariants
///
/// This is a counted reference to a packet that nobody reshapes, whose fragments are readable
/// and whose data starts with a UDP header and goes on.
/// Its control buffer holds its [`IpUdpHeader`].
pub struct Incoming(NonNull<sys::sk_buff>);

static_assert!(size_of::<IpUdpHeader>() <= size_of::<ControlBuffer>());
static_assert!(offset_of!(sys::sk_buff, cb) % align_of::<IpUdpHeader>() == 0);

// SAFETY: The packet has no owner, and its last reference may be dropped on any thread.
unsafe impl Send for Incoming {}
// SAFETY: The packet is only read, and its count is atomic.
unsafe impl Sync for Incoming {}

impl Incoming {
    /// Takes over a packet from the UDP layer. It is dropped if the CPU cannot read its fragments.
    ///
    /// # Safety
    ///
    /// The caller must be an `encap_rcv` function, and pass the packet that it was given.
    #[inline]
    pub(super) unsafe fn adopt(skb: NonNull<sys::sk_buff>) -> Option<Arrival> {
        let raw = skb.as_ptr();
        // SAFETY: The packet is ours alone.
        if !unsafe { sys::rs_skb_frags_readable(raw) } {
            // SAFETY: This gives up the caller's reference.
            unsafe { sys::rs_dev_consume_skb_any(raw) };
            return None;
        }
        // SAFETY: Its headers, up to the end of the UDP header at `data`, are in its head.
        let headers = unsafe {
            let start = sys::rs_skb_network_header(raw);
            Source::from_raw(start, (*raw).data.offset_from(start) as usize + UDP_LEN)
        };
        let mut copy = [0; EncodedHeader::MAX_LEN];
        Target::from(&mut copy[..]).copy_from(headers);
        let header = copy.get(..headers.len()).and_then(IpUdpHeader::decode);

        let ip_version = copy[0] >> 4;
        // SAFETY: RCU keeps the packet's device, and its control buffer is still the IP layer's.
        let interface = unsafe {
            let device = NetDevice::from_raw(sys::rs_skb_dev(raw));
            Interface {
                namespace: device.interface().namespace,
                index: match ip_version {
                    4 => sys::rs_inet_iif(raw),
                    _ => sys::rs_inet6_iif(raw),
                },
            }
        };
        // SAFETY: The packet is ours alone.
        unsafe { sys::rs_skb_detach(raw) };

        // INVARIANT: It gets its header below, or is dropped without a look at that.
        let incoming = Self(skb);
        let packet = match header {
            Some(header) if incoming.payload_len() > 0 => {
                // SAFETY: A header fits the control buffer, which the IP layer needs no more.
                unsafe {
                    let control: *mut ControlBuffer = &raw mut (*raw).cb;
                    control.cast::<IpUdpHeader>().write(header);
                }
                Ok(incoming)
            }
            _ => Err(Unsupported(incoming.datagrams())),
        };
        Some(Arrival { packet, interface })
    }

    /// How many datagrams this stands for. An empty one counts too.
    fn datagrams(&self) -> usize {
        let segment_len = self.segment_len().max(1);
        self.payload_len().div_ceil(segment_len).max(1)
    }

    /// The headers of the first datagram.
    #[inline]
    pub fn header(&self) -> &IpUdpHeader {
        // SAFETY: It is there by the type invariant, and does not change.
        unsafe { &*(&raw const (*self.0.as_ptr()).cb).cast() }
    }

    /// The length of all payloads together.
    #[inline]
    pub fn payload_len(&self) -> usize {
        // SAFETY: Nobody reshapes the packet, so its length stays, and covers a UDP header.
        unsafe { (*self.0.as_ptr()).len as usize - UDP_LEN }
    }

    /// The length of each payload. The last may be shorter.
    #[inline]
    pub fn segment_len(&self) -> usize {
        // SAFETY: The shared information lives with the packet, and clones do not write it.
        match unsafe { (*sys::rs_skb_shinfo(self.0.as_ptr())).gso_size } {
            0 => self.payload_len(),
            size => size.into(),
        }
    }

    /// The memory that this keeps allocated, in bytes.
    #[inline]
    pub fn truesize(&self) -> usize {
        // SAFETY: Our reference keeps the packet allocated, and only reshaping changes this.
        unsafe { (*self.0.as_ptr()).truesize as usize }
    }

    /// The bytes from `offset` on that lie together in memory: at least one, unless that is the
    /// end.
    #[inline]
    pub fn piece(&self, offset: usize) -> Source<'_> {
        // SAFETY: The type invariant is what the function requires.
        unsafe { piece(self.0.as_ptr(), offset.saturating_add(UDP_LEN)) }
    }
}

/// The contiguous bytes at `offset` in the data of `skb`, or none at its end.
///
/// # Safety
///
/// `skb` must stay as it is during `'a`, and its fragments must be readable.
unsafe fn piece<'a>(mut skb: *const sys::sk_buff, mut offset: usize) -> Source<'a> {
    // SAFETY: A packet's bytes are its head, then its fragments, then those of the packets on its
    // fragment list, all of which it keeps alive. Each span is one of these whole, then narrowed.
    unsafe {
        while !skb.is_null() {
            let head_len = ((*skb).len - (*skb).data_len) as usize;
            if offset < head_len {
                return Source::from_raw((*skb).data, head_len).slice(offset, head_len);
            }
            offset -= head_len;

            let shared = sys::rs_skb_shinfo(skb);
            let fragments = (&raw const (*shared).frags).cast::<sys::skb_frag_t>();
            for index in 0..usize::from((*shared).nr_frags) {
                let fragment = fragments.add(index);
                let len = (*fragment).len as usize;
                if offset < len {
                    let start = sys::rs_skb_frag_address(fragment).cast();
                    return Source::from_raw(start, len).slice(offset, len);
                }
                offset -= len;
            }

            skb = (*shared).frag_list;
            while !skb.is_null() && offset >= (*skb).len as usize {
                offset -= (*skb).len as usize;
                skb = sys::rs_skb_next(skb);
            }
        }
    }
    Source::from(&[][..])
}

impl Clone for Incoming {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: Our reference keeps the count above zero.
        unsafe { sys::rs_skb_get(self.0.as_ptr()) };
        Self(self.0)
    }
}

impl Drop for Incoming {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: This gives up our counted reference.
        unsafe { sys::rs_dev_consume_skb_any(self.0.as_ptr()) };
    }
}
