// SPDX-License-Identifier: GPL-2.0

//! The threads that carry the caller's streams and the guest's events, either of which may block.

use super::input;
use super::services::{self, Published};
use super::watch::{End, News};
use crate::channel::{FromGuest, Outcome, Receiver, Sender, Stream, ToGuest, PIPE_BYTES};
use crate::criteria::Criteria;
use crate::event::Event;
use crate::job::{Job, Stdin};
use crate::report::{text, Journal};
use crate::stdio;
use anyhow::{bail, Result};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{mpsc, Arc, Mutex, PoisonError};
use std::thread;

/// How many pieces of input may be under way.
const INPUT_WINDOW: usize = 4;

pub struct Relay {
    pub to_guest: Sender<ToGuest>,
    pub to_watch: mpsc::Sender<News>,
    pub journal: Arc<Mutex<Journal>>,
    pub criteria: Criteria,
    pub capture: Option<File>,
    pub line_end: &'static str,
}

impl Relay {
    pub fn start(self, job: Job, published: Vec<Published>, from_guest: Receiver<FromGuest>) {
        thread::spawn(move || {
            let end = match self.serve(job, published, from_guest) {
                Ok(outcome) => End::Guest(outcome),
                Err(_) => End::Lost,
            };
            self.to_watch.send(News::Ended(end))
        });
    }

    /// Fails if the channel does.
    fn serve(
        &self,
        job: Job,
        published: Vec<Published>,
        mut from_guest: Receiver<FromGuest>,
    ) -> Result<Outcome> {
        let FromGuest::Booted = from_guest.receive()? else {
            bail!("the guest's first message is not that it has booted");
        };
        let stdin = job.program.streams.stdin;
        self.to_guest.send(ToGuest::Job(Box::new(job)))?;
        self.to_watch.send(News::JobSent)?;

        let tunnels = services::start(published, self.to_guest.clone());
        let (input_taken, taken) = mpsc::channel();
        if stdin != Stdin::Unreadable {
            let to_guest = self.to_guest.clone();
            let to_watch = self.to_watch.clone();
            thread::spawn(move || send_input(stdin, &to_guest, &to_watch, &taken));
        }

        loop {
            match from_guest.receive()? {
                FromGuest::Booted => bail!("the guest has booted twice"),
                FromGuest::Output(stream, bytes) => match self.write(stream, &bytes) {
                    Ok(()) => {}
                    Err(Errno::PIPE) => self.to_guest.send(ToGuest::Close(stream))?,
                    Err(error) => {
                        let cause = format!("cannot write {}: {error}", name_of(stream));
                        return Ok(Outcome::Failed(cause));
                    }
                },
                FromGuest::InputTaken => {
                    // The input may have ended.
                    let _ = input_taken.send(());
                }
                FromGuest::Event(event) => self.record(&event),
                FromGuest::Tunnel(message) => tunnels.receive(message),
                FromGuest::Ended(outcome) => return Ok(outcome),
            }
        }
    }

    fn write(&self, stream: Stream, bytes: &[u8]) -> rustix::io::Result<()> {
        match (stream, &self.capture) {
            (Stream::Stdout, _) => stdio::write_all(stdout(), bytes),
            (Stream::Stderr, _) => stdio::write_all(stderr(), bytes),
            (Stream::Capture, Some(file)) => stdio::write_all(file.as_fd(), bytes),
            (Stream::Capture, None) => Err(Errno::BADF),
        }
    }

    fn record(&self, event: &Event) {
        let mut journal = self.journal.lock().unwrap_or_else(PoisonError::into_inner);
        let novelty = journal.add(event);
        // Showing the event may block, and the watch must still get at the journal.
        drop(journal);
        if let Some(paragraph) = text::live(event, novelty, &self.criteria) {
            stdio::say_with(paragraph, self.line_end);
        }
    }
}

fn name_of(stream: Stream) -> &'static str {
    match stream {
        Stream::Stdout => "standard output",
        Stream::Stderr => "standard error",
        Stream::Capture => "the capture",
    }
}

fn send_input(
    stdin: Stdin,
    to_guest: &Sender<ToGuest>,
    to_watch: &mpsc::Sender<News>,
    taken: &mpsc::Receiver<()>,
) -> Result<()> {
    let mut buffer = vec![0; PIPE_BYTES];
    let mut under_way = 0;
    loop {
        let length = match input::read(stdin, &mut buffer) {
            Ok(length) => length,
            // The program must not take what it has got so far for the whole input.
            Err(error) => {
                let failure = Outcome::Failed(format!("cannot read standard input: {error}"));
                return Ok(to_watch.send(News::Ended(End::Guest(failure)))?);
            }
        };
        to_guest.send(ToGuest::Input(buffer[..length].to_vec()))?;
        if length == 0 {
            return Ok(());
        }
        under_way += 1;
        if under_way == INPUT_WINDOW {
            taken.recv()?;
            under_way -= 1;
        }
    }
}
