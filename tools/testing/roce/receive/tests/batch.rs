// SPDX-License-Identifier: GPL-2.0

//! The fuzzer's property, on seeded input.

use simulator::Random;

#[test]
fn garbage_batches() {
    for seed in 0..10_000 {
        let bytes = Random(seed).bytes(4000);
        let result = std::panic::catch_unwind(|| receive::batch(&bytes));
        assert!(result.is_ok(), "seed {seed}");
    }
}
