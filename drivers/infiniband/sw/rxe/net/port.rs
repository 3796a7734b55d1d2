// SPDX-License-Identifier: GPL-2.0

//! How the module and each of its RDMA devices attach to the network.

use super::registry::Registry;
use super::upper::{Upper, UpperCell};
use core::net::Ipv6Addr;
use kernel::prelude::*;
use kernel::sync::{rcu, Arc};
use rdma::net::{Interface, NamespaceId, NetDevice, Notifier, UdpPort};
use roce::wire::UDP_PORT;

/// The module's sockets and notifiers. Close every port before dropping it.
pub(crate) struct Network {
    registry: Arc<Registry>,
    _notifiers: [Notifier<Registry>; 2],
}

impl Network {
    /// Starts listening for changes of netdevs and neighbours.
    ///
    /// Unless `is_gso_enabled`, every packet is sent on its own.
    pub(crate) fn new(is_gso_enabled: bool) -> Result<Self> {
        let registry = Registry::new(is_gso_enabled)?;
        let devices = Notifier::for_devices(registry.clone())?;
        let neighbours = Notifier::for_neighbours(registry.clone())?;
        registry.replace_sockets(Some(UdpPort::new(UDP_PORT, registry.clone())?));
        Ok(Self {
            registry,
            _notifiers: [devices, neighbours],
        })
    }

    /// Opens a port on `device` for `upper`, or fails with `EEXIST` if it has one. Sleeps.
    pub(crate) fn open(&self, device: &NetDevice, upper: Arc<dyn Upper>) -> Result<Port> {
        let port = Port {
            registry: self.registry.clone(),
            upper: Arc::new(UpperCell::default(), GFP_KERNEL)?,
            namespace: device.interface().namespace,
        };
        port.upper.set(upper, GFP_KERNEL)?;
        if let Err(error) = self.registry.add_port(&port.upper, device) {
            port.close();
            return Err(error);
        }
        Ok(port)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // The sockets and the registry refer to each other, so neither would ever be freed.
        self.registry.replace_sockets(None);
    }
}

/// One RDMA device's attachment to the network.
pub(crate) struct Port {
    pub(super) registry: Arc<Registry>,
    pub(super) upper: Arc<UpperCell>,
    /// The namespace of the port's netdev.
    namespace: NamespaceId,
}

/// A port's membership of a multicast group. Dropping it leaves the group, and sleeps.
pub(crate) type Membership = KVec<rdma::net::Membership>;

impl Port {
    /// Releases the port's netdevs, sockets and [`Upper`], which is not called again. Sleeps.
    pub(crate) fn close(&self) {
        self.registry.remove_port(&self.upper);
        // Hold a reference across the barrier, so that the last one is not dropped in a softirq.
        let upper = self.upper.get(&rcu::read_lock()).cloned();
        if upper.is_some() {
            self.upper.clear();
            rcu::rcu_barrier();
        }
    }

    /// Starts taking packets for `gid`, which is an address of `device`. Sleeps.
    pub(crate) fn add_gid(&self, device: &NetDevice, gid: Ipv6Addr) -> Result {
        self.registry.add_gid(&self.upper, device, gid)
    }

    /// Undoes [`add_gid`](Self::add_gid). Paths that start from the GID keep working. Sleeps.
    pub(crate) fn del_gid(&self, device: &NetDevice, gid: Ipv6Addr) {
        self.registry.del_gid(&self.upper, device, gid);
    }

    /// The VLAN id of the GID that received a packet for `gid` on `interface`.
    ///
    /// The RDMA core uses it to find the GID to answer from. So it must be that of the GID's
    /// netdev, whatever tag the packet had.
    pub(crate) fn vlan_id(&self, interface: Interface, gid: Ipv6Addr) -> Option<u16> {
        let rcu = rcu::read_lock();
        let table = self.registry.addresses.get(&rcu)?;
        let local = table.receiving_address(&self.upper, interface, gid)?;
        local.device()?.gid_vlan_id()
    }

    /// Whether a process in `namespace` may receive a datagram that arrived on `interface`.
    ///
    /// A process gets the datagrams of its own namespace. If the port has no address there, it gets
    /// those of the namespace of the port's netdev.
    #[inline]
    pub(crate) fn delivers_to(&self, namespace: NamespaceId, interface: Interface) -> bool {
        if interface.namespace == namespace {
            return true;
        }
        if interface.namespace != self.namespace {
            return false;
        }
        let rcu = rcu::read_lock();
        let Some(table) = self.registry.addresses.get(&rcu) else {
            return false;
        };
        let mut addresses = table.in_namespace(namespace).iter();
        !addresses.any(|local| local.belongs_to(&self.upper))
    }

    /// Joins the group `mgid` on the port's netdev and on those above it that have GIDs. Sleeps.
    pub(crate) fn join(&self, mgid: Ipv6Addr) -> Result<Membership> {
        let group = mgid.to_canonical();
        let mut joined = KVec::new();
        let mut last_error = ENODEV;
        for device in self.registry.devices_for_group(&self.upper, group)? {
            match rdma::net::Membership::join(&device, group) {
                Ok(membership) => joined.push(membership, GFP_KERNEL)?,
                Err(ENOMEM) => return Err(ENOMEM),
                // This netdev does not speak the group's IP version, but another may.
                Err(error) => last_error = error,
            }
        }
        if joined.is_empty() {
            return Err(last_error);
        }
        Ok(joined)
    }
}
