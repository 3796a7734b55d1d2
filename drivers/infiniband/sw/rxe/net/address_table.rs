// SPDX-License-Identifier: GPL-2.0

//! Which port takes which packets.

use super::address::{sort_key, LocalAddress};
use super::count::Count;
use super::rx_batch::RxBatch;
use super::upper::UpperCell;
use core::net::Ipv6Addr;
use kernel::prelude::*;
use kernel::sync::{rcu, Arc};
use rdma::net::{Incoming, Interface, NamespaceId, Unsupported};
use roce::invariant::OrWarn;
use roce::Qpn;

/// A snapshot of the addresses in the order of their keys, read under RCU. Some may be dead.
pub(super) struct AddressTable(KVVec<Arc<LocalAddress>>);

impl AddressTable {
    pub(super) fn new<'a>(sorted: impl Iterator<Item = &'a Arc<LocalAddress>>) -> Result<Self> {
        let mut table = KVVec::new();
        for local in sorted {
            table.push(local.clone(), GFP_KERNEL)?;
        }
        Ok(Self(table))
    }

    /// The entries for `gid`, as it is meant on `interface`.
    pub(super) fn find(
        &self,
        interface: Interface,
        gid: Ipv6Addr,
    ) -> impl Iterator<Item = &Arc<LocalAddress>> {
        let key = sort_key(interface, gid);
        let first = self.0.partition_point(|local| local.key() < key);
        (self.0.iter().skip(first))
            .take_while(move |local| local.key() == key)
            .filter(move |local| local.is_valid_on(interface))
    }

    /// Passes the packets to their ports, in one batch for each change of destination QP.
    pub(super) fn dispatch(
        &self,
        incoming: Result<Incoming, Unsupported>,
        interface: Interface,
        rcu: &rcu::Guard,
    ) {
        let on_link = || (self.ports_on(interface)).filter_map(|port| port.get(rcu));
        let drop_as = |reason, packets| on_link().for_each(|upper| upper.count(reason, packets));
        let batch = match incoming {
            Ok(incoming) => RxBatch::new(incoming, interface),
            Err(Unsupported(count)) => return drop_as(Count::RcvdMalformed, count as u64),
        };
        let destination = batch.destination();
        let is_multicast = destination.to_canonical().is_multicast();
        let mut rest = Some(batch);
        while let Some(mut batch) = rest {
            let qpn;
            (qpn, rest) = batch.split_by_qp();
            if is_multicast && qpn == Some(Qpn::MULTICAST.get()) {
                for upper in on_link() {
                    upper.receive_multicast(batch.clone(), rcu);
                }
            } else if is_multicast {
                drop_as(Count::RcvdMalformed, batch.packets());
            } else {
                let port = self.choose(interface, destination, qpn, rcu);
                match (port.and_then(|port| port.get(rcu)), qpn) {
                    (Some(upper), Some(qpn)) => upper.receive(qpn, batch, rcu),
                    (Some(upper), None) => upper.count(Count::RcvdMalformed, batch.packets()),
                    (None, _) => drop_as(Count::RcvdUnknownGid, batch.packets()),
                }
            }
        }
    }

    /// The port for a unicast packet.
    ///
    /// As in the rest of the stack, a packet may arrive on any interface: one from this host comes
    /// by `lo`. Several ports have the address if they are below one bond or bridge.
    fn choose(
        &self,
        interface: Interface,
        gid: Ipv6Addr,
        qpn: Option<u32>,
        rcu: &rcu::Guard,
    ) -> Option<&UpperCell> {
        let score = |local: &&Arc<LocalAddress>| {
            let upper = local.port.get(rcu).zip(qpn);
            let has_qp = upper.is_some_and(|(upper, qpn)| upper.has_qp(qpn));
            (local.interface == interface, has_qp, local.is_listed())
        };
        let better = |a, b| core::cmp::max_by_key(a, b, score);
        Some(&self.find(interface, gid).reduce(better)?.port)
    }

    /// The address of `port` that a packet for `gid` came to, by `interface`. For a group, any that
    /// the port has on that interface.
    pub(super) fn receiving_address(
        &self,
        port: &Arc<UpperCell>,
        interface: Interface,
        gid: Ipv6Addr,
    ) -> Option<&Arc<LocalAddress>> {
        let own = |local: &&Arc<LocalAddress>| local.belongs_to(port);
        let is_there = |local: &&Arc<LocalAddress>| local.interface == interface;
        let near = self.in_namespace(interface.namespace);
        (self.find(interface, gid).filter(own))
            .max_by_key(|local| (local.is_listed(), is_there(local)))
            .or_else(|| near.iter().filter(own).find(is_there))
    }

    /// The ports that have an address on `interface`.
    fn ports_on(&self, interface: Interface) -> impl Iterator<Item = &Arc<UpperCell>> {
        let near = self.in_namespace(interface.namespace).iter();
        let mut rest = near.filter(move |local| local.interface == interface);
        // Each port is named for its last address.
        core::iter::from_fn(move || loop {
            let port = &rest.next()?.port;
            if !rest.clone().any(|later| later.belongs_to(port)) {
                return Some(port);
            }
        })
    }

    pub(super) fn in_namespace(&self, namespace: NamespaceId) -> &[Arc<LocalAddress>] {
        let start = self.0.partition_point(|l| l.key().0 < namespace);
        let end = self.0.partition_point(|l| l.key().0 <= namespace);
        self.0.get(start..end).or_warn().unwrap_or_default()
    }
}
