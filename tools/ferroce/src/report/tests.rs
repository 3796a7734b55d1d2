// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::event::{Mistake, MistakeCount, Process};
use rxe_common::strict::Check;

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
        Report {
            ending: Ending::Exited(0),
            events: self.journal.into_entries(),
            criteria: self.criteria,
        }
    }
}

fn strict() -> Criteria {
    Criteria {
        is_strict: true,
        ..Criteria::default()
    }
}

fn mistake(program: &str, pid: u32) -> Event {
    Event::Mistake(Mistake {
        check: "key-swapped".into(),
        device: "rxe_a".into(),
        process: Process {
            name: program.into(),
            pid,
        },
        subject: "RC QP 17".into(),
        description: "x.".into(),
        advice: vec!["Cure: c.".into()],
    })
}

#[test]
fn a_check_is_shown_once_for_each_program() {
    let mut run = Run::new(strict());
    assert_eq!(
        run.add(mistake("app", 7)).unwrap(),
        "strict: key-swapped: rxe_a: app[7] RC QP 17\n    x.\n    Cure: c."
    );
    assert_eq!(run.add(mistake("app", 8)), None);
    assert_eq!(
        run.add(mistake("other", 9)).unwrap(),
        "strict: key-swapped: rxe_a: other[9] RC QP 17\n    x."
    );
    let report = run.end();
    assert_eq!(
        text::summary(&report),
        ["strict: key-swapped was broken 3 times; --allow key-swapped switches it off"]
    );
    assert_eq!(report.status(), 1);
}

#[test]
fn the_devices_count_more_than_they_report() {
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
        allowed: vec![Allowance::Check(Check::KeySwapped)],
        ..strict()
    });
    let first = "rxe_a: RC QP 17 (peer 10.0.0.2 QP 9) failed: key 0xab names nothing";
    let with = |old, new| Event::DriverWarning(first.replace(old, new));
    assert_eq!(run.add(with("17", "17")).unwrap(), first);
    assert_eq!(run.add(with("17", "180")), None);
    assert!(run.add(with("rxe_a", "rxe_b")).is_some());
    assert!(run.add(with("nothing", "a window")).is_some());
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
