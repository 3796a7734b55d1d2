// SPDX-License-Identifier: GPL-2.0

//! [`Headers`] to and from bytes.

use super::opcode::{self, Opcode};
use super::{padding, Aeth, Atomic, Extension, Flush, Headers, Operation, Qpn, Range};
use super::{Rkey, Service, BTH_LEN, ICRC_LEN, MAX_HEADERS_LEN};
use crate::invariant::holds;
use crate::Psn;

// These are the fields of the BTH's second byte.
const SOLICITED: u8 = 0x80;
/// MigReq. Without automatic path migration, a path is always in the "migrated" state.
const MIGRATED: u8 = 0x40;
const PAD_COUNT_MASK: u8 = 0x30;
const PAD_COUNT_SHIFT: u8 = 4;
const VERSION_MASK: u8 = 0x0f;

/// The bit in the word of the destination QP that a congestion notification sets.
const BECN: u32 = 1 << 30;
/// The bit in the word of the PSN that asks for an acknowledgement.
pub const ACK_REQUEST: u32 = 1 << 31;

/// Why bytes are not a RoCEv2 packet. See also [`Extension::Invalid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// There is no room for the headers, the padding and the ICRC.
    Truncated,
    /// The transport header version is not 0.
    Version,
    /// The opcode is reserved or belongs to another service.
    Opcode,
    /// A field of an extended header has a reserved value.
    Reserved,
}

/// What [`Headers::parse`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parsed {
    /// The headers.
    pub headers: Headers,
    /// Their length, which is where the payload starts.
    pub headers_len: usize,
    /// The length of the payload, without padding or ICRC.
    pub payload_len: u32,
}

/// Takes big-endian fields off the front of a packet.
struct Reader<'a> {
    rest: &'a [u8],
}

impl Reader<'_> {
    #[inline]
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    fn u32(&mut self) -> Result<u32, Malformed> {
        self.bytes().map(u32::from_be_bytes)
    }

    #[inline]
    fn u64(&mut self) -> Result<u64, Malformed> {
        self.bytes().map(u64::from_be_bytes)
    }

    #[inline]
    fn range(&mut self) -> Result<Range, Malformed> {
        Ok(Range {
            address: self.u64()?,
            rkey: Rkey(self.u32()?),
            len: self.u32()?,
        })
    }

    #[inline]
    fn aeth(&mut self) -> Result<Aeth, Malformed> {
        Aeth::from_bits(self.u32()?).ok_or(Malformed::Reserved)
    }

    /// Reads an AtomicETH, for a compare-and-swap or else a fetch-and-add.
    #[inline]
    fn atomic(&mut self, operation: Operation) -> Result<Extension, Malformed> {
        let word = Range {
            address: self.u64()?,
            rkey: Rkey(self.u32()?),
            len: 8,
        };
        let swap_or_add = self.u64()?;
        let compare = self.u64()?;
        let atomic = match operation {
            Operation::FetchAdd => Atomic::FetchAdd(swap_or_add),
            _ => Atomic::CompareSwap {
                compare,
                swap: swap_or_add,
            },
        };
        Ok(Extension::Atomic(word, atomic))
    }

    /// Reads a FETH.
    #[inline]
    fn flush(&mut self) -> Result<Flush, Malformed> {
        let feth = self.u32()? as u8;
        let placement = feth & 0x0f;
        let level = (feth >> 4) & 0x03;
        Flush::new(placement, level).ok_or(Malformed::Reserved)
    }

    /// Reads the extended headers that a packet with this service and operation has.
    #[inline]
    fn extension(
        &mut self,
        service: Service,
        operation: Operation,
    ) -> Result<Extension, Malformed> {
        use Operation::*;

        let extension = match (service, operation) {
            (Service::Cnp, _) => {
                self.bytes::<16>()?;
                Extension::Congestion
            }
            (Service::Ud, _) => Extension::Datagram {
                qkey: self.u32()?,
                source: Qpn::new(self.u32()?),
            },
            (_, WriteFirst | WriteOnly | WriteOnlyImmediate | ReadRequest) => {
                Extension::Rdma(self.range()?)
            }
            (_, ReadResponseFirst | ReadResponseLast | ReadResponseOnly | Acknowledge) => {
                Extension::Ack(self.aeth()?)
            }
            (_, AtomicAcknowledge) => Extension::AtomicAck(self.aeth()?, self.u64()?),
            (_, CompareSwap | FetchAdd) => self.atomic(operation)?,
            (_, AtomicWrite) => Extension::AtomicWrite(self.range()?, self.bytes()?),
            (_, Flush) => {
                let flush = self.flush()?;
                Extension::Flush(self.range()?, flush)
            }
            _ => Extension::None,
        };
        Ok(extension)
    }
}

/// Appends big-endian fields to the headers of a packet.
struct Writer<'a> {
    buffer: &'a mut [u8; MAX_HEADERS_LEN],
    len: usize,
}

impl Writer<'_> {
    #[inline]
    fn bytes<const N: usize>(&mut self, bytes: [u8; N]) -> &mut Self {
        let rest = self.buffer.get_mut(self.len..);
        if let Some(room) = rest.and_then(|rest| rest.first_chunk_mut()) {
            *room = bytes;
            self.len = self.len.wrapping_add(N);
        }
        self
    }

    #[inline]
    fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(value.to_be_bytes())
    }

    #[inline]
    fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(value.to_be_bytes())
    }

    #[inline]
    fn range(&mut self, range: Range) -> &mut Self {
        self.u64(range.address).u32(range.rkey.0).u32(range.len)
    }

    #[inline]
    fn extension(&mut self, extension: &Extension) -> &mut Self {
        match *extension {
            Extension::None | Extension::Invalid { .. } => self,
            Extension::Rdma(range) => self.range(range),
            Extension::Atomic(range, atomic) => {
                self.u64(range.address).u32(range.rkey.0);
                match atomic {
                    Atomic::CompareSwap { compare, swap } => self.u64(swap).u64(compare),
                    Atomic::FetchAdd(add) => self.u64(add).u64(0),
                }
            }
            Extension::AtomicWrite(range, value) => self.range(range).bytes(value),
            Extension::Flush(range, flush) => {
                let feth = (flush.level() << 4) | flush.placement();
                self.u32(feth.into()).range(range)
            }
            Extension::Ack(aeth) => self.u32(aeth.to_bits()),
            Extension::AtomicAck(aeth, original) => self.u32(aeth.to_bits()).u64(original),
            Extension::Datagram { qkey, source } => self.u32(qkey).u32(source.get()),
            Extension::Congestion => self.bytes([0; 16]),
        }
    }
}

impl Headers {
    /// Whether a packet is a FIRST or a MIDDLE that asks for no ACK, so that more must follow it.
    ///
    /// `front` is the first eight bytes of its BTH and `last_word` the other four, read big-endian.
    #[inline]
    pub fn is_partial(front: u64, last_word: u32) -> bool {
        let [opcode, ..] = front.to_be_bytes();
        let is_mid_message = opcode::split(opcode).is_some_and(|known| !known.operation.ends());
        is_mid_message && last_word & ACK_REQUEST == 0
    }

    /// Parses a packet whose UDP payload, ICRC included, is `packet_len` bytes long.
    ///
    /// `start` holds the first [`MAX_HEADERS_LEN`] bytes, or all of a shorter packet. Anything in
    /// it past the end of the packet is ignored.
    #[inline]
    pub fn parse(start: &[u8], packet_len: usize) -> Result<Parsed, Malformed> {
        Self::parse_valid(start, packet_len)
            .or_else(|error| Self::parse_invalid_request(start, packet_len).ok_or(error))
    }

    /// Reads just the BTH of a malformed RC request, which is owed a NAK. The rest is its payload.
    #[cold]
    fn parse_invalid_request(start: &[u8], packet_len: usize) -> Option<Parsed> {
        // Parse it as a SEND ONLY, which has no extended headers, and put the opcode back after.
        let mut bth = *start.first_chunk::<BTH_LEN>()?;
        let opcode = core::mem::replace(&mut bth[0], Operation::SendOnly as u8);
        let mut parsed = Self::parse_valid(&bth, packet_len).ok()?;
        parsed.headers.operation = Operation::InvalidRequest;
        parsed.headers.extension = Extension::Invalid { opcode };
        opcode::is_rc_request(opcode).then_some(parsed)
    }

    #[inline]
    fn parse_valid(start: &[u8], packet_len: usize) -> Result<Parsed, Malformed> {
        let mut reader = Reader { rest: start };
        let [opcode, flags, pkey @ ..] = reader.bytes::<4>()?;
        let destination = reader.u32()?;
        let psn = reader.u32()?;
        if flags & VERSION_MASK != 0 {
            return Err(Malformed::Version);
        }
        let Opcode { service, operation } = opcode::split(opcode).ok_or(Malformed::Opcode)?;
        let extension = reader.extension(service, operation)?;
        let immediate = if operation.has_immediate() || operation.invalidates() {
            reader.u32()?
        } else {
            0
        };
        let headers_len = start.len().wrapping_sub(reader.rest.len());
        let pad_count = (flags & PAD_COUNT_MASK) >> PAD_COUNT_SHIFT;
        let trailer_len = ICRC_LEN.wrapping_add(pad_count.into());
        let payload_len = packet_len
            .checked_sub(headers_len.wrapping_add(trailer_len))
            .and_then(|len| u32::try_from(len).ok())
            .ok_or(Malformed::Truncated)?;
        Ok(Parsed {
            headers: Self {
                service,
                operation,
                solicited: flags & SOLICITED != 0,
                ack_request: psn & ACK_REQUEST != 0,
                pkey: u16::from_be_bytes(pkey),
                destination: Qpn::new(destination),
                psn: Psn::new(psn),
                immediate,
                extension,
            },
            headers_len,
            payload_len,
        })
    }

    /// The destination QP of a packet whose first eight bytes are the big-endian `front`.
    #[inline]
    pub const fn destination_in(front: u64) -> Qpn {
        Qpn::new(front as u32)
    }

    /// The opcode byte.
    #[inline]
    pub const fn opcode(&self) -> u8 {
        match self.extension {
            Extension::Invalid { opcode } => opcode,
            _ => self.service as u8 | self.operation as u8,
        }
    }

    /// Writes the headers of a packet with `payload_len` bytes of payload; returns their length.
    #[inline]
    pub fn encode(&self, payload_len: u32, buffer: &mut [u8; MAX_HEADERS_LEN]) -> usize {
        let solicited = if self.solicited { SOLICITED } else { 0 };
        let is_cnp = self.service == Service::Cnp;
        let migrated = if is_cnp { 0 } else { MIGRATED };
        let becn = if is_cnp { BECN } else { 0 };
        let pad_count = padding(payload_len) as u8;
        let flags = solicited | migrated | (pad_count << PAD_COUNT_SHIFT);
        let ack_request = if self.ack_request { ACK_REQUEST } else { 0 };
        let mut writer = Writer { buffer, len: 0 };
        writer
            .bytes([self.opcode(), flags])
            .bytes(self.pkey.to_be_bytes())
            .u32(becn | self.destination.get())
            .u32(ack_request | self.psn.get())
            .extension(&self.extension);
        if self.operation.has_immediate() || self.operation.invalidates() {
            // Only an AtomicETH fills the buffer, and no opcode has both that and these four bytes.
            holds(writer.len < MAX_HEADERS_LEN);
            writer.u32(self.immediate);
        }
        writer.len
    }
}
