// SPDX-License-Identifier: GPL-2.0

//! The QPs in strict mode that can receive, of all devices.
//!
//! No packet tells a QP how its peer was set up. But in a test, both are often in one kernel.

use super::CqDelay;
use crate::memory::MkeyTable;
use crate::queues::ReceiveQueue;
use core::net::Ipv6Addr;
use kernel::prelude::*;
use kernel::rbtree::RBTree;
use kernel::sync::Arc;
use rdma::{new_bh_lock, sync::BhLock};
use roce::invariant::{Exact, OrWarn};

/// One end of a connection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct End {
    pub(super) gid: Ipv6Addr,
    pub(super) qpn: u32,
}

/// What a QP is found by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Address {
    Connected {
        local: End,
        remote: End,
    },
    /// A datagram QP has no GID of its own.
    Datagram {
        qpn: u32,
    },
}

/// What a QP's peer has to agree with.
pub(super) struct Responder {
    pub(super) mtu: u32,
    pub(super) max_dest_rd_atomic: u8,
    pub(super) keys: Arc<MkeyTable>,
    pub(super) receives: Arc<ReceiveQueue>,
    pub(super) receive_cq: CqDelay,
}

enum Entry {
    Unique(Responder),
    /// So many QPs have the address, as they may in different namespaces.
    Ambiguous(u32),
}

#[pin_data]
pub(super) struct Connections {
    #[pin]
    qps: BhLock<RBTree<Address, Entry>>,
}

/// Keeps a QP listed.
pub(super) struct Listing {
    connections: Arc<Connections>,
    address: Address,
}

impl Connections {
    pub(super) fn new() -> Result<Arc<Self>> {
        let connections = pin_init!(Self { qps <- new_bh_lock!(RBTree::new()) });
        Arc::pin_init(connections, GFP_KERNEL)
    }

    /// Lists a QP, unless memory is short.
    pub(super) fn list(self: &Arc<Self>, address: Address, qp: Responder) -> Option<Listing> {
        let mut qps = self.qps.lock();
        match qps.get_mut(&address) {
            Some(Entry::Ambiguous(count)) => *count = count.plus(1),
            Some(entry) => *entry = Entry::Ambiguous(2),
            None => {
                let flags = GFP_ATOMIC | __GFP_NOWARN;
                qps.try_create_and_insert(address, Entry::Unique(qp), flags)
                    .ok()?;
            }
        }
        Some(Listing {
            connections: self.clone(),
            address,
        })
    }

    /// Asks the QP at `address`, if there is exactly one.
    pub(super) fn ask<R>(&self, address: Address, ask: impl FnOnce(&Responder) -> R) -> Option<R> {
        match self.qps.lock().get(&address)? {
            Entry::Unique(responder) => Some(ask(responder)),
            Entry::Ambiguous(_) => None,
        }
    }
}

impl Listing {
    /// Asks a connected QP's peer, if that is listed and neither can be mistaken for another.
    pub(super) fn ask_peer<R>(&self, ask: impl FnOnce(&Responder) -> R) -> Option<R> {
        let Address::Connected { local, remote } = self.address else {
            return None;
        };
        self.connections.ask(self.address, |_| ())?;
        let peer = Address::Connected {
            local: remote,
            remote: local,
        };
        self.connections.ask(peer, ask)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut qps = self.connections.qps.lock();
        match qps.get_mut(&self.address).or_warn() {
            Some(Entry::Ambiguous(count @ 2..)) => *count = count.minus(1),
            _ => drop(qps.remove(&self.address)),
        }
    }
}
