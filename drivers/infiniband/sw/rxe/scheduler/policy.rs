// SPDX-License-Identifier: GPL-2.0

//! Decides who runs a QP: the caller that has something for it, or a worker.
//!
//! The rule is NAPI's. The caller does a bounded amount of work itself, which is quickest for one
//! message. It leaves the rest to a worker, which goes on until nothing is left.
//!
//! Each departure from that rule is a function of its own, and says what it buys in the
//! benchmark. Documentation/design.rst has the figures' ranges.
//!
//! Nothing here touches the kernel, so it is tested on the host.

use crate::engine::STEP_PACKETS;
use roce::{Flight, Nanos, Progress};

/// The steps that a softirq may take.
const MAX_SOFTIRQ_STEPS: u32 = 8;
/// The steps that a task may take if no other task wants its CPU.
const MAX_TASK_STEPS: u32 = 64;
/// The steps that a task may take in any case: one for a request, and one for its ACK.
const MIN_TASK_STEPS: u32 = 2;

/// On a real machine, handling this many packets costs more than waking a worker.
const BULK_PACKETS: u32 = 12;
/// The parts of a message are collected until there are this many packets.
pub(crate) const COLLECTED_PACKETS: u32 = 16;

/// Timers that expire on multiples of this share an interrupt, which at 250 or 1000 Hz is the tick's.
const TIMER_GRID: Nanos = 4_000_000;

/// A context that can run a QP. Timers and a kernel consumer's verbs cannot, and wake a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// The softirq in which packets have arrived.
    Softirq,
    /// A system call of the QP's process.
    Doorbell,
    Worker,
    /// A worker that may sleep in a page fault of the QP for which it was woken.
    FaultWorker,
}

impl Caller {
    fn is_worker(self) -> bool {
        matches!(self, Self::Worker | Self::FaultWorker)
    }
}

/// A caller, and how much of its time QPs have had.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) caller: Caller,
    /// The steps that it has taken so far.
    pub(crate) steps: u32,
    /// Another task is waiting for this CPU.
    pub(crate) need_resched: bool,
    /// How many times more it costs to wake a worker here than on a real machine.
    pub(crate) wake_up_cost: u32,
}

impl Budget {
    fn is_spent(&self) -> bool {
        if self.caller == Caller::Softirq {
            return self.steps >= MAX_SOFTIRQ_STEPS;
        }
        if self.need_resched {
            return self.steps >= MIN_TASK_STEPS;
        }
        self.steps >= MAX_TASK_STEPS
    }

    /// The number of packets from which it pays to wake a worker.
    ///
    /// Allowing for the cost of a wake-up makes 1 MiB messages 60% faster in User-Mode Linux.
    fn bulk_packets(&self) -> u32 {
        BULK_PACKETS.saturating_mul(self.wake_up_cost)
    }
}

/// The batch of packets that a softirq brings.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arrival {
    pub(crate) packets: u32,
    pub(crate) bytes: u32,
    /// None of its packets ends a message or asks for an ACK.
    pub(crate) is_partial: bool,
}

/// What a QP has to do.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pending {
    /// There is news that takes a step to look into, such as a doorbell or a deadline.
    pub(crate) has_news: bool,
    /// The received packets that wait in the inbox.
    pub(crate) waiting_packets: u32,
    pub(crate) arrival: Option<Arrival>,
    /// What this caller's last step left undone.
    pub(crate) left: Progress,
    pub(crate) flight: Flight,
    /// The QP's messages are a [stream](super::stream).
    pub(crate) is_stream: bool,
    /// The only news is of posts, the last of which is unsignaled.
    pub(crate) can_posts_wait: bool,
    /// Workers have lately had to wait for a CPU.
    pub(crate) are_cpus_busy: bool,
    /// A fault worker is waiting for the QP's pages.
    pub(crate) is_paging_in: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// Take a step here. The requester and the responder may each send this many packets.
    Step(u32),
    /// There is nothing to do before the next signal or deadline.
    Idle,
    /// Leave the arrival in the inbox, until more packets come or a moment has passed.
    Collect,
    /// Leave the posts in the ring, until a signaled one comes or a moment has passed.
    CollectPosts,
    /// Look again after a while, since a fault worker is still fetching the QP's pages.
    BackOff,
    /// Let the waiting task have the CPU, and then go on.
    Yield,
    WakeWorker,
    WakeFaultWorker,
}

/// What a caller that owns a QP is to do next.
#[inline]
pub(crate) fn decide(budget: &Budget, pending: &Pending) -> Decision {
    if pending.left.blocked {
        if budget.caller == Caller::FaultWorker || pending.is_paging_in {
            return Decision::BackOff;
        }
        return Decision::WakeFaultWorker;
    }

    let has_received = pending.waiting_packets > 0 || pending.arrival.is_some();
    if !pending.has_news && !has_received && !pending.left.more {
        return Decision::Idle;
    }
    if should_collect(pending) {
        return Decision::Collect;
    }
    if budget.is_spent() {
        if should_yield(budget) {
            return Decision::Yield;
        }
        return Decision::WakeWorker;
    }
    if keeps_stream(budget, pending) {
        if pending.can_posts_wait && !has_received {
            return Decision::CollectPosts;
        }
        return Decision::Step(STEP_PACKETS);
    }
    if !budget.caller.is_worker() && (pending.is_stream || has_bulk_to_receive(budget, pending)) {
        return Decision::WakeWorker;
    }
    if !sends_little(budget, pending) {
        return Decision::Step(STEP_PACKETS);
    }
    if pending.left.more {
        return Decision::WakeWorker;
    }
    Decision::Step(budget.bulk_packets().saturating_sub(1).min(STEP_PACKETS))
}

/// Whether a poster should send its stream itself, in batches.
///
/// A worker that shares the poster's CPU either interrupts it after each post, or waits for a whole
/// time slice. In User-Mode Linux, doing without it makes 64-byte SENDs to a polling peer nine times
/// as fast. Where wake-ups are cheap, it has shown no gain.
#[inline]
fn keeps_stream(budget: &Budget, pending: &Pending) -> bool {
    let is_worker_dear = budget.wake_up_cost > 1 && pending.are_cpus_busy;
    budget.caller == Caller::Doorbell && pending.is_stream && is_worker_dear
}

/// Whether there is so much to receive that a worker should do it.
///
/// Sender and receiver then get a CPU each, which makes WRITEs 30% faster.
#[inline]
fn has_bulk_to_receive(budget: &Budget, pending: &Pending) -> bool {
    // An arrival counts by its KiB, since many short packets have little to copy.
    let arrived_kib = pending.arrival.map_or(0, |arrival| arrival.bytes / 1024);
    pending.waiting_packets.max(arrived_kib) >= budget.bulk_packets()
}

/// Whether the caller should send only a few packets, and leave any more to a worker.
///
/// A softirq often runs on the peer's CPU. Sending from another one makes READs a quarter faster,
/// and SENDs 80%. But losses leave a window too small to cover the wait for a worker, so then the
/// softirq sends at once, which gains 8%.
#[inline]
fn sends_little(budget: &Budget, pending: &Pending) -> bool {
    budget.caller == Caller::Softirq && !pending.flight.is_lossy
}

/// Whether the arrival is a part of a message that should wait for the next parts.
///
/// Without receive offload each packet comes by itself. Sharing a step makes WRITEs 45% faster there.
#[inline]
fn should_collect(pending: &Pending) -> bool {
    let Some(arrival) = pending.arrival else {
        return false;
    };
    let packets = pending.waiting_packets.saturating_add(arrival.packets);
    // Where packets get lost, each must be looked at at once, since it may show a gap.
    arrival.is_partial && packets < COLLECTED_PACKETS && !pending.flight.is_lossy
}

/// Whether a caller that has to stop for another task should go on afterwards itself.
///
/// A worker that queued its work again would wake a second worker, perhaps on the peer's CPU.
/// Yielding makes READs and SENDs a tenth faster.
#[inline]
fn should_yield(budget: &Budget) -> bool {
    budget.caller == Caller::Worker && budget.steps < MAX_TASK_STEPS
}

/// Whether a doorbell should wait for the coming step to end, and then send its request itself.
///
/// A request that follows an arrival on a quiet QP is probably the reply. It then leaves from the
/// poster's CPU while this one is still busy with the ACK, which cuts the latency by 30%.
#[inline]
pub(crate) fn expects_reply(pending: &Pending) -> bool {
    pending.arrival.is_some() && pending.flight.packets == 0
}

/// When a timer for `deadline` is to expire next.
///
/// A distant deadline is usually called off. So its timer looks in early, along with other QPs'.
/// That makes WRITEs on 1,000 QPs a fifth faster.
#[inline]
pub(crate) fn next_expiry(now: Nanos, deadline: Nanos) -> Nanos {
    if deadline.saturating_sub(now) <= TIMER_GRID {
        return deadline;
    }
    deadline.saturating_sub(deadline % TIMER_GRID)
}
