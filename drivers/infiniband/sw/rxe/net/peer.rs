// SPDX-License-Identifier: GPL-2.0

//! The way to a remote address: its route and its next hop.

use super::address::LocalAddress;
use super::count::{Count, Counters};
use super::error::PathError;
use super::next_hop::{Affected, NextHop, StalledQp};
use super::solicit::{Question, Questions, ANSWER_MS};
use core::net::IpAddr;
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Relaxed};
use kernel::sync::{new_spinlock_irq, rcu, Arc, SpinLockIrq};
use rdma::net::{coarse_millis, Addresses, Flow, Neighbour, NetDevice, Route, RouteCache};
use rdma::sync::AccessOnce;
use roce::invariant::Exact;
use roce::wire::UDP_PORT;

/// For this many milliseconds after a QP makes progress, its next hop counts as reachable.
const TRUST_MS: u64 = 20;
/// While packets go to a next hop and no QP makes progress, it is checked at this interval.
const CHECK_MS: u64 = 1000;

/// The part of a [`Peer`] that is under its lock.
///
/// For as long as it exists, `local` counts the peer and its next hop.
struct State {
    local: Arc<LocalAddress>,
    /// The routing table has had a route to the destination through the source's netdev.
    had_route_by_source: bool,
    /// It is `None` before the first route, or if there was no memory to record it.
    next_hop: Option<NextHop>,
    questions: Questions,
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(next_hop) = self.next_hop {
            self.local.next_hops.lock().remove_peer(next_hop);
        }
        self.local.peers.fetch_sub(1, Relaxed);
    }
}

/// The route and the next hop that all paths with the same addresses and traffic class share.
#[pin_data]
pub(super) struct Peer {
    pub(super) local: Arc<LocalAddress>,
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    pub(super) traffic_class: u8,
    /// This host's firewall dropped the last packet.
    is_filtered: Atomic<bool>,
    /// When a QP last made progress, in milliseconds.
    confirmed_at: Atomic<u64>,
    /// When the next hop was last asked for its MAC address, in milliseconds.
    solicited_at: Atomic<u64>,
    #[pin]
    pub(super) route: RouteCache,
    /// Take this lock before that of [`LocalAddress::next_hops`].
    #[pin]
    state: SpinLockIrq<State>,
}

impl Peer {
    /// A peer without a route, which its first packet looks up. So this works in any context.
    pub(super) fn new(
        local: &Arc<LocalAddress>,
        destination: IpAddr,
        traffic_class: u8,
    ) -> Result<Arc<Self>> {
        local.peers.add(1, Relaxed);
        let state = State {
            local: local.clone(),
            had_route_by_source: false,
            next_hop: None,
            questions: Questions::default(),
        };
        let peer = pin_init!(Self {
            local: local.clone(),
            source: local.gid.to_canonical(),
            destination,
            traffic_class,
            is_filtered: Atomic::new(false),
            confirmed_at: Atomic::new(0),
            // The RDMA core has just resolved the address.
            solicited_at: Atomic::new(coarse_millis()),
            route <- RouteCache::new(),
            state <- new_spinlock_irq!(state),
        });
        Arc::pin_init(peer, GFP_ATOMIC)
    }

    /// A number that no other existing peer has: its address in memory.
    pub(super) fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    #[inline]
    pub(super) fn addresses(&self) -> Result<Addresses, PathError> {
        Addresses::new(self.source, self.destination).ok_or(PathError::MixedFamilies)
    }

    /// The route to the destination, from the cache if possible. Fails if its netdev is down.
    #[inline]
    pub(super) fn route<'a>(
        &self,
        rcu: &'a rcu::Guard,
        counters: &dyn Counters,
    ) -> Result<Route<'a>, PathError> {
        let generation = self.local.route_generation.load(Acquire);
        let route = match self.route.get(generation, rcu) {
            Some(cached) => cached,
            None => self.look_up_route(generation, rcu, counters)?,
        };
        if !route.is_usable() {
            return Err(PathError::LinkDown(route.device_name()));
        }
        Ok(route)
    }

    /// Looks the route up in the routing table, and caches it for `generation`.
    #[cold]
    fn look_up_route<'a>(
        &self,
        generation: u32,
        rcu: &'a rcu::Guard,
        counters: &dyn Counters,
    ) -> Result<Route<'a>, PathError> {
        let addresses = self.addresses()?;
        let device = self.local.device().ok_or(PathError::NetdevGone)?;
        if !device.host_owns(self.source) {
            return Err(root_cause(&device, PathError::SourceGone(self.source)));
        }

        // Like the RDMA core, ask for a route through the netdev of the source GID. But if there
        // was such a route and now there is none, it has moved: accept one through any netdev.
        let mut flow = Flow {
            device: &device,
            bound: true,
            addresses,
            traffic_class: self.traffic_class,
            destination_port: UDP_PORT,
        };
        let has_route_by_source = self.destination.is_multicast() || !flow.is_guessed();
        if !has_route_by_source && self.state.lock().had_route_by_source {
            flow.bound = false;
        }
        counters.count(Count::RouteLookups, 1);
        let Ok(route) = self.route.refresh(&flow, generation, rcu) else {
            return Err(root_cause(&device, PathError::NoRoute(self.destination)));
        };
        // If the address was removed meanwhile, its routes were dropped before this one was cached.
        if !self.local.is_alive() {
            self.route.clear();
            return Err(PathError::NetdevGone);
        }

        if has_route_by_source {
            self.state.lock().had_route_by_source = true;
        }
        self.update_next_hop(route, counters);
        Ok(route)
    }

    /// Records the next hop of a new `route`. If it has changed, this peer's stalled QPs resend.
    fn update_next_hop(&self, route: Route<'_>, counters: &dyn Counters) {
        let new = NextHop {
            interface: route.interface(),
            neighbour: route.next_hop(self.destination),
        };
        let mac = self.neighbour(route).and_then(|neighbour| neighbour.mac);

        let mut state = self.state.lock();
        let old = state.next_hop;
        let mut next_hops = self.local.next_hops.lock();
        // Add before removing, so that a next hop which stays the same keeps its known MAC address.
        state.next_hop = match next_hops.add_peer(new, mac) {
            Ok(()) => Some(new),
            Err(_) => None,
        };
        if let Some(old) = old {
            next_hops.remove_peer(old);
        }
        drop(next_hops);
        if state.next_hop == old {
            return;
        }
        state.questions.on_new_next_hop();
        drop(state);

        if old.is_some() {
            counters.count(Count::NextHopChanges, 1);
        }
        self.local.wake_stalled(Affected::OfPeer {
            next_hop: old,
            peer_id: self.id(),
        });
    }

    /// The entry in the stack's neighbour table for the next hop of `route`.
    pub(super) fn neighbour(&self, route: Route<'_>) -> Option<Neighbour> {
        Neighbour::find(route, route.next_hop(self.destination)?)
    }

    /// Records that a QP has made progress, which proves that the next hop is reachable.
    #[inline]
    pub(super) fn confirm(&self) {
        let now = coarse_millis();
        // Many QPs share this cache line, so write to it only once in each tick.
        if self.confirmed_at.read_once() != now {
            self.confirmed_at.write_once(now);
        }
    }

    /// The milliseconds since a QP last made progress.
    #[inline]
    fn quiet_for(&self, now: u64) -> u64 {
        // Another CPU may have stored a time after `now`.
        now.saturating_sub(self.confirmed_at.read_once())
    }

    /// Whether a QP has made progress so recently that the next hop counts as reachable.
    #[inline]
    pub(super) fn is_confirmed(&self, now: u64) -> bool {
        self.quiet_for(now) < TRUST_MS
    }

    /// Checks the next hop of `route` now and then, while no QP makes progress through it.
    ///
    /// Datagrams get no acknowledgements, so nothing else would notice a change of its MAC address.
    #[inline]
    pub(super) fn check_if_quiet(&self, route: Route<'_>, now: u64, counters: &dyn Counters) {
        if self.quiet_for(now) >= CHECK_MS && self.try_claim_question(now, CHECK_MS) {
            self.check_next_hop(route, counters);
        }
    }

    /// Does one round of the routine check that the next hop still has its known MAC address.
    #[cold]
    fn check_next_hop(&self, route: Route<'_>, counters: &dyn Counters) {
        let Some(addresses) = self.addresses_to_next_hop(route) else {
            return;
        };
        let Some(neighbour) = self.neighbour(route) else {
            return;
        };
        if neighbour.is_static {
            return;
        }
        let now = coarse_millis();
        let question = self.state.lock().questions.next_check(neighbour, now);
        match question {
            Some(Question::Direct(mac)) => {
                // Backdate the question, so that the next round comes as soon as its answer is due.
                let backdated = now.minus(CHECK_MS - ANSWER_MS);
                self.solicited_at.write_once(backdated);
                Neighbour::solicit(route, addresses, Some(mac));
            }
            Some(Question::WholeLink) => ask_whole_link(route, addresses, counters),
            None => {}
        }
    }

    /// Asks the whole link for the next hop, unless some QP is getting through to it.
    pub(super) fn search_for_next_hop(&self) {
        let now = coarse_millis();
        if self.is_confirmed(now) || !self.try_claim_question(now, ANSWER_MS) {
            return;
        }
        let counters = &*self.local.port;
        let rcu = rcu::read_lock();
        let Ok(route) = self.route(&rcu, counters) else {
            return;
        };
        let Some(addresses) = self.addresses_to_next_hop(route) else {
            return;
        };
        let neighbour = self.neighbour(route);
        let now = coarse_millis();
        self.state.lock().questions.on_asking_link(neighbour, now);
        ask_whole_link(route, addresses, counters);
    }

    /// Claims the right to ask for the next hop. Fails if the last question is less than
    /// `interval_ms` old, or if another CPU has just claimed it.
    #[inline]
    fn try_claim_question(&self, now: u64, interval_ms: u64) -> bool {
        let last = self.solicited_at.read_once();
        if now.saturating_sub(last) < interval_ms {
            return false;
        }
        self.solicited_at.cmpxchg(last, now, Relaxed).is_ok()
    }

    /// The source address and that of the next hop, if `route` has one of the same family.
    fn addresses_to_next_hop(&self, route: Route<'_>) -> Option<Addresses> {
        Addresses::new(self.source, route.next_hop(self.destination)?)
    }

    /// Records whether this host's firewall dropped the packet that was sent last.
    #[inline]
    pub(super) fn set_filtered(&self, is_filtered: bool) {
        // Many QPs share this cache line, so write to it only for a change.
        if self.is_filtered.read_once() != is_filtered {
            self.is_filtered.write_once(is_filtered);
        }
    }

    /// Fails with what keeps packets from the destination, as far as this host can tell.
    pub(super) fn diagnose(&self) -> Result<(), PathError> {
        let rcu = rcu::read_lock();
        let route = self.route(&rcu, &*self.local.port)?;
        if self.is_filtered.read_once() {
            return Err(PathError::Filtered);
        }
        let Some(address) = route.next_hop(self.destination) else {
            return Ok(());
        };
        let now = coarse_millis();
        let is_silent = match self.neighbour(route) {
            Some(neighbour) => self.state.lock().questions.is_silent(neighbour, now),
            None => true,
        };
        if is_silent {
            let netdev = route.device_name();
            return Err(PathError::NextHopSilent { address, netdev });
        }
        Ok(())
    }

    /// Lists QP `qpn` as stalled, so that it is told of the next change on the way to this peer.
    pub(super) fn add_stalled(&self, qpn: u32) {
        let state = self.state.lock();
        let qp = self.stalled_qp(&state, qpn);
        self.local.next_hops.lock().add_stalled(qp);
    }

    /// Takes QP `qpn` off the list of stalled QPs.
    pub(super) fn remove_stalled(&self, qpn: u32) {
        let state = self.state.lock();
        let qp = self.stalled_qp(&state, qpn);
        self.local.next_hops.lock().remove_stalled(qp);
    }

    /// The key under which this peer's QP `qpn` is listed while it is stalled.
    fn stalled_qp(&self, state: &State, qpn: u32) -> StalledQp {
        StalledQp {
            next_hop: state.next_hop,
            peer_id: self.id(),
            qpn,
        }
    }
}

/// Returns `error`, unless `device` is down. That takes addresses and routes away, and so is the
/// cause to report.
fn root_cause(device: &NetDevice, error: PathError) -> PathError {
    if device.is_usable() {
        error
    } else {
        PathError::LinkDown(device.name())
    }
}

/// Asks everybody on the link of `route` who has the destination of `addresses`.
#[cold]
fn ask_whole_link(route: Route<'_>, addresses: Addresses, counters: &dyn Counters) {
    counters.count(Count::Solicits, 1);
    Neighbour::solicit(route, addresses, None);
}
