// SPDX-License-Identifier: GPL-2.0

//! Makes the hosts, their NICs and the switch between them.

use super::link::{Links, VethEnd};
use super::namespace::{self, within, Isolation};
use super::{ethtool, rdma, Host, Impairments, Nic, LO, SWITCH};
use anyhow::{bail, Context, Result};
use std::fs::{self, File};
use std::net::IpAddr;

pub enum Wiring {
    /// One veth between two hosts.
    Direct,
    Switch(Impairments),
}

/// What the hosts' netdevs leave undone.
#[derive(Clone, Copy)]
pub enum Offloads {
    All,
    /// No segmentation offload: the switch sees single packets.
    Checksums,
    /// Packets are as they would be on a wire.
    None,
}

pub struct Network {
    pub hosts: Vec<Host>,
    /// How many NICs each host has.
    pub rails: u8,
    pub wiring: Wiring,
    pub mtu: u16,
    pub offloads: Offloads,
    pub link_type: String,
    pub isolation: Isolation,
}

/// The name of a rail's bridge, on the switch.
pub fn bridge_of(rail: u8) -> String {
    format!("bridge{rail}")
}

impl Network {
    pub fn nics(&self) -> Vec<Nic> {
        Nic::all(&self.hosts, self.rails)
    }

    /// What each packet suffers on its way through the switch.
    pub fn impairments(&self) -> Impairments {
        match self.wiring {
            Wiring::Direct => Impairments::default(),
            Wiring::Switch(impairments) => impairments,
        }
    }

    /// Returns when the devices are active and the network carries packets.
    pub fn build(&self) -> Result<()> {
        for host in &self.hosts {
            add_empty(&host.name, self.isolation)?;
        }
        match self.wiring {
            Wiring::Direct => self.join_directly()?,
            Wiring::Switch(_) => self.add_switch().context("cannot make the switch")?,
        }
        self.start(&self.hosts)
    }

    /// Makes a host that has been removed anew. It sends nothing until it is [started](Self::start).
    pub fn add_host(&self, host: &Host) -> Result<()> {
        add_empty(&host.name, self.isolation)?;
        within(SWITCH, || self.plug_in(host))
    }

    /// Gives `hosts` their addresses and devices, and returns when those carry packets.
    pub fn start(&self, hosts: &[Host]) -> Result<()> {
        for host in hosts {
            within(&host.name, || self.configure(host))
                .with_context(|| format!("cannot set up host {}", host.name))?;
        }
        for host in hosts {
            within(&host.name, || {
                host.nics(self.rails)
                    .try_for_each(|nic| self.add_device(&nic))
            })
            .with_context(|| format!("cannot give host {} its device", host.name))?;
        }
        if let Wiring::Switch(_) = self.wiring {
            within(SWITCH, || {
                let links = Links::open()?;
                for nic in Nic::all(hosts, self.rails) {
                    links.wait_until_up(&nic.port())?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn end_of<'a>(&self, nic: &Nic, netns: &'a File) -> VethEnd<'a> {
        VethEnd {
            name: nic.netdev(),
            mac: Some(nic.mac()),
            mtu: self.mtu,
            netns,
        }
    }

    fn join_directly(&self) -> Result<()> {
        let [a, b] = &self.hosts[..] else {
            bail!("one veth joins exactly two hosts");
        };
        Links::open()?.add_veth(
            self.end_of(&a.nic(0), &namespace::open_network(&a.name)?),
            self.end_of(&b.nic(0), &namespace::open_network(&b.name)?),
        )
    }

    fn add_switch(&self) -> Result<()> {
        add_empty(SWITCH, Isolation::Network)?;
        within(SWITCH, || {
            let links = Links::open()?;
            for rail in 0..self.rails {
                links.add_bridge(&bridge_of(rail))?;
            }
            for host in &self.hosts {
                self.plug_in(host)?;
            }
            Ok(())
        })
    }

    /// Joins a host to the bridges. This thread must be on the switch.
    fn plug_in(&self, host: &Host) -> Result<()> {
        let links = Links::open()?;
        let here = namespace::open_network(SWITCH)?;
        let there = namespace::open_network(&host.name)?;
        for nic in host.nics(self.rails) {
            let port = VethEnd {
                name: nic.port(),
                mac: None,
                mtu: self.mtu,
                netns: &here,
            };
            links.add_veth(port, self.end_of(&nic, &there))?;
            let bridge = links.index_of(&bridge_of(nic.rail))?;
            let port = links.bring_up(&nic.port(), Some(bridge))?;
            if self.impairments().any() {
                self.impairments().apply_to_all(port, self.mtu)?;
            }
        }
        Ok(())
    }

    fn configure(&self, host: &Host) -> Result<()> {
        let links = Links::open()?;
        if let Wiring::Switch(impairments) = &self.wiring {
            fs::write("/proc/sys/net/ipv6/conf/all/keep_addr_on_down", "1")?;
            // What a host sends to itself never reaches the switch.
            if impairments.any() {
                impairments.apply_to_roce(links.index_of(LO)?)?;
            }
        }
        let off: &[&str] = match self.offloads {
            Offloads::All => &[],
            Offloads::Checksums => &ethtool::SEGMENTATION,
            Offloads::None => &[&ethtool::SEGMENTATION[..], &[ethtool::CHECKSUM]].concat(),
        };
        for nic in host.nics(self.rails) {
            if !off.is_empty() {
                ethtool::turn_off(&nic.netdev(), off)?;
            }
            let netdev = links.bring_up(&nic.netdev(), None)?;
            links.add_address(netdev, nic.ipv4().into(), 24)?;
            links.add_address(netdev, nic.ipv6().into(), 64)?;
        }
        Ok(())
    }

    /// The addresses come first, so that the device has their GIDs from the start, in one order.
    fn add_device(&self, nic: &Nic) -> Result<()> {
        let links = Links::open()?;
        links.wait_until_up(&nic.netdev())?;
        // The RDMA core gives a neighbour one second to answer, so a lost ARP packet would fail
        // a connection. The entries age as any others do.
        let netdev = links.index_of(&nic.netdev())?;
        for host in self.hosts.iter().filter(|host| **host != nic.host) {
            let other = host.nic(nic.rail);
            let addresses: [IpAddr; 3] = [
                other.ipv4().into(),
                other.ipv6().into(),
                other.link_local().into(),
            ];
            for address in addresses {
                links.add_neighbour(netdev, address, other.mac())?;
            }
        }
        let name = nic.device(&self.link_type);
        rdma::Devices::open()?.add(&name, &self.link_type, &nic.netdev())
    }
}

/// Makes a host with only `lo`, whose IPv6 addresses will be usable at once.
pub fn add_empty(name: &str, isolation: Isolation) -> Result<()> {
    namespace::create(name, isolation, || {
        for netdevs in ["all", "default"] {
            fs::write(format!("/proc/sys/net/ipv6/conf/{netdevs}/accept_dad"), "0")?;
        }
        Links::open()?.bring_up(LO, None)?;
        Ok(())
    })
    .with_context(|| format!("cannot make host {name}"))
}
