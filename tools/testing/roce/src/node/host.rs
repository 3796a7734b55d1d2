// SPDX-License-Identifier: GPL-2.0

//! A node as the transport sees it.

use super::{apply, Node, Outgoing, Payload};
use roce::{
    wire::{padding, Headers, GRH_LEN, ICRC_LEN, MAX_HEADERS_LEN},
    Access, Atomic, Cause, Config, Configured, Count, Event, Fault, Flush, Link, Local, Memory,
    Observer, Packet, Psn, PsnSpace, Queues, Range, Received, Request, ResponderResource, Rkey,
    SendSlot, Sink, Source, Status, Store, Unsent, WrOpcode, MAX_WINDOW,
};

impl Memory for Node {
    type Payload = Payload;

    fn check(&mut self, range: Range, access: Access) -> Result<(), Fault> {
        assert!(range.len > 0);
        self.reach(range, access).map(drop)
    }

    fn place(&mut self, sink: Sink, payload: &Payload, len: u32) -> Result<(), Fault> {
        assert!(len > 0);
        let bytes = &payload.bytes[..len as usize];
        match sink {
            Sink::Receive { offset } => self.fill(self.current_receive(), offset, bytes),
            Sink::Request { index, offset } => {
                let buffer = self.outstanding_request(index).buffer;
                self.fill(buffer, offset, bytes)
            }
            Sink::Remote {
                rkey,
                address,
                last,
            } => {
                assert_eq!(last, payload.ends_message);
                let range = Range { address, rkey, len };
                self.reach(range, Access::WRITE)?.copy_from_slice(bytes);
                Ok(())
            }
        }
    }

    fn place_grh(&mut self, _: &Packet<Payload>) -> Result<(), Fault> {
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
        self.change_key(rkey.0, Local::Invalidate)
    }

    fn execute(&mut self, index: u32) -> Result<(), Fault> {
        let posted = self.outstanding_request(index);
        assert!(!posted.executed, "request {index} was executed twice");
        let Ok(WrOpcode::Local(change)) = posted.request.map(|request| request.opcode) else {
            panic!("request {index} is not a local one");
        };
        let key = posted.buffer.key;
        self.change_key(key, change)?;
        self.sends[index as usize].executed = true;
        Ok(())
    }
}

impl Queues for Node {
    fn fetch(&mut self, index: u32) -> Option<Result<Request, Fault>> {
        assert_eq!(index, self.fetched, "requests are fetched once, in order");
        let request = self.sends.get(index as usize)?.request;
        self.fetched += 1;
        Some(request)
    }

    fn slot(&mut self, index: u32) -> Option<&mut SendSlot> {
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

    fn complete_receive(&mut self, received: &Received, _: &Packet<Payload>) {
        assert!(received.is_write || received.len <= self.current_receive().len);
        assert!(self.receive.take().is_some_and(|receive| receive.is_ok()));
        self.received.push(Ok(*received));
    }

    fn fail_receive(&mut self, status: Status) {
        assert!(self.receive.take().is_some(), "no receive is current");
        self.received.push(Err(status));
    }
}

impl Node {
    /// Builds one packet, checks that it parses, and puts it in the outbox.
    pub(crate) fn transmit_one(&mut self, headers: &Headers, source: Source) -> Result<(), Fault> {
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
        self.outbox.push(Outgoing {
            headers: *headers,
            bytes,
        });
        Ok(())
    }
}

impl Link for Node {
    fn transmit(&mut self, headers: &Headers, source: Source, count: u32) -> Result<(), Unsent> {
        assert!(count == 1 || (count > 1 && headers.operation.is_middle() && !headers.ack_request));
        for step in 0..count {
            let skip = step * source.payload_len();
            let source = match source {
                Source::Request { index, offset, len } => Source::Request {
                    index,
                    offset: offset + skip,
                    len,
                },
                Source::Remote(range) => Source::Remote(range.part(skip, range.len)),
                Source::None if count == 1 => source,
                Source::None => panic!("a batch has a payload"),
            };
            let psn = headers.psn.plus(step);
            self.transmit_one(&Headers { psn, ..*headers }, source)
                .map_err(|fault| Unsent { sent: step, fault })?;
            self.batched.sent += u32::from(step > 0);
        }
        Ok(())
    }

    fn recheck_neighbour(&mut self) {
        self.neighbour_rechecks += 1;
    }

    fn confirm_neighbour(&mut self) {}
}

impl Store for Node {
    fn keep(&mut self, space: PsnSpace, packet: &Packet<Payload>) -> bool {
        let space = &mut self.spaces[space as usize];
        let psn = packet.headers.psn;
        for other in space.iter() {
            let other = other.headers.psn;
            let distance = psn.since(other).min(other.since(psn));
            assert!((1..MAX_WINDOW).contains(&distance));
        }
        if space.len() >= self.store_limit {
            return false;
        }
        let mut first = packet.clone();
        first.count = 1;
        first.payload.bytes.truncate(first.len as usize);
        space.push(first);
        true
    }

    fn take(&mut self, space: PsnSpace, psn: Psn) -> Option<Packet<Payload>> {
        let space = &mut self.spaces[space as usize];
        assert!(!space.iter().any(|other| other.headers.psn.is_before(psn)));
        let position = space.iter().position(|packet| packet.headers.psn == psn);
        Some(space.swap_remove(position.expect("that packet was not kept")))
    }

    fn clear(&mut self, space: PsnSpace) {
        self.spaces[space as usize].clear();
    }

    fn responder_resources(&mut self) -> &mut [ResponderResource] {
        &mut self.resources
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

impl Configured for Node {
    fn config(&self) -> &Config {
        &self.config
    }
}
