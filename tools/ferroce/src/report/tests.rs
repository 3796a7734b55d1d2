// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::event::{DriverEvent, MistakeCount};
use rxe_common::event::{self as driver, Explanation, Mistake, Text, Transport};

/// A run of which nothing is left but its events.
struct Run {
    criteria: Criteria,
    journal: Journal,
}

impl Run {
    fn new(criteria: Criteria) -> Self {
        Self {
            journal: Journal::new(criteria.clone()),
            criteria,
        }
    }

    /// Returns what is shown at once.
    fn add(&mut self, event: Event) -> Option<String> {
        let novelty = self.journal.add(&event);
        text::live(&event, novelty, &self.criteria)
    }

    fn end(self) -> Report {
        Report::new(Ending::Exited(0), self.journal)
    }
}

fn strict() -> Criteria {
    Criteria {
        is_strict: true,
        ..Criteria::default()
    }
}

fn driver_event(device: &str, program: &str, pid: i32, kind: Kind<'_>) -> Event {
    let event = driver::Event {
        device: Text(device.as_bytes()),
        process: Some(driver::Process {
            pid,
            name: Text(program.as_bytes()),
        }),
        qp: Some(driver::Qp {
            transport: Transport::Rc,
            number: 17,
        }),
        request: None,
        modified_at: None,
        kind,
    };
    let mut room = [0; driver::MAX_LEN];
    let bytes = event.encode(&mut room).unwrap().to_vec();
    Event::Driver(DriverEvent {
        encoded: bytes.try_into().unwrap(),
        stacks: Vec::new(),
    })
}

const MISTAKE: Mistake = Mistake::LkeyAsRkey { key: 5 };

fn mistake(program: &str, pid: i32) -> Event {
    let kind = Kind::Mistake {
        mistake: MISTAKE,
        count: 1,
    };
    driver_event("rxe_a", program, pid, kind)
}

fn failure(device: &str, code: &str, text: &str) -> Event {
    let cause = Explanation {
        code: Text(code.as_bytes()),
        text: Text(text.as_bytes()),
    };
    driver_event(device, "app", 7, Kind::QpFailed { peer: None, cause })
}

#[test]
fn a_check_is_shown_once_for_each_program() {
    let mut run = Run::new(strict());
    let advice = MISTAKE.advice();
    assert_eq!(
        run.add(mistake("app", 7)).unwrap(),
        format!(
            "strict: key-swapped: rxe_a: app[7] RC QP 17\n    {MISTAKE}.\n    \
             On hardware: {}.\n    Cure: {}.",
            advice.on_hardware, advice.cure
        )
    );
    assert_eq!(run.add(mistake("app", 8)), None);
    assert_eq!(
        run.add(mistake("other", 9)).unwrap(),
        format!("strict: key-swapped: rxe_a: other[9] RC QP 17\n    {MISTAKE}.")
    );
    let more = Kind::MoreMistakes {
        site: None,
        check: Check::KeySwapped,
        count: 10,
    };
    assert_eq!(run.add(driver_event("rxe_a", "app", 7, more)), None);
    let report = run.end();
    assert_eq!(
        text::summary(&report),
        ["strict: key-swapped was broken 13 times; --allow key-swapped switches it off"]
    );
    assert_eq!(report.status(), 1);
}

#[test]
fn the_devices_counts_make_up_for_lost_events() {
    let mut run = Run::new(strict());
    run.add(mistake("app", 7));
    for count in [40, 2] {
        let check = "key-swapped".into();
        run.add(Event::MistakeCount(MistakeCount { check, count }));
    }
    assert_eq!(run.end().breaches()["key-swapped"], 42);
}

#[test]
fn a_shell_shows_each_process() {
    let mut run = Run::new(Criteria {
        is_shell: true,
        ..strict()
    });
    assert!(run.add(mistake("app", 7)).is_some());
    assert!(run.add(mistake("app", 7)).is_none());
    assert!(run.add(mistake("app", 8)).is_some());
}

#[test]
fn errors_are_folded_and_fail_nothing() {
    let mut run = Run::new(Criteria {
        allowed: vec![Allowance::Check(Check::KeySwapped).into()],
        ..strict()
    });
    let first = "rxe_a: RC QP 17 failed: key 1";
    assert_eq!(run.add(failure("rxe_a", "key", "key 1")).unwrap(), first);
    assert_eq!(run.add(failure("rxe_a", "key", "key 2")), None);
    assert!(run.add(failure("rxe_b", "key", "key 1")).is_some());
    assert!(run.add(failure("rxe_a", "range", "range 1")).is_some());
    assert_eq!(run.add(mistake("app", 7)), None);
    let report = run.end();
    assert_eq!(text::summary(&report), [format!("1 more like: {first}")]);
    assert_eq!(report.status(), 0);
}

#[test]
fn required_traffic_must_have_been_seen() {
    let run = Run::new(Criteria {
        traffic: TrafficNeed::Required,
        ..Criteria::default()
    });
    assert_eq!(run.end().status(), 1);
}
