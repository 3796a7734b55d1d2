// SPDX-License-Identifier: GPL-2.0

//! The logic of strict mode's rules.

#[path = "../../../../drivers/infiniband/sw/rxe/finder"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod finder {
    pub(crate) mod fifo;

    pub(crate) mod checks {
        pub(crate) mod reads;
        pub(crate) mod retirement;
    }

    pub(crate) mod liberties {
        pub(crate) mod delays;
    }

    mod storage {
        pub(super) type Slots<T> = Vec<T>;

        pub(super) fn slots<T: Clone + Default>(count: usize) -> Option<Slots<T>> {
            Some(vec![T::default(); count])
        }
    }
}

use finder::checks::reads::{Buffer, Read, Reads};
use finder::checks::retirement::Retirement;
use finder::fifo::Fifo;
use finder::liberties::delays::{late_bytes, Delays};
use rxe_common::strict::{Check, Setting};
use simulator::{Random, MS, SECOND, US};
use std::collections::VecDeque;

#[test]
fn a_setting_is_read_in_any_case_and_names_its_wrong_word() {
    assert_eq!(Setting::parse("off\n"), Ok(Setting::OFF));
    assert_eq!(Setting::parse(" ON "), Ok(Setting::ON));
    let some = Setting::parse("on,-Delay  -missing-fence\n").unwrap();
    for &rule in Check::ALL {
        assert_eq!(
            some.has(rule),
            ![Check::Delay, Check::MissingFence].contains(&rule)
        );
        assert!(!Setting::OFF.has(rule));
    }
    for (text, word) in [
        ("", ""),
        ("1", "1"),
        ("on delay", "delay"),
        ("off -delay", "-delay"),
    ] {
        assert_eq!(Setting::parse(text), Err(word));
    }
    let none: String = Check::ALL.iter().flat_map(|it| [" -", it.name()]).collect();
    assert!(Setting::parse(&format!("on{none}")).unwrap().is_on());
}

#[test]
fn the_manual_has_every_rule() {
    let manual = include_str!("../../../../Documentation/strict.rst");
    for rule in Check::ALL {
        assert!(
            manual.contains(&format!("\n``{}``\n", rule.name())),
            "{rule:?}"
        );
    }
}

#[test]
fn a_full_fifo_forgets_its_oldest() {
    let mut fifo = Fifo::new(3).unwrap();
    (0..6).for_each(|n| fifo.push(n * 10));
    assert_eq!(fifo.iter().collect::<Vec<_>>(), [20, 30, 40, 50]);
    assert_eq!(
        [1, 2, 5, 6].map(|n| fifo.get(n)),
        [None, Some(20), Some(50), None]
    );
}

/// Plays an adapter's library, whose CQ other QPs use too.
#[test]
fn a_send_queue_overflows_exactly_when_an_adapters_would() {
    let mut overflows = 0;
    for seed in 0..500 {
        let mut random = Random(seed);
        let depth = 1 + random.below(9) as u32;
        let mut retirement = Retirement::new(depth).unwrap();
        let (mut cq, mut produced) = (VecDeque::new(), u32::MAX - 20);
        let (mut posted, mut completed, mut retired) = (0, 0, 0);
        for _ in 0..300 {
            match random.below(5) {
                0 if posted - retired < depth || random.below(20) == 0 => {
                    posted += 1;
                    retirement.polled(produced, cq.len() as u32);
                    let is_beyond = posted - retired > depth;
                    assert_eq!(
                        retirement.excess(posted, 1, depth).unless_polled,
                        is_beyond.into(),
                        "{seed}"
                    );
                    if is_beyond {
                        overflows += 1;
                        break;
                    }
                }
                1 if completed < posted => {
                    if random.below(4) > 0 {
                        retirement.completed(completed, produced);
                        cq.push_back(Some(completed));
                        produced = produced.wrapping_add(1);
                    }
                    completed += 1;
                }
                2 => {
                    cq.push_back(None);
                    produced = produced.wrapping_add(1);
                }
                _ => retired = cq.pop_front().flatten().map_or(retired, |index| index + 1),
            }
        }
    }
    assert!((50..450).contains(&overflows), "{overflows}");
}

#[test]
fn only_the_new_requests_beyond_the_depth_are_counted() {
    let mut retirement = Retirement::new(4).unwrap();
    let excess = |it: &Retirement, end, new| {
        let excess = it.excess(end, new, 4);
        (excess.in_any_case, excess.unless_polled)
    };
    assert_eq!(excess(&retirement, 4, 4), (0, 0));
    assert_eq!(excess(&retirement, 7, 7), (3, 3));
    assert_eq!(excess(&retirement, 9, 2), (2, 2));
    retirement.completed(1, 100);
    assert_eq!(excess(&retirement, 7, 7), (1, 3));
    assert_eq!([3, 4].map(|it| retirement.fits(it, 4)), [true, false]);
    retirement.polled(101, 0);
    assert_eq!(excess(&retirement, 7, 7), (1, 1));
    assert_eq!(
        [0, 5, 6].map(|it| retirement.fits(it, 4)),
        [true, true, false]
    );
}

#[test]
fn a_queue_that_is_never_polled_stays_full() {
    let mut retirement = Retirement::new(4).unwrap();
    (0..100).for_each(|index| retirement.completed(index, index));
    retirement.polled(100, 100);
    assert!(!retirement.fits(4, 4));
    retirement.polled(100, 0);
    assert!(retirement.fits(103, 4));
}

fn buffer(address: u64, len: u32) -> Buffer {
    Buffer {
        key: 1,
        address,
        len,
    }
}

#[test]
fn buffers_overlap_if_they_share_a_byte_and_a_key() {
    let all = || (0..6).flat_map(|at| (0..4).map(move |len| buffer(at, len)));
    let has = |it: Buffer, byte| (it.address..it.address + u64::from(it.len)).contains(&byte);
    for (a, b) in all().flat_map(|a| all().map(move |b| (a, b))) {
        assert_eq!(
            a.overlaps(&b),
            (0..10).any(|byte| has(a, byte) && has(b, byte))
        );
        assert!(!a.overlaps(&Buffer { key: 2, ..b }));
    }
}

#[test]
fn a_read_can_be_overtaken_until_a_fence_or_its_completion() {
    let read = |index| Read {
        index,
        id: 70 + u64::from(index),
        site: None,
    };
    let mut reads = Reads::new(16).unwrap();
    assert_eq!(
        reads.post(read(0), [buffer(0, 8), buffer(16, 8)].into_iter()),
        1
    );
    assert_eq!(reads.post(read(2), [buffer(32, 8)].into_iter()), 2);
    let filling = |reads: &Reads| [8, 23, 32].map(|at| Some(reads.filling(&buffer(at, 8))?.id));
    assert_eq!(filling(&reads), [None, Some(70), Some(72)]);
    reads.complete(0);
    assert_eq!(filling(&reads), [None, None, Some(72)]);
    assert!(!reads.is_awaited());

    reads.fence();
    assert_eq!(filling(&reads), [None; 3]);
    assert_eq!(reads.post(read(3), [buffer(8, 1)].into_iter()), 1);
    assert!(reads.is_awaited());
    reads.complete(2);
    assert!(!reads.is_awaited());
    assert_eq!(filling(&reads), [Some(73), None, None]);
    assert_eq!(reads.post(read(4), [].into_iter()), 2);
}

#[test]
fn early_requests_are_all_delayed_and_a_long_run_loses_little() {
    let (mut delays, mut now) = (Delays::default(), 0);
    for count in 0..1000 {
        let until = delays.next(now).unwrap();
        assert!(until - now >= if count < 8 { 10 * MS } else { MS });
        now = until;
    }
    let (end, mut lost) = (now + 10 * SECOND, 0);
    while now < end {
        let delay = delays.next(now).map_or(0, |until| until - now);
        (now, lost) = (now + delay + 10 * US, lost + delay);
    }
    assert!((SECOND / 2..SECOND).contains(&lost), "{lost}");
}

#[test]
fn a_write_is_torn_only_between_aligned_pieces() {
    for address in (0..300).chain([u64::MAX - 1000]) {
        for len in 1..400 {
            let (late, last) = (late_bytes(address, len), address + u64::from(len) - 1);
            match address / 128 == last / 128 {
                true => assert_eq!(late, len),
                false => assert_eq!(address + u64::from(late), last / 128 * 128),
            }
        }
    }
}
