// SPDX-License-Identifier: GPL-2.0

//! The fuzzers' properties, on seeded input. `SEEDS=START..END` tries others.

use simulator::{properties, Random};

/// Names the seed of a case that panics.
struct Case(u64);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat with SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

pub(crate) fn for_seeds(count: u64, check: impl Fn(&mut Random)) {
    let seeds = std::env::var("SEEDS").unwrap_or(format!("0..{count}"));
    let (start, end) = seeds.split_once("..").expect("SEEDS is START..END");
    for seed in start.parse().unwrap()..end.parse().unwrap() {
        let _case = Case(seed);
        check(&mut Random(seed));
    }
}

#[test]
fn conversations_on_bad_paths() {
    for_seeds(1400, |random| properties::conversation(&random.bytes(64)));
}

#[test]
fn hostile_peers() {
    for_seeds(3000, |random| properties::hostile_peer(&random.bytes(8000)));
}

#[test]
fn garbage_attributes() {
    for_seeds(1000, |random| properties::attributes(&random.bytes(8000)));
}

#[test]
fn garbage_packets() {
    for_seeds(300_000, |random| {
        let len = 2 + random.below(70) as usize;
        let mut bytes = random.bytes(len);
        bytes[0] &= random.pick(&[0xff, 0x1f, 0x2f, 0x65, 0x81]);
        bytes[1] &= random.pick(&[0xff, 0xf0, 0xf0, 0xf0]);
        properties::packet(&bytes);
    });
}

#[test]
fn garbage_work_requests() {
    for_seeds(100_000, |random| {
        // Small words, so that opcodes and counts are often valid.
        let words = random.below(200);
        let mut bytes = random.bytes(4);
        for _ in 0..words {
            let mask = random.pick(&[0, 3, 15, 15, 0x20, 0xff, u32::MAX]);
            bytes.extend((random.word() as u32 & mask).to_ne_bytes());
        }
        properties::work_request(&bytes);
    });
}

#[test]
fn garbage_ring_indices() {
    for_seeds(100_000, |random| properties::ring(&random.bytes(22)));
}

/// So the properties above also show that no input breaks one.
#[test]
#[should_panic = "broken invariant"]
fn a_broken_invariant_fails_a_test() {
    roce::invariant::Exact::minus(0u32, 1);
}
