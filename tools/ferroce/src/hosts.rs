// SPDX-License-Identifier: GPL-2.0

//! The hosts and their network, for both kinds of guest.

mod ethtool;
pub mod generic;
pub mod link;
pub mod listener;
pub mod namespace;
mod netem;
pub mod netlink;
pub mod rdma;

use anyhow::{bail, Context, Result};
use link::Links;
use namespace::{within, Isolation};
pub use netem::Impairments;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Each host knows all the others, so the work of making them grows with the square.
pub const MAX_HOSTS: u8 = 64;
/// The host that has the bridge.
pub const SWITCH: &str = "switch";
pub const BRIDGE: &str = "bridge0";
/// The netdev by which a host sends to itself.
pub const LO: &str = "lo";
/// RoCEv2's UDP port.
pub const ROCE_PORT: u16 = 4791;

#[derive(Clone)]
pub struct Host {
    pub name: String,
    /// From 1.
    number: u8,
}

impl Host {
    /// The hosts a to z, aa, ab and so on.
    pub fn first(count: u8) -> Vec<Self> {
        let letter = |index: u8| char::from(b'a' + index);
        let name = |index: u8| match index / 26 {
            0 => letter(index).into(),
            round => format!("{}{}", letter(round - 1), letter(index % 26)),
        };
        Self::named((0..count).map(name))
    }

    pub fn named(names: impl IntoIterator<Item = String>) -> Vec<Self> {
        let numbered = names.into_iter().zip(1..);
        numbered
            .map(|(name, number)| Self { name, number })
            .collect()
    }

    /// The name of the host that has this name or address.
    pub fn name_of(text: &str) -> String {
        if let Ok(address) = text.parse::<IpAddr>() {
            for host in Self::first(MAX_HOSTS) {
                if address == host.ipv4() || address == host.ipv6() {
                    return host.name;
                }
            }
        }
        text.into()
    }

    pub fn netdev(&self) -> String {
        format!("veth_{}", self.name)
    }

    /// The other end of the netdev, on the switch.
    fn port(&self) -> String {
        format!("port_{}", self.netdev())
    }

    pub fn device(&self, link_type: &str) -> String {
        format!("{link_type}_{}", self.name)
    }

    fn mac(&self) -> [u8; 6] {
        [2, 0, 10, 0, 0, self.number]
    }

    pub fn ipv4(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, self.number)
    }

    /// Ends in the same digits as the IPv4 address: host 10 is `fd00::10`.
    pub fn ipv6(&self) -> Ipv6Addr {
        let digits = u16::from(self.number / 10 * 16 + self.number % 10);
        Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, digits)
    }

    /// The address that the kernel derives from the MAC, which is GID 0.
    fn link_local(&self) -> Ipv6Addr {
        let [a, b, c, d, e, f] = self.mac();
        let interface = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
        Ipv6Addr::from_bits((0xfe80 << 112) | u128::from(interface))
    }
}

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

pub struct Network<'a> {
    pub hosts: &'a [Host],
    pub wiring: Wiring,
    pub mtu: u16,
    pub offloads: Offloads,
    pub link_type: &'a str,
    pub isolation: Isolation,
}

impl Network<'_> {
    /// Returns when the devices are active and the network carries packets.
    pub fn build(&self) -> Result<()> {
        for host in self.hosts {
            add_empty(&host.name, self.isolation)?;
        }
        match &self.wiring {
            Wiring::Direct => self.join_directly()?,
            Wiring::Switch(impairments) => self.add_switch(impairments)?,
        }
        for host in self.hosts {
            within(&host.name, || self.configure(host))
                .with_context(|| format!("cannot set up host {}", host.name))?;
        }
        for host in self.hosts {
            within(&host.name, || self.add_device(host))
                .with_context(|| format!("cannot give host {} its device", host.name))?;
        }
        if let Wiring::Switch(_) = self.wiring {
            within(SWITCH, || {
                let links = Links::open()?;
                for host in self.hosts {
                    links.wait_until_up(&host.port())?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn end_of<'a>(&self, host: &Host, netns: &'a fs::File) -> link::VethEnd<'a> {
        link::VethEnd {
            name: host.netdev(),
            mac: Some(host.mac()),
            mtu: self.mtu,
            netns,
        }
    }

    fn join_directly(&self) -> Result<()> {
        let [a, b] = self.hosts else {
            bail!("one veth joins exactly two hosts");
        };
        Links::open()?.add_veth(
            self.end_of(a, &namespace::open_network(&a.name)?),
            self.end_of(b, &namespace::open_network(&b.name)?),
        )
    }

    fn add_switch(&self, impairments: &Impairments) -> Result<()> {
        add_empty(SWITCH, Isolation::Network)?;
        within(SWITCH, || {
            let links = Links::open()?;
            let here = namespace::open_network(SWITCH)?;
            let bridge = links.add_bridge(BRIDGE)?;
            for host in self.hosts {
                let port = link::VethEnd {
                    name: host.port(),
                    mac: None,
                    mtu: self.mtu,
                    netns: &here,
                };
                let there = namespace::open_network(&host.name)?;
                links.add_veth(port, self.end_of(host, &there))?;
                let port = links.bring_up(&host.port(), Some(bridge))?;
                if impairments.any() {
                    impairments.apply_to_all(port)?;
                }
            }
            Ok(())
        })
        .context("cannot make the switch")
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
        if !off.is_empty() {
            ethtool::turn_off(&host.netdev(), off)?;
        }
        let netdev = links.bring_up(&host.netdev(), None)?;
        links.add_address(netdev, host.ipv4().into(), 24)?;
        links.add_address(netdev, host.ipv6().into(), 64)
    }

    /// The addresses come first, so that the device has their GIDs from the start, in one order.
    fn add_device(&self, host: &Host) -> Result<()> {
        let links = Links::open()?;
        links.wait_until_up(&host.netdev())?;
        // The RDMA core gives a neighbour one second to answer, so a lost ARP packet would fail
        // a connection. The entries age as any others do.
        let netdev = links.index_of(&host.netdev())?;
        for other in self.hosts.iter().filter(|other| other.name != host.name) {
            let addresses: [IpAddr; 3] = [
                other.ipv4().into(),
                other.ipv6().into(),
                other.link_local().into(),
            ];
            for address in addresses {
                links.add_neighbour(netdev, address, other.mac())?;
            }
        }
        let name = host.device(self.link_type);
        rdma::Devices::open()?.add(&name, self.link_type, &host.netdev())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_addresses() {
        let hosts = Host::first(MAX_HOSTS);
        let describe = |index: usize| {
            let host = &hosts[index];
            format!("{} {} {}", host.name, host.ipv4(), host.ipv6())
        };
        assert_eq!(describe(0), "a 10.0.0.1 fd00::1");
        assert_eq!(describe(25), "z 10.0.0.26 fd00::26");
        assert_eq!(describe(26), "aa 10.0.0.27 fd00::27");
        assert_eq!(describe(63), "bl 10.0.0.64 fd00::64");
    }
}
