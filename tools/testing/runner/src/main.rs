// SPDX-License-Identifier: GPL-2.0

//! The runner behind `make test`. Each script is one test of libtest-mimic's, and the last line
//! counts the cases within them.

#![forbid(unsafe_code)]

mod guest;
mod ktap;
mod machine;
mod options;
mod plan;
mod script;

use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use clap::Parser;
use libtest_mimic::{Arguments, Trial};

use guest::Guest;
use ktap::{Ending, Results};
use options::Options;
use plan::{GuestKind, GuestTest, Plan};

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("ferroce: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<ExitCode> {
    let plan = Plan::new(options)?;
    let names = names(&plan, options);
    if options.list {
        println!("{}", names.join("\n"));
        return Ok(ExitCode::SUCCESS);
    }

    let default_path = options.checkout.join("build/results.ktap");
    let path = options.results.as_ref().unwrap_or(&default_path);
    let results = Arc::new(Mutex::new(Results::create(path, names.len())?));
    // The tests run in the plan's order, which the guests' results rely on.
    let arguments = Arguments {
        test_threads: Some(1),
        ..Arguments::default()
    };
    let conclusion = libtest_mimic::run(&arguments, trials(plan, options, &results));

    let total = &lock(&results).total;
    let is_empty = total.passed + total.failed + total.skipped == 0;
    if is_empty {
        eprintln!("ferroce: no case has run");
    }
    println!("{total}");
    if conclusion.has_failed() || is_empty {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn names(plan: &Plan, options: &Options) -> Vec<String> {
    let mut names = Vec::new();
    for test in &plan.on_machine {
        names.push(test.name().to_owned());
    }
    for (kind, tests) in &plan.in_guests {
        for test in tests {
            names.push(guest_test_name(kind, test, options));
        }
    }
    names
}

/// A name says its kernel if that is not the chosen one, as in `native:verbs`.
fn guest_test_name(kind: &GuestKind, test: &GuestTest, options: &Options) -> String {
    if kind.kernel == options.kernel {
        test.name.clone()
    } else {
        format!("{}:{}", kind.kernel, test.name)
    }
}

fn trials(plan: Plan, options: &Options, results: &Arc<Mutex<Results>>) -> Vec<Trial> {
    let mut trials = Vec::new();
    for test in plan.on_machine {
        let name = test.name().to_owned();
        let options = options.clone();
        let body = move |results: &mut Results| machine::run(&test, &options, results);
        trials.push(trial(name, results, body));
    }
    for (kind, tests) in plan.in_guests {
        let names: Vec<_> = tests
            .iter()
            .map(|test| guest_test_name(&kind, test, options))
            .collect();
        let is_native = !kind.needs_qemu;
        let mut guest = Guest::new(kind, tests, options);
        // The native guest mostly waits, so it runs beside the machine's tests. A QEMU guest
        // boots when its first test is due.
        if is_native {
            guest.start();
        }
        let guest = Arc::new(Mutex::new(guest));
        for name in names {
            let guest = Arc::clone(&guest);
            let body = move |results: &mut Results| lock(&guest).follow_next_test(results);
            trials.push(trial(name, results, body));
        }
    }
    trials
}

/// Makes a test that fails with the names of its failed cases.
fn trial(
    name: String,
    results: &Arc<Mutex<Results>>,
    body: impl FnOnce(&mut Results) -> Ending + Send + 'static,
) -> Trial {
    let results = Arc::clone(results);
    Trial::test(name.clone(), move || {
        let mut results = lock(&results);
        // The library has left its line "test NAME ... " open.
        println!();
        let ending = body(&mut results);
        let failures = results.end_test(&name, &ending);
        if failures.is_empty() {
            Ok(())
        } else {
            Err(failures.join("\n").into())
        }
    })
}

/// The library fails a test that panics, and the later tests should still run.
fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
