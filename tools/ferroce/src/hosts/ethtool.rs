// SPDX-License-Identifier: GPL-2.0

//! A netdev's offloads, by generic netlink.

use super::netlink::{nested, string, value, Netlink, Untyped};
use anyhow::{Context, Result};

// <linux/genetlink.h>
const GENL_ID_CTRL: u16 = 16;
const CTRL_CMD_GETFAMILY: u8 = 3;
const CTRL_ATTR_FAMILY_ID: u16 = 1;
const CTRL_ATTR_FAMILY_NAME: u16 = 2;
// <linux/ethtool_netlink.h>
const MSG_FEATURES_SET: u8 = 12;
const A_FEATURES_HEADER: u16 = 1;
const A_FEATURES_WANTED: u16 = 3;
const A_HEADER_DEV_NAME: u16 = 2;
const A_BITSET_BITS: u16 = 3;
const A_BITSET_BITS_BIT: u16 = 1;
const A_BITSET_BIT_NAME: u16 = 2;

pub const SEGMENTATION: [&str; 6] = [
    "tx-generic-segmentation",
    "tx-udp-segmentation",
    "tx-tcp-segmentation",
    "tx-tcp6-segmentation",
    "tx-tcp-ecn-segmentation",
    "tx-tcp-mangleid-segmentation",
];
pub const CHECKSUM: &str = "tx-checksum-ip-generic";

/// `struct genlmsghdr`
const fn header(command: u8) -> [u8; 4] {
    [command, 1, 0, 0]
}

pub fn turn_off(netdev: &str, features: &[&str]) -> Result<()> {
    let socket = Netlink::open(netlink_sys::protocols::NETLINK_GENERIC)?;
    let name = string(CTRL_ATTR_FAMILY_NAME, "ethtool");
    let lookup = Untyped::new(GENL_ID_CTRL, &header(CTRL_CMD_GETFAMILY), &[name]);
    let replies = socket.request(lookup, 0)?;
    let family = replies
        .iter()
        .find_map(|reply| value(reply.payload.get(header(0).len()..)?, CTRL_ATTR_FAMILY_ID))
        .context("the kernel has no ethtool netlink")?;

    // A bit that is named and has no value is cleared.
    let bit = |name: &&str| nested(A_BITSET_BITS_BIT, &[string(A_BITSET_BIT_NAME, name)]);
    let bits: Vec<_> = features.iter().map(bit).collect();
    let attributes = [
        nested(A_FEATURES_HEADER, &[string(A_HEADER_DEV_NAME, netdev)]),
        nested(A_FEATURES_WANTED, &[nested(A_BITSET_BITS, &bits)]),
    ];
    let family = u16::from_ne_bytes(family);
    let request = Untyped::new(family, &header(MSG_FEATURES_SET), &attributes);
    socket.command(request, 0)
}
