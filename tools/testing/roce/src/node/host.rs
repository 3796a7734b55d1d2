// SPDX-License-Identifier: GPL-2.0

//! A node as the transport sees it.

use super::{apply, Node};
use roce::{
    wire::{padding, Headers, GRH_LEN, ICRC_LEN, MAX_HEADERS_LEN},
    Access, Atomic, Cause, Count, Delivery, Event, Fault, Flush, Lane, Local, Memory, Observer,
    Packet, Psn, Queues, Range, Reply, Request, Rkey, Sink, Slot, Source, Status, Store, Verb,
    Wire, MAX_WINDOW,
};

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
