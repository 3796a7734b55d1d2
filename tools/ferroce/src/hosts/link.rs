// SPDX-License-Identifier: GPL-2.0

//! Netdevs, addresses and neighbours, by rtnetlink.

use super::netlink::Netlink;
use anyhow::{bail, Context, Result};
use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage, State,
};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

/// How long a netdev may take to come up in a busy, emulated guest.
const UP_WITHIN: Duration = Duration::from_secs(60);

pub struct Links(Netlink);

pub struct VethEnd<'a> {
    pub name: String,
    pub mac: Option<[u8; 6]>,
    pub mtu: u16,
    pub netns: &'a File,
}

impl VethEnd<'_> {
    fn message(&self) -> LinkMessage {
        let mut link = named(&self.name);
        link.attributes.extend([
            LinkAttribute::Mtu(self.mtu.into()),
            LinkAttribute::NetNsFd(self.netns.as_raw_fd()),
        ]);
        if let Some(mac) = self.mac {
            link.attributes.push(LinkAttribute::Address(mac.into()));
        }
        link
    }
}

impl Links {
    pub fn open() -> Result<Self> {
        Netlink::open(netlink_sys::protocols::NETLINK_ROUTE).map(Self)
    }

    pub fn add_veth(&self, one: VethEnd<'_>, other: VethEnd<'_>) -> Result<()> {
        let mut link = one.message();
        link.attributes.push(LinkAttribute::LinkInfo(vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(other.message()))),
        ]));
        self.create(Message::NewLink(link))
    }

    pub fn add_bridge(&self, name: &str) -> Result<()> {
        let mut link = named(name);
        let kind = LinkInfo::Kind(InfoKind::Bridge);
        link.attributes.push(LinkAttribute::LinkInfo(vec![kind]));
        self.create(Message::NewLink(link))?;
        self.bring_up(name, None)?;
        Ok(())
    }

    /// The other end of a veth goes with it.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.0.command(Message::DelLink(named(name)), 0)
    }

    pub fn take_down(&self, name: &str) -> Result<()> {
        let mut link = named(name);
        link.header.change_mask = LinkFlags::Up;
        self.0.command(Message::SetLink(link), 0)
    }

    /// Returns its index.
    pub fn bring_up(&self, name: &str, bridge: Option<u32>) -> Result<u32> {
        let mut link = named(name);
        link.header.flags = LinkFlags::Up;
        link.header.change_mask = LinkFlags::Up;
        if let Some(bridge) = bridge {
            link.attributes.push(LinkAttribute::Controller(bridge));
        }
        self.0.command(Message::SetLink(link), 0)?;
        self.index_of(name)
    }

    /// Asking makes the kernel act on a new carrier at once, and not up to a second later.
    pub fn wait_until_up(&self, name: &str) -> Result<()> {
        let start = Instant::now();
        let up = LinkAttribute::OperState(State::Up);
        while !self.get(name)?.attributes.contains(&up) {
            if start.elapsed() > UP_WITHIN {
                bail!("{name} does not come up");
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn index_of(&self, name: &str) -> Result<u32> {
        Ok(self.get(name)?.header.index)
    }

    pub fn add_address(&self, netdev: u32, address: IpAddr, prefix_len: u8) -> Result<()> {
        let mut message = AddressMessage::default();
        message.header.family = family_of(address);
        message.header.index = netdev;
        message.header.prefix_len = prefix_len;
        message.header.flags = AddressHeaderFlags::Nodad;
        message.attributes.push(AddressAttribute::Local(address));
        self.create(Message::NewAddress(message))
    }

    pub fn add_neighbour(&self, netdev: u32, address: IpAddr, mac: [u8; 6]) -> Result<()> {
        let mut message = NeighbourMessage::default();
        message.header.family = family_of(address);
        message.header.ifindex = netdev;
        message.header.state = NeighbourState::Reachable;
        message.attributes = vec![
            NeighbourAttribute::Destination(address.into()),
            NeighbourAttribute::LinkLayerAddress(mac.into()),
        ];
        self.create(Message::NewNeighbour(message))
    }

    pub fn get(&self, name: &str) -> Result<LinkMessage> {
        let replies = self.0.request(Message::GetLink(named(name)), 0);
        match replies.with_context(|| name.to_owned())?.pop() {
            Some(Message::NewLink(link)) => Ok(link),
            _ => bail!("the kernel does not describe {name}"),
        }
    }

    fn create(&self, message: Message) -> Result<()> {
        self.0.command(message, NLM_F_CREATE)
    }
}

fn named(name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.into()));
    link
}

fn family_of(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    }
}
