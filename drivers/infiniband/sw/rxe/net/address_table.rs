// SPDX-License-Identifier: GPL-2.0

//! Finds the port that a received packet belongs to.

use super::address::{AddressKey, LocalAddress};
use super::count::Count;
use super::rx_batch::RxBatch;
use super::upper::UpperCell;
use core::net::Ipv6Addr;
use kernel::prelude::*;
use kernel::sync::{rcu, Arc};
use rdma::net::{Incoming, Interface, NamespaceId, Unsupported};
use roce::invariant::OrWarn;
use roce::Qpn;

/// A snapshot of the addresses of all ports, sorted by [`AddressKey`] and read under RCU.
///
/// It may still hold addresses that have been removed since it was made.
pub(super) struct AddressTable(KVVec<Arc<LocalAddress>>);

/// How well a port suits a packet whose address several ports have. Earlier fields weigh more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Suitability {
    is_on_arrival_interface: bool,
    has_destination_qp: bool,
    is_in_gid_table: bool,
}

impl AddressTable {
    pub(super) fn new<'a>(sorted: impl Iterator<Item = &'a Arc<LocalAddress>>) -> Result<Self> {
        let mut table = KVVec::new();
        for local in sorted {
            table.push(local.clone(), GFP_KERNEL)?;
        }
        Ok(Self(table))
    }

    /// The addresses that a packet for `gid` may be meant for, if it arrives on `interface`.
    pub(super) fn find(
        &self,
        interface: Interface,
        gid: Ipv6Addr,
    ) -> impl Iterator<Item = &Arc<LocalAddress>> {
        let key = AddressKey::new(interface.namespace, gid);
        let first = self.0.partition_point(|local| local.key() < key);
        self.0
            .iter()
            .skip(first)
            .take_while(move |local| local.key() == key)
            .filter(move |local| local.is_valid_on(interface))
    }

    /// All addresses in `namespace`.
    pub(super) fn in_namespace(&self, namespace: NamespaceId) -> &[Arc<LocalAddress>] {
        let all = self.0.as_slice();
        let start = all.partition_point(|local| local.interface.namespace < namespace);
        let end = all.partition_point(|local| local.interface.namespace <= namespace);
        all.get(start..end).or_warn().unwrap_or_default()
    }

    /// Passes packets that arrived on `interface` to their ports, in batches for one QP each.
    pub(super) fn dispatch(
        &self,
        incoming: Result<Incoming, Unsupported>,
        interface: Interface,
        rcu: &rcu::Guard,
    ) {
        let all = match incoming {
            Ok(incoming) => RxBatch::new(incoming, interface),
            Err(Unsupported(packets)) => {
                self.count_on_link(interface, Count::RcvdMalformed, packets as u64, rcu);
                return;
            }
        };
        let destination = all.destination();
        let is_multicast = destination.to_canonical().is_multicast();
        let mut rest = Some(all);
        while let Some(mut batch) = rest {
            let qpn = batch.first_qpn();
            rest = batch.split_off_other_qps(qpn);
            if is_multicast {
                self.deliver_multicast(batch, qpn, rcu);
            } else {
                self.deliver_unicast(batch, destination, qpn, rcu);
            }
        }
    }

    /// Gives `batch` to the port that has `destination`. `qpn` is `None` for a truncated BTH.
    #[inline]
    fn deliver_unicast(
        &self,
        batch: RxBatch,
        destination: Ipv6Addr,
        qpn: Option<u32>,
        rcu: &rcu::Guard,
    ) {
        let interface = batch.interface();
        let port = self.choose_port(interface, destination, qpn, rcu);
        let Some(upper) = port.and_then(|port| port.get(rcu)) else {
            self.count_on_link(interface, Count::RcvdUnknownGid, batch.packets(), rcu);
            return;
        };
        match qpn {
            Some(qpn) => upper.receive(qpn, batch, rcu),
            None => upper.count(Count::RcvdMalformed, batch.packets()),
        }
    }

    /// Gives `batch` to each port on its link, provided that it is for the multicast QP number.
    fn deliver_multicast(&self, batch: RxBatch, qpn: Option<u32>, rcu: &rcu::Guard) {
        let interface = batch.interface();
        if qpn != Some(Qpn::MULTICAST.get()) {
            self.count_on_link(interface, Count::RcvdMalformed, batch.packets(), rcu);
            return;
        }
        for port in self.ports_on(interface) {
            if let Some(upper) = port.get(rcu) {
                upper.receive_multicast(batch.clone(), rcu);
            }
        }
    }

    /// Counts dropped packets that belong to no single port, at each port on `interface`.
    fn count_on_link(&self, interface: Interface, reason: Count, packets: u64, rcu: &rcu::Guard) {
        for port in self.ports_on(interface) {
            if let Some(upper) = port.get(rcu) {
                upper.count(reason, packets);
            }
        }
    }

    /// The port that takes a unicast packet for `gid` and QP `qpn`, which arrived on `interface`.
    ///
    /// As in the rest of the stack, a packet may arrive on any interface: one from this host comes
    /// by `lo`. Several ports have the same address if they are below one bond or bridge.
    fn choose_port(
        &self,
        interface: Interface,
        gid: Ipv6Addr,
        qpn: Option<u32>,
        rcu: &rcu::Guard,
    ) -> Option<&UpperCell> {
        let suitability = |local: &LocalAddress| Suitability {
            is_on_arrival_interface: local.interface == interface,
            has_destination_qp: match (local.port.get(rcu), qpn) {
                (Some(upper), Some(qpn)) => upper.has_qp(qpn),
                _ => false,
            },
            is_in_gid_table: local.is_in_gid_table(),
        };
        // There is usually one candidate, and then no QP has to be looked up.
        let mut candidates = self.find(interface, gid);
        let mut best = candidates.next()?;
        for candidate in candidates {
            if suitability(candidate) >= suitability(best) {
                best = candidate;
            }
        }
        Some(&best.port)
    }

    /// The address of `port` that received a packet for `gid` on `interface`.
    ///
    /// If `gid` is a multicast group, this is any address that the port has on that interface.
    pub(super) fn receiving_address(
        &self,
        port: &Arc<UpperCell>,
        interface: Interface,
        gid: Ipv6Addr,
    ) -> Option<&Arc<LocalAddress>> {
        // Prefer an address that is in the GID table, and then one on the arrival interface.
        let unicast = self
            .find(interface, gid)
            .filter(|local| local.belongs_to(port))
            .max_by_key(|local| (local.is_in_gid_table(), local.interface == interface));
        unicast.or_else(|| {
            self.in_namespace(interface.namespace)
                .iter()
                .find(|local| local.belongs_to(port) && local.interface == interface)
        })
    }

    /// Each port that has an address on `interface`, once.
    fn ports_on(&self, interface: Interface) -> impl Iterator<Item = &Arc<UpperCell>> {
        let mut addresses = self
            .in_namespace(interface.namespace)
            .iter()
            .filter(move |local| local.interface == interface);
        // A port may have several addresses there. Yield it at the last of them.
        core::iter::from_fn(move || loop {
            let port = &addresses.next()?.port;
            let comes_again = addresses.clone().any(|later| later.belongs_to(port));
            if !comes_again {
                return Some(port);
            }
        })
    }
}
