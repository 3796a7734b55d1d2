// SPDX-License-Identifier: GPL-2.0

//! Captures each packet once: as it enters the switch, or as it arrives by a host's `lo`.

mod tap;

use super::follower::Source;
use crate::channel::{FromGuest, Sender, Stream, StreamWriter};
use crate::event::Event;
use crate::hosts::{namespace, Host, Network, SWITCH};
use anyhow::Result;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use std::io::BufWriter;
use std::os::fd::{AsFd, BorrowedFd};
use tap::{Frame, Tap, SNAP_LENGTH};

/// The share of the guest's memory for packets that wait at the switch. The kernel doubles it.
const BUFFER_SHARE: u64 = 8;
const MOST_BUFFER_BYTES: u64 = 1 << 29;

pub struct Capture {
    taps: Vec<Tap>,
    /// The room for the packets that wait on each host.
    host_bytes: usize,
    /// Room for the frame that is being read.
    buffer: Vec<u8>,
    file: PcapWriter<BufWriter<StreamWriter>>,
    to_command: Sender<FromGuest>,
}

impl Capture {
    pub fn open(network: &Network, to_command: &Sender<FromGuest>) -> Result<Self> {
        let memory = rustix::system::sysinfo().totalram;
        let buffer_bytes = (memory / BUFFER_SHARE).min(MOST_BUFFER_BYTES) as usize;
        let on_switch = namespace::within(SWITCH, || Tap::on_switch(network.rails, buffer_bytes))?;

        let header = PcapHeader {
            snaplen: SNAP_LENGTH as u32,
            ..PcapHeader::default()
        };
        let stream = StreamWriter {
            to_command: to_command.clone(),
            stream: Stream::Capture,
        };
        let stream = BufWriter::with_capacity(SNAP_LENGTH, stream);
        Ok(Self {
            taps: vec![on_switch],
            // The hosts share as much again.
            host_bytes: buffer_bytes / network.hosts.len(),
            buffer: vec![0; SNAP_LENGTH],
            file: PcapWriter::with_header(stream, header)?,
            to_command: to_command.clone(),
        })
    }

    pub fn add_host(&mut self, host: &Host) -> Result<()> {
        self.taps.push(namespace::within(&host.name, || {
            Tap::on_lo(self.host_bytes)
        })?);
        Ok(())
    }

    pub fn send_missed(&self) -> Result<()> {
        let mut missed = 0;
        for tap in &self.taps {
            missed += tap.missed()?;
        }
        if missed > 0 {
            self.to_command.send_event(Event::PacketsMissed(missed))?;
        }
        Ok(())
    }

    /// Reads ahead on each tap that has frames. Returns whether any tap now holds one.
    fn read_ahead(&mut self) -> Result<bool> {
        let mut files = Vec::from_iter(self.taps.iter().map(|tap| PollFd::new(tap, PollFlags::IN)));
        retry_on_intr(|| poll(&mut files, Some(&Timespec::default())))?;
        let is_ready = Vec::from_iter(files.iter().map(|file| !file.revents().is_empty()));
        for (tap, is_ready) in self.taps.iter_mut().zip(is_ready) {
            if is_ready {
                tap.read_ahead(&mut self.buffer)?;
            }
        }
        Ok(self.taps.iter().any(|tap| !tap.frames.is_empty()))
    }

    /// Writes frames in the order of their times, until a tap runs out. That tap may have more,
    /// which are older than what the others hold.
    fn write_oldest(&mut self) -> Result<()> {
        loop {
            let holding = self.taps.iter_mut().filter(|tap| !tap.frames.is_empty());
            let Some(tap) = holding.min_by_key(|tap| tap.frames[0].time) else {
                return Ok(());
            };
            if let Some(Frame { time, bytes }) = tap.frames.pop_front() {
                let packet = PcapPacket::new(time, bytes.len() as u32, &bytes)?;
                self.file.write_packet(&packet)?;
            }
            if tap.frames.is_empty() {
                return Ok(());
            }
        }
    }
}

impl Source for Capture {
    fn files(&self) -> Vec<BorrowedFd<'_>> {
        self.taps.iter().map(Tap::as_fd).collect()
    }

    fn catch_up(&mut self) -> Result<()> {
        while self.read_ahead()? {
            self.write_oldest()?;
        }
        Ok(self.file.flush()?)
    }
}
