// SPDX-License-Identifier: GPL-2.0

//! Runs the tests that need no guest from the runner.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::ktap::{self, Ending, ResultLine, Results};
use crate::options::Options;
use crate::plan::MachineTest;
use crate::script::HOST_FOLDER;

struct Workspace {
    folder: &'static str,
    /// The profile in which its dependencies have been built already.
    profile: &'static str,
}

const WORKSPACES: [Workspace; 3] = [
    Workspace {
        folder: "tools/testing/roce",
        profile: "test",
    },
    Workspace {
        folder: "tools/ferroce",
        profile: "release",
    },
    Workspace {
        folder: "tools/testing/runner",
        profile: "release",
    },
];

pub fn run(test: &MachineTest, options: &Options, results: &mut Results) -> Ending {
    let start = Instant::now();
    let outcome = match test {
        MachineTest::Cargo => run_cargo(options, results),
        MachineTest::Script { name } => run_script(name, options, results),
        MachineTest::Skipped { name, reason } => {
            results.add_line("KTAP version 1");
            results.add_line(&format!("ok 1 {name} # SKIP {reason}"));
            results.add_line("1..1");
            Ok(true)
        }
    };
    match outcome {
        Ok(has_passed) => Ending {
            has_passed,
            comment: format!("{} s", start.elapsed().as_secs()),
        },
        Err(error) => Ending::failure(error),
    }
}

/// Returns whether the script has succeeded.
fn run_script(name: &str, options: &Options, results: &mut Results) -> Result<bool> {
    let folder = options.checkout.join(HOST_FOLDER);
    let mut script = Command::new(folder.join(format!("{name}.sh")));
    script.envs(options.case_variables());
    follow(script, |line| results.add_line(line))
}

/// Reports each of cargo's tests as a case, and returns whether cargo has always succeeded.
fn run_cargo(options: &Options, results: &mut Results) -> Result<bool> {
    let mut has_passed = true;
    let mut cases = 0;
    results.add_line("KTAP version 1");
    for workspace in WORKSPACES {
        let mut cargo = Command::new(options.checkout.join("tools/testing/vm/enter"));
        cargo.args(["env", "-C", workspace.folder, "cargo", "test", "--locked"]);
        cargo.args(["--no-fail-fast", "--profile", workspace.profile]);
        has_passed &= follow(cargo, |line| {
            if let Some(case) = cargo_case(line, cases + 1) {
                cases += 1;
                results.add_line(&case);
            } else if !line.trim().is_empty() {
                results.add_line(&format!("# {line}"));
            }
        })?;
    }
    results.add_line(&format!("1..{cases}"));
    Ok(has_passed)
}

/// Translates a line such as `test wire::icrc ... ok` into KTAP.
fn cargo_case(line: &str, number: usize) -> Option<String> {
    let (name, result) = line.strip_prefix("test ")?.split_once(" ... ")?;
    let description = if result.starts_with("ignored") {
        format!("{name} # SKIP")
    } else if result.starts_with("ok") || result.starts_with("FAILED") {
        name.to_owned()
    } else {
        return None;
    };
    let case = ResultLine {
        has_passed: !result.starts_with("FAILED"),
        description: &description,
    };
    Some(case.format(number))
}

/// Passes on each line of a command's output and errors, and returns whether it has succeeded.
fn follow(mut command: Command, mut on_line: impl FnMut(&str)) -> Result<bool> {
    let (reader, writer) = os_pipe::pipe()?;
    command.stdin(Stdio::null());
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    // The command holds the pipe open too, so the output would never end.
    drop(command);
    for line in ktap::lines(reader) {
        on_line(&line);
    }
    Ok(child.wait()?.success())
}
