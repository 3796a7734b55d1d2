// SPDX-License-Identifier: GPL-2.0

//! Netlink requests, their replies, and notifications.

use anyhow::Result;
use netlink_packet_core::{
    DecodeError, DefaultNla, Emitable, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NetlinkSerializable, NlasIterator, NLA_F_NESTED, NLA_HEADER_SIZE, NLM_F_ACK,
    NLM_F_DUMP, NLM_F_REQUEST,
};
use netlink_sys::Socket;
use rustix::io::Errno;
use rustix::net::sockopt::set_socket_recv_buffer_size_force;
use std::os::fd::{AsFd, BorrowedFd};

/// A socket, which stays with the network namespace that it was opened in.
pub struct Netlink(Socket);

impl Netlink {
    pub fn open(protocol: isize) -> Result<Self> {
        Ok(Self(Socket::new(protocol)?))
    }

    /// From now on the socket is for the notifications of a multicast group.
    pub fn join(&self, group: u32, buffer_bytes: usize) -> Result<()> {
        set_socket_recv_buffer_size_force(&self.0, buffer_bytes)?;
        self.0.set_non_blocking(true)?;
        Ok(self.0.add_membership(group)?)
    }

    /// `None` if none is waiting. Each has a datagram to itself.
    pub fn next_notification(&self) -> Result<Option<Untyped>> {
        loop {
            let datagram = match self.0.recv_from_full() {
                Ok((datagram, _)) => datagram,
                Err(error) => match Errno::from_io_error(&error) {
                    Some(Errno::AGAIN) => return Ok(None),
                    // Some have found no room. It is for their sender to count them.
                    Some(Errno::NOBUFS) => continue,
                    _ => return Err(error.into()),
                },
            };
            let message = NetlinkMessage::deserialize(&datagram)?;
            if let NetlinkPayload::InnerMessage(notification) = message.payload {
                return Ok(Some(notification));
            }
        }
    }

    /// Makes a request whose only answer is success or failure.
    pub fn command<M>(&self, message: M, flags: u16) -> Result<()>
    where
        M: NetlinkSerializable + NetlinkDeserializable,
    {
        self.request(message, flags)?;
        Ok(())
    }

    pub fn request<M>(&self, message: M, flags: u16) -> Result<Vec<M>>
    where
        M: NetlinkSerializable + NetlinkDeserializable,
    {
        let mut header = NetlinkHeader::default();
        header.flags = NLM_F_REQUEST | flags;
        // A dump marks its own end. Any other request needs an acknowledgement for that.
        if flags & NLM_F_DUMP != NLM_F_DUMP {
            header.flags |= NLM_F_ACK;
        }
        let mut request = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(message));
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;

        let mut replies = Vec::new();
        loop {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                let reply = NetlinkMessage::<M>::deserialize(rest)?;
                let length = reply.header.length.next_multiple_of(4) as usize;
                rest = rest.get(length..).unwrap_or_default();
                match reply.payload {
                    NetlinkPayload::InnerMessage(message) => replies.push(message),
                    NetlinkPayload::Error(error) if error.code.is_some() => {
                        return Err(error.to_io().into())
                    }
                    _ => return Ok(replies),
                }
            }
        }
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A message of a family for which the netlink crates have no types.
pub struct Untyped {
    kind: u16,
    pub payload: Vec<u8>,
}

impl Untyped {
    pub fn new(kind: u16, header: &[u8], attributes: &[DefaultNla]) -> Self {
        let payload = [header, &encode(attributes)].concat();
        Self { kind, payload }
    }
}

impl NetlinkSerializable for Untyped {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        self.payload.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.payload);
    }
}

impl NetlinkDeserializable for Untyped {
    type Error = DecodeError;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self::new(header.message_type, payload, &[]))
    }
}

pub fn encode(attributes: &[DefaultNla]) -> Vec<u8> {
    let mut bytes = vec![0; attributes.buffer_len()];
    attributes.emit(&mut bytes);
    bytes
}

pub fn bytes(kind: u16, value: impl Into<Vec<u8>>) -> DefaultNla {
    DefaultNla::new(kind, value.into())
}

pub fn string(kind: u16, value: &str) -> DefaultNla {
    bytes(kind, format!("{value}\0"))
}

pub fn nested(kind: u16, attributes: &[DefaultNla]) -> DefaultNla {
    bytes(kind | NLA_F_NESTED, encode(attributes))
}

pub struct Attribute<'a> {
    pub kind: u16,
    pub value: &'a [u8],
}

pub fn attributes(bytes: &[u8]) -> impl Iterator<Item = Attribute<'_>> {
    NlasIterator::new(bytes).flatten().map(|attribute| {
        let end = usize::from(attribute.length());
        Attribute {
            kind: attribute.kind(),
            value: &attribute.into_inner()[NLA_HEADER_SIZE..end],
        }
    })
}

/// The values of the attributes of one kind.
pub fn values(bytes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    attributes(bytes)
        .filter(move |attribute| attribute.kind == kind)
        .map(|attribute| attribute.value)
}

/// The start of an attribute's value.
pub fn value<const N: usize>(attributes: &[u8], kind: u16) -> Option<[u8; N]> {
    values(attributes, kind).next()?.first_chunk().copied()
}

pub fn u32_of(attributes: &[u8], kind: u16) -> Option<u32> {
    value(attributes, kind).map(u32::from_ne_bytes)
}

pub fn text_of(attributes: &[u8], kind: u16) -> Option<String> {
    values(attributes, kind).next().map(text)
}

pub fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').into()
}
