// SPDX-License-Identifier: GPL-2.0

//! The hosts while the program runs, and what it does to them: partitions, crashes and bad links.

use super::follower::Source;
use super::observers::Observers;
use super::processes;
use super::services::Forwards;
use crate::cluster::{Request, SOCKET};
use crate::hosts::link::Links;
use crate::hosts::namespace::{self, within};
use crate::hosts::rdma::Devices;
use crate::hosts::{netem, Host, Impairments, Network, Nic, SWITCH};
use anyhow::{ensure, Context, Result};
use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::slice;
use std::time::Duration;

/// A request is sent as soon as its program has connected, unless that has been stopped.
const SENDS_WITHIN: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: u64 = 64 << 10;

/// The direction from one host to another.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    from: Host,
    to: Host,
}

pub struct Cluster {
    listener: UnixListener,
    network: Network,
    pub observers: Observers,
    forwards: Forwards,
    /// Partitions and bad links belong to the network, so they outlast a host's restart.
    cut_routes: HashSet<Route>,
    bad_links: HashMap<Nic, Impairments>,
}

impl Cluster {
    pub fn new(network: Network, observers: Observers, forwards: Forwards) -> Result<Self> {
        let listener = UnixListener::bind(SOCKET)?;
        fs::set_permissions(SOCKET, PermissionsExt::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        let mut cluster = Self {
            listener,
            network,
            observers,
            forwards,
            cut_routes: HashSet::new(),
            bad_links: HashMap::new(),
        };
        cluster.attend_to(&cluster.network.hosts.clone())?;
        Ok(cluster)
    }

    /// Does what init owes to hosts that have just been started.
    fn attend_to(&mut self, hosts: &[Host]) -> Result<()> {
        self.observers.add_hosts(hosts, self.network.rails)?;
        for host in hosts {
            self.forwards.add_host(host)?;
        }
        Ok(())
    }

    fn answer(&mut self, mut asker: &UnixStream) -> Result<()> {
        asker.set_read_timeout(Some(SENDS_WITHIN))?;
        let mut request = Vec::new();
        asker.take(LONGEST_REQUEST).read_to_end(&mut request)?;
        let request = postcard::from_bytes(&request).context("the request is too long");
        if let Err(error) = request.and_then(|request| self.carry_out(request)) {
            write!(asker, "{error:#}")?;
        }
        Ok(())
    }

    fn carry_out(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Partition(groups) => self.partition(&groups),
            Request::Heal => self.heal(),
            Request::Crash(name) => self.crash(&self.host(&name)?),
            Request::Restart(name) => self.restart(&self.host(&name)?),
            Request::Impair(name, impairments) => {
                for nic in Nic::select(&name, &self.network.nics())? {
                    self.bad_links.insert(nic.clone(), impairments);
                    self.impair(nic, &impairments)?;
                }
                Ok(())
            }
        }
    }

    fn host(&self, name: &str) -> Result<Host> {
        Host::find(name, &self.network.hosts).cloned()
    }

    fn partition(&mut self, groups: &[Vec<String>]) -> Result<()> {
        let mut group_of = HashMap::new();
        for (group, names) in groups.iter().enumerate() {
            for name in names {
                let host = self.host(name)?;
                let earlier = group_of.insert(host, group);
                ensure!(
                    earlier.is_none_or(|earlier| earlier == group),
                    "host {name} is in two groups"
                );
            }
        }
        if groups.len() == 1 {
            for host in &self.network.hosts {
                group_of.entry(host.clone()).or_insert(1);
            }
        }
        let has_two_sides = group_of.values().collect::<HashSet<_>>().len() > 1;
        ensure!(has_two_sides, "that leaves no host on the other side; put a space between the groups, as in `partition a b`");
        for (from, from_group) in &group_of {
            for (to, to_group) in &group_of {
                let route = Route {
                    from: from.clone(),
                    to: to.clone(),
                };
                if from_group != to_group && !self.cut_routes.contains(&route) {
                    self.cut(&route)?;
                    self.cut_routes.insert(route);
                }
            }
        }
        Ok(())
    }

    fn cut(&self, route: &Route) -> Result<()> {
        if !is_up(&route.from) || !is_up(&route.to) {
            return Ok(());
        }
        within(SWITCH, || {
            let links = Links::open()?;
            for rail in 0..self.network.rails {
                let port = links.index_of(&route.to.nic(rail).port())?;
                netem::cut_off(port, &route.from.nic(rail).port())?;
            }
            Ok(())
        })
    }

    fn heal(&mut self) -> Result<()> {
        let hosts: HashSet<Host> = self.cut_routes.drain().map(|route| route.to).collect();
        within(SWITCH, || {
            let links = Links::open()?;
            for host in hosts.iter().filter(|host| is_up(host)) {
                for nic in host.nics(self.network.rails) {
                    netem::reconnect(links.index_of(&nic.port())?)?;
                }
            }
            Ok(())
        })
    }

    /// The switch impairs what the NIC receives, and the NIC itself what it sends.
    fn impair(&self, nic: &Nic, impairments: &Impairments) -> Result<()> {
        if !is_up(&nic.host) {
            return Ok(());
        }
        let apply = |host: &str, netdev: String, impairments: Impairments| {
            within(host, || {
                impairments.apply_to_all(Links::open()?.index_of(&netdev)?, self.network.mtu)
            })
        };
        apply(
            SWITCH,
            nic.port(),
            self.network.impairments().and(impairments),
        )?;
        apply(&nic.host.name, nic.netdev(), *impairments)
    }

    fn crash(&mut self, host: &Host) -> Result<()> {
        if !is_up(host) {
            return Ok(());
        }
        // The cables go first, since a process that dies says goodbye to its peers.
        let links = within(SWITCH, Links::open)?;
        let ports = Vec::from_iter(host.nics(self.network.rails).map(|nic| nic.port()));
        for port in &ports {
            // The program may have deleted a netdev itself.
            let _ = links.take_down(port);
        }
        processes::kill_on(&host.name);
        self.forwards.remove_host(host);
        let devices = within(&host.name, Devices::open)?;
        for device in devices.list()? {
            // One whose netdev has gone may be going by itself.
            let _ = devices.delete(&device);
        }
        // Only now, since a process may wait for a disk that goes with the device.
        processes::await_end_on(&host.name)?;
        for port in &ports {
            let _ = links.delete(port);
        }
        namespace::remove(&host.name)
    }

    fn restart(&mut self, host: &Host) -> Result<()> {
        self.crash(host)?;
        self.network.add_host(host)?;
        for route in &self.cut_routes {
            if route.from == *host || route.to == *host {
                self.cut(route)?;
            }
        }
        self.network.start(slice::from_ref(host))?;
        for (nic, impairments) in &self.bad_links {
            if nic.host == *host {
                self.impair(nic, impairments)?;
            }
        }
        self.attend_to(slice::from_ref(host))
    }
}

fn is_up(host: &Host) -> bool {
    namespace::exists(&host.name)
}

impl Source for Cluster {
    fn files(&self) -> Vec<BorrowedFd<'_>> {
        self.forwards
            .files()
            .chain([self.listener.as_fd()])
            .collect()
    }

    fn catch_up(&mut self) -> Result<()> {
        self.forwards.accept();
        while let Ok((asker, _)) = self.listener.accept() {
            // A program that has crashed its own host takes no answer.
            let _ = self.answer(&asker);
        }
        Ok(())
    }
}
