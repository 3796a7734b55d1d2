// SPDX-License-Identifier: GPL-2.0

//! Work requests posted by kernel consumers.

use super::{ah, mr};
use crate::device::Provider;
use crate::span::Source;
use crate::sys;
use kernel::prelude::*;

/// A scatter/gather element, laid out as `struct ib_sge`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sge {
    /// The address within the region.
    pub address: u64,
    /// The number of bytes.
    pub length: u32,
    /// The region's local key.
    pub key: u32,
}

static_assert!(size_of::<Sge>() == size_of::<sys::ib_sge>());

/// # Safety
///
/// `list` must hold `count` elements during `'a`, if that is positive.
pub(super) unsafe fn sges<'a>(list: *const sys::ib_sge, count: c_int) -> Result<&'a [Sge]> {
    Ok(match usize::try_from(count)? {
        0 => &[],
        // SAFETY: By the requirement above, and the layouts are the same.
        count => unsafe { core::slice::from_raw_parts(list.cast(), count) },
    })
}

/// A request for a receive queue.
pub struct Receive<'a> {
    /// The consumer's identifier.
    pub id: u64,
    /// Where the message goes.
    pub sges: &'a [Sge],
}

/// Passes each request of a chain to `post`. On failure, `refused` points to the culprit.
///
/// # Safety
///
/// The pointers must be the arguments of a running post operation.
pub(super) unsafe fn post_receives(
    mut next: *const sys::ib_recv_wr,
    refused: *mut *const sys::ib_recv_wr,
    mut post: impl FnMut(Receive<'_>) -> Result,
) -> Result {
    // SAFETY: The chain is valid during the call.
    while let Some(raw) = unsafe { next.as_ref() } {
        // SAFETY: So are the lists. Both forms of the identifier are plain bits.
        let (sges, id) = unsafe { (sges(raw.sg_list, raw.num_sge), raw.__bindgen_anon_1.wr_id) };
        sges.and_then(|sges| post(Receive { id, sges }))
            // SAFETY: The core always passes a place for the refused request.
            .inspect_err(|_| unsafe { *refused = next })?;
        next = raw.next;
    }
    Ok(())
}

/// What a send request has beyond the common fields.
pub enum Detail<'a, P: Provider> {
    /// Nothing.
    None,
    /// The destination of a datagram.
    Datagram {
        /// The address handle.
        ah: &'a P::Ah,
        /// The remote queue pair.
        qpn: u32,
        /// Its Q_Key.
        qkey: u32,
    },
    /// The remote memory of a read, a write or an atomic operation.
    Remote {
        /// The address within the remote region.
        address: u64,
        /// The region's remote key.
        key: u32,
        /// For an atomic operation, the value to compare with or to add.
        compare_add: u64,
        /// For compare-and-swap, the value to store.
        swap: u64,
    },
    /// A fast registration.
    Register {
        /// The region.
        mr: &'a P::Mr,
        /// Its new key.
        key: u32,
        /// Its new `IB_ACCESS_*` rights.
        access: u32,
        /// The address of its first byte, which the consumer may have changed since mapping it.
        iova: u64,
        /// Its length, likewise.
        length: u64,
    },
}

/// A request for a send queue.
///
/// # Invariants
///
/// `inline` holds kernel addresses that are readable during `'a`.
pub struct Send<'a, P: Provider> {
    /// The consumer's identifier.
    pub id: u64,
    /// An `IB_WR_*` opcode.
    pub opcode: u32,
    /// `IB_SEND_*` flags.
    pub flags: c_int,
    /// Immediate data in network order, or the key to invalidate.
    pub extra: u32,
    /// The local memory, unless the data is inline.
    pub sges: &'a [Sge],
    /// The rest.
    pub detail: Detail<'a, P>,
    inline: &'a [Sge],
}

impl<'a, P: Provider> Send<'a, P> {
    /// # Safety
    ///
    /// `raw` must be a kernel consumer's request for a queue pair of `P`, valid during `'a`.
    /// `datagram` must say whether that is a UD or GSI one.
    pub(super) unsafe fn from_raw(raw: *const sys::ib_send_wr, datagram: bool) -> Result<Self> {
        // SAFETY: By the requirement above.
        let common = unsafe { &*raw };
        let flags = common.send_flags;
        let sges = match common.opcode {
            // Consumers leave the list of these uninitialised.
            sys::IB_WR_REG_MR | sys::IB_WR_LOCAL_INV => &[],
            // SAFETY: The list is as valid as the request.
            _ => unsafe { sges(common.sg_list, common.num_sge) }?,
        };
        let (sges, inline) = if flags & sys::IB_SEND_INLINE == 0 {
            (sges, &[][..])
        } else {
            (&[][..], sges)
        };
        // SAFETY: All forms of these two fields are plain bits.
        let (id, extra) = unsafe { (common.__bindgen_anon_1.wr_id, common.ex.invalidate_rkey) };
        // SAFETY: By the requirement above.
        let detail = unsafe { Self::detail(raw, common.opcode, datagram) };
        Ok(Self {
            id,
            opcode: common.opcode,
            flags,
            extra,
            sges,
            detail,
            inline,
        })
    }

    /// # Safety
    ///
    /// As for [`Self::from_raw`], and `opcode` must be the request's.
    unsafe fn detail(raw: *const sys::ib_send_wr, opcode: u32, datagram: bool) -> Detail<'a, P> {
        match opcode {
            // SAFETY: A datagram's request is an `ib_ud_wr`, with a live handle.
            sys::IB_WR_SEND | sys::IB_WR_SEND_WITH_IMM if datagram => unsafe {
                let raw = &*raw.cast::<sys::ib_ud_wr>();
                Detail::Datagram {
                    ah: ah::data::<P>(raw.ah),
                    qpn: raw.remote_qpn,
                    qkey: raw.remote_qkey,
                }
            },
            _ if datagram => Detail::None,
            sys::IB_WR_RDMA_WRITE
            | sys::IB_WR_RDMA_WRITE_WITH_IMM
            | sys::IB_WR_RDMA_READ
            | sys::IB_WR_RDMA_READ_WITH_INV => {
                // SAFETY: These opcodes come in an `ib_rdma_wr`.
                let raw = unsafe { &*raw.cast::<sys::ib_rdma_wr>() };
                Detail::Remote {
                    address: raw.remote_addr,
                    key: raw.rkey,
                    compare_add: 0,
                    swap: 0,
                }
            }
            sys::IB_WR_ATOMIC_CMP_AND_SWP | sys::IB_WR_ATOMIC_FETCH_AND_ADD => {
                // SAFETY: These opcodes come in an `ib_atomic_wr`.
                let raw = unsafe { &*raw.cast::<sys::ib_atomic_wr>() };
                Detail::Remote {
                    address: raw.remote_addr,
                    key: raw.rkey,
                    compare_add: raw.compare_add,
                    swap: raw.swap,
                }
            }
            // SAFETY: This opcode comes in an `ib_reg_wr`, with a live region.
            sys::IB_WR_REG_MR => unsafe {
                let raw = &*raw.cast::<sys::ib_reg_wr>();
                Detail::Register {
                    mr: mr::data::<P>(raw.mr),
                    key: raw.key,
                    access: raw.access as u32,
                    iova: (*raw.mr).iova,
                    length: (*raw.mr).length,
                }
            },
            _ => Detail::None,
        }
    }

    /// The pieces of inline data.
    pub fn inline_data(&self) -> impl Iterator<Item = Source<'a>> + use<'a, P> {
        self.inline
            .iter()
            // SAFETY: The ranges are readable by the type invariant.
            .map(|sge| unsafe { Source::from_raw(sge.address as *const u8, sge.length as usize) })
    }
}
