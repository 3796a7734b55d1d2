// SPDX-License-Identifier: GPL-2.0

//! Lets all paths with the same addresses and traffic class share one [`Peer`].

use super::address::LocalAddress;
use super::peer::Peer;
use core::net::{IpAddr, Ipv4Addr};
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use roce::invariant::{Exact, OrWarn};

/// All that a route depends on. The source comes first, so that its peers are sorted together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The address in memory of the [`LocalAddress`].
    source: usize,
    destination: IpAddr,
    /// This is wider than a traffic class, so that [`Self::successor`] cannot overflow.
    traffic_class: u16,
}

impl Key {
    fn new(source: &LocalAddress, destination: IpAddr, traffic_class: u8) -> Self {
        Self {
            source: core::ptr::from_ref(source).addr(),
            destination,
            traffic_class: traffic_class.into(),
        }
    }

    /// The lowest key that a peer of `source` can have.
    fn first_of(source: &LocalAddress) -> Self {
        Self::new(source, Ipv4Addr::UNSPECIFIED.into(), 0)
    }

    /// The lowest key above this one.
    fn successor(self) -> Self {
        Self {
            traffic_class: self.traffic_class.plus(1),
            ..self
        }
    }
}

struct Entry {
    peer: Arc<Peer>,
    /// How many paths use the peer.
    paths: usize,
}

/// The peers of all paths. It may be used in any context.
#[pin_data]
pub(super) struct PeerTable {
    #[pin]
    entries: SpinLockIrq<RBTree<Key, Entry>>,
}

impl PeerTable {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { entries <- new_spinlock_irq!(RBTree::new()) })
    }

    /// Finds or makes the peer for a new path. The path must [release](Self::release) it.
    pub(super) fn acquire(
        &self,
        source: &Arc<LocalAddress>,
        destination: IpAddr,
        traffic_class: u8,
    ) -> Result<Arc<Peer>> {
        let key = Key::new(source, destination, traffic_class);
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get_mut(&key) {
            entry.paths = entry.paths.plus(1);
            return Ok(entry.peer.clone());
        }
        let peer = Peer::new(source, destination, traffic_class)?;
        let entry = Entry {
            peer: peer.clone(),
            paths: 1,
        };
        entries.insert(RBTreeNode::new(key, entry, GFP_ATOMIC)?);
        Ok(peer)
    }

    /// Counts one path fewer for `peer`, and forgets the peer with its last path.
    pub(super) fn release(&self, peer: &Peer) {
        let key = Key::new(&peer.local, peer.destination, peer.traffic_class);
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(&key).or_warn() else {
            return;
        };
        entry.paths = entry.paths.minus(1);
        if entry.paths == 0 {
            entries.remove(&key);
        }
    }

    /// Drops the cached routes of all peers of `source`, which would keep its namespace alive.
    pub(super) fn drop_routes(&self, source: &LocalAddress) {
        let mut from = Key::first_of(source);
        loop {
            // The lock keeps interrupts off, so it is released after each peer.
            let entries = self.entries.lock();
            let Some(cursor) = entries.cursor_lower_bound(&from) else {
                return;
            };
            let (key, entry) = cursor.current();
            if key.source != from.source {
                return;
            }
            entry.peer.route.clear();
            from = key.successor();
        }
    }
}
