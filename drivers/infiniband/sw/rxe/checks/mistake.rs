// SPDX-License-Identifier: GPL-2.0

//! What a report says.

use core::fmt::{self, Display, Formatter};
use rxe_common::strict::Check;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mistake {
    /// `can_poll` if a completion was waiting that would have freed slots.
    SendQueueOverflow {
        depth: u32,
        can_poll: bool,
    },
    CqOverflow {
        size: u32,
    },
    BufferChanged {
        address: u64,
        len: u32,
    },
    RkeyAsLkey(u32),
    LkeyAsRkey(u32),
    /// As the responder sees it.
    PeerUsedLkey(u32),
    TooManyReads {
        in_flight: u32,
        limit: u8,
    },
    /// As the responder sees it.
    PeerSentTooManyReads {
        limit: u8,
    },
    NoInitiatorDepth,
    /// With the buffer's address and the earlier request's `wr_id`, unless they are the kernel's.
    MissingFence(Option<(u64, u64)>),
    RegionDeregistered {
        lkey: u32,
    },
    AhDestroyed,
    DatagramTooLong {
        len: u32,
        mtu: u32,
    },
    NoGrhRoom {
        len: u32,
        room: u32,
    },
    PathMtu {
        path: u32,
        port: u32,
    },
    MtuMismatch {
        ours: u32,
        theirs: u32,
    },
}

use Mistake::*;

impl Mistake {
    pub(crate) fn rule(self) -> Check {
        match self {
            SendQueueOverflow { .. } => Check::SendQueueOverflow,
            CqOverflow { .. } => Check::CqOverflow,
            BufferChanged { .. } => Check::BufferChanged,
            RkeyAsLkey(_) | LkeyAsRkey(_) | PeerUsedLkey(_) => Check::KeySwapped,
            TooManyReads { .. } | PeerSentTooManyReads { .. } | NoInitiatorDepth => {
                Check::TooManyReads
            }
            MissingFence(_) => Check::MissingFence,
            RegionDeregistered { .. } => Check::RegionDeregistered,
            AhDestroyed => Check::AhDestroyed,
            DatagramTooLong { .. } => Check::DatagramTooLong,
            NoGrhRoom { .. } => Check::NoGrhRoom,
            PathMtu { .. } => Check::PathMtu,
            MtuMismatch { .. } => Check::MtuMismatch,
        }
    }

    fn describe(self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            SendQueueOverflow { depth, can_poll } => {
                write!(f, "posted to a full send queue (max_send_wr {depth}), ")?;
                f.write_str(match can_poll {
                    true => "whose completions have not been polled",
                    false => "whose requests are unsignaled or unfinished",
                })
            }
            CqOverflow { size } => write!(f, "its completion found the CQ full (cqe {size})"),
            BufferChanged { address, len } => write!(
                f,
                "its {len} bytes from {address:#x} changed before it had completed"
            ),
            RkeyAsLkey(key) => write!(f, "its lkey {key:#x} is a region's rkey"),
            LkeyAsRkey(key) => write!(f, "its rkey {key:#x} is a region's lkey"),
            PeerUsedLkey(key) => write!(f, "the peer's rkey {key:#x} is a region's lkey"),
            TooManyReads { in_flight, limit } => write!(
                f,
                "it makes {in_flight} READs and atomics in flight, but the peer's \
                 max_dest_rd_atomic is {limit}"
            ),
            PeerSentTooManyReads { limit } => write!(
                f,
                "the peer has more READs and atomics in flight than our max_dest_rd_atomic of \
                 {limit}"
            ),
            NoInitiatorDepth => f.write_str("it is a READ or an atomic, but max_rd_atomic is 0"),
            MissingFence(Some((address, id))) => write!(
                f,
                "it sends from {address:#x}, which an unfinished READ or atomic (wr_id {id:#x}) \
                 is filling"
            ),
            MissingFence(None) => {
                f.write_str("it sends what an unfinished READ or atomic is filling")
            }
            RegionDeregistered { lkey } => write!(
                f,
                "the region with its lkey {lkey:#x} was deregistered before it had completed"
            ),
            AhDestroyed => f.write_str("its address handle was destroyed before it had completed"),
            DatagramTooLong { len, mtu } => {
                write!(f, "it has {len} bytes, but the port's MTU is {mtu}")
            }
            NoGrhRoom { len, room } => write!(
                f,
                "its {room} bytes hold a datagram of {len}, but not the GRH before it"
            ),
            PathMtu { path, port } => {
                write!(f, "path_mtu is {path}, but the port's MTU is {port}")
            }
            MtuMismatch { ours, theirs } => {
                write!(f, "path_mtu is {ours}, but the peer's is {theirs}")
            }
        }
    }

    /// What hardware would do, and the cure.
    fn advice(self) -> (&'static str, &'static str) {
        match self {
            SendQueueOverflow { .. } => (
                "the post fails with ENOMEM, or overwrites an earlier request",
                "signal at least one request in every max_send_wr, and poll its completion \
                 before posting more",
            ),
            CqOverflow { .. } => (
                "the CQ overruns, completions are lost and its QPs fail",
                "give it an entry for every request that can complete there, or poll it sooner",
            ),
            BufferChanged { .. } => (
                "the peer may get the new bytes, or a mixture",
                "poll its completion, or a later request's, before reusing the buffer, or send \
                 inline",
            ),
            RkeyAsLkey(_) => (
                "it ends in LOC_PROT_ERR wherever a region's two keys differ",
                "put mr->lkey in scatter entries",
            ),
            LkeyAsRkey(_) | PeerUsedLkey(_) => (
                "it ends in REM_ACCESS_ERR wherever a region's two keys differ",
                "have the region's owner send mr->rkey, and use that",
            ),
            TooManyReads { .. } | PeerSentTooManyReads { .. } => (
                "the responder may refuse it with REM_INV_REQ_ERR, and both QPs fail",
                "set max_rd_atomic no higher than the other side's max_dest_rd_atomic",
            ),
            NoInitiatorDepth => (
                "it may fail, or never begin",
                "set max_rd_atomic, or rdma_cm's initiator_depth, to at least 1",
            ),
            MissingFence(_) => (
                "the peer may get the old bytes",
                "set IBV_SEND_FENCE, or poll the earlier completion first",
            ),
            RegionDeregistered { .. } => (
                "it ends in LOC_PROT_ERR, unless the adapter was quicker",
                "poll its completion, or destroy the QP, before ibv_dereg_mr",
            ),
            AhDestroyed => (
                "it may fail or go astray, unless the adapter's library copied the address",
                "poll its completion before ibv_destroy_ah",
            ),
            DatagramTooLong { .. } => (
                "it ends in LOC_LEN_ERR, or is lost in silence",
                "keep datagrams within ibv_query_port's active_mtu",
            ),
            NoGrhRoom { .. } => (
                "the receive ends in LOC_LEN_ERR, or the datagram is lost",
                "add 40 bytes to each UD receive, and find the data after them",
            ),
            PathMtu { .. } => (
                "the change is refused, or full packets are lost until RETRY_EXC_ERR",
                "use the smaller active_mtu of the two ports",
            ),
            MtuMismatch { .. } => (
                "the first message beyond the smaller one fails the connection",
                "exchange active_mtu, and have both sides set the smaller",
            ),
        }
    }
}

impl Display for Mistake {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (hardware, cure) = self.advice();
        self.describe(f)?;
        write!(f, ". On hardware: {hardware}. Cure: {cure}.")
    }
}
