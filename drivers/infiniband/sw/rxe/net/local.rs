// SPDX-License-Identifier: GPL-2.0

//! The addresses of ports.

use super::{gid, Port};
use core::net::{IpAddr, Ipv6Addr};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use kernel::prelude::*;
use kernel::sync::aref::ARef;
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use rdma::net::{Interface, NamespaceId, NetDevice};

/// The order of the address table. Numbers compare much faster than addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    pub(super) namespace: NamespaceId,
    gid: u128,
}

impl SortKey {
    #[inline]
    pub(super) fn new(interface: Interface, gid: Ipv6Addr) -> Self {
        Self {
            namespace: interface.namespace,
            gid: u128::from_ne_bytes(gid.octets()),
        }
    }
}

/// One address of a port, on the port's netdev or on one stacked above it.
///
/// The RDMA core deletes and re-adds GIDs when a MAC changes or a bond fails over, so an address
/// stays while a path starts from it, whether or not it is listed as a GID.
#[pin_data]
pub(super) struct Local {
    pub(super) port: Arc<Port>,
    pub(super) interface: Interface,
    pub(super) address: IpAddr,
    pub(super) key: SortKey,
    /// The GID table entries that list it.
    pub(super) listings: AtomicUsize,
    /// The peers that are reached from it.
    pub(super) peers: AtomicUsize,
    alive: AtomicBool,
    #[pin]
    device: SpinLockIrq<Option<ARef<NetDevice>>>,
}

impl Local {
    pub(super) fn new(port: Arc<Port>, device: &NetDevice, address: IpAddr) -> Result<Arc<Self>> {
        let local = pin_init!(Self {
            port,
            interface: device.interface(),
            key: SortKey::new(device.interface(), gid(address)),
            address,
            listings: AtomicUsize::new(1),
            peers: AtomicUsize::new(0),
            alive: AtomicBool::new(true),
            device <- new_spinlock_irq!(Some(device.into())),
        });
        Arc::pin_init(local, GFP_KERNEL)
    }

    /// The netdev, while the address is alive.
    pub(super) fn device(&self) -> Option<ARef<NetDevice>> {
        self.device.lock().clone()
    }

    pub(super) fn is_on(&self, device: &NetDevice) -> bool {
        let ours = self.device.lock();
        ours.as_deref()
            .is_some_and(|ours| core::ptr::eq(ours, device))
    }

    pub(super) fn belongs_to(&self, port: &Port) -> bool {
        core::ptr::eq(&*self.port, port)
    }

    /// Whether the address means this host on `interface`. A link-local one does on one link only.
    pub(super) fn is_valid_on(&self, interface: Interface) -> bool {
        let link_local = matches!(self.address, IpAddr::V6(v6) if v6.is_unicast_link_local());
        self.is_alive() && (!link_local || self.interface == interface)
    }

    pub(super) fn is_listed(&self) -> bool {
        self.listings.load(Relaxed) > 0
    }

    pub(super) fn is_needed(&self) -> bool {
        self.is_listed() || self.peers.load(Relaxed) > 0
    }

    pub(super) fn is_alive(&self) -> bool {
        self.alive.load(Relaxed)
    }

    /// Lets go of the netdev, for good.
    pub(super) fn kill(&self) {
        self.alive.store(false, Relaxed);
        *self.device.lock() = None;
    }
}
