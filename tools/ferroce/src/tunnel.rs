// SPDX-License-Identifier: GPL-2.0

//! TCP connections between the machine and the guest's hosts, carried by the channel.
//!
//! Each side has one [`Tunnels`]. A connection has a thread for each direction, and only so much data
//! is under way in each. So one that nobody reads holds up neither the others nor the channel.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{mpsc, Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const CHUNK_BYTES: usize = 32 << 10;
/// How many chunks of one direction may be under way.
const WINDOW: usize = 4;
/// Any further connection is reset.
const MOST_CONNECTIONS: usize = 1024;

/// Where a connection leads on the far side.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    /// `None` for the machine.
    pub host: Option<String>,
    pub port: u16,
}

#[derive(Serialize, Deserialize)]
pub struct Message {
    connection: u64,
    kind: Kind,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Open(Service),
    /// Empty at the end of its direction.
    Data(#[serde(with = "serde_bytes")] Vec<u8>),
    /// One `Data` has been passed on.
    Taken,
    Reset,
}

/// The two sides number their connections apart: one with even numbers, and one with odd ones.
#[derive(Clone, Copy)]
pub enum Side {
    Machine = 0,
    Guest = 1,
}

/// What the far side says about a connection, on its way to the threads.
struct Mailboxes {
    data: mpsc::Sender<Vec<u8>>,
    taken: mpsc::Sender<()>,
}

/// The threads' ends of the [`Mailboxes`].
struct Mail {
    data: mpsc::Receiver<Vec<u8>>,
    taken: mpsc::Receiver<()>,
}

pub struct Tunnels {
    send: Box<dyn Fn(Message) -> io::Result<()> + Send + Sync>,
    connect: fn(&Service) -> Result<TcpStream>,
    connections: Mutex<HashMap<u64, Mailboxes>>,
    next_number: AtomicU64,
    /// How many connections may still have something for the far side.
    sending: AtomicUsize,
}

impl Tunnels {
    /// `send` leads to the far side, and `connect` makes the connections that it asks for.
    pub fn new(
        side: Side,
        send: impl Fn(Message) -> io::Result<()> + Send + Sync + 'static,
        connect: fn(&Service) -> Result<TcpStream>,
    ) -> Arc<Self> {
        Arc::new(Self {
            send: Box::new(send),
            connect,
            connections: Mutex::default(),
            next_number: AtomicU64::new(side as u64),
            sending: AtomicUsize::new(0),
        })
    }

    /// Joins a connection that has been accepted here to `service`.
    pub fn open(self: &Arc<Self>, stream: TcpStream, service: Service) {
        let number = self.next_number.fetch_add(2, Ordering::Relaxed);
        let Some(mail) = self.add(number) else {
            return reset(&stream);
        };
        let tunnels = self.clone();
        thread::spawn(move || {
            let _ = tunnels.tell(number, Kind::Open(service));
            tunnels.carry(number, &stream, mail);
        });
    }

    /// Takes a message of the far side. It never blocks.
    pub fn receive(self: &Arc<Self>, message: Message) {
        let number = message.connection;
        match message.kind {
            Kind::Open(service) => self.accept(number, service),
            // A thread may have ended already, and then needs no more mail.
            Kind::Data(bytes) => {
                if let Some(mailboxes) = self.connections().get(&number) {
                    let _ = mailboxes.data.send(bytes);
                }
            }
            Kind::Taken => {
                if let Some(mailboxes) = self.connections().get(&number) {
                    let _ = mailboxes.taken.send(());
                }
            }
            Kind::Reset => drop(self.connections().remove(&number)),
        }
    }

    /// Waits until the far side has passed on all that was written here, but no longer than `limit`.
    pub fn drain(&self, limit: Duration) {
        let start = Instant::now();
        while self.sending.load(Ordering::Acquire) > 0 && start.elapsed() < limit {
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<u64, Mailboxes>> {
        self.connections
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn tell(&self, connection: u64, kind: Kind) -> io::Result<()> {
        (self.send)(Message { connection, kind })
    }

    fn add(&self, number: u64) -> Option<Mail> {
        let mut connections = self.connections();
        if connections.len() >= MOST_CONNECTIONS {
            return None;
        }
        let (data_sender, data) = mpsc::channel();
        let (taken_sender, taken) = mpsc::channel();
        connections.insert(
            number,
            Mailboxes {
                data: data_sender,
                taken: taken_sender,
            },
        );
        self.sending.fetch_add(1, Ordering::Relaxed);
        Some(Mail { data, taken })
    }

    fn accept(self: &Arc<Self>, number: u64, service: Service) {
        let mail = self.add(number);
        let tunnels = self.clone();
        thread::spawn(move || {
            let Some(mail) = mail else {
                return tunnels.abandon(number);
            };
            if let Ok(stream) = (tunnels.connect)(&service) {
                tunnels.carry(number, &stream, mail);
            } else {
                tunnels.abandon(number);
                tunnels.sending.fetch_sub(1, Ordering::Release);
            }
        });
    }

    fn abandon(&self, number: u64) {
        self.connections().remove(&number);
        let _ = self.tell(number, Kind::Reset);
    }

    /// Returns when both directions have ended.
    fn carry(&self, number: u64, stream: &TcpStream, mail: Mail) {
        let Mail { data, taken } = mail;
        let _ = stream.set_nodelay(true);
        thread::scope(|scope| {
            scope.spawn(move || {
                if self.carry_out(number, stream, &taken).is_err() {
                    self.abandon(number);
                }
                self.sending.fetch_sub(1, Ordering::Release);
            });
            if self.carry_in(number, stream, &data).is_err() {
                // The other thread still sends what has been written so far, and then ends.
                reset(stream);
            }
        });
        self.abandon(number);
    }

    fn carry_out(
        &self,
        number: u64,
        mut stream: &TcpStream,
        taken: &mpsc::Receiver<()>,
    ) -> Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut under_way = 0;
        loop {
            let length = stream.read(&mut buffer);
            let is_last = !matches!(length, Ok(1..));
            if let Ok(length) = length {
                self.tell(number, Kind::Data(buffer[..length].to_vec()))?;
                under_way += 1;
            }
            while under_way >= WINDOW || (is_last && under_way > 0) {
                taken.recv()?;
                under_way -= 1;
            }
            if is_last {
                return Ok(length.map(drop)?);
            }
        }
    }

    fn carry_in(
        &self,
        number: u64,
        mut stream: &TcpStream,
        data: &mpsc::Receiver<Vec<u8>>,
    ) -> Result<()> {
        loop {
            let bytes = data.recv()?;
            if bytes.is_empty() {
                // The peer may have closed its end already.
                let _ = stream.shutdown(Shutdown::Write);
                return Ok(self.tell(number, Kind::Taken)?);
            }
            stream.write_all(&bytes)?;
            self.tell(number, Kind::Taken)?;
        }
    }
}

/// Ends reads of `stream`, and has its peer get a reset when it is closed.
fn reset(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
    let _ = stream.shutdown(Shutdown::Read);
}
