// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, their counters, QPs and rdma_cm listeners, by RDMA netlink.

use super::netlink::{attributes, bytes, string, text, text_of, u32_of, value, values};
use super::netlink::{Attribute, Netlink, Untyped};
use anyhow::{Context, Result};
use netlink_packet_core::{DefaultNla, NLM_F_DUMP};
use std::collections::HashMap;

// <rdma/rdma_netlink.h>
const NLDEV: u16 = 5 << 10;
const CMD_GET: u16 = 1;
const CMD_NEWLINK: u16 = 3;
const CMD_DELLINK: u16 = 4;
const CMD_PORT_GET: u16 = 5;
const CMD_RES_QP_GET: u16 = 10;
const CMD_RES_CM_ID_GET: u16 = 11;
const CMD_STAT_GET: u16 = 17;
const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const RES_QP: u16 = 19;
const RES_QP_ENTRY: u16 = 20;
const RES_LQPN: u16 = 21;
const RES_RQPN: u16 = 22;
const RES_TYPE: u16 = 26;
const RES_STATE: u16 = 27;
const RES_PID: u16 = 28;
const RES_KERN_NAME: u16 = 29;
const RES_CM_ID: u16 = 30;
const RES_CM_ID_ENTRY: u16 = 31;
const RES_SRC_ADDR: u16 = 33;
const NDEV_NAME: u16 = 51;
const DRIVER: u16 = 52;
const DRIVER_STRING: u16 = 54;
const DRIVER_U32: u16 = 57;
const DRIVER_U64: u16 = 59;
const LINK_TYPE: u16 = 65;
const STAT_HWCOUNTERS: u16 = 80;
const STAT_HWCOUNTER_ENTRY: u16 = 81;
const STAT_HWCOUNTER_ENTRY_NAME: u16 = 82;
const STAT_HWCOUNTER_ENTRY_VALUE: u16 = 83;
const RDMA_CM_LISTEN: u8 = 8;

/// How to ask for the resources of one kind, and where the reply has them.
struct ResourceKind {
    command: u16,
    table: u16,
    entry: u16,
}

const QPS: ResourceKind = ResourceKind {
    command: CMD_RES_QP_GET,
    table: RES_QP,
    entry: RES_QP_ENTRY,
};
const CM_IDS: ResourceKind = ResourceKind {
    command: CMD_RES_CM_ID_GET,
    table: RES_CM_ID,
    entry: RES_CM_ID_ENTRY,
};

/// The devices that this thread's namespace sees.
pub struct Devices(Netlink);

pub struct Device {
    pub name: String,
    index: u32,
}

pub struct Listener {
    pub port: u16,
    /// `None` for the kernel's own.
    pub pid: Option<u32>,
}

/// A QP as `rdma resource show qp -dd` shows it.
pub struct QpResource {
    pub device: String,
    pub qpn: u32,
    /// `enum ib_qp_type`.
    pub kind: u8,
    /// `enum ib_qp_state`.
    pub state: u8,
    pub peer_qpn: Option<u32>,
    /// `None` for the kernel's own, which have a `module`.
    pub pid: Option<u32>,
    pub module: Option<String>,
    /// What the driver adds, by name.
    details: HashMap<String, Detail>,
}

enum Detail {
    Text(String),
    Number(u64),
}

impl Devices {
    pub fn open() -> Result<Self> {
        Netlink::open(netlink_sys::protocols::NETLINK_RDMA).map(Self)
    }

    pub fn add(&self, name: &str, link_type: &str, netdev: &str) -> Result<()> {
        let attributes = [
            string(DEV_NAME, name),
            string(LINK_TYPE, link_type),
            string(NDEV_NAME, netdev),
        ];
        self.request(CMD_NEWLINK, &attributes, 0)?;
        Ok(())
    }

    /// Returns when its name is free.
    pub fn delete(&self, device: &Device) -> Result<()> {
        self.request(
            CMD_DELLINK,
            &[bytes(DEV_INDEX, device.index.to_ne_bytes())],
            0,
        )?;
        Ok(())
    }

    pub fn list(&self) -> Result<Vec<Device>> {
        let mut devices = Vec::new();
        for reply in self.request(CMD_GET, &[], NLM_F_DUMP)? {
            devices.push(Device {
                name: text_of(&reply.payload, DEV_NAME).context("a device has no name")?,
                index: u32_of(&reply.payload, DEV_INDEX).context("a device has no index")?,
            });
        }
        Ok(devices)
    }

    /// The netdev of a device's first port, unless it is in another namespace.
    pub fn netdev_of(&self, name: &str) -> Result<Option<String>> {
        let device = self.list()?.into_iter().find(|device| device.name == name);
        let device = device.context("this namespace cannot use it")?;
        let replies = self.request(CMD_PORT_GET, &device.first_port(), 0)?;
        Ok(replies
            .iter()
            .find_map(|port| text_of(&port.payload, NDEV_NAME)))
    }

    /// The counters of a device's first port, by name. Unlike those in sysfs, they are not cached.
    pub fn counters(&self, device: &Device) -> Result<HashMap<String, u64>> {
        let mut counters = HashMap::new();
        for reply in self.request(CMD_STAT_GET, &device.first_port(), 0)? {
            for entry in entries(&reply, STAT_HWCOUNTERS, STAT_HWCOUNTER_ENTRY) {
                let name = text_of(entry, STAT_HWCOUNTER_ENTRY_NAME);
                let count = value(entry, STAT_HWCOUNTER_ENTRY_VALUE).map(u64::from_ne_bytes);
                counters.extend(name.zip(count));
            }
        }
        Ok(counters)
    }

    pub fn listeners(&self) -> Result<Vec<Listener>> {
        self.resources(&CM_IDS, |_, id| Listener::parse(id))
    }

    pub fn qps(&self) -> Result<Vec<QpResource>> {
        self.resources(&QPS, QpResource::parse)
    }

    /// `parse` is given each resource's device and attributes.
    fn resources<T>(
        &self,
        kind: &ResourceKind,
        parse: impl Fn(&Device, &[u8]) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        for device in self.list()? {
            let index = bytes(DEV_INDEX, device.index.to_ne_bytes());
            // A device may go away meanwhile, and then has none.
            let replies = self.request(kind.command, &[index], NLM_F_DUMP);
            for reply in replies.unwrap_or_default() {
                for entry in entries(&reply, kind.table, kind.entry) {
                    found.extend(parse(&device, entry));
                }
            }
        }
        Ok(found)
    }

    fn request(&self, command: u16, attributes: &[DefaultNla], flags: u16) -> Result<Vec<Untyped>> {
        let message = Untyped::new(NLDEV | command, &[], attributes);
        self.0.request(message, flags)
    }
}

impl Device {
    fn first_port(&self) -> [DefaultNla; 2] {
        [
            bytes(DEV_INDEX, self.index.to_ne_bytes()),
            bytes(PORT_INDEX, 1u32.to_ne_bytes()),
        ]
    }
}

impl Listener {
    /// `None` for an ID that does not listen.
    fn parse(id: &[u8]) -> Option<Self> {
        if value(id, RES_STATE) != Some([RDMA_CM_LISTEN]) {
            return None;
        }
        // In the sockaddr of either IP version, the port follows the family.
        let [_, _, high, low] = value(id, RES_SRC_ADDR)?;
        Some(Self {
            port: u16::from_be_bytes([high, low]),
            pid: u32_of(id, RES_PID),
        })
    }
}

impl QpResource {
    fn parse(device: &Device, qp: &[u8]) -> Option<Self> {
        let mut details = HashMap::new();
        // Names and values alternate.
        let mut parts = values(qp, DRIVER).flat_map(attributes);
        while let (Some(name), Some(detail)) = (parts.next(), parts.next()) {
            if let Some(detail) = Detail::parse(&detail) {
                details.insert(text(name.value), detail);
            }
        }
        Some(Self {
            device: device.name.clone(),
            qpn: u32_of(qp, RES_LQPN)?,
            kind: u8::from_ne_bytes(value(qp, RES_TYPE)?),
            state: u8::from_ne_bytes(value(qp, RES_STATE)?),
            peer_qpn: u32_of(qp, RES_RQPN),
            pid: u32_of(qp, RES_PID),
            module: text_of(qp, RES_KERN_NAME),
            details,
        })
    }

    /// The driver's detail of this name, if it is text.
    pub fn text(&self, name: &str) -> Option<String> {
        match self.details.get(name)? {
            Detail::Text(text) => Some(text.clone()),
            Detail::Number(_) => None,
        }
    }

    /// The driver's detail of this name, if it is a number.
    pub fn number(&self, name: &str) -> Option<u64> {
        match self.details.get(name)? {
            Detail::Number(number) => Some(*number),
            Detail::Text(_) => None,
        }
    }
}

impl Detail {
    fn parse(attribute: &Attribute<'_>) -> Option<Self> {
        let value = attribute.value;
        Some(match attribute.kind {
            DRIVER_STRING => Self::Text(text(value)),
            DRIVER_U32 => Self::Number(u32::from_ne_bytes(value.try_into().ok()?).into()),
            DRIVER_U64 => Self::Number(u64::from_ne_bytes(value.try_into().ok()?)),
            _ => return None,
        })
    }
}

/// The attributes of each entry of a table in a reply.
fn entries(reply: &Untyped, table: u16, entry: u16) -> impl Iterator<Item = &[u8]> {
    values(&reply.payload, table).flat_map(move |table| values(table, entry))
}
