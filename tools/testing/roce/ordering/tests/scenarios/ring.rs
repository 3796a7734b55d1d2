// SPDX-License-Identifier: GPL-2.0

// The slots as a send queue and a completion queue use them.

/// Runs `process` and `driver` against each other on one ring, in every interleaving.
fn check(process: fn(&SharedBuffer), driver: fn(&slots::Slots)) {
    loom::model(move || {
        let buffer = Arc::new(SharedBuffer::new());
        let slots = slots::Slots {
            geometry: buffer.geometry,
            buffer: buffer.clone(),
        };
        let process = loom::thread::spawn(move || process(&buffer));
        driver(&slots);
        process.join().unwrap();
    });
}

/// The driver reads the requests that a process posts.
pub(super) fn requests() {
    check(SharedBuffer::post_all, |ring| {
        for index in 0..ENTRIES.into() {
            while !ring.geometry.holds(index, ring.producer(), index) {
                yield_now();
            }
            let mut copy = [0];
            ring.read(index, &mut copy);
            assert_eq!(copy, [index as u8 + 1]);
            ring.set_consumer(index + 1);
        }
    });
}

/// The driver adds the completions that a process polls.
pub(super) fn completions() {
    check(SharedBuffer::poll_all, |ring| {
        let mut producer = 0;
        for entry in 1..=ENTRIES {
            while ring.push(&mut producer, entry.into()).is_err() {
                yield_now();
            }
        }
    });
}
