// SPDX-License-Identifier: GPL-2.0

//! The names and addresses of the hosts and of their NICs.

use anyhow::{anyhow, Error, Result};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Each host knows all the others, so the work of making them grows with the square.
pub const MAX_HOSTS: u8 = 64;
pub const MAX_NICS: u8 = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Host {
    pub name: String,
    /// From 1.
    number: u8,
}

/// One of a host's netdevs, with its RDMA device.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Nic {
    pub host: Host,
    /// From 0. The NICs of one rail share a bridge and a subnet.
    pub rail: u8,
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

    /// The name of the host that has this name or address, or a NIC of this name.
    pub fn name_of(text: &str) -> String {
        let nics = Nic::all(&Self::first(MAX_HOSTS), MAX_NICS);
        match Nic::find(text, &nics) {
            Ok(nic) => nic.host.name.clone(),
            Err(_) => text.into(),
        }
    }

    /// The one of `hosts` that `text` stands for.
    pub fn find<'a>(text: &str, hosts: &'a [Self]) -> Result<&'a Self> {
        let name = Self::name_of(text);
        match hosts.iter().find(|host| host.name == name) {
            Some(host) => Ok(host),
            None => Err(no_such_host(
                text,
                hosts.iter().map(|host| host.name.clone()),
            )),
        }
    }

    pub fn nic(&self, rail: u8) -> Nic {
        Nic {
            host: self.clone(),
            rail,
        }
    }

    pub fn nics(&self, rails: u8) -> impl Iterator<Item = Nic> + '_ {
        (0..rails).map(|rail| self.nic(rail))
    }
}

fn no_such_host(text: &str, names: impl Iterator<Item = String>) -> Error {
    let names = Vec::from_iter(names).join(" ");
    anyhow!("there is no host '{}'; there are: {names}", text.trim())
}

impl Nic {
    pub fn all(hosts: &[Host], rails: u8) -> Vec<Self> {
        hosts.iter().flat_map(|host| host.nics(rails)).collect()
    }

    /// The one of `nics` that has this name, device, netdev or address.
    pub fn find<'a>(text: &str, nics: &'a [Self]) -> Result<&'a Self> {
        let word = text.trim().to_lowercase();
        let address = word.parse::<IpAddr>().ok();
        let is_meant = |nic: &&Self| match address {
            Some(address) => address == nic.ipv4() || address == nic.ipv6(),
            None => [nic.name(), nic.device("rxe"), nic.netdev()].contains(&word),
        };
        match nics.iter().find(is_meant) {
            Some(nic) => Ok(nic),
            None => Err(no_such_host(text, nics.iter().map(Self::name))),
        }
    }

    /// All NICs of the host that is called `text`, or else the one that [`Self::find`] gives.
    pub fn select<'a>(text: &str, nics: &'a [Self]) -> Result<Vec<&'a Self>> {
        let found = Self::find(text, nics)?;
        if !found.host.name.eq_ignore_ascii_case(text.trim()) {
            return Ok(vec![found]);
        }
        Ok(nics.iter().filter(|nic| nic.host == found.host).collect())
    }

    /// A host's first NIC has its name, and the others have their rail after that: b, b1, b2.
    pub fn name(&self) -> String {
        match self.rail {
            0 => self.host.name.clone(),
            rail => format!("{}{rail}", self.host.name),
        }
    }

    /// The word for `device` in a rule: the name of its NIC, if it is one of the hosts'.
    pub fn name_of_device(device: &str) -> &str {
        device.strip_prefix("rxe_").unwrap_or(device)
    }

    pub fn netdev(&self) -> String {
        format!("veth_{}", self.name())
    }

    /// The other end of the netdev, on the switch.
    pub fn port(&self) -> String {
        format!("port_{}", self.netdev())
    }

    pub fn device(&self, link_type: &str) -> String {
        format!("{link_type}_{}", self.name())
    }

    pub(super) fn mac(&self) -> [u8; 6] {
        [2, 0, 10, 0, self.rail, self.host.number]
    }

    pub fn ipv4(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, self.rail, self.host.number)
    }

    /// Ends in the same digits as the IPv4 address: host 10 is `fd00::10`.
    pub fn ipv6(&self) -> Ipv6Addr {
        let number = self.host.number;
        let digits = u16::from(number / 10 * 16 + number % 10);
        Ipv6Addr::new(0xfd00, self.rail.into(), 0, 0, 0, 0, 0, digits)
    }

    /// The address that the kernel derives from the MAC, which is GID 0.
    pub(super) fn link_local(&self) -> Ipv6Addr {
        let [a, b, c, d, e, f] = self.mac();
        let interface = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
        Ipv6Addr::from_bits((0xfe80 << 112) | u128::from(interface))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_addresses() {
        let hosts = Host::first(MAX_HOSTS);
        let describe = |index: usize, rail| {
            let nic = hosts[index].nic(rail);
            format!("{} {} {}", nic.name(), nic.ipv4(), nic.ipv6())
        };
        assert_eq!(describe(0, 0), "a 10.0.0.1 fd00::1");
        assert_eq!(describe(25, 0), "z 10.0.0.26 fd00::26");
        assert_eq!(describe(26, 0), "aa 10.0.0.27 fd00::27");
        assert_eq!(describe(63, 7), "bl7 10.0.7.64 fd00:7::64");
    }
}
