// SPDX-License-Identifier: GPL-2.0

//! Compares what a verb or a request asks for with a profile.
//!
//! The driver refuses by these checks, and the guest's library explains a refusal by them.

use super::{Excess, Feature, Profile};
use crate::event::Transport;

const SGE_BYTES: u32 = 16;
/// A request's size is a multiple of this, unless it is a power of two.
const WQE_ALIGNMENT: u32 = 64;

/// What a new QP is to hold, as in `struct ibv_qp_cap`. One with an SRQ has no receives.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the names are those of the verbs")]
pub struct QpSize {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

impl QpSize {
    /// The size of a QP with an SRQ, for which the verbs ignore what was asked for receives.
    pub fn without_receives(self) -> Self {
        Self {
            max_recv_wr: 0,
            max_recv_sge: 0,
            ..self
        }
    }
}

/// A send request's operation, as far as profiles tell them apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// An RDMA READ.
    Read,
    /// Compare-and-swap or fetch-and-add.
    Atomic,
    /// ATOMIC WRITE or FLUSH.
    MemoryPlacement,
    /// Any other.
    Other,
}

/// The part of a profile that applies to each send request.
#[derive(Clone, Copy)]
pub struct RequestLimits {
    max_msg_sz: u32,
    max_sge_rd: u32,
    has_atomics: bool,
    has_memory_placement: bool,
}

impl Profile {
    /// Fails if it lacks `feature`.
    pub fn require(&self, feature: Feature) -> Result<(), Excess> {
        let has_it = match feature {
            Feature::Uc => self.uc,
            Feature::Ud => self.ud,
            Feature::Srq => self.max_srq > 0,
            Feature::SrqResize => self.srq_resize,
            Feature::Atomics => self.atomics,
            Feature::MemoryPlacement => self.memory_placement,
            Feature::Windows => self.max_mw > 0,
            Feature::Odp => self.odp,
            Feature::EmptyRegions => self.empty_regions,
            Feature::Multicast => self.max_mcast_grp > 0,
        };
        has_it.then_some(()).ok_or(Excess::Lacks(feature))
    }

    /// The most inline bytes of a request.
    pub fn inline_bytes(&self, transport: Transport) -> u32 {
        match transport {
            Transport::Rc | Transport::Uc => self.max_inline_data,
            Transport::Ud | Transport::Gsi => self.max_ud_inline_data,
        }
    }

    /// Checks a new QP, but for [its send queue's budget](Self::check_budget).
    pub fn check_qp(&self, transport: Transport, size: &QpSize) -> Result<(), Excess> {
        match transport {
            Transport::Uc => self.require(Feature::Uc)?,
            Transport::Ud => self.require(Feature::Ud)?,
            Transport::Rc | Transport::Gsi => {}
        }
        self.check_depth("max_send_wr", size.max_send_wr, self.max_send_wr)?;
        self.check_depth("max_recv_wr", size.max_recv_wr, self.max_recv_wr)?;
        Excess::check("max_send_sge", size.max_send_sge, "max_sge", self.max_sge)?;
        Excess::check(
            "max_recv_sge",
            size.max_recv_sge,
            "max_recv_sge",
            self.max_recv_sge,
        )?;
        let inline_bytes = self.inline_bytes(transport);
        Excess::check(
            "max_inline_data",
            size.max_inline_data,
            "limit",
            inline_bytes,
        )
    }

    /// Names the limit as the device advertises it, if it takes no more than that.
    fn check_depth(&self, field: &'static str, depth: u32, limit: u32) -> Result<(), Excess> {
        let key = if limit == self.max_qp_wr {
            "max_qp_wr"
        } else {
            field
        };
        Excess::check(field, depth, key, limit)
    }

    /// Checks the send queue of a process's new QP, which has passed [`Self::check_qp`].
    pub fn check_budget(&self, transport: Transport, size: &QpSize) -> Result<(), Excess> {
        if self.send_queue_bytes == 0 || !matches!(transport, Transport::Rc | Transport::Uc) {
            return Ok(());
        }
        let request_bytes = self.request_bytes(size);
        let limit = self
            .send_queue_bytes
            .checked_div(request_bytes)
            .unwrap_or(u32::MAX);
        if size.max_send_wr > limit {
            return Err(Excess::Budget {
                requests: size.max_send_wr,
                request_bytes,
                limit,
            });
        }
        Ok(())
    }

    fn request_bytes(&self, size: &QpSize) -> u32 {
        let list_bytes = size.max_send_sge.saturating_mul(SGE_BYTES);
        let with_list = self.wqe_header.saturating_add(list_bytes);
        let with_inline = self.wqe_inline_header.saturating_add(size.max_inline_data);
        let bytes = with_list.max(with_inline);
        let rounded = if self.wqe_power_of_two {
            bytes.checked_next_power_of_two()
        } else {
            bytes.checked_next_multiple_of(WQE_ALIGNMENT)
        };
        rounded.unwrap_or(u32::MAX)
    }

    /// Checks the size of a CQ.
    pub fn check_cq(&self, entries: u32) -> Result<(), Excess> {
        Excess::check("cqe", entries, "max_cqe", self.max_cqe)
    }

    /// Checks the size of an SRQ.
    pub fn check_srq(&self, max_wr: u32, max_sge: u32) -> Result<(), Excess> {
        self.require(Feature::Srq)?;
        Excess::check("max_wr", max_wr, "max_srq_wr", self.max_srq_wr)?;
        Excess::check("max_sge", max_sge, "max_srq_sge", self.max_srq_sge)
    }

    /// What to check each send request against. Ferroce's own profile needs no such check.
    pub fn request_limits(&self) -> Option<RequestLimits> {
        self.is_adapter().then_some(RequestLimits {
            max_msg_sz: self.max_msg_sz,
            max_sge_rd: self.max_sge_rd,
            has_atomics: self.atomics,
            has_memory_placement: self.memory_placement,
        })
    }
}

impl RequestLimits {
    /// Checks what an adapter's library would refuse to post.
    pub fn check_post(&self, operation: Operation, sges: u32) -> Result<(), Excess> {
        match operation {
            Operation::Read => {
                Excess::check("a READ's num_sge", sges, "max_sge_rd", self.max_sge_rd)
            }
            Operation::Atomic if !self.has_atomics => Err(Excess::Lacks(Feature::Atomics)),
            Operation::MemoryPlacement if !self.has_memory_placement => {
                Err(Excess::Lacks(Feature::MemoryPlacement))
            }
            _ => Ok(()),
        }
    }

    /// Checks a message's length, which only the adapter itself looks at.
    pub fn check_length(&self, bytes: u32) -> Result<(), Excess> {
        Excess::check("the message's length", bytes, "max_msg_sz", self.max_msg_sz)
    }
}
