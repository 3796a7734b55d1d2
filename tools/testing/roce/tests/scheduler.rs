// SPDX-License-Identifier: GPL-2.0

//! The driver's decision of who runs a QP.

#[path = "../../../../drivers/infiniband/sw/rxe/engine"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod engine {
    mod traffic;
    pub(crate) use traffic::{Traffic, STEP_PACKETS};
}
#[path = "../../../../drivers/infiniband/sw/rxe/scheduler/policy.rs"]
mod policy;
#[path = "../../../../drivers/infiniband/sw/rxe/scheduler/stream.rs"]
mod stream;

use engine::Traffic;
use policy::{
    decide, next_expiry, Arrival, Budget, Caller, Caller::*, Decision, Decision::*, Pending,
};
use roce::{Flight, Progress};
use simulator::{Random, MS, US};
use stream::Stream;

const CALLERS: [Caller; 4] = [Softirq, Doorbell, Worker, FaultWorker];
const LOSSY: Flight = Flight {
    packets: 0,
    is_lossy: true,
};

fn fresh(caller: Caller) -> Budget {
    Budget {
        caller,
        steps: 0,
        need_resched: false,
        wake_up_cost: 1,
    }
}

fn news() -> Pending {
    Pending {
        has_news: true,
        ..Pending::default()
    }
}

fn waiting(packets: u32) -> Pending {
    Pending {
        waiting_packets: packets,
        ..Pending::default()
    }
}

/// A whole message of `bytes` has arrived.
fn message(bytes: u32) -> Pending {
    let arrival = Arrival {
        packets: bytes.div_ceil(1024),
        bytes,
        is_partial: false,
    };
    Pending {
        arrival: Some(arrival),
        ..Pending::default()
    }
}

/// `packets` from within a message have arrived, after `collected` others.
fn part(collected: u32, packets: u32) -> Pending {
    let arrival = Arrival {
        packets,
        bytes: packets * 1040,
        is_partial: true,
    };
    Pending {
        arrival: Some(arrival),
        ..waiting(collected)
    }
}

/// The last step has left packets to send.
fn unsent() -> Pending {
    let mut pending = Pending::default();
    pending.left.more = true;
    pending
}

/// Whether each of `CALLERS` takes a step itself.
fn steps(pending: Pending) -> [bool; 4] {
    CALLERS.map(|caller| matches!(decide(&fresh(caller), &pending), Step(_)))
}

fn in_softirq(pending: Pending) -> Decision {
    decide(&fresh(Softirq), &pending)
}

/// Seeded situations, with the decision for each.
fn situations() -> Vec<(Budget, Pending, Decision)> {
    let mut random = Random(1);
    let mut situations = Vec::new();
    for _ in 0..100_000 {
        let budget = Budget {
            caller: random.pick(&CALLERS),
            steps: random.pick(&[0, 1, 2, 7, 8, 63, 64, u32::MAX]),
            need_resched: random.chance(0.3),
            wake_up_cost: random.pick(&[1, 20]),
        };
        let pending = Pending {
            has_news: random.chance(0.3),
            waiting_packets: random.pick(&[0, 0, 1, 11, 12, 5000]),
            arrival: random.pick(&[None, None, message(24).arrival, part(0, 1).arrival]),
            left: Progress {
                more: random.chance(0.3),
                blocked: random.chance(0.1),
                deadline: None,
            },
            flight: Flight {
                packets: random.pick(&[0, 1, 512]),
                is_lossy: random.chance(0.3),
            },
            is_stream: random.chance(0.3),
            can_posts_wait: random.chance(0.3),
            are_cpus_busy: random.chance(0.3),
            is_paging_in: random.chance(0.2),
        };
        situations.push((budget, pending, decide(&budget, &pending)));
    }
    situations
}

#[test]
fn one_message_is_handled_by_whoever_brings_it() {
    assert_eq!(steps(news()), [true; 4]);
    assert_eq!(steps(waiting(1)), [true; 4]);
    assert_eq!(steps(message(4200)), [true; 4]);
}

#[test]
fn a_doorbell_waits_only_for_an_arrival_on_a_quiet_qp() {
    let mut busy = message(24);
    busy.flight.packets = 1;
    assert!(policy::expects_reply(&message(24)));
    assert!(!policy::expects_reply(&busy));
    assert!(!policy::expects_reply(&news()));
}

#[test]
fn bulk_and_streams_go_to_a_worker() {
    let only_workers = [false, false, true, true];
    let stream = Pending {
        is_stream: true,
        ..news()
    };
    assert_eq!(steps(waiting(64)), only_workers);
    assert_eq!(steps(message(16 << 10)), only_workers);
    assert_eq!(steps(stream), only_workers);
}

#[test]
fn on_busy_cpus_a_poster_sends_its_stream_in_batches() {
    let signaled = Pending {
        is_stream: true,
        are_cpus_busy: true,
        ..news()
    };
    let unsignaled = Pending {
        can_posts_wait: true,
        ..signaled
    };
    let costly = |caller| Budget {
        wake_up_cost: 20,
        ..fresh(caller)
    };
    assert_eq!(decide(&costly(Doorbell), &unsignaled), CollectPosts);
    assert_eq!(decide(&costly(Doorbell), &signaled), Step(128));
    assert_eq!(decide(&costly(Worker), &unsignaled), Step(128));
    assert_eq!(decide(&fresh(Doorbell), &unsignaled), WakeWorker);
}

#[test]
fn only_the_posts_of_a_stream_are_collected() {
    for (budget, pending, decision) in situations() {
        if decision == CollectPosts {
            assert_eq!(budget.caller, Doorbell);
            assert!(pending.is_stream && pending.can_posts_wait, "{pending:?}");
            assert_eq!(pending.waiting_packets, 0);
            assert!(pending.arrival.is_none());
        }
    }
}

#[test]
fn where_wake_ups_are_costly_the_caller_takes_more() {
    let budget = Budget {
        wake_up_cost: 20,
        ..fresh(Softirq)
    };
    assert_eq!(decide(&budget, &message(64 << 10)), Step(128));
    assert_eq!(decide(&budget, &waiting(256)), WakeWorker);
}

#[test]
fn the_parts_of_a_message_are_collected_up_to_a_limit() {
    assert_eq!(in_softirq(part(0, 1)), Collect);
    assert_eq!(in_softirq(part(14, 1)), Collect);
    assert_eq!(in_softirq(part(15, 1)), WakeWorker);
    assert_eq!(in_softirq(part(13, 2)), Collect);
    assert_eq!(in_softirq(part(14, 2)), WakeWorker);
}

#[test]
fn the_end_of_a_message_ends_the_collecting() {
    let end = Pending {
        waiting_packets: 3,
        ..message(1024)
    };
    assert!(matches!(in_softirq(end), Step(_)));
}

#[test]
fn nothing_is_collected_on_a_lossy_path() {
    let lossy = Pending {
        flight: LOSSY,
        ..part(0, 1)
    };
    assert!(matches!(in_softirq(lossy), Step(_)));
}

#[test]
fn a_softirq_sends_bulk_only_on_a_lossy_path() {
    let lossy = Pending {
        flight: LOSSY,
        ..unsent()
    };
    assert_eq!(in_softirq(news()), Step(11));
    assert_eq!(in_softirq(unsent()), WakeWorker);
    assert_eq!(in_softirq(lossy), Step(128));
}

#[test]
fn a_qp_is_idle_exactly_when_it_has_nothing_to_do() {
    for (budget, pending, decision) in situations() {
        let has_received = pending.waiting_packets > 0 || pending.arrival.is_some();
        let has_left = pending.left.more || pending.left.blocked;
        let has_work = pending.has_news || has_received || has_left;
        assert_eq!(decision == Idle, !has_work, "{budget:?} {pending:?}");
    }
}

#[test]
fn only_a_fault_worker_waits_for_memory() {
    for (budget, pending, decision) in situations() {
        if !pending.left.blocked {
            assert!(!matches!(decision, BackOff | WakeFaultWorker));
        } else if budget.caller == FaultWorker || pending.is_paging_in {
            assert_eq!(decision, BackOff);
        } else {
            assert_eq!(decision, WakeFaultWorker);
        }
    }
}

#[test]
fn no_caller_keeps_its_cpu_for_long() {
    for (budget, pending, decision) in situations() {
        let most_steps = if budget.caller == Softirq {
            8
        } else if budget.need_resched {
            2
        } else {
            64
        };
        if let Step(packets) = decision {
            assert!(budget.steps < most_steps, "{budget:?} {pending:?}");
            assert!((1..=128).contains(&packets), "{budget:?} {pending:?}");
        }
    }
}

#[test]
fn a_worker_yields_to_a_task_that_is_due_until_its_steps_are_spent() {
    let after = |caller, steps| {
        let budget = Budget {
            steps,
            need_resched: true,
            ..fresh(caller)
        };
        decide(&budget, &unsent())
    };
    assert_eq!(after(Worker, 2), Yield);
    assert_eq!(after(Worker, 63), Yield);
    assert_eq!(after(Worker, 64), WakeWorker);
    assert_eq!(after(Doorbell, 2), WakeWorker);
}

#[test]
fn a_worker_that_has_just_woken_never_passes_work_on() {
    for (budget, pending, decision) in situations() {
        if matches!(budget.caller, Worker | FaultWorker) && budget.steps == 0 {
            assert_ne!(decision, WakeWorker, "{budget:?} {pending:?}");
        }
    }
}

const NOTHING: Traffic = Traffic {
    short_unsignaled: 0,
    other_posts: 0,
    unacknowledged: 0,
    other_arrivals: 0,
};
const UNSIGNALED: Traffic = Traffic {
    short_unsignaled: 1,
    ..NOTHING
};
const SIGNALED: Traffic = Traffic {
    other_posts: 1,
    ..NOTHING
};
const UNACKNOWLEDGED: Traffic = Traffic {
    unacknowledged: 1,
    ..NOTHING
};
const ARRIVAL: Traffic = Traffic {
    other_arrivals: 1,
    ..NOTHING
};

/// Whether 100 rounds of `steps`, `interval` apart, end in a stream.
fn flows(steps: &[Traffic], interval: u64) -> bool {
    let mut stream = Stream::default();
    let mut now = 0;
    for traffic in steps.iter().cycle().take(100 * steps.len()) {
        now += interval;
        stream.record(traffic, now);
    }
    assert!(!stream.is_flowing(now + 10 * MS), "a pause ends a stream");
    stream.is_flowing(now)
}

#[test]
fn messages_that_nobody_waits_for_are_a_stream() {
    assert!(flows(&[UNSIGNALED], 10 * US));
    assert!(flows(&[UNACKNOWLEDGED, NOTHING], 10 * US));
    assert!(flows(
        &[[UNSIGNALED; 31].as_slice(), &[SIGNALED]].concat(),
        10 * US
    ));
}

#[test]
fn only_short_unsignaled_posts_are_a_stream() {
    let posts_flow = |len, is_signaled| {
        let mut traffic = NOTHING;
        traffic.posted(len, is_signaled);
        flows(&[traffic], 10 * US)
    };
    assert!(posts_flow(8, false) && posts_flow(8192, false));
    assert!(!posts_flow(8193, false) && !posts_flow(8, true));
}

#[test]
fn answers_to_many_commands_are_a_stream() {
    assert!(flows(&[SIGNALED, UNACKNOWLEDGED, UNACKNOWLEDGED], 10 * US));
}

#[test]
fn a_ping_pong_is_no_stream() {
    assert!(!flows(&[UNSIGNALED, UNACKNOWLEDGED], 10 * US));
    assert!(!flows(&[SIGNALED, UNACKNOWLEDGED, ARRIVAL], 10 * US));
    assert!(!flows(&[UNSIGNALED, ARRIVAL], 10 * US));
    assert!(!flows(&[UNSIGNALED, SIGNALED], 10 * US));
    assert!(!flows(&[SIGNALED], 10 * US));
    assert!(!flows(&[UNSIGNALED], 20 * MS));
}

#[test]
fn distant_timers_share_an_expiry_and_none_is_late() {
    let now = 1001 * MS;
    assert_eq!(next_expiry(now, now + 300 * US), now + 300 * US);
    assert_eq!(next_expiry(now, now + 4 * MS), now + 4 * MS);
    for deadline in [1008 * MS, 1009 * MS, 1012 * MS - 1] {
        assert_eq!(next_expiry(now, deadline), 1008 * MS);
    }
    assert_eq!(next_expiry(1008 * MS, 1009 * MS), 1009 * MS);
}
