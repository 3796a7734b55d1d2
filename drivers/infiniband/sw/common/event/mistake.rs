// SPDX-License-Identifier: GPL-2.0

//! The mistakes that strict mode finds, and all that is said of each.

use crate::marks::Site;
use crate::strict::Check;
use core::fmt::{self, Display, Formatter};
use Mistake::*;

/// A mistake of a program. `Display` says what was wrong, without a full stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Display` puts each field in a sentence")]
pub enum Mistake {
    /// A request was posted to a full send queue.
    SendQueueOverflow {
        depth: u32,
        /// Polling a completion that was waiting would have made room.
        can_poll: bool,
    },
    /// A completion found its CQ full.
    CqOverflow { size: u32 },
    /// The bytes of a SEND or a WRITE changed before it completed.
    BufferChanged { address: u64, len: u32 },
    /// They changed after it had completed, but before the program could know that.
    BufferChangedBeforePoll { address: u64, len: u32 },
    /// A scatter entry has a region's rkey.
    RkeyAsLkey { key: u32 },
    /// A request names the peer's memory by its lkey.
    LkeyAsRkey { key: u32 },
    /// The same, as the responder sees it.
    PeerUsedLkey { key: u32 },
    /// More READs and atomic operations are in flight than the peer can take.
    TooManyReads { in_flight: u32, limit: u8 },
    /// The same, as the responder sees it.
    PeerSentTooManyReads { limit: u8 },
    /// A READ or an atomic operation was posted with a `max_rd_atomic` of 0.
    NoInitiatorDepth,
    /// A request sends what an earlier one is still fetching.
    MissingFence {
        /// A kernel consumer's identifiers and addresses are not shown.
        read: Option<EarlierRead>,
    },
    /// A request's region was deregistered before it completed.
    RegionDeregistered { lkey: u32 },
    /// A datagram's address handle was destroyed before it completed.
    AhDestroyed {
        /// The driver's number for the handle.
        number: u32,
    },
    /// A datagram is longer than the port's MTU.
    DatagramTooLong { len: u32, mtu: u32 },
    /// A receive holds a datagram, but not the GRH too.
    NoGrhRoom { len: u32, room: u32 },
    /// A receive is shorter than the datagram that came for it.
    ReceiveTooShort { len: u32, room: u32 },
    /// A datagram came before the QP's first receive was posted.
    NoReceive,
    /// A QP's path MTU is beyond its port's.
    PathMtu { path: u32, port: u32 },
    /// The two ends of a connection have different path MTUs.
    MtuMismatch { ours: u32, theirs: u32 },
    /// A connection or a datagram is sent from a GID entry of RoCE v1.
    RoceV1 { sgid_index: u8 },
}

/// An unfinished READ or atomic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EarlierRead {
    /// Its `wr_id`.
    pub id: u64,
    /// The buffer of the later request, some of which it fills.
    pub address: u64,
    /// Where the program posted it.
    pub site: Option<Site>,
}

/// What is the same for each mistake of a kind. Neither part has a full stop.
pub struct Advice {
    /// What an adapter would do.
    pub on_hardware: &'static str,
    /// How to mend the program.
    pub cure: &'static str,
}

impl Mistake {
    /// The check that finds it.
    pub fn check(self) -> Check {
        match self {
            SendQueueOverflow { .. } => Check::SendQueueOverflow,
            CqOverflow { .. } => Check::CqOverflow,
            BufferChanged { .. } | BufferChangedBeforePoll { .. } => Check::BufferChanged,
            RkeyAsLkey { .. } | LkeyAsRkey { .. } | PeerUsedLkey { .. } => Check::KeySwapped,
            TooManyReads { .. } | PeerSentTooManyReads { .. } | NoInitiatorDepth => {
                Check::TooManyReads
            }
            MissingFence { .. } => Check::MissingFence,
            RegionDeregistered { .. } => Check::RegionDeregistered,
            AhDestroyed { .. } => Check::AhDestroyed,
            DatagramTooLong { .. } => Check::DatagramTooLong,
            NoGrhRoom { .. } => Check::NoGrhRoom,
            ReceiveTooShort { .. } => Check::ReceiveTooShort,
            NoReceive => Check::NoReceive,
            PathMtu { .. } => Check::PathMtu,
            MtuMismatch { .. } => Check::MtuMismatch,
            RoceV1 { .. } => Check::RoceV1,
        }
    }

    /// What an adapter would do, and the cure.
    pub fn advice(self) -> Advice {
        match self {
            SendQueueOverflow { .. } => Advice {
                on_hardware: "the post fails with ENOMEM, or overwrites an earlier request",
                cure: "signal at least one request in every max_send_wr, and poll its completion \
                 before posting more",
            },
            CqOverflow { .. } => Advice {
                on_hardware: "the CQ overruns, completions are lost and its QPs fail",
                cure:
                    "give it an entry for every request that can complete there, or poll it sooner",
            },
            BufferChanged { .. } | BufferChangedBeforePoll { .. } => Advice {
                on_hardware: "the peer may get the new bytes, or a mixture",
                cure:
                    "poll its completion, or a later request's, before reusing the buffer, or send \
                 inline",
            },
            RkeyAsLkey { .. } => Advice {
                on_hardware: "it ends in LOC_PROT_ERR wherever a region's two keys differ",
                cure: "put mr->lkey in scatter entries",
            },
            LkeyAsRkey { .. } | PeerUsedLkey { .. } => Advice {
                on_hardware: "it ends in REM_ACCESS_ERR wherever a region's two keys differ",
                cure: "have the region's owner send mr->rkey, and use that",
            },
            TooManyReads { .. } | PeerSentTooManyReads { .. } => Advice {
                on_hardware: "the responder may refuse it with REM_INV_REQ_ERR, and both QPs fail",
                cure: "set max_rd_atomic no higher than the other side's max_dest_rd_atomic",
            },
            NoInitiatorDepth => Advice {
                on_hardware: "it may fail, or never begin",
                cure: "set max_rd_atomic, or rdma_cm's initiator_depth, to at least 1",
            },
            MissingFence { .. } => Advice {
                on_hardware: "the peer may get the old bytes",
                cure: "set IBV_SEND_FENCE, or poll the earlier completion first",
            },
            RegionDeregistered { .. } => Advice {
                on_hardware: "it ends in LOC_PROT_ERR, unless the adapter was quicker",
                cure: "poll its completion, or destroy the QP, before ibv_dereg_mr",
            },
            AhDestroyed { .. } => Advice {
                on_hardware:
                    "it may fail or go astray, unless the adapter's library copied the address",
                cure: "poll its completion before ibv_destroy_ah",
            },
            DatagramTooLong { .. } => Advice {
                on_hardware: "it ends in LOC_LEN_ERR, or is lost in silence",
                cure: "keep datagrams within ibv_query_port's active_mtu",
            },
            NoGrhRoom { .. } => Advice {
                on_hardware: "the receive ends in LOC_LEN_ERR, or the datagram is lost",
                cure: "add 40 bytes to each UD receive, and find the data after them",
            },
            ReceiveTooShort { .. } => Advice {
                on_hardware: "the receive ends in LOC_LEN_ERR, or the datagram is lost",
                cure: "give each UD receive room for the longest message, and 40 bytes more",
            },
            NoReceive => Advice {
                on_hardware: "the datagram is lost in silence, and is never sent again",
                cure: "post receives before telling the sender the QP's number",
            },
            PathMtu { .. } => Advice {
                on_hardware: "the change is refused, or full packets are lost until RETRY_EXC_ERR",
                cure: "use the smaller active_mtu of the two ports",
            },
            MtuMismatch { .. } => Advice {
                on_hardware: "the first message beyond the smaller one fails the connection",
                cure: "exchange active_mtu, and have both sides set the smaller",
            },
            RoceV1 { .. } => Advice {
                on_hardware: "its packets pass no router, and a peer that uses RoCEv2 drops them",
                cure:
                    "pick the entry whose gid_type is IBV_GID_TYPE_ROCE_V2, with ibv_query_gid_ex",
            },
        }
    }
}

impl Display for Mistake {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            SendQueueOverflow { depth, can_poll } => {
                write!(f, "posted to a full send queue (max_send_wr {depth}), ")?;
                f.write_str(if can_poll {
                    "whose completions have not been polled"
                } else {
                    "whose requests are unsignaled or unfinished"
                })
            }
            CqOverflow { size } => write!(f, "its completion found the CQ full (cqe {size})"),
            BufferChanged { address, len } => write!(
                f,
                "its {len} bytes from {address:#x} changed before it had completed"
            ),
            BufferChangedBeforePoll { address, len } => write!(
                f,
                "its {len} bytes from {address:#x} changed before its completion was polled"
            ),
            RkeyAsLkey { key } => write!(f, "its lkey {key:#x} is a region's rkey"),
            LkeyAsRkey { key } => write!(f, "its rkey {key:#x} is a region's lkey"),
            PeerUsedLkey { key } => write!(f, "the peer's rkey {key:#x} is a region's lkey"),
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
            MissingFence {
                read: Some(EarlierRead { id, address, .. }),
            } => write!(
                f,
                "it sends from {address:#x}, which an unfinished READ or atomic (wr_id {id:#x}) \
                 is filling"
            ),
            MissingFence { read: None } => {
                f.write_str("it sends what an unfinished READ or atomic is filling")
            }
            RegionDeregistered { lkey } => write!(
                f,
                "the region with its lkey {lkey:#x} was deregistered before it had completed"
            ),
            AhDestroyed { .. } => {
                f.write_str("its address handle was destroyed before it had completed")
            }
            DatagramTooLong { len, mtu } => {
                write!(f, "it has {len} bytes, but the port's MTU is {mtu}")
            }
            NoGrhRoom { len, room } => write!(
                f,
                "its {room} bytes hold a datagram of {len}, but not the GRH before it"
            ),
            ReceiveTooShort { len, room } => {
                write!(f, "its {room} bytes are too few for a datagram of {len}")
            }
            NoReceive => {
                f.write_str("it is the QP's first receive, but a datagram had come before it")
            }
            PathMtu { path, port } => {
                write!(f, "path_mtu is {path}, but the port's MTU is {port}")
            }
            MtuMismatch { ours, theirs } => {
                write!(f, "path_mtu is {ours}, but the peer's is {theirs}")
            }
            RoceV1 { sgid_index } => write!(f, "sgid_index {sgid_index} is an entry for RoCE v1"),
        }
    }
}
