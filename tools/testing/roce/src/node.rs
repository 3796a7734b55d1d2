// SPDX-License-Identifier: GPL-2.0

//! The host of one QP: its memory and queues. It panics if the transport breaks a promise.

mod host;

use crate::Random;
use roce::{
    wire::Headers, Access, Atomic, Cause, Config, Count, Event, Fault, Flush, Local, Packet, Range,
    Reason, Received, Request, ResponderResource, Rkey, SendSlot, Status, WrOpcode, MAX_WINDOW,
};
use std::collections::{HashMap, VecDeque};
use std::ffi::CStr;

/// The key of the region that covers all of a node's memory and allows everything.
pub const KEY: u32 = 0x100;

/// What a key allows.
#[derive(Clone, Debug)]
pub struct Region {
    pub bytes: std::ops::Range<u64>,
    pub access: Access,
    pub valid: bool,
}

/// Bytes of a node's memory. A request that sends nothing acts on the key alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Buffer {
    pub address: u64,
    pub len: u32,
    pub key: u32,
}

impl Buffer {
    /// A request of the peer's that has these bytes as its remote range.
    pub fn remote(self, opcode: WrOpcode) -> Request {
        Request {
            address: self.address,
            rkey: Rkey(self.key),
            ..Request::new(opcode, self.len)
        }
    }

    fn part(self, offset: u32, len: u32) -> Range {
        assert!(
            offset + len <= self.len,
            "{len} bytes at {offset} overrun {self:?}"
        );
        Range {
            address: self.address + u64::from(offset),
            rkey: Rkey(self.key),
            len,
        }
    }
}

/// The payloads of a batch, end to end.
#[derive(Clone, Debug)]
pub struct Payload {
    pub(crate) bytes: Vec<u8>,
    pub(crate) ends_message: bool,
}

/// A packet that has been sent, and is not yet on its link.
pub(crate) struct Outgoing {
    pub(crate) headers: Headers,
    /// The whole UDP payload.
    pub(crate) bytes: Vec<u8>,
}

/// How many packets have followed another in the same batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Batched {
    pub sent: u32,
    pub received: u32,
}

struct Posted {
    request: Result<Request, Fault>,
    buffer: Buffer,
    slot: SendSlot,
    executed: bool,
}

/// Looks at memory at the moment of an ATOMIC WRITE of the given value.
type Watcher = Box<dyn FnMut(&[u8], u64)>;

/// The driver and the application around one QP.
#[derive(Default)]
pub struct Node {
    pub config: Config,
    pub memory: Vec<u8>,
    pub regions: HashMap<u32, Region>,
    /// The status of each send request that has completed.
    pub sent: Vec<Status>,
    pub received: Vec<Result<Received, Status>>,
    pub events: Vec<Event>,
    pub failures: Vec<Cause>,
    pub flushes: Vec<(Range, Flush)>,
    pub neighbour_rechecks: u32,
    pub batched: Batched,
    /// How many out-of-order packets each PSN space holds.
    pub store_limit: usize,
    /// The chance that a memory access finds its page missing, and so would block.
    pub blocking: f64,
    pub watcher: Option<Watcher>,

    /// No access blocks, because the QP is run from a context that may sleep.
    pub(crate) may_sleep: bool,
    pub(crate) outbox: Vec<Outgoing>,
    pub(crate) resources: Vec<ResponderResource>,
    sends: Vec<Posted>,
    fetched: u32,
    receives: VecDeque<Result<Buffer, Fault>>,
    /// The receive that has been taken and has not completed.
    receive: Option<Result<Buffer, Fault>>,
    /// The out-of-order packets of each PSN space.
    spaces: [Vec<Packet<Payload>>; 2],
    counts: HashMap<&'static CStr, u64>,
    pub(crate) random: Random,
}

impl Node {
    pub(crate) fn new(seed: u64) -> Self {
        let all = Region {
            bytes: 0..u64::MAX,
            access: Access(u32::MAX),
            valid: true,
        };
        Self {
            regions: HashMap::from([(KEY, all)]),
            store_limit: MAX_WINDOW as usize,
            random: Random(seed),
            ..Self::default()
        }
    }

    /// Adds aligned memory with these contents.
    pub fn allocate(&mut self, contents: &[u8]) -> Buffer {
        let address = self.memory.len().next_multiple_of(8);
        self.memory.resize(address, 0);
        self.memory.extend(contents);
        Buffer {
            address: address as u64,
            len: contents.len() as u32,
            key: KEY,
        }
    }

    pub fn zeroed(&mut self, len: u32) -> Buffer {
        self.allocate(&vec![0; len as usize])
    }

    /// Gives `buffer` a key of its own.
    pub fn register(&mut self, buffer: Buffer, access: Access) -> Buffer {
        let key = KEY + self.regions.len() as u32;
        let bytes = buffer.address..buffer.address + u64::from(buffer.len);
        let region = Region {
            bytes,
            access,
            valid: true,
        };
        self.regions.insert(key, region);
        Buffer { key, ..buffer }
    }

    /// Gives `buffer` a key that is not valid until a request registers it.
    pub(crate) fn reserve_key(&mut self, buffer: Buffer) -> Buffer {
        let buffer = self.register(buffer, Access(0));
        self.regions.get_mut(&buffer.key).unwrap().valid = false;
        buffer
    }

    pub fn contents(&self, buffer: Buffer) -> &[u8] {
        &self.memory[buffer.address as usize..][..buffer.len as usize]
    }

    pub fn post(&mut self, request: Request, buffer: Buffer) {
        self.push(Ok(request), buffer);
    }

    /// Posts a send request that meets `fault` when it is fetched.
    pub fn post_malformed(&mut self, fault: Fault) {
        self.push(Err(fault), Buffer::default());
    }

    fn push(&mut self, request: Result<Request, Fault>, buffer: Buffer) {
        self.sends.push(Posted {
            request,
            buffer,
            slot: SendSlot::default(),
            executed: false,
        });
    }

    pub fn post_receive(&mut self, receive: Result<Buffer, Fault>) {
        self.receives.push_back(receive);
    }

    /// How many send requests have not completed.
    pub fn outstanding(&self) -> usize {
        self.sends.len() - self.sent.len()
    }

    /// How many receives have not completed.
    pub fn unused_receives(&self) -> usize {
        self.receives.len() + usize::from(self.receive.is_some())
    }

    /// How many out-of-order packets it holds.
    pub fn kept(&self) -> usize {
        self.spaces.iter().map(Vec::len).sum()
    }

    pub fn counted(&self, count: Count) -> u64 {
        self.counts.get(count.name()).copied().unwrap_or(0)
    }

    /// Every counter that is not zero.
    pub fn counters(&self) -> Vec<(&'static CStr, u64)> {
        let mut counters = Vec::new();
        for &count in Count::ALL {
            let value = self.counted(count);
            if value > 0 {
                counters.push((count.name(), value));
            }
        }
        counters
    }

    /// Discards all work, as the driver does on RESET.
    pub(crate) fn reset(&mut self) {
        assert_eq!(self.kept(), 0, "packets were kept over a reset");
        self.sends.clear();
        self.sent.clear();
        self.receives.clear();
        self.fetched = 0;
        self.receive = None;
    }

    fn outstanding_request(&mut self, index: u32) -> &mut Posted {
        let outstanding = self.sent.len() as u32..self.fetched;
        assert!(
            outstanding.contains(&index),
            "request {index} is not in {outstanding:?}"
        );
        &mut self.sends[index as usize]
    }

    /// Fails with [`Fault::WOULD_BLOCK`] as often as [`Node::blocking`] says.
    fn maybe_block(&mut self) -> Result<(), Fault> {
        if !self.may_sleep && self.random.chance(self.blocking) {
            return Err(Fault::WOULD_BLOCK);
        }
        Ok(())
    }

    /// The bytes of `range`, if its key allows `access` to them.
    fn reach(&mut self, range: Range, access: Access) -> Result<&mut [u8], Fault> {
        self.maybe_block()?;
        let fault = |reason| Fault::new(reason, range.rkey.0);
        let region = self
            .regions
            .get(&range.rkey.0)
            .ok_or(fault(Reason::UnknownKey))?;
        let end = range.address.saturating_add(range.len.into());
        if !region.valid {
            Err(fault(Reason::InvalidKey))
        } else if !region.access.allows(access) {
            Err(fault(Reason::Forbidden))
        } else if range.address < region.bytes.start || end > region.bytes.end {
            Err(fault(Reason::OutOfRange))
        } else {
            let bytes = self.memory.get_mut(range.address as usize..end as usize);
            bytes.ok_or(fault(Reason::OutOfRange))
        }
    }

    /// Copies `bytes` into a local buffer at `offset`.
    fn fill(&mut self, buffer: Buffer, offset: u32, bytes: &[u8]) -> Result<(), Fault> {
        let range = buffer.part(offset, bytes.len() as u32);
        self.reach(range, Access(0))?.copy_from_slice(bytes);
        Ok(())
    }

    fn current_receive(&self) -> Buffer {
        self.receive
            .expect("no receive is current")
            .expect("the receive is malformed")
    }

    fn word(&mut self, word: Range, access: Access) -> Result<&mut [u8; 8], Fault> {
        assert_eq!(word.address % 8, 0);
        let bytes = self.reach(word, access)?;
        Ok(bytes.try_into().expect("a word has eight bytes"))
    }

    /// Registers `key` for [`Local::Register`] or [`Local::Bind`], or else invalidates it.
    fn change_key(&mut self, key: u32, change: Local) -> Result<(), Fault> {
        let valid = change != Local::Invalidate;
        self.maybe_block()?;
        let region = self
            .regions
            .get_mut(&key)
            .ok_or(Fault::new(Reason::UnknownKey, key))?;
        if key == KEY || region.valid == valid {
            return Err(Fault::new(Reason::KeyState, key));
        }
        region.valid = valid;
        Ok(())
    }
}

/// The value of a word after an atomic operation.
pub(crate) fn apply(atomic: Atomic, word: u64) -> u64 {
    match atomic {
        Atomic::CompareSwap { compare, swap } if compare == word => swap,
        Atomic::CompareSwap { .. } => word,
        Atomic::FetchAdd(add) => word.wrapping_add(add),
    }
}
