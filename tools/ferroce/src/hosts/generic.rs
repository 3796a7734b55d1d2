// SPDX-License-Identifier: GPL-2.0

//! Generic netlink, whose families and groups are known by name.

use super::netlink::{attributes, string, text_of, u32_of, value, values, Netlink, Untyped};
use anyhow::{Context, Result};
use netlink_packet_core::DefaultNla;

// <linux/genetlink.h>
const GENL_ID_CTRL: u16 = 16;
const GENL_HDRLEN: usize = 4;
const CTRL_CMD_GETFAMILY: u8 = 3;
const CTRL_ATTR_FAMILY_ID: u16 = 1;
const CTRL_ATTR_FAMILY_NAME: u16 = 2;
const CTRL_ATTR_MCAST_GROUPS: u16 = 7;
const CTRL_ATTR_MCAST_GRP_NAME: u16 = 1;
const CTRL_ATTR_MCAST_GRP_ID: u16 = 2;

pub struct Family {
    pub socket: Netlink,
    id: u16,
    /// The attributes with which the kernel describes it.
    description: Vec<u8>,
}

impl Family {
    pub fn open(name: &str) -> Result<Self> {
        let missing = || format!("the kernel has no netlink family {name}");
        let socket = Netlink::open(netlink_sys::protocols::NETLINK_GENERIC)?;
        let question = [string(CTRL_ATTR_FAMILY_NAME, name)];
        let replies = socket.request(message(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, &question), 0);
        let reply = replies.with_context(missing)?.pop().with_context(missing)?;
        let description = attributes_of(&reply).to_vec();
        let id = value(&description, CTRL_ATTR_FAMILY_ID).with_context(missing)?;
        Ok(Self {
            socket,
            id: u16::from_ne_bytes(id),
            description,
        })
    }

    pub fn command(&self, command: u8, attributes: &[DefaultNla]) -> Result<()> {
        self.socket
            .command(message(self.id, command, attributes), 0)
    }

    /// The number of one of its multicast groups.
    pub fn group(&self, name: &str) -> Option<u32> {
        let mut groups = values(&self.description, CTRL_ATTR_MCAST_GROUPS).flat_map(attributes);
        let group = groups.find(|group| {
            text_of(group.value, CTRL_ATTR_MCAST_GRP_NAME).as_deref() == Some(name)
        })?;
        u32_of(group.value, CTRL_ATTR_MCAST_GRP_ID)
    }
}

/// What follows a message's `struct genlmsghdr`.
pub fn attributes_of(message: &Untyped) -> &[u8] {
    message.payload.get(GENL_HDRLEN..).unwrap_or_default()
}

fn message(family: u16, command: u8, attributes: &[DefaultNla]) -> Untyped {
    let version = 1;
    let header: [u8; GENL_HDRLEN] = [command, version, 0, 0];
    Untyped::new(family, &header, attributes)
}
