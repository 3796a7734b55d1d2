// SPDX-License-Identifier: GPL-2.0

//! The reasons why a packet cannot be sent.

use super::count::Count;
use core::net::IpAddr;
use kernel::fmt;
use kernel::prelude::*;
use rdma::net::Name;

/// What is wrong with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PathError {
    /// The source GID's netdev was deleted or left its namespace.
    NetdevGone,
    /// One GID is an IPv4 address and the other an IPv6 address.
    MixedFamilies,
    /// This netdev is down or has no carrier.
    LinkDown(Name),
    /// No interface has this source address any more.
    SourceGone(IpAddr),
    /// There is no route to this destination.
    NoRoute(IpAddr),
    /// The next hop does not answer ARP or neighbour solicitation.
    NextHopSilent { address: IpAddr, netdev: Name },
    /// This host's firewall dropped the packet.
    Filtered,
    /// An IP packet of `needed` bytes does not fit the path.
    TooBig { needed: u32, mtu: u32 },
}

impl PathError {
    /// Whether sending again cannot help. Any other error may pass, and is treated as packet loss.
    pub(crate) fn is_fatal(self) -> bool {
        matches!(
            self,
            Self::NetdevGone | Self::MixedFamilies | Self::TooBig { .. }
        )
    }
}

impl fmt::Display for PathError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NetdevGone => f.write_str("the netdev of the source GID is gone"),
            Self::MixedFamilies => f.write_str("one GID is IPv4 and the other IPv6"),
            Self::LinkDown(netdev) => f.write_fmt(fmt!("link {netdev} is down")),
            Self::SourceGone(source) => {
                write!(f, "source address {source} is not on any interface")
            }
            Self::NoRoute(destination) => write!(f, "no route to {destination}"),
            Self::NextHopSilent { address, netdev } => {
                f.write_fmt(fmt!("next hop {address:?} on {netdev} is not answering"))
            }
            Self::Filtered => f.write_str("this host's firewall drops packets to UDP port 4791"),
            Self::TooBig { needed, mtu } => write!(
                f,
                "path MTU {mtu} is too small for a packet of {needed} bytes"
            ),
        }
    }
}

/// What a sender is told when some of its packets were dropped on this host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TxError {
    /// A queue of this host is full, or memory is short. The sender should slow down.
    Congested,
    /// The path does not work.
    Path(PathError),
}

impl TxError {
    /// Whether this error is reported in place of an `earlier` one of the same sender.
    ///
    /// A fatal error is never replaced, and congestion does not hide an error of the path.
    pub(super) fn replaces(self, earlier: Self) -> bool {
        match earlier {
            Self::Congested => true,
            Self::Path(earlier) => !earlier.is_fatal() && self != Self::Congested,
        }
    }
}

/// Why packets were dropped before they left this host.
#[derive(Clone, Copy)]
pub(super) enum DropReason {
    NoMemory,
    QueueFull,
    Path(PathError),
}

impl DropReason {
    /// The counter of the packets that are dropped for this reason.
    pub(super) fn counter(self) -> Count {
        match self {
            Self::NoMemory => Count::SendNoMemory,
            Self::QueueFull => Count::SendQueueFull,
            Self::Path(error) => match error {
                PathError::NetdevGone | PathError::LinkDown(_) => Count::SendLinkDown,
                PathError::MixedFamilies | PathError::SourceGone(_) => Count::SendBadSource,
                PathError::NoRoute(_) | PathError::NextHopSilent { .. } => Count::SendNoRoute,
                PathError::Filtered => Count::SendFiltered,
                PathError::TooBig { .. } => Count::SendTooBig,
            },
        }
    }
}

impl From<PathError> for DropReason {
    fn from(error: PathError) -> Self {
        Self::Path(error)
    }
}

impl From<DropReason> for TxError {
    fn from(reason: DropReason) -> Self {
        match reason {
            DropReason::NoMemory | DropReason::QueueFull => Self::Congested,
            DropReason::Path(error) => Self::Path(error),
        }
    }
}
