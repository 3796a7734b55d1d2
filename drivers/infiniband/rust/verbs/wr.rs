// SPDX-License-Identifier: GPL-2.0

//! Work requests posted by kernel consumers. Their identifiers stay in [`super::Outstanding`].

use super::{ah::Ah, mr::Mr, qp::Kind, Provider};
use crate::memory::fast::{Grant, ListedRegion};
use crate::memory::{AccessFlags, Bounds, Permission};
use crate::{macros::c_flags, span::Source, sys};
use kernel::prelude::*;

/// A scatter entry: an address within a region, a length, and the region's local key.
pub type Sge = sys::ib_sge;

/// A C scatter list as a slice. Fails if `count` is negative.
///
/// # Safety
///
/// `list` must hold `count` elements during `'a`, if that is positive.
pub(super) unsafe fn scatter_list<'a>(list: *const Sge, count: c_int) -> Result<&'a [Sge]> {
    let count = usize::try_from(count)?;
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: The list has so many elements, and so is not null.
    Ok(unsafe { core::slice::from_raw_parts(list, count) })
}

/// The number of bytes in `sges`, up to `u32::MAX`.
pub(super) fn total_length(sges: &[Sge]) -> u32 {
    let lengths = sges.iter().map(|sge| sge.length);
    lengths.fold(0, u32::saturating_add)
}

c_flags! {
    /// How a request is sent.
    SendFlags(u32) of SendFlag {
        Fence = IB_SEND_FENCE,
        Signaled = IB_SEND_SIGNALED,
        Solicited = IB_SEND_SOLICITED,
        Inline = IB_SEND_INLINE,
    }
}

/// A place in the peer's memory.
#[derive(Clone, Copy)]
pub struct Remote {
    /// The address within the peer's region.
    pub address: u64,
    /// The key of that region.
    pub rkey: u32,
}

/// What a send request does. Immediate data is in the CPU's byte order.
pub enum Operation<'a, P: Provider> {
    /// A SEND on a connection.
    Send {
        /// Its immediate data.
        immediate: Option<u32>,
    },
    /// A SEND that invalidates a key of the peer.
    SendInvalidate {
        /// That key.
        rkey: u32,
    },
    /// A SEND of a UD or GSI queue pair.
    Datagram {
        /// The address of the receiver's port.
        ah: &'a P::Ah,
        /// The receiver's queue pair.
        qpn: u32,
        /// The receiver's Q_Key.
        qkey: u32,
        /// Its immediate data.
        immediate: Option<u32>,
    },
    /// An RDMA WRITE.
    Write {
        /// Where it writes.
        remote: Remote,
        /// Its immediate data.
        immediate: Option<u32>,
    },
    /// An RDMA READ.
    Read {
        /// Where it reads.
        remote: Remote,
    },
    /// An atomic compare-and-swap.
    CompareSwap {
        /// The word.
        remote: Remote,
        /// The value that the word must have.
        compare: u64,
        /// The value that it then gets.
        swap: u64,
    },
    /// An atomic fetch-and-add.
    FetchAdd {
        /// The word.
        remote: Remote,
        /// What is added to it.
        addend: u64,
    },
    /// LOCAL_INV, which [`super::Outstanding::invalidate`] carries out.
    Invalidate {
        /// The key of a local region.
        key: u32,
    },
    /// REG_MR, which [`crate::memory::FastPages::register`] carries out.
    Register {
        /// The new key. Its upper 24 bits are those of a fast-registration region.
        key: u32,
        /// The new rights.
        access: AccessFlags,
    },
}

impl<P: Provider> Operation<'_, P> {
    /// The place in the peer's memory that it accesses, if any.
    pub fn remote(&self) -> Option<Remote> {
        match self {
            Self::Write { remote, .. }
            | Self::Read { remote }
            | Self::CompareSwap { remote, .. }
            | Self::FetchAdd { remote, .. } => Some(*remote),
            _ => None,
        }
    }

    /// The opcode in the completion of such a request.
    pub(super) fn completion_opcode(&self) -> sys::ib_wc_opcode {
        match self {
            Self::Send { .. } | Self::SendInvalidate { .. } | Self::Datagram { .. } => {
                sys::IB_WC_SEND
            }
            Self::Write { .. } => sys::IB_WC_RDMA_WRITE,
            Self::Read { .. } => sys::IB_WC_RDMA_READ,
            Self::CompareSwap { .. } => sys::IB_WC_COMP_SWAP,
            Self::FetchAdd { .. } => sys::IB_WC_FETCH_ADD,
            Self::Invalidate { .. } => sys::IB_WC_LOCAL_INV,
            Self::Register { .. } => sys::IB_WC_REG_MR,
        }
    }

    /// Only a request that gets data back lends its buffers for writing.
    pub(super) fn buffer_permission(&self) -> Permission {
        match self {
            Self::Read { .. } | Self::CompareSwap { .. } | Self::FetchAdd { .. } => {
                Permission::ReadWrite
            }
            _ => Permission::ReadOnly,
        }
    }

    /// Reads the part of a request that depends on its opcode.
    ///
    /// # Safety
    ///
    /// As for [`SendWr::from_raw`].
    unsafe fn from_raw(raw: *const sys::ib_send_wr, kind: Kind) -> Result<Self> {
        // SAFETY: Every request starts with this part.
        let opcode = unsafe { (*raw).opcode };
        // SAFETY: So it does with this union of immediate data and a key, both plain bits.
        let immediate_or_key = unsafe { (*raw).ex.imm_data };
        let immediate = match opcode {
            sys::IB_WR_SEND_WITH_IMM | sys::IB_WR_RDMA_WRITE_WITH_IMM => {
                Some(u32::from_be(immediate_or_key))
            }
            _ => None,
        };
        let operation = match opcode {
            sys::IB_WR_SEND | sys::IB_WR_SEND_WITH_IMM if kind.is_datagram() => {
                // SAFETY: A datagram comes in an `ib_ud_wr`.
                let wr = unsafe { &*raw.cast::<sys::ib_ud_wr>() };
                Self::Datagram {
                    // SAFETY: The consumer keeps the handle while it posts.
                    ah: unsafe { Ah::<P>::get(wr.ah) },
                    qpn: wr.remote_qpn,
                    qkey: wr.remote_qkey,
                    immediate,
                }
            }
            sys::IB_WR_SEND | sys::IB_WR_SEND_WITH_IMM => Self::Send { immediate },
            sys::IB_WR_SEND_WITH_INV => Self::SendInvalidate {
                rkey: immediate_or_key,
            },
            sys::IB_WR_LOCAL_INV => Self::Invalidate {
                key: immediate_or_key,
            },
            _ if kind.is_datagram() => return Err(EINVAL),
            sys::IB_WR_RDMA_WRITE | sys::IB_WR_RDMA_WRITE_WITH_IMM | sys::IB_WR_RDMA_READ => {
                // SAFETY: These opcodes come in an `ib_rdma_wr`.
                let wr = unsafe { &*raw.cast::<sys::ib_rdma_wr>() };
                let remote = Remote {
                    address: wr.remote_addr,
                    rkey: wr.rkey,
                };
                if opcode == sys::IB_WR_RDMA_READ {
                    Self::Read { remote }
                } else {
                    Self::Write { remote, immediate }
                }
            }
            sys::IB_WR_ATOMIC_CMP_AND_SWP | sys::IB_WR_ATOMIC_FETCH_AND_ADD => {
                // SAFETY: These opcodes come in an `ib_atomic_wr`.
                Self::from_atomic(unsafe { &*raw.cast::<sys::ib_atomic_wr>() })
            }
            sys::IB_WR_REG_MR => {
                // SAFETY: This opcode comes in an `ib_reg_wr`.
                let wr = unsafe { &*raw.cast::<sys::ib_reg_wr>() };
                Self::Register {
                    key: wr.key,
                    access: AccessFlags::from(wr.access as u32),
                }
            }
            _ => return Err(EINVAL),
        };
        Ok(operation)
    }

    fn from_atomic(wr: &sys::ib_atomic_wr) -> Self {
        let remote = Remote {
            address: wr.remote_addr,
            rkey: wr.rkey,
        };
        if wr.wr.opcode == sys::IB_WR_ATOMIC_FETCH_AND_ADD {
            Self::FetchAdd {
                remote,
                addend: wr.compare_add,
            }
        } else {
            Self::CompareSwap {
                remote,
                compare: wr.compare_add,
                swap: wr.swap,
            }
        }
    }
}

/// The part of a REG_MR request that stays in this crate.
pub(super) struct Registration<'a> {
    region: &'a ListedRegion,
    key: u32,
    grant: Grant,
}

impl Registration<'_> {
    /// Fails with `EINVAL` if the region is not one for fast registration.
    ///
    /// # Safety
    ///
    /// `wr` must be a request for a queue pair of `P`, whose region outlasts the result.
    unsafe fn from_raw<P: Provider>(wr: &sys::ib_reg_wr) -> Result<Self> {
        // SAFETY: The consumer names a region that it has made on this device.
        let data = unsafe { Mr::<P>::get(wr.mr) };
        // SAFETY: The region is valid. The consumer may have changed these since it mapped pages.
        let bounds = unsafe {
            Bounds {
                iova: (*wr.mr).iova,
                length: (*wr.mr).length,
            }
        };
        let permission = AccessFlags::from(wr.access as u32).permission();
        Ok(Self {
            region: data.fast.as_ref().ok_or(EINVAL)?,
            key: wr.key,
            grant: Grant { bounds, permission },
        })
    }

    /// Lets the provider register the region's pages, if `post` hands it the request.
    pub(super) fn post(&self, post: impl FnOnce() -> Result) -> Result {
        self.region.post_registration(self.key, self.grant, post)
    }
}

/// A request for a send queue.
///
/// # Invariants
///
/// `inline` holds kernel addresses that are readable during `'a`.
pub struct SendWr<'a, P: Provider> {
    /// What it does.
    pub operation: Operation<'a, P>,
    /// How it is sent.
    pub flags: SendFlags,
    /// The local memory, unless the data is inline.
    pub sges: &'a [Sge],
    inline: &'a [Sge],
    pub(super) id: u64,
    pub(super) registration: Option<Registration<'a>>,
}

impl<'a, P: Provider> SendWr<'a, P> {
    /// # Safety
    ///
    /// `raw` must be a kernel consumer's request for a queue pair of `P` that is of this `kind`.
    /// It must be valid during `'a`.
    pub(super) unsafe fn from_raw(raw: *const sys::ib_send_wr, kind: Kind) -> Result<Self> {
        // SAFETY: The requirements are the same.
        let operation = unsafe { Operation::from_raw(raw, kind) }?;
        let registration = match operation {
            Operation::Register { .. } => {
                // SAFETY: This operation comes in an `ib_reg_wr`, whose region outlasts `'a`.
                Some(unsafe { Registration::from_raw::<P>(&*raw.cast()) }?)
            }
            _ => None,
        };
        let list = match operation {
            // Consumers leave the list of these uninitialised.
            Operation::Register { .. } | Operation::Invalidate { .. } => &[],
            // SAFETY: The list of any other is as valid as the request.
            _ => unsafe { scatter_list((*raw).sg_list, (*raw).num_sge) }?,
        };
        let mut wr = Self {
            operation,
            // SAFETY: Every request starts with this part.
            flags: SendFlags(unsafe { (*raw).send_flags } as u32),
            sges: &[],
            inline: &[],
            // SAFETY: So it does with the identifier, both forms of which are plain bits.
            id: unsafe { (*raw).__bindgen_anon_1.wr_id },
            registration,
        };
        if wr.flags.contains(SendFlag::Inline) {
            // INVARIANT: The flag makes the list one of kernel addresses.
            wr.inline = list;
        } else {
            wr.sges = list;
        }
        Ok(wr)
    }

    /// The size of the local memory or the inline data, up to `u32::MAX`.
    pub(super) fn length(&self) -> u32 {
        total_length(self.sges).saturating_add(total_length(self.inline))
    }

    /// The pieces of inline data.
    pub fn inline_data(&self) -> impl Iterator<Item = Source<'a>> + use<'a, P> {
        self.inline.iter().map(|sge| {
            // SAFETY: The ranges are readable by the type invariant.
            unsafe { Source::from_raw(sge.addr as *const u8, sge.length as usize) }
        })
    }
}
