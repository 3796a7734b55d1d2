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

use engine::Traffic;
use policy::{
    decide, next_expiry, Budget, Caller, Caller::*, Decision, Decision::*, Pending, Stream,
};
use roce::{Flight, Progress};
use simulator::{Random, MS, US};

const CALLERS: [Caller; 4] = [Softirq, Doorbell, Worker, FaultWorker];

fn fresh(caller: Caller) -> Budget {
    Budget {
        caller,
        steps: 0,
        need_resched: false,
        wake_up_cost: 1,
    }
}

fn pending(change: impl FnOnce(&mut Pending)) -> Pending {
    let mut pending = Pending {
        is_signalled: false,
        packets: 0,
        arrival: 0,
        partial: 0,
        is_in_sequence: false,
        left: Progress::default(),
        flight: Flight {
            packets: 0,
            window: 512,
            burst: 64,
            is_lossy: false,
        },
        is_stream: false,
        is_paging_in: false,
    };
    change(&mut pending);
    pending
}

/// Whether each of `CALLERS` takes a step itself.
fn steps(pending: Pending) -> [bool; 4] {
    CALLERS.map(|caller| matches!(decide(&fresh(caller), &pending), Step(_)))
}

/// Seeded situations, with the decision for each.
fn situations() -> impl Iterator<Item = (Budget, Pending, Decision)> {
    let mut random = Random(1);
    (0..100_000).map(move |_| {
        let budget = Budget {
            caller: random.pick(&CALLERS),
            steps: random.pick(&[0, 1, 2, 7, 8, 63, 64, u32::MAX]),
            need_resched: random.chance(0.3),
            wake_up_cost: random.pick(&[1, 20]),
        };
        let pending = pending(|pending| {
            pending.is_signalled = random.chance(0.3);
            pending.packets = random.pick(&[0, 0, 1, 11, 12, 5000]);
            pending.left.more = random.chance(0.2);
            pending.left.more_requests = random.chance(0.3);
            pending.left.blocked = random.chance(0.1);
            pending.flight.packets = random.pick(&[0, 1, 64, 129, 512]);
            pending.flight.window = random.pick(&[4, 64, 512]);
            pending.flight.is_lossy = random.chance(0.3);
            pending.is_stream = random.chance(0.3);
            pending.is_paging_in = random.chance(0.2);
        });
        (budget, pending, decide(&budget, &pending))
    })
}

#[test]
fn one_message_is_handled_by_whoever_brings_it() {
    assert_eq!(steps(pending(|it| it.is_signalled = true)), [true; 4]);
    assert_eq!(steps(pending(|it| it.packets = 1)), [true; 4]);
    assert_eq!(steps(pending(|it| it.arrival = 4200)), [true; 4]);
}

#[test]
fn a_doorbell_waits_only_for_an_arrival_on_a_quiet_qp() {
    let waits = |arrival, in_flight| {
        policy::expects_reply(&pending(|it| {
            (it.is_signalled, it.arrival, it.flight.packets) = (true, arrival, in_flight);
        }))
    };
    assert!(waits(24, 0));
    assert!(!waits(24, 1));
    assert!(!waits(0, 0));
}

#[test]
fn bulk_and_streams_go_to_a_worker() {
    let only_workers = [false, false, true, true];
    assert_eq!(steps(pending(|it| it.packets = 64)), only_workers);
    assert_eq!(steps(pending(|it| it.arrival = 16 << 10)), only_workers);
    assert_eq!(
        steps(pending(|it| (it.is_signalled, it.is_stream) = (true, true))),
        only_workers
    );
}

#[test]
fn where_workers_are_dear_the_caller_takes_more() {
    let budget = Budget {
        wake_up_cost: 20,
        ..fresh(Softirq)
    };
    assert_eq!(
        decide(&budget, &pending(|it| it.arrival = 64 << 10)),
        Step(128)
    );
    assert_eq!(decide(&budget, &pending(|it| it.packets = 256)), WakeWorker);
}

#[test]
fn single_packets_of_a_message_are_collected_unless_some_get_lost() {
    let after = |packets, is_partial, is_lossy| {
        let pending = pending(|it| {
            (it.arrival, it.packets) = (1040, packets);
            (it.partial, it.flight.is_lossy) = (u32::from(is_partial), is_lossy);
        });
        decide(&fresh(Softirq), &pending)
    };
    assert_eq!(
        [0, 14].map(|packets| after(packets, true, false)),
        [Collect; 2]
    );
    assert_eq!(after(15, true, false), WakeWorker);
    assert!(matches!(after(3, false, false), Step(_)));
    assert!(matches!(after(3, true, true), Step(_)));
}

#[test]
fn the_start_of_a_write_waits_for_the_rest() {
    let after = |packets, partial| {
        let pending = pending(|it| {
            (it.arrival, it.packets, it.partial) = (partial * 4112, packets, partial);
        });
        decide(&fresh(Softirq), &pending)
    };
    assert_eq!([0, 13].map(|packets| after(packets, 2)), [Collect; 2]);
    assert_eq!(after(14, 2), WakeWorker);
}

#[test]
fn after_a_loss_packets_in_sequence_are_collected_for_the_softirq_itself() {
    let after = |packets, is_partial| {
        let pending = pending(|it| {
            (it.arrival, it.packets, it.partial) = (1040, packets, u32::from(is_partial));
            (it.is_in_sequence, it.flight.is_lossy) = (true, true);
        });
        decide(&fresh(Softirq), &pending)
    };
    assert_eq!([0, 10].map(|packets| after(packets, true)), [Collect; 2]);
    assert!(matches!(after(11, true), Step(_)));
    assert!(matches!(after(3, false), Step(_)));
}

#[test]
fn an_ack_sends_bulk_only_on_a_lossy_path() {
    let after_ack = |in_flight, is_lossy| {
        let pending = pending(|it| {
            (it.left.more_requests, it.flight.packets, it.flight.is_lossy) =
                (true, in_flight, is_lossy)
        });
        decide(&fresh(Softirq), &pending)
    };
    assert_eq!(after_ack(400, false), Idle);
    assert_eq!(after_ack(10, false), WakeWorker);
    assert!(matches!(after_ack(400, true), Step(_)));
}

#[test]
fn work_is_left_only_if_an_ack_is_due_to_resume_it() {
    for (budget, pending, decision) in situations() {
        let Pending { left, flight, .. } = pending;
        let is_urgent = pending.is_signalled || pending.packets > 0 || left.more || left.blocked;
        if is_urgent || (left.more_requests && flight.packets <= flight.burst) {
            assert_ne!(decision, Idle, "{budget:?} {pending:?}");
        } else if !left.more_requests {
            assert_eq!(decision, Idle, "{budget:?} {pending:?}");
        }
    }
}

#[test]
fn only_a_fault_worker_waits_for_memory() {
    for (budget, pending, decision) in situations() {
        let expected = (pending.left.blocked).then_some(match budget.caller {
            FaultWorker => BackOff,
            _ if pending.is_paging_in => BackOff,
            _ => WakeFaultWorker,
        });
        assert_eq!(
            matches!(decision, BackOff | WakeFaultWorker).then_some(decision),
            expected
        );
    }
}

#[test]
fn no_caller_keeps_its_cpu_for_long() {
    for (budget, pending, decision) in situations() {
        let most_steps = match budget {
            Budget {
                caller: Softirq, ..
            } => 8,
            Budget {
                need_resched: true, ..
            } => 2,
            _ => 64,
        };
        if let Step(packets) = decision {
            assert!(
                budget.steps < most_steps && (1..=128).contains(&packets),
                "{budget:?} {pending:?}"
            );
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
        decide(&budget, &pending(|it| it.left.more = true))
    };
    assert_eq!([2, 63].map(|steps| after(Worker, steps)), [Yield; 2]);
    assert_eq!(after(Worker, 64), WakeWorker);
    assert_eq!(after(Doorbell, 2), WakeWorker);
}

#[test]
fn a_worker_that_has_just_woken_never_passes_work_on() {
    for (budget, pending, decision) in situations() {
        if matches!(
            budget,
            Budget {
                caller: Worker | FaultWorker,
                steps: 0,
                ..
            }
        ) {
            assert_ne!(decision, WakeWorker, "{budget:?} {pending:?}");
        }
    }
}

#[test]
fn a_timer_meets_its_deadline_with_one_early_expiry_at_most() {
    for now in [0, 1, 4 * MS - 1, 4 * MS, 1_234_567_891] {
        for wait in [1, 250 * US, 4 * MS, 4 * MS + 1, 8 * MS, 655 * MS] {
            let (first, deadline) = (next_expiry(now, now + wait), now + wait);
            assert!(now < first && first <= deadline, "{now} {wait}");
            assert_eq!(next_expiry(first, deadline), deadline);
        }
    }
}

#[test]
fn distant_deadlines_share_an_expiry() {
    let expiries = [0, 1, 2, 3].map(|n| next_expiry(100 * MS + n * MS, 108 * MS + n * MS));
    assert_eq!(expiries, [108 * MS; 4]);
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
    let (mut stream, mut now) = (Stream::default(), 0);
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
