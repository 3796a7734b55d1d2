// SPDX-License-Identifier: GPL-2.0

//! Who runs a QP, and when: the caller that has something for it, or a worker.
//!
//! The caller is quickest for one message, which somebody waits for. A worker is better for bulk
//! and for streams: sender and receiver get a CPU each, and short requests leave together.
//!
//! Nothing here touches the kernel, so that it is tested on the host.

use crate::engine::{Traffic, STEP_PACKETS};
use roce::{Flight, Nanos, Progress};

/// This many packets cost more than waking a worker.
const BULK_PACKETS: u32 = 12;
/// This many packets of one message, which came apart, are taken in together.
pub(crate) const COLLECTED_PACKETS: u32 = 16;
/// The steps that a task takes even if another is due on its CPU: a request and its ACK.
const MIN_STEPS: u32 = 2;
const MAX_SOFTIRQ_STEPS: u32 = 8;
const MAX_TASK_STEPS: u32 = 64;
/// This many messages make a stream.
const STREAM_MESSAGES: u32 = 8;
/// No more are counted, so that its end is soon seen.
const MAX_STREAM_MESSAGES: u32 = 3 * STREAM_MESSAGES;
/// A pause of this length ends one.
const STREAM_PAUSE: Nanos = 8_000_000;
/// Timers that expire on multiples of this share an interrupt, which at 250 or 1000 Hz is the tick's.
pub(crate) const TIMER_GRID: Nanos = 4_000_000;

/// A context that can run a QP. The others, such as timers and a kernel consumer's verbs, always
/// wake a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// Packets have arrived.
    Softirq,
    /// A system call of the QP's process.
    Doorbell,
    Worker,
    /// The only one that may sleep, and only for the QP that it was woken for.
    FaultWorker,
}

/// A caller, and how much of its time QPs have had.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) caller: Caller,
    pub(crate) steps: u32,
    /// Another task is due on this CPU.
    pub(crate) need_resched: bool,
    /// How many times dearer than usual it is to wake a worker on this platform.
    pub(crate) wake_up_cost: u32,
}

impl Budget {
    pub(crate) fn is_spent(&self) -> bool {
        match self.caller {
            Caller::Softirq => self.steps >= MAX_SOFTIRQ_STEPS,
            _ => self.steps >= MAX_TASK_STEPS || (self.need_resched && self.steps >= MIN_STEPS),
        }
    }

    /// Queueing its work again would wake a second worker, and may move it to the peer's CPU.
    fn may_yield(&self) -> bool {
        self.caller == Caller::Worker && self.steps < MAX_TASK_STEPS
    }
}

/// What a QP has to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pending {
    /// There is news that only a step can weigh, such as a doorbell or a deadline.
    pub(crate) is_signalled: bool,
    /// The received packets that wait.
    pub(crate) packets: u32,
    /// The bytes of the batch that the caller brings.
    pub(crate) arrival: u32,
    /// How many packets that is, if none of them ends a message or asks for an answer.
    pub(crate) partial: u32,
    /// It follows the batch before it, so it shows no new gap and fills none.
    pub(crate) is_in_sequence: bool,
    /// What this caller's last step left undone.
    pub(crate) left: Progress,
    pub(crate) flight: Flight,
    pub(crate) is_stream: bool,
    /// A fault worker is waiting for the QP's pages.
    pub(crate) is_paging_in: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// Take a step here, and send at most so many packets in each role.
    Step(u32),
    /// Nothing is to be done before the next signal or deadline.
    Idle,
    /// Leave the packets with the others, until more come or a moment has passed.
    Collect,
    /// A fault worker has not got the memory yet: look again after a while.
    BackOff,
    /// Let the task that is due have the CPU, and then go on.
    Yield,
    WakeWorker,
    WakeFaultWorker,
}

#[inline]
pub(crate) fn decide(budget: &Budget, pending: &Pending) -> Decision {
    let Pending { left, flight, .. } = pending;
    let is_worker = matches!(budget.caller, Caller::Worker | Caller::FaultWorker);
    let bulk = BULK_PACKETS.saturating_mul(budget.wake_up_cost);
    // A batch counts by its KiB: one of many short packets has little to copy.
    let is_bulk = pending.packets.max(pending.arrival >> 10) >= bulk;
    // A softirq often runs on the peer's CPU, so bulk is better sent from anywhere else. But losses
    // leave a window too small to cover the wait.
    let avoids_bulk = budget.caller == Caller::Softirq && !flight.is_lossy;
    // An ACK will come before the path is idle, and its completion usually brings a doorbell.
    let requests_can_wait = avoids_bulk && flight.packets > flight.burst.max(flight.window / 4);
    let has_unsent = left.more || (left.more_requests && !requests_can_wait);
    // A message comes in parts: one packet at a time without offloads, and a WRITE's start by itself
    // even with them. A step for each part is dear. But where some get lost, a gap is to be seen at
    // once, and the window is too small to wait for a worker.
    let (may_collect, collected) = match flight.is_lossy {
        true => (pending.partial > 0 && pending.is_in_sequence, BULK_PACKETS),
        false => (pending.partial > 0, COLLECTED_PACKETS),
    };

    if left.blocked {
        if budget.caller == Caller::FaultWorker || pending.is_paging_in {
            Decision::BackOff
        } else {
            Decision::WakeFaultWorker
        }
    } else if !(pending.is_signalled || pending.packets > 0 || pending.arrival > 0 || has_unsent) {
        Decision::Idle
    } else if may_collect && pending.packets.saturating_add(pending.partial) < collected {
        Decision::Collect
    } else if budget.is_spent() && budget.may_yield() {
        Decision::Yield
    } else if budget.is_spent()
        || (!is_worker && (pending.is_stream || is_bulk))
        || (avoids_bulk && has_unsent)
    {
        Decision::WakeWorker
    } else if avoids_bulk {
        Decision::Step(bulk.saturating_sub(1).min(STEP_PACKETS))
    } else {
        Decision::Step(STEP_PACKETS)
    }
}

/// Whether a doorbell should wait for this step to end, in place of leaving its request to it.
///
/// A request that follows an arrival on a quiet QP is probably the reply. From its own CPU it leaves
/// while this one is still busy with the ACK.
#[inline]
pub(crate) fn expects_reply(pending: &Pending) -> bool {
    pending.arrival > 0 && pending.flight.packets == 0
}

/// When a timer for `deadline` is to expire next.
///
/// A distant deadline is usually called off. So its timer looks in early, along with other QPs'.
#[inline]
pub(crate) fn next_expiry(now: Nanos, deadline: Nanos) -> Nanos {
    match deadline.saturating_sub(now) > TIMER_GRID {
        true => deadline.saturating_sub(deadline % TIMER_GRID),
        false => deadline,
    }
}

/// Detects a stream: messages in quick succession that nobody waits for one by one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stream {
    outbound: u32,
    inbound: u32,
    latest: Nanos,
}

impl Stream {
    #[inline]
    pub(crate) fn record(&mut self, traffic: &Traffic, now: Nanos) {
        let is_outbound = traffic.short_unsignaled > 0 || traffic.other_posts > 0;
        let is_inbound = traffic.unacknowledged > 0 || traffic.other_arrivals > 0;
        if !is_outbound && !is_inbound {
            return;
        }
        if !self.is_recent(now) {
            *self = Self::default();
        }
        let outbound = match is_inbound {
            true => 0,
            false => (self.outbound.saturating_add(traffic.short_unsignaled))
                // The poster may be waiting for any other request.
                .saturating_sub(traffic.other_posts.saturating_mul(STREAM_MESSAGES)),
        };
        // A ping-pong posts once for each arrival. A consumer with many commands under way gets
        // several answers for each step in which it posts.
        let inbound = (self.inbound.saturating_add(traffic.unacknowledged))
            .saturating_sub(is_outbound.into());
        *self = Self {
            outbound: outbound.min(MAX_STREAM_MESSAGES),
            inbound: inbound.min(MAX_STREAM_MESSAGES),
            latest: now,
        };
    }

    #[inline]
    pub(crate) fn is_flowing(&self, now: Nanos) -> bool {
        self.outbound.max(self.inbound) >= STREAM_MESSAGES && self.is_recent(now)
    }

    #[inline]
    fn is_recent(&self, now: Nanos) -> bool {
        now.saturating_sub(self.latest) <= STREAM_PAUSE
    }
}
