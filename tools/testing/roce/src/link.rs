// SPDX-License-Identifier: GPL-2.0

//! One direction of a network path.

use crate::{Random, US};
use roce::{wire::Headers, Nanos};

/// Says whether to drop a packet.
type Filter = Box<dyn FnMut(&Headers) -> bool>;

/// A queue, a wire and what can go wrong on them. Chances are for each packet.
#[derive(Default)]
pub struct Link {
    pub delay: Nanos,
    /// The most that is added to the delay at random, which reorders packets.
    pub jitter: Nanos,
    pub loss: f64,
    pub duplication: f64,
    /// The chance of skipping the delay, which is how netem reorders.
    pub jumping: f64,
    /// Bytes a second; 0 for no limit.
    pub rate: u64,
    /// The most bytes that wait for the rate limit.
    pub queue: u64,
    /// Packets that find more bytes than this waiting are marked.
    pub mark_above: Option<u64>,
    /// The queue is the sender's own, and tells it of drops.
    pub local: bool,
    pub filter: Option<Filter>,
    /// The headers of every packet offered.
    pub log: Vec<Headers>,
    /// How many packets the queue has dropped.
    pub overflows: u64,
    /// When the queue will be empty.
    pub idle_at: Nanos,
}

/// What becomes of a packet.
#[derive(Default)]
pub(crate) struct Fate {
    /// When each copy arrives. A lost packet has none.
    pub(crate) arrivals: Vec<Nanos>,
    pub(crate) marked: bool,
    pub(crate) dropped_locally: bool,
}

impl Link {
    /// A short, perfect path.
    pub fn clean() -> Self {
        Self {
            delay: 20 * US,
            ..Self::default()
        }
    }

    /// A short path that loses each packet with this chance.
    pub fn lossy(loss: f64) -> Self {
        Self {
            loss,
            ..Self::clean()
        }
    }

    /// Drops the first `times` packets that `matches` picks.
    pub fn drop_first(&mut self, mut times: u32, matches: impl Fn(&Headers) -> bool + 'static) {
        self.filter = Some(Box::new(move |headers| {
            let is_dropped = times > 0 && matches(headers);
            if is_dropped {
                times -= 1;
            }
            is_dropped
        }));
    }

    /// Decides what becomes of a packet of `len` bytes that is sent at `now`.
    pub(crate) fn carry(
        &mut self,
        now: Nanos,
        headers: &Headers,
        len: usize,
        random: &mut Random,
    ) -> Fate {
        let mut fate = Fate::default();
        self.log.push(*headers);
        if self.filter.as_mut().is_some_and(|drops| drops(headers)) || random.chance(self.loss) {
            return fate;
        }
        let mut departure = now;
        if self.rate > 0 {
            let waiting = self.idle_at.saturating_sub(now) * self.rate / crate::SECOND;
            if waiting + len as u64 > self.queue {
                self.overflows += 1;
                fate.dropped_locally = self.local;
                return fate;
            }
            fate.marked = self.mark_above.is_some_and(|limit| waiting > limit);
            self.idle_at = self.idle_at.max(now) + len as u64 * crate::SECOND / self.rate;
            departure = self.idle_at;
        }
        let copies = if random.chance(self.duplication) {
            2
        } else {
            1
        };
        for _ in 0..copies {
            let delay = if random.chance(self.jumping) {
                0
            } else {
                self.delay
            };
            let jitter = random.below(self.jitter);
            fate.arrivals.push(departure + delay + jitter);
        }
        fate
    }
}
