// SPDX-License-Identifier: GPL-2.0

//! The host of one QP: its memory and queues. It panics if the transport breaks a promise.

use crate::Random;
use roce::{
    wire::{padding, Headers, GRH_LEN, ICRC_LEN, MAX_HEADERS_LEN},
    Access, Atomic, Cause, Count, Delivery, Event, Fault, Flush, Lane, Local, Memory, Observer,
    Packet, Psn, Queues, Range, Reason, Reply, Request, Rkey, Sink, Slot, Source, Status, Store,
    Verb, Wire, MAX_WINDOW,
};
use std::collections::{HashMap, VecDeque};

/// The key of the region that covers all of a node's memory and allows everything.
pub const KEY: u32 = 0x100;

/// What a key allows.
#[derive(Clone, Debug)]
pub struct Region {
    pub bytes: std::ops::Range<u64>,
    pub access: Access,
    pub valid: bool,
}

/// Local memory. For a local request, the key to act on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Buffer {
    pub address: u64,
    pub len: u32,
    pub key: u32,
}

impl Buffer {
    /// The same bytes, as the peer names them.
    pub fn remote(self, verb: Verb) -> Request {
        Request {
            address: self.address,
            rkey: Rkey(self.key),
            ..Request::new(verb, self.len)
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

struct Posted {
    request: Result<Request, Fault>,
    buffer: Buffer,
    slot: Slot,
    executed: bool,
}

/// Looks at memory at the moment of an ATOMIC WRITE of the given value.
type Watcher = Box<dyn FnMut(&[u8], u64)>;

/// The driver and the application around one QP.
#[derive(Default)]
pub struct Node {
    pub memory: Vec<u8>,
    pub regions: HashMap<u32, Region>,
    /// The status of each send request that has completed.
    pub sent: Vec<Status>,
    pub received: Vec<Result<Delivery, Status>>,
    pub events: Vec<Event>,
    pub failures: Vec<Cause>,
    pub flushes: Vec<(Range, Flush)>,
    pub stalls: u32,
    /// How many packets were sent and received in runs.
    pub run_packets: [u32; 2],
    /// How many early packets each lane holds.
    pub store_limit: usize,
    /// The chance that a memory access would block, when it may.
    pub blocking: f64,
    pub watcher: Option<Watcher>,

    pub(crate) may_sleep: bool,
    pub(crate) outbox: Vec<(Headers, Vec<u8>)>,
    pub(crate) replies: Vec<Reply>,
    sends: Vec<Posted>,
    fetched: u32,
    receives: VecDeque<Result<Buffer, Fault>>,
    receive: Option<Result<Buffer, Fault>>,
    lanes: [Vec<Packet<Vec<u8>>>; 2],
    counts: HashMap<&'static str, u64>,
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
        self.regions.insert(
            key,
            Region {
                bytes,
                access,
                valid: true,
            },
        );
        Buffer { key, ..buffer }
    }

    pub fn contents(&self, buffer: Buffer) -> &[u8] {
        &self.memory[buffer.address as usize..][..buffer.len as usize]
    }

    pub fn post(&mut self, request: Request, buffer: Buffer) {
        self.push(Ok(request), buffer);
    }

    pub fn post_malformed(&mut self, fault: Fault) {
        self.push(Err(fault), Buffer::default());
    }

    fn push(&mut self, request: Result<Request, Fault>, buffer: Buffer) {
        self.sends.push(Posted {
            request,
            buffer,
            slot: Slot::default(),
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

    pub fn kept(&self) -> usize {
        self.lanes.iter().map(Vec::len).sum()
    }

    pub fn counted(&self, count: Count) -> u64 {
        self.counts.get(count.name()).copied().unwrap_or(0)
    }

    /// Every counter that is not zero.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let all = Count::ALL
            .iter()
            .map(|&count| (count.name(), self.counted(count)));
        all.filter(|&(_, value)| value > 0).collect()
    }

    /// Discards all work, as the driver does on RESET.
    pub(crate) fn reset(&mut self) {
        assert_eq!(self.kept(), 0, "packets were kept over a reset");
        self.sends.clear();
        self.sent.clear();
        self.receives.clear();
        (self.fetched, self.receive) = (0, None);
    }

    fn outstanding_request(&mut self, index: u32) -> &mut Posted {
        let outstanding = self.sent.len() as u32..self.fetched;
        assert!(
            outstanding.contains(&index),
            "request {index} is not in {outstanding:?}"
        );
        &mut self.sends[index as usize]
    }

    fn pause(&mut self) -> Result<(), Fault> {
        let blocks = !self.may_sleep && self.random.chance(self.blocking);
        (!blocks).then_some(()).ok_or(Fault::WOULD_BLOCK)
    }

    fn reach(&mut self, range: Range, access: Access) -> Result<&mut [u8], Fault> {
        self.pause()?;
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

    fn fill(&mut self, buffer: Buffer, offset: u32, bytes: &[u8]) -> Result<(), Fault> {
        let range = buffer.part(offset, bytes.len() as u32);
        self.reach(range, Access(0))
            .map(|to| to.copy_from_slice(bytes))
    }

    fn current_receive(&self) -> Buffer {
        self.receive
            .expect("no receive is current")
            .expect("the receive is malformed")
    }

    fn word(&mut self, word: Range, access: Access) -> Result<&mut [u8; 8], Fault> {
        assert_eq!(word.address % 8, 0);
        Ok(self
            .reach(word, access)?
            .try_into()
            .expect("a word has eight bytes"))
    }

    fn set_valid(&mut self, key: u32, valid: bool) -> Result<(), Fault> {
        self.pause()?;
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

impl Memory for Node {
    type Payload = Vec<u8>;

    fn check(&mut self, range: Range, access: Access) -> Result<(), Fault> {
        assert!(range.len > 0);
        self.reach(range, access).map(drop)
    }

    fn place(&mut self, sink: Sink, packet: &Packet<Vec<u8>>) -> Result<(), Fault> {
        assert!(packet.len > 0);
        match sink {
            Sink::Receive { offset } => self.fill(self.current_receive(), offset, &packet.payload),
            Sink::Request { index, offset } => {
                let buffer = self.outstanding_request(index).buffer;
                self.fill(buffer, offset, &packet.payload)
            }
            Sink::Remote {
                rkey,
                address,
                last,
            } => {
                assert_eq!(last, packet.headers.operation.ends());
                let range = Range {
                    address,
                    rkey,
                    len: packet.len,
                };
                self.reach(range, Access::WRITE)
                    .map(|to| to.copy_from_slice(&packet.payload))
            }
        }
    }

    fn place_grh(&mut self, _: &Packet<Vec<u8>>) -> Result<(), Fault> {
        self.fill(self.current_receive(), 0, &[0x66; GRH_LEN as usize])
    }

    fn place_atomic(&mut self, index: u32, original: u64) -> Result<(), Fault> {
        let buffer = self.outstanding_request(index).buffer;
        self.fill(buffer, 0, &original.to_ne_bytes())
    }

    fn atomic(&mut self, word: Range, atomic: Atomic) -> Result<u64, Fault> {
        let word = self.word(word, Access::ATOMIC)?;
        let original = u64::from_ne_bytes(*word);
        *word = apply(atomic, original).to_ne_bytes();
        Ok(original)
    }

    fn atomic_write(&mut self, word: Range, value: [u8; 8]) -> Result<(), Fault> {
        *self.word(word, Access::WRITE)? = value;
        if let Some(watcher) = &mut self.watcher {
            watcher(&self.memory, u64::from_ne_bytes(value));
        }
        Ok(())
    }

    fn flush(&mut self, range: Range, flush: Flush) -> Result<(), Fault> {
        self.reach(range, flush.access())?;
        self.flushes.push((range, flush));
        Ok(())
    }

    fn invalidate(&mut self, rkey: Rkey) -> Result<(), Fault> {
        self.set_valid(rkey.0, false)
    }

    fn execute(&mut self, index: u32) -> Result<(), Fault> {
        let posted = self.outstanding_request(index);
        assert!(!posted.executed, "request {index} was executed twice");
        let invalidate = posted
            .request
            .is_ok_and(|r| r.verb == Verb::Local(Local::Invalidate));
        let key = posted.buffer.key;
        self.set_valid(key, !invalidate)?;
        self.sends[index as usize].executed = true;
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

impl Queues for Node {
    fn fetch(&mut self, index: u32) -> Option<Result<Request, Fault>> {
        assert_eq!(index, self.fetched, "requests are fetched once, in order");
        let request = self.sends.get(index as usize)?.request;
        self.fetched += 1;
        Some(request)
    }

    fn slot(&mut self, index: u32) -> Option<&mut Slot> {
        Some(&mut self.outstanding_request(index).slot)
    }

    fn complete_send(&mut self, index: u32, status: Status) {
        self.outstanding_request(index);
        assert_eq!(
            index as usize,
            self.sent.len(),
            "requests complete in order"
        );
        self.sent.push(status);
    }

    fn take_receive(&mut self) -> Option<Result<u32, Fault>> {
        assert!(self.receive.is_none(), "a receive is already current");
        self.receive = self.receives.pop_front();
        self.receive.map(|receive| receive.map(|buffer| buffer.len))
    }

    fn posted_receives(&mut self) -> u32 {
        self.receives.len() as u32
    }

    fn complete_receive(&mut self, delivery: &Delivery, _: &Packet<Vec<u8>>) {
        assert!(delivery.written || delivery.len <= self.current_receive().len);
        assert!(self.receive.take().is_some_and(|receive| receive.is_ok()));
        self.received.push(Ok(*delivery));
    }

    fn fail_receive(&mut self, status: Status) {
        assert!(self.receive.take().is_some(), "no receive is current");
        self.received.push(Err(status));
    }
}

impl Wire for Node {
    fn transmit(&mut self, headers: &Headers, source: Source) -> Result<(), Fault> {
        let mut start = [0; MAX_HEADERS_LEN];
        let len = source.payload_len();
        let headers_len = headers.encode(len, &mut start);
        let mut bytes = start[..headers_len].to_vec();
        match source {
            Source::None => {}
            Source::Request { index, offset, len } => {
                let range = self.outstanding_request(index).buffer.part(offset, len);
                if len > 0 {
                    bytes.extend_from_slice(self.reach(range, Access(0))?);
                }
            }
            Source::Remote(range) => {
                assert!(range.len > 0);
                bytes.extend_from_slice(self.reach(range, Access::READ)?);
            }
        }
        // Links do not corrupt, so the ICRC only takes up its room.
        bytes.resize(bytes.len() + padding(len) as usize + ICRC_LEN, 0);
        let parsed = Headers::parse(&bytes, bytes.len()).expect("our own packet is malformed");
        assert_eq!((parsed.headers, parsed.payload_len), (*headers, len));
        self.outbox.push((*headers, bytes));
        Ok(())
    }

    fn transmit_run(&mut self, headers: &Headers, source: Source, count: u32) -> u32 {
        assert!(headers.operation.is_middle() && !headers.ack_request);
        let some = self.random.below(count.into()) as u32;
        let willing = self.random.pick(&[0, some, count, count]);
        let sent = (0..willing).take_while(|&step| {
            let skip = step * source.payload_len();
            let source = match source {
                Source::Request { index, offset, len } => Source::Request {
                    index,
                    offset: offset + skip,
                    len,
                },
                Source::Remote(range) => Source::Remote(range.part(skip, range.len)),
                Source::None => panic!("a run has a payload"),
            };
            self.transmit(
                &Headers {
                    psn: headers.psn.plus(step),
                    ..*headers
                },
                source,
            )
            .is_ok()
        });
        let sent = sent.count() as u32;
        self.run_packets[0] += sent;
        sent
    }

    fn stalled(&mut self) {
        self.stalls += 1;
    }

    fn confirmed(&mut self) {}
}

impl Store for Node {
    fn keep(&mut self, lane: Lane, packet: &Packet<Vec<u8>>) -> bool {
        let (lane, psn) = (&mut self.lanes[lane as usize], packet.headers.psn);
        for other in lane.iter().map(|other| other.headers.psn) {
            assert!((1..MAX_WINDOW).contains(&psn.since(other).min(other.since(psn))));
        }
        let room = lane.len() < self.store_limit;
        lane.extend(room.then(|| packet.clone()));
        room
    }

    fn take(&mut self, lane: Lane, psn: Psn) -> Option<Packet<Vec<u8>>> {
        let lane = &mut self.lanes[lane as usize];
        assert!(!lane.iter().any(|other| other.headers.psn.is_before(psn)));
        let position = lane.iter().position(|packet| packet.headers.psn == psn);
        Some(lane.swap_remove(position.expect("that packet was not kept")))
    }

    fn clear(&mut self, lane: Lane) {
        self.lanes[lane as usize].clear();
    }

    fn replies(&mut self) -> &mut [Reply] {
        &mut self.replies
    }
}

impl Observer for Node {
    fn count(&mut self, count: Count) {
        *self.counts.entry(count.name()).or_default() += 1;
    }

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }

    fn failed(&mut self, cause: &Cause) {
        self.failures.push(*cause);
    }
}
