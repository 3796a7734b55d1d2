// SPDX-License-Identifier: GPL-2.0

//! The list of all ports and their addresses, which follows the changes of the network.

use super::address::LocalAddress;
use super::address_table::AddressTable;
use super::count::Count;
use super::next_hop::NextHop;
use super::peer_table::PeerTable;
use super::upper::UpperCell;
use core::net::{IpAddr, Ipv6Addr};
use kernel::prelude::*;
use kernel::sync::{aref::ARef, atomic::Relaxed, new_mutex, rcu, Arc, Mutex};
use rdma::net::{
    DeviceEvent, DeviceListener, Incoming, Interface, Neighbour, NeighbourListener, NetDevice,
    PagePool, Receiver, UdpPort, UdpPortRef, Unsupported,
};
use rdma::sync::RcuCell;

struct OpenPort {
    upper: Arc<UpperCell>,
    device: ARef<NetDevice>,
    /// Whether the netdev was up and had a carrier at its last change.
    was_usable: bool,
    /// Keeps the UDP port open in the netdev's namespace. It is `None` once the netdev is leaving.
    udp: Option<UdpPortRef>,
}

impl OpenPort {
    /// Passes a change of the port's netdev on to its RDMA device.
    fn device_changed(&mut self, event: DeviceEvent) {
        let Some(upper) = self.upper.get(&rcu::read_lock()).cloned() else {
            return;
        };
        let is_usable = self.device.is_usable();
        if self.was_usable && !is_usable {
            upper.count(Count::LinkDowned, 1);
        }
        self.was_usable = is_usable;
        match event {
            DeviceEvent::State | DeviceEvent::Mtu => upper.link_changed(self.device.mtu()),
            DeviceEvent::Address => {}
            DeviceEvent::Unregister => {
                self.udp = None;
                upper.link_removed();
            }
        }
    }
}

struct OpenAddress {
    local: Arc<LocalAddress>,
    /// Keeps the UDP port open in the address's namespace, which need not be that of its port.
    _udp: UdpPortRef,
}

#[derive(Default)]
struct State {
    sockets: Option<UdpPort>,
    ports: KVec<OpenPort>,
    /// These are sorted by [`LocalAddress::key`].
    addresses: KVVec<OpenAddress>,
}

impl State {
    /// Opens the UDP port in the namespace of `device`, until the result is dropped.
    fn open_udp(&self, device: &NetDevice) -> Result<UdpPortRef> {
        self.sockets.as_ref().ok_or(ENODEV)?.open(device)
    }

    fn find_port(&self, port: &Arc<UpperCell>) -> Option<&OpenPort> {
        self.ports
            .iter()
            .find(|open| Arc::ptr_eq(&open.upper, port))
    }

    fn local_addresses(&self) -> impl Iterator<Item = &Arc<LocalAddress>> {
        self.addresses.iter().map(|open| &open.local)
    }

    /// The address `gid` that `port` has on `device`.
    fn find_address(
        &self,
        port: &Arc<UpperCell>,
        device: &NetDevice,
        gid: Ipv6Addr,
    ) -> Option<&Arc<LocalAddress>> {
        self.local_addresses()
            .find(|local| local.gid == gid && local.belongs_to(port) && local.is_on(device))
    }
}

/// The state of the network layer that all ports share.
#[pin_data]
pub(super) struct Registry {
    pub(super) is_gso_enabled: bool,
    /// The pages that outgoing packets are written to.
    pub(super) pages: Arc<PagePool>,
    /// A copy of the addresses in `state`, which packets read without a lock.
    pub(super) addresses: RcuCell<AddressTable>,
    #[pin]
    pub(super) peers: PeerTable,
    /// Take this lock after the RTNL lock and the lock of the RDMA core's GID table.
    #[pin]
    state: Mutex<State>,
}

impl Registry {
    pub(super) fn new(is_gso_enabled: bool) -> Result<Arc<Self>> {
        let registry = try_pin_init!(Self {
            is_gso_enabled,
            pages: PagePool::new()?,
            addresses: RcuCell::default(),
            peers <- PeerTable::new(),
            state <- new_mutex!(State::default()),
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    pub(super) fn replace_sockets(&self, sockets: Option<UdpPort>) {
        let old = core::mem::replace(&mut self.state.lock().sockets, sockets);
        // Dropping sockets takes the RTNL lock, so `state` must be unlocked by now.
        drop(old);
    }

    /// Lists `port` as the port of `device`, or fails with `EEXIST` if that has one.
    pub(super) fn add_port(&self, port: &Arc<UpperCell>, device: &NetDevice) -> Result {
        let mut state = self.state.lock();
        let occupies_device = |other: &OpenPort| other.udp.is_some() && *other.device == *device;
        if state.ports.iter().any(occupies_device) {
            return Err(EEXIST);
        }
        let port = OpenPort {
            upper: port.clone(),
            device: device.into(),
            was_usable: device.is_usable(),
            udp: Some(state.open_udp(device)?),
        };
        Ok(state.ports.push(port, GFP_KERNEL)?)
    }

    /// Forgets `port` and all its addresses.
    pub(super) fn remove_port(&self, port: &Arc<UpperCell>) {
        let mut state = self.state.lock();
        state.ports.retain(|open| !Arc::ptr_eq(&open.upper, port));
        self.remove_addresses(&mut state, |local| local.belongs_to(port));
    }

    /// Records a new entry of the GID table of `port`, for the address `gid` on `device`.
    pub(super) fn add_gid(
        &self,
        port: &Arc<UpperCell>,
        device: &NetDevice,
        gid: Ipv6Addr,
    ) -> Result {
        let mut state = self.state.lock();
        if let Some(local) = state.find_address(port, device, gid) {
            local.gid_entries.add(1, Relaxed);
            return Ok(());
        }
        // The RDMA core updates GIDs from a workqueue, so the port or the netdev may be gone
        // already. Then the core is about to delete this GID again.
        if state.find_port(port).is_none() || !device.is_registered() {
            return Ok(());
        }
        let address = OpenAddress {
            local: LocalAddress::new(port.clone(), device, gid)?,
            _udp: state.open_udp(device)?,
        };
        self.remove_unused_addresses(&mut state);
        self.insert_address(&mut state, address)
    }

    /// Records that an entry of the GID table of `port`, for `gid` on `device`, was deleted.
    pub(super) fn del_gid(&self, port: &Arc<UpperCell>, device: &NetDevice, gid: Ipv6Addr) {
        let mut state = self.state.lock();
        let Some(local) = state.find_address(port, device, gid) else {
            return;
        };
        if !local.is_in_gid_table() {
            return;
        }
        local.gid_entries.fetch_sub(1, Relaxed);
        // An IPv6 route stays valid after its source address is deleted. A new lookup notices.
        local.flush_routes();
        self.remove_unused_addresses(&mut state);
    }

    /// The netdevs on which `port` joins the multicast `group`: its own, and each one on which it
    /// has an address of the group's family.
    pub(super) fn devices_for_group(
        &self,
        port: &Arc<UpperCell>,
        group: IpAddr,
    ) -> Result<KVec<ARef<NetDevice>>> {
        let state = self.state.lock();
        let own = state.find_port(port).ok_or(ENODEV)?.device.clone();
        let mut devices = KVec::new();
        devices.push(own, GFP_KERNEL)?;
        let stacked = state
            .local_addresses()
            .filter(|local| local.belongs_to(port))
            .filter(|local| local.gid.to_canonical().is_ipv4() == group.is_ipv4())
            .filter_map(|local| local.device());
        for device in stacked {
            if !devices.iter().any(|listed| **listed == *device) {
                devices.push(device, GFP_KERNEL)?;
            }
        }
        Ok(devices)
    }

    /// Adds `address` at its place in the sorted list, and lets packets see it.
    fn insert_address(&self, state: &mut State, address: OpenAddress) -> Result {
        let key = address.local.key();
        let place = state
            .addresses
            .partition_point(|open| open.local.key() < key);
        state.addresses.reserve(1, GFP_KERNEL)?;
        state.addresses.insert_within_capacity(place, address)?;
        if let Err(error) = self.publish_addresses(state) {
            state.addresses.remove(place)?;
            return Err(error);
        }
        Ok(())
    }

    /// Removes the addresses that neither the GID table nor a path needs any more.
    fn remove_unused_addresses(&self, state: &mut State) {
        self.remove_addresses(state, |_| false);
    }

    /// Removes the addresses for which `must_go` is true, and the unused ones along with them.
    fn remove_addresses(&self, state: &mut State, must_go: impl Fn(&LocalAddress) -> bool) {
        for local in state.local_addresses() {
            let is_used = local.is_in_gid_table() || local.has_peers();
            if must_go(local) || !is_used {
                local.kill();
                self.peers.drop_routes(local);
            }
        }
        let before = state.addresses.len();
        state.addresses.retain(|open| open.local.is_alive());
        if state.addresses.len() < before {
            // A removal must not fail. Without memory the old table stays, and packets skip its
            // dead entries.
            let _ = self.publish_addresses(state);
        }
    }

    /// Replaces the table that packets read with a copy of the addresses in `state`.
    fn publish_addresses(&self, state: &State) -> Result {
        let table = AddressTable::new(state.local_addresses())?;
        Ok(self.addresses.set(table, GFP_KERNEL)?)
    }
}

impl Receiver for Registry {
    fn receive(&self, incoming: Result<Incoming, Unsupported>, arrival: Interface) {
        let rcu = rcu::read_lock();
        if let Some(table) = self.addresses.get(&rcu) {
            table.dispatch(incoming, arrival, &rcu);
        }
    }
}

impl DeviceListener for Registry {
    fn device_changed(&self, device: &NetDevice, event: DeviceEvent) {
        let mut state = self.state.lock();
        let interface = device.interface();
        let is_in_namespace =
            |local: &LocalAddress| local.interface.namespace == interface.namespace;
        if event == DeviceEvent::Unregister {
            // `lo` is unregistered only when its whole namespace is being destroyed.
            let namespace_ends = device.is_loopback();
            self.remove_addresses(&mut state, |local| {
                local.is_on(device) || (namespace_ends && is_in_namespace(local))
            });
        }
        for local in state.local_addresses() {
            if is_in_namespace(local) {
                local.device_changed(interface);
            }
        }
        for port in &mut state.ports {
            if *port.device == *device {
                port.device_changed(event);
            }
        }
    }
}

impl NeighbourListener for Registry {
    fn neighbour_changed(&self, neighbour: &Neighbour) {
        let Some(mac) = neighbour.mac else {
            return;
        };
        let rcu = rcu::read_lock();
        let Some(table) = self.addresses.get(&rcu) else {
            return;
        };
        let next_hop = NextHop {
            interface: neighbour.interface,
            neighbour: Some(neighbour.address),
        };
        for local in table.in_namespace(neighbour.interface.namespace) {
            if local.has_peers() {
                local.neighbour_changed(next_hop, mac);
            }
        }
    }
}
