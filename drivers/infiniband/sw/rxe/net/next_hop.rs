// SPDX-License-Identifier: GPL-2.0

//! The next hops of one source address, and the QPs that are stalled behind them.
//!
//! A QP is stalled while its packets get no acknowledgement. Stalled QPs are sorted by next hop, so
//! a change of the network finds the ones that it affects without visiting any other path.

use core::net::IpAddr;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::rbtree::RBTree;
use rdma::net::{Interface, Mac};
use roce::invariant::{Exact, OrWarn};

/// Where a route sends its packets first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NextHop {
    /// The netdev by which they leave.
    pub(super) interface: Interface,
    /// The router or the destination itself. It is `None` on a link that has no neighbours.
    pub(super) neighbour: Option<IpAddr>,
}

/// A QP that is to be told when its path changes. The order of the fields is the sort order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StalledQp {
    /// It is `None` if the QP's peer has not had a route yet.
    pub(super) next_hop: Option<NextHop>,
    /// The [`Peer::id`](super::peer::Peer::id) of the QP's peer.
    pub(super) peer_id: usize,
    pub(super) qpn: u32,
}

/// The stalled QPs that a change affects. Each variant is one range of the sorted QPs.
#[derive(Clone, Copy)]
pub(super) enum Affected {
    All,
    /// The QPs whose packets leave by this netdev.
    LeavingBy(Interface),
    /// The QPs whose packets go to this next hop.
    Behind(NextHop),
    /// The QPs of one peer that stalled while it had this next hop.
    OfPeer {
        next_hop: Option<NextHop>,
        peer_id: usize,
    },
}

impl Affected {
    /// The lowest key that an affected QP can have.
    pub(super) fn lower_bound(self) -> StalledQp {
        let first_of = |next_hop, peer_id| StalledQp {
            next_hop,
            peer_id,
            qpn: 0,
        };
        match self {
            Self::All => first_of(None, 0),
            Self::LeavingBy(interface) => {
                let lowest = NextHop {
                    interface,
                    neighbour: None,
                };
                first_of(Some(lowest), 0)
            }
            Self::Behind(next_hop) => first_of(Some(next_hop), 0),
            Self::OfPeer { next_hop, peer_id } => first_of(next_hop, peer_id),
        }
    }

    fn includes(self, qp: StalledQp) -> bool {
        match self {
            Self::All => true,
            Self::LeavingBy(interface) => qp.next_hop.is_some_and(|hop| hop.interface == interface),
            Self::Behind(next_hop) => qp.next_hop == Some(next_hop),
            Self::OfPeer { next_hop, peer_id } => qp.next_hop == next_hop && qp.peer_id == peer_id,
        }
    }
}

/// What a report of a neighbour's MAC address means for the paths from one source address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MacUpdate {
    /// The address was known already, or no path goes to this neighbour.
    NoNews,
    /// The neighbour had no known address before.
    Learned,
    /// The neighbour had another address before.
    Changed,
}

/// What is known of a next hop while peers use it.
struct InUse {
    peers: usize,
    last_mac: Option<Mac>,
}

/// The next hops that the peers of one source address use, and their stalled QPs.
#[derive(Default)]
pub(super) struct NextHops {
    in_use: RBTree<NextHop, InUse>,
    stalled: RBTree<StalledQp, ()>,
}

/// The trees grow under a spinlock, and their users can do without an entry.
fn allocation_flags() -> Flags {
    GFP_ATOMIC | __GFP_NOWARN
}

impl NextHops {
    /// Counts one more peer behind `next_hop`, whose MAC address is `mac` if that is known.
    pub(super) fn add_peer(&mut self, next_hop: NextHop, mac: Option<Mac>) -> Result {
        if let Some(entry) = self.in_use.get_mut(&next_hop) {
            entry.peers = entry.peers.plus(1);
            entry.last_mac = entry.last_mac.or(mac);
            return Ok(());
        }
        let entry = InUse {
            peers: 1,
            last_mac: mac,
        };
        self.in_use
            .try_create_and_insert(next_hop, entry, allocation_flags())?;
        Ok(())
    }

    /// Counts one peer fewer behind `next_hop`, and forgets the next hop with its last peer.
    pub(super) fn remove_peer(&mut self, next_hop: NextHop) {
        let Some(entry) = self.in_use.get_mut(&next_hop).or_warn() else {
            return;
        };
        entry.peers = entry.peers.minus(1);
        if entry.peers == 0 {
            self.in_use.remove(&next_hop);
        }
    }

    /// Records that `next_hop` has the address `mac`.
    pub(super) fn set_mac(&mut self, next_hop: NextHop, mac: Mac) -> MacUpdate {
        let Some(entry) = self.in_use.get_mut(&next_hop) else {
            return MacUpdate::NoNews;
        };
        match entry.last_mac.replace(mac) {
            None => MacUpdate::Learned,
            Some(old) if old == mac => MacUpdate::NoNews,
            Some(_) => MacUpdate::Changed,
        }
    }

    /// Lists `qp` as stalled, unless it is listed already.
    pub(super) fn add_stalled(&mut self, qp: StalledQp) {
        if self.stalled.get(&qp).is_none() {
            // Without memory the QP is not told of a change, and resends when its timer expires.
            let _ = self
                .stalled
                .try_create_and_insert(qp, (), allocation_flags());
        }
    }

    pub(super) fn remove_stalled(&mut self, qp: StalledQp) {
        self.stalled.remove(&qp);
    }

    /// Removes and returns the first stalled QP from the key `from` on, if it is `affected`.
    pub(super) fn pop_stalled(&mut self, from: StalledQp, affected: Affected) -> Option<StalledQp> {
        let cursor = self.stalled.cursor_lower_bound_mut(&from)?;
        let (&qp, ()) = cursor.current();
        if !affected.includes(qp) {
            return None;
        }
        cursor.remove_current();
        Some(qp)
    }
}
