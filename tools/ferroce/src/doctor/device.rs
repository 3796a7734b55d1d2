// SPDX-License-Identifier: GPL-2.0

//! A Soft-RoCE device: the state of its link, its MTU and its GIDs.

use super::driver::Driver;
use super::finding::{quoted, Finding, Level};
use super::system;
use crate::hosts::{link::Links, rdma::Devices};
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use std::net::{IpAddr, Ipv6Addr};
use std::path::PathBuf;

/// The path MTU that most programs take for granted.
const USUAL_MTU: u32 = 1024;

pub struct Device {
    pub name: String,
    folder: PathBuf,
    /// `None` if it is in another namespace.
    pub netdev: Option<String>,
}

struct Gid {
    index: usize,
    address: IpAddr,
}

impl Gid {
    fn is_link_local(&self) -> bool {
        matches!(self.address, IpAddr::V6(address) if address.is_unicast_link_local())
    }
}

impl Device {
    pub fn all() -> Vec<Self> {
        let folders = system::entries("/sys/class/infiniband");
        folders.into_iter().filter_map(Self::if_soft_roce).collect()
    }

    fn if_soft_roce(folder: PathBuf) -> Option<Self> {
        // Only the devices of rxe and siw have a file "parent", and siw's are of the type RNIC.
        let node_type = system::read(folder.join("node_type"))?;
        if !folder.join("parent").exists() || !node_type.ends_with(": CA") {
            return None;
        }
        let name = system::file_name(&folder);
        let netdev = Devices::open().and_then(|devices| devices.netdev_of(&name));
        Some(Self {
            name,
            folder,
            netdev: netdev.unwrap_or(None),
        })
    }

    pub fn read(&self, file: &str) -> Option<String> {
        system::read(self.folder.join(file))
    }

    pub fn check(&self, driver: Option<Driver>) -> Vec<Finding> {
        let (Some(netdev), Some(link)) = (&self.netdev, self.link()) else {
            return vec![Finding::unknown(
                format!("{}: its netdev is not in this network namespace", self.name),
                "run 'ferroce doctor' there",
            )];
        };
        let state = self.check_state(netdev, &link);
        let is_active = state.level == Level::Ok;

        let mut findings = vec![state];
        findings.extend(self.check_mtu(netdev, &link, driver));
        // A netdev that is down has lost its GIDs, which is no second problem.
        if is_active {
            findings.extend(self.check_gids(netdev));
        }
        findings
    }

    fn link(&self) -> Option<LinkMessage> {
        let netdev = self.netdev.as_deref()?;
        Links::open().ok()?.get(netdev).ok()
    }

    fn check_state(&self, netdev: &str, link: &LinkMessage) -> Finding {
        let name = &self.name;
        if !link.header.flags.contains(LinkFlags::Up) {
            return Finding::problem(
                format!("{name}: its link is down, and {netdev} is down"),
                format!("sudo ip link set {} up", quoted(netdev)),
            );
        }
        if !link.header.flags.contains(LinkFlags::LowerUp) {
            return Finding::problem(
                format!("{name}: its link is down, and {netdev} has no carrier"),
                "check its cable, or bring up its other end",
            );
        }
        let port_state = self.read("ports/1/state").unwrap_or_default();
        if !port_state.ends_with(": ACTIVE") {
            return Finding::problem(
                format!("{name}: its link is down, and {netdev} is up"),
                "if a fault rule has done it: echo clear | sudo tee \
                 /sys/kernel/debug/rdma_rxe/faults",
            );
        }
        Finding::ok(format!("{name}: its link on {netdev} is active"))
    }

    fn check_mtu(
        &self,
        netdev: &str,
        link: &LinkMessage,
        driver: Option<Driver>,
    ) -> Option<Finding> {
        let name = &self.name;
        let ethernet_mtu = mtu_of(link)?;
        let mtu = rdma_mtu(ethernet_mtu, driver);
        let text = format!("{name}: its MTU is {mtu}, since that of {netdev} is {ethernet_mtu}");
        if mtu >= USUAL_MTU {
            return Some(Finding::ok(text));
        }
        Some(Finding::warning(
            format!("{text}, and many programs take {USUAL_MTU} for granted"),
            format!("sudo ip link set {} mtu 1500", quoted(netdev)),
        ))
    }

    fn check_gids(&self, netdev: &str) -> Vec<Finding> {
        let name = &self.name;
        let gids = self.usable_gids();
        let add_address = format!("sudo ip address add ADDRESS/PREFIX dev {}", quoted(netdev));
        if gids.is_empty() {
            let text = format!("{name}: its GIDs have no address of {netdev}");
            return vec![Finding::problem(text, add_address)];
        }
        let Some(routable) = gids.iter().find(|gid| !gid.is_link_local()) else {
            let text = format!("{name}: its GIDs have only a link-local address of {netdev}");
            return vec![Finding::warning(text, add_address)];
        };

        let mut list = Vec::new();
        for gid in &gids {
            list.push(format!("{} is {}", gid.index, gid.address));
        }
        let mut findings = vec![Finding::ok(format!("{name}: GID {}", list.join(", ")))];
        if gids[0].index != 0 {
            let index = routable.index;
            findings.push(Finding::warning(
                format!("{name}: GID 0, the default of many programs, is no address of {netdev}"),
                format!("choose another: -x {index} for perftest, -g {index} for ibv_rc_pingpong"),
            ));
        }
        findings
    }

    /// The GIDs that are addresses of this namespace, in the order of their indexes.
    fn usable_gids(&self) -> Vec<Gid> {
        let local = system::addresses();
        let mut gids = Vec::new();
        for index in 0.. {
            let file = format!("ports/1/gids/{index}");
            if !self.folder.join(&file).exists() {
                break;
            }
            let Ok(gid) = self.read(&file).unwrap_or_default().parse::<Ipv6Addr>() else {
                continue;
            };
            let address = gid.to_canonical();
            if local.iter().any(|local| local.ip == address) {
                gids.push(Gid { index, address });
            }
        }
        gids
    }
}

fn mtu_of(link: &LinkMessage) -> Option<u32> {
    for attribute in &link.attributes {
        if let LinkAttribute::Mtu(mtu) = attribute {
            return Some(*mtu);
        }
    }
    None
}

/// The largest of 256, 512 and so on to 4096 that leaves room for the headers.
fn rdma_mtu(ethernet_mtu: u32, driver: Option<Driver>) -> u32 {
    let headers = if driver == Some(Driver::C) { 80 } else { 84 };
    let payload = ethernet_mtu.saturating_sub(headers).clamp(256, 4096);
    1 << payload.ilog2()
}

/// The finding for a machine without a device.
pub fn none() -> Finding {
    let addresses = system::addresses();
    let netdev = match addresses.iter().find(|address| !address.ip.is_loopback()) {
        Some(address) => quoted(&address.netdev),
        None => "NETDEV".into(),
    };
    Finding::problem(
        "devices: there is no Soft-RoCE device",
        format!("sudo rdma link add rxe0 type rxe netdev {netdev}"),
    )
}
