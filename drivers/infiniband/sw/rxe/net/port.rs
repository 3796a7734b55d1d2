// SPDX-License-Identifier: GPL-2.0

//! The module's place on the network, and that of each RDMA device.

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
    /// Starts listening for changes. Without `gso`, every packet is sent on its own.
    pub(crate) fn new(gso: bool) -> Result<Self> {
        let registry = Registry::new(gso)?;
        let devices = Notifier::for_devices(registry.clone())?;
        let neighbours = Notifier::for_neighbours(registry.clone())?;
        registry.replace_sockets(Some(UdpPort::new(UDP_PORT, registry.clone())?));
        Ok(Self {
            registry,
            _notifiers: [devices, neighbours],
        })
    }

    /// Opens the one port that `device` may have, or fails with `EEXIST`. Sleeps.
    pub(crate) fn open(&self, device: &NetDevice, upper: Arc<dyn Upper>) -> Result<Port> {
        let port = Port {
            registry: self.registry.clone(),
            upper: Arc::new(UpperCell::default(), GFP_KERNEL)?,
            namespace: device.interface().namespace,
        };
        port.upper.set(upper, GFP_KERNEL)?;
        (self.registry.add_port(&port.upper, device)).inspect_err(|_| port.close())?;
        Ok(port)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // The sockets and the registry hold each other.
        self.registry.replace_sockets(None);
    }
}

/// An RDMA device's hold on the network.
pub(crate) struct Port {
    pub(super) registry: Arc<Registry>,
    pub(super) upper: Arc<UpperCell>,
    /// That of its netdev.
    namespace: NamespaceId,
}

/// A port's membership of a multicast group. Dropping it leaves the group, and sleeps.
pub(crate) type Membership = KVec<rdma::net::Membership>;

impl Port {
    /// Lets go of the netdevs, the sockets and the [`Upper`], which is not called again. Sleeps.
    pub(crate) fn close(&self) {
        self.registry.remove_port(&self.upper);
        // With a reference held here, the last one is never dropped in a softirq.
        let upper = self.upper.get(&rcu::read_lock()).cloned();
        if upper.is_some() {
            self.upper.clear();
            rcu::rcu_barrier();
        }
    }

    /// Starts taking packets for `gid`, an address of `device`. Sleeps.
    pub(crate) fn add_gid(&self, device: &NetDevice, gid: Ipv6Addr) -> Result {
        self.registry.add_gid(&self.upper, device, gid)
    }

    /// Undoes [`add_gid`](Self::add_gid). Paths that start from the GID live on. Sleeps.
    pub(crate) fn del_gid(&self, device: &NetDevice, gid: Ipv6Addr) {
        self.registry.del_gid(&self.upper, device, gid);
    }

    /// The VLAN of the GID that a packet for `gid` came to, by `interface`.
    ///
    /// The RDMA core finds the GID to answer from by this, whatever tag the packet had.
    pub(crate) fn vlan_id(&self, interface: Interface, gid: Ipv6Addr) -> Option<u16> {
        let rcu = rcu::read_lock();
        let table = self.registry.addresses.get(&rcu)?;
        let local = table.receiving_address(&self.upper, interface, gid)?;
        local.device()?.gid_vlan_id()
    }

    /// Whether a process in `namespace` may have a datagram that came by `interface`.
    ///
    /// It gets those of its own namespace. If the port has no address there, it gets those of the
    /// namespace of the port's netdev.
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

    /// Joins a group on the port's netdev and on those above it that have GIDs. Sleeps.
    pub(crate) fn join(&self, mgid: Ipv6Addr) -> Result<Membership> {
        let (group, mut joined, mut last_error) = (mgid.to_canonical(), KVec::new(), ENODEV);
        for device in self.registry.devices(&self.upper, group.is_ipv4())? {
            match rdma::net::Membership::join(&device, group) {
                Ok(membership) => joined.push(membership, GFP_KERNEL)?,
                Err(ENOMEM) => return Err(ENOMEM),
                // This netdev lacks the family; another may have it.
                Err(error) => last_error = error,
            }
        }
        (!joined.is_empty()).then_some(joined).ok_or(last_error)
    }
}
