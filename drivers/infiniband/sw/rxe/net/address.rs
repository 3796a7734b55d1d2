// SPDX-License-Identifier: GPL-2.0

//! A port's own addresses, at which packets arrive and from which paths start.

use super::count::{Count, Counters};
use super::next_hop::{Affected, MacUpdate, NextHop, NextHops, StalledQp};
use super::upper::UpperCell;
use core::net::Ipv6Addr;
use kernel::prelude::*;
use kernel::sync::aref::ARef;
use kernel::sync::atomic::{Atomic, Release};
use kernel::sync::{new_spinlock_irq, rcu, Arc, SpinLockIrq};
use rdma::net::{Interface, Mac, NamespaceId, NetDevice};
use rdma::sync::AccessOnce;
use roce::invariant::Exact;

/// What the table of addresses is sorted by: first the namespace, then the GID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AddressKey {
    namespace: NamespaceId,
    /// A number compares much faster than an `Ipv6Addr`.
    gid: u128,
}

impl AddressKey {
    #[inline]
    pub(super) fn new(namespace: NamespaceId, gid: Ipv6Addr) -> Self {
        Self {
            namespace,
            gid: u128::from_ne_bytes(gid.octets()),
        }
    }
}

/// One address of a port, on the port's netdev or on one stacked above it.
///
/// The RDMA core deletes and re-adds GIDs when a MAC changes or a bond fails over. So an address
/// stays for as long as a path starts from it, even while the GID table does not list it.
#[pin_data]
pub(super) struct LocalAddress {
    pub(super) port: Arc<UpperCell>,
    pub(super) interface: Interface,
    pub(super) gid: Ipv6Addr,
    /// How many entries of the GID table list this address.
    pub(super) gid_entries: Atomic<usize>,
    /// How many [peers](super::peer::Peer) have this address as their source.
    pub(super) peers: Atomic<usize>,
    /// A cached route is used only while this has the value that it had at the route's lookup.
    pub(super) route_generation: Atomic<u32>,
    /// This is false once the address has been [removed](Self::kill).
    alive: Atomic<bool>,
    #[pin]
    device: SpinLockIrq<Option<ARef<NetDevice>>>,
    #[pin]
    pub(super) next_hops: SpinLockIrq<NextHops>,
}

impl LocalAddress {
    /// An address that one entry of the GID table lists.
    pub(super) fn new(
        port: Arc<UpperCell>,
        device: &NetDevice,
        gid: Ipv6Addr,
    ) -> Result<Arc<Self>> {
        let local = pin_init!(Self {
            port,
            interface: device.interface(),
            gid,
            gid_entries: Atomic::new(1),
            peers: Atomic::new(0),
            route_generation: Atomic::new(0),
            alive: Atomic::new(true),
            device <- new_spinlock_irq!(Some(device.into())),
            next_hops <- new_spinlock_irq!(NextHops::default()),
        });
        Arc::pin_init(local, GFP_KERNEL)
    }

    #[inline]
    pub(super) fn key(&self) -> AddressKey {
        AddressKey::new(self.interface.namespace, self.gid)
    }

    /// The netdev that has the address, or `None` once the address has been removed.
    pub(super) fn device(&self) -> Option<ARef<NetDevice>> {
        self.device.lock().clone()
    }

    pub(super) fn is_on(&self, device: &NetDevice) -> bool {
        self.device.lock().as_deref() == Some(device)
    }

    pub(super) fn belongs_to(&self, port: &Arc<UpperCell>) -> bool {
        Arc::ptr_eq(&self.port, port)
    }

    /// Whether a packet for this GID that arrives on `interface` is meant for this address.
    ///
    /// A link-local address is valid on its own link only. Any other is valid on all of them.
    pub(super) fn is_valid_on(&self, interface: Interface) -> bool {
        self.is_alive() && (!self.gid.is_unicast_link_local() || self.interface == interface)
    }

    pub(super) fn is_in_gid_table(&self) -> bool {
        self.gid_entries.read_once() > 0
    }

    pub(super) fn has_peers(&self) -> bool {
        self.peers.read_once() > 0
    }

    pub(super) fn is_alive(&self) -> bool {
        self.alive.read_once()
    }

    /// Marks the address as removed and releases its netdev. Paths that start from it then fail.
    pub(super) fn kill(&self) {
        self.alive.write_once(false);
        *self.device.lock() = None;
        self.flush_routes();
    }

    /// Makes each path from this address look its route up again, and lets stalled QPs resend.
    pub(super) fn flush_routes(&self) {
        self.route_generation.fetch_add(1, Release);
        if self.has_peers() {
            self.port.count(Count::RouteFlushes, 1);
        }
        self.wake_stalled(Affected::All);
    }

    /// Acts on a change of the netdev `interface`, which is any netdev of this address's namespace.
    pub(super) fn device_changed(&self, interface: Interface) {
        if interface == self.interface {
            self.flush_routes();
        } else {
            // The stack itself invalidates the routes that leave by that netdev.
            self.wake_stalled(Affected::LeavingBy(interface));
        }
    }

    /// Lets the QPs that are stalled behind `next_hop` resend, if `mac` is a new address for it.
    pub(super) fn neighbour_changed(&self, next_hop: NextHop, mac: Mac) {
        let update = self.next_hops.lock().set_mac(next_hop, mac);
        if update == MacUpdate::Changed {
            self.port.count(Count::MacChanges, 1);
        }
        if update != MacUpdate::NoNews {
            self.wake_stalled(Affected::Behind(next_hop));
        }
    }

    /// Tells each `affected` stalled QP that its path has changed, and takes it off the list.
    pub(super) fn wake_stalled(&self, affected: Affected) {
        let mut from = affected.lower_bound();
        loop {
            // The lock keeps interrupts off, so it is released after each QP.
            let next = self.next_hops.lock().pop_stalled(from, affected);
            let Some(qp) = next else {
                return;
            };
            if let Some(upper) = self.port.get(&rcu::read_lock()) {
                upper.path_changed(qp.qpn);
            }
            // Go on after this QP, so that the loop ends even if the QP stalls again at once.
            from = StalledQp {
                qpn: qp.qpn.plus(1),
                ..qp
            };
        }
    }
}
