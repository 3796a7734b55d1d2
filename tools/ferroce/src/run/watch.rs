// SPDX-License-Identifier: GPL-2.0

//! The main thread of a run: it keeps the time limit and passes signals on.
//!
//! It never touches the caller's streams or the channel, either of which may block for ever.

use super::terminal;
use crate::channel::{Outcome, Sender, ToGuest};
use crate::event::Event;
use crate::report::Journal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use std::sync::{mpsc, Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// After a timeout, how long the guest has to hand over its output.
const GRACE: Duration = Duration::from_secs(5);
/// timeout(1) sends its signal twice, which is not a second request.
const SAME_REQUEST: Duration = Duration::from_millis(200);

/// What the other threads tell the watch.
pub enum News {
    JobSent,
    Signal(i32),
    Ended(End),
}

pub enum End {
    Guest(Outcome),
    /// The kernel has gone without a word.
    Lost,
    /// The guest did not stop after the timeout.
    Unanswered,
    /// A signal ended the run without the guest's help.
    Interrupted(i32),
}

/// A signal that asked the run to end.
#[derive(Clone, Copy)]
struct Interrupt {
    signal: i32,
    time: Instant,
}

pub struct Watch {
    to_guest: mpsc::Sender<ToGuest>,
    journal: Arc<Mutex<Journal>>,
    limit: Duration,
    /// The end of the limit, and after that of the grace.
    deadline: Option<Instant>,
    has_timed_out: bool,
    has_sent_job: bool,
    last_interrupt: Option<Interrupt>,
}

impl Watch {
    /// A limit of zero is none.
    pub fn new(
        limit: Option<Duration>,
        to_guest: Sender<ToGuest>,
        journal: Arc<Mutex<Journal>>,
    ) -> Self {
        let limit = limit.unwrap_or_default();
        let (queue, queued) = mpsc::channel();
        thread::spawn(move || {
            for message in queued {
                // A guest that has gone cannot take a message, and the relay reports that.
                let _ = to_guest.send(message);
            }
        });
        Self {
            to_guest: queue,
            journal,
            limit,
            deadline: (!limit.is_zero()).then_some(Instant::now() + limit),
            has_timed_out: false,
            has_sent_job: false,
            last_interrupt: None,
        }
    }

    pub fn until_end(&mut self, news: &mpsc::Receiver<News>) -> End {
        loop {
            let time_left = match self.deadline {
                Some(deadline) => deadline.saturating_duration_since(Instant::now()),
                None => Duration::MAX,
            };
            let end = match news.recv_timeout(time_left) {
                Ok(News::JobSent) => {
                    self.has_sent_job = true;
                    None
                }
                Ok(News::Signal(signal)) => self.on_signal(signal),
                Ok(News::Ended(end)) => Some(end),
                Err(_) => self.on_deadline(),
            };
            if let Some(end) = end {
                return end;
            }
        }
    }

    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out
    }

    pub fn was_interrupted_by(&self, signal: i32) -> bool {
        self.last_interrupt
            .is_some_and(|interrupt| interrupt.signal == signal)
    }

    fn on_signal(&mut self, signal: i32) -> Option<End> {
        match signal {
            SIGHUP | SIGINT | SIGQUIT | SIGTERM => return self.on_interrupt(signal),
            _ if !self.has_sent_job => {}
            SIGWINCH => self.send(ToGuest::Resize(terminal::window())),
            _ => self.send(ToGuest::Signal(signal)),
        }
        None
    }

    /// The program gets the first interrupt, and the second ends the guest.
    fn on_interrupt(&mut self, signal: i32) -> Option<End> {
        let earlier = self.last_interrupt.replace(Interrupt {
            signal,
            time: Instant::now(),
        });
        match earlier {
            None if self.has_sent_job => self.send(ToGuest::Signal(signal)),
            Some(earlier) if earlier.time.elapsed() < SAME_REQUEST => {}
            _ => return Some(End::Interrupted(signal)),
        }
        None
    }

    fn on_deadline(&mut self) -> Option<End> {
        if self.has_timed_out {
            return Some(End::Unanswered);
        }
        self.has_timed_out = true;
        self.journal
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .add(&Event::TimeUp(self.limit));
        if !self.has_sent_job {
            return Some(End::Unanswered);
        }
        self.deadline = Some(Instant::now() + GRACE);
        self.send(ToGuest::Stop);
        None
    }

    fn send(&self, message: ToGuest) {
        // Its thread lives for as long as the watch does.
        let _ = self.to_guest.send(message);
    }
}
