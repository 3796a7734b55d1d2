// SPDX-License-Identifier: GPL-2.0

//! `ferroce sweep`: fails each place of a program in turn, and sorts what comes of it.
//!
//! Each run is a `ferroce run` of its own, so the command that is shown for it is the one that ran.

mod outcome;
mod plan;
mod runs;

use crate::options::Sweep;
use crate::report::stack;
use crate::status;
use anyhow::{bail, ensure, Result};
use outcome::Outcome;
use plan::Trial;
use runs::Runs;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Without `--timeout`, a run has hung when it takes this much longer than so many times the first.
const GRACE: Duration = Duration::from_secs(5);
const SLOWDOWN: u32 = 5;

/// A trial that has been run.
struct Finding<'a> {
    trial: &'a Trial,
    outcome: Outcome,
    /// The paragraphs that explain a bad outcome.
    evidence: Vec<String>,
}

pub fn run(options: &Sweep) -> Result<u8> {
    let mut runs = Runs::new(options)?;
    let start = Instant::now();
    let learned = runs.list_calls()?;
    if learned.document.status != 0 {
        io::stderr().write_all(&learned.output)?;
        bail!(
            "the program must pass with --strict before it can be swept, but its status is {}",
            learned.document.status
        );
    }
    let trials = plan::trials(&learned.document.calls, options.each);
    ensure!(
        !trials.is_empty(),
        "the program has made no call of RDMA, so there is nothing to fail"
    );
    if options.guest.timeout.is_none() {
        runs.set_timeout(GRACE + start.elapsed() * SLOWDOWN);
    }

    let cpus = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let findings = try_all(&runs, &trials, options.jobs.map_or(cpus, usize::from))?;
    let mut output = io::stdout().lock();
    for finding in findings.iter().filter(|finding| finding.outcome.is_bad()) {
        writeln!(output, "{}\n", describe(finding, &runs))?;
    }
    writeln!(output, "{}", total(&findings))?;
    if findings.iter().any(|finding| finding.outcome.is_bad()) {
        return Ok(status::CRITERIA_NOT_MET);
    }
    Ok(0)
}

/// Runs `jobs` trials at a time, and shows each as it ends. Returns them in their own order.
fn try_all<'a>(runs: &Runs, trials: &'a [Trial], jobs: usize) -> Result<Vec<Finding<'a>>> {
    let next = AtomicUsize::new(0);
    let (to_main, results) = mpsc::channel();
    let mut findings = thread::scope(|scope| {
        for _ in 0..jobs.min(trials.len()) {
            let to_main = to_main.clone();
            let next = &next;
            scope.spawn(move || loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(trial) = trials.get(index) else {
                    return;
                };
                // After an error nobody listens any more.
                if to_main.send((index, try_one(runs, trial))).is_err() {
                    return;
                }
            });
        }
        drop(to_main);
        let mut findings = Vec::new();
        for (index, finding) in results {
            let finding: Finding<'_> = finding?;
            let done = findings.len() + 1;
            writeln!(
                io::stderr(),
                "[{done}/{}] {:<8} {}",
                trials.len(),
                finding.outcome,
                finding.trial.rule
            )?;
            findings.push((index, finding));
        }
        anyhow::Ok(findings)
    })?;
    findings.sort_by_key(|(index, _)| *index);
    Ok(findings.into_iter().map(|(_, finding)| finding).collect())
}

fn try_one<'a>(runs: &Runs, trial: &'a Trial) -> Result<Finding<'a>> {
    let document = runs.with_fault(&trial.rule)?.document;
    let outcome = Outcome::of(&document)?;
    Ok(Finding {
        trial,
        outcome,
        evidence: outcome.evidence(&document),
    })
}

fn describe(finding: &Finding<'_>, runs: &Runs) -> String {
    let rule = &finding.trial.rule;
    let mut text = format!("{} after the fault '{rule}'", finding.outcome);
    text += &stack::lines(finding.trial.stack.as_slice());
    for paragraph in &finding.evidence {
        text += &format!("\n  {paragraph}");
    }
    text + &format!("\n  Repeat it with: {}", runs.command_line(rule))
}

fn total(findings: &[Finding<'_>]) -> String {
    let mut counts = Vec::new();
    for outcome in Outcome::ALL {
        let count = findings
            .iter()
            .filter(|finding| finding.outcome == outcome)
            .count();
        if count > 0 || outcome != Outcome::Missed {
            counts.push(format!("{count} {outcome}"));
        }
    }
    format!("{} faults: {}", findings.len(), counts.join(", "))
}
