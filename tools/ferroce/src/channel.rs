// SPDX-License-Identifier: GPL-2.0

//! The messages between `ferroce run` and its guest, which share one pair of pipes.

use crate::event::Event;
use crate::job::{Job, Window};
use crate::status::StartFailure;
use crate::tunnel;
use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};

/// What a pipe holds, and so the most that one read brings.
pub const PIPE_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = size_of::<usize>();

#[derive(Serialize, Deserialize)]
pub enum ToGuest {
    Job(Box<Job>),
    /// Empty at the end. Only a few are sent ahead of their [`FromGuest::InputTaken`], so that input
    /// which the program does not read neither piles up nor holds up a signal.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    Signal(i32),
    Resize(Window),
    /// Nobody reads this stream any more.
    Close(Stream),
    Tunnel(tunnel::Message),
    /// The time is up: say what the guest waits for, and kill every process.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum FromGuest {
    /// Init is running, so the job can be sent.
    Booted,
    Output(Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    InputTaken,
    Event(Event),
    Tunnel(tunnel::Message),
    Ended(Outcome),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    Capture,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Exited(u8),
    Killed(i32),
    NotStarted(StartFailure),
    /// The guest could not do its job.
    Failed(String),
    /// The kernel has misbehaved, and its log says more.
    KernelFailed(String),
}

/// One side's ends of the line.
pub struct Channel<Sent, Received> {
    pub sender: Sender<Sent>,
    pub receiver: Receiver<Received>,
}

impl<Sent, Received> Channel<Sent, Received> {
    pub fn new(outgoing: File, incoming: File) -> Self {
        Self {
            sender: Sender {
                line: Arc::new(Mutex::new(outgoing)),
                message: PhantomData,
            },
            receiver: Receiver {
                line: BufReader::with_capacity(PIPE_BYTES, incoming),
                body: Vec::new(),
                message: PhantomData,
            },
        }
    }
}

/// Sends whole messages, from any thread. Each has its length before it.
pub struct Sender<T> {
    line: Arc<Mutex<File>>,
    message: PhantomData<fn(T)>,
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self {
            line: self.line.clone(),
            message: PhantomData,
        }
    }
}

impl<T: Serialize> Sender<T> {
    pub fn send(&self, message: T) -> io::Result<()> {
        let header = vec![0; LENGTH_BYTES];
        let mut frame = postcard::to_extend(&message, header).map_err(io::Error::other)?;
        let length = frame.len() - LENGTH_BYTES;
        frame[..LENGTH_BYTES].copy_from_slice(&length.to_ne_bytes());
        let mut line = self.line.lock().unwrap_or_else(PoisonError::into_inner);
        line.write_all(&frame)
    }
}

impl Sender<FromGuest> {
    pub fn send_event(&self, event: Event) -> io::Result<()> {
        self.send(FromGuest::Event(event))
    }
}

pub struct Receiver<T> {
    line: BufReader<File>,
    /// The latest message's bytes. Its room serves the next one.
    body: Vec<u8>,
    message: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Receiver<T> {
    pub fn receive(&mut self) -> Result<T> {
        let mut length = [0; LENGTH_BYTES];
        self.line.read_exact(&mut length)?;
        let length = usize::from_ne_bytes(length) as u64;
        let mut rest = self.line.by_ref().take(length);
        self.body.clear();
        rest.read_to_end(&mut self.body)?;
        Ok(postcard::from_bytes(&self.body)?)
    }
}

/// One of the guest's output streams.
pub struct StreamWriter {
    pub to_command: Sender<FromGuest>,
    pub stream: Stream,
}

impl Write for StreamWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let message = FromGuest::Output(self.stream, bytes.to_vec());
        self.to_command.send(message)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
