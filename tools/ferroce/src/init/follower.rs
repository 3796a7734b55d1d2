// SPDX-License-Identifier: GPL-2.0

//! A thread that reads a source of events until the run ends, and misses none that came before.

use anyhow::{anyhow, Result};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::retry_on_intr;
use rustix::pipe::{pipe_with, PipeFlags};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

pub trait Source: Send + 'static {
    /// One of these becomes readable when something has happened.
    fn files(&self) -> Vec<BorrowedFd<'_>>;

    /// Handles all that has happened, and waits for nothing more.
    fn catch_up(&mut self) -> Result<()>;
}

pub struct Follower<S> {
    /// Closing this pipe ends the thread.
    running: OwnedFd,
    thread: JoinHandle<Result<S>>,
}

impl<S: Source> Follower<S> {
    pub fn start(source: S) -> Result<Self> {
        let (ended, running) = pipe_with(PipeFlags::CLOEXEC)?;
        Ok(Self {
            running,
            thread: thread::spawn(move || follow(source, &ended)),
        })
    }

    /// Gives the source back once it has caught up.
    pub fn finish(self) -> Result<S> {
        drop(self.running);
        self.thread.join().map_err(|_| anyhow!("it panicked"))?
    }
}

fn follow<S: Source>(mut source: S, ended: &OwnedFd) -> Result<S> {
    loop {
        let mut files = vec![PollFd::new(ended, PollFlags::IN)];
        for file in source.files() {
            files.push(PollFd::from_borrowed_fd(file, PollFlags::IN));
        }
        retry_on_intr(|| poll(&mut files, None))?;
        let has_ended = !files[0].revents().is_empty();
        source.catch_up()?;
        if has_ended {
            return Ok(source);
        }
    }
}
