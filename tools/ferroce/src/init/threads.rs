// SPDX-License-Identifier: GPL-2.0

//! Finds where the guest's threads are when its time is up. They stay stopped until they are killed.

use super::symbols;
use super::task::Task;
use super::unwind::{Registers, Unwinder};
use crate::event::{Process, Role, Threads};
use nix::sys::ptrace;
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

/// The command does not wait long for a guest whose time is up. Later threads get no stack.
const TIME_FOR_ALL: Duration = Duration::from_secs(2);
/// A thread that has not stopped by then is in a sleep that nothing interrupts.
const STOPS_WITHIN: Duration = Duration::from_millis(500);

/// Those of the processes that use RDMA, or of all processes if none does.
pub fn list() -> Vec<Threads> {
    let mut processes = Task::all_processes();
    processes.retain(|process| process.is_program() && process.name() != "wait_for");
    let uses_rdma = processes
        .iter()
        .any(|process| Task::living_thread(process.id()).uses_rdma());
    if uses_rdma {
        processes.retain(|process| Task::living_thread(process.id()).uses_rdma());
    }
    // All are stopped first, so that none sees another stand still.
    for thread in processes.iter().flat_map(Task::threads) {
        let id = Pid::from_raw(thread.id() as i32);
        // It may have ended, or be in a debugger.
        if ptrace::seize(id, ptrace::Options::empty()).is_ok() {
            let _ = ptrace::interrupt(id);
        }
    }
    let start = Instant::now();
    let mut all = Vec::new();
    for process in &processes {
        all.extend(threads_of(process, uses_rdma, start));
    }
    all
}

fn threads_of(process: &Task, uses_rdma: bool, start: Instant) -> Vec<Threads> {
    let any_thread = Task::living_thread(process.id());
    let Ok(mut unwinder) = Unwinder::new(&any_thread) else {
        return Vec::new();
    };
    let mut by_stack: BTreeMap<Vec<u64>, Vec<u32>> = BTreeMap::new();
    for thread in process.threads() {
        let mut addresses = Vec::new();
        if start.elapsed() < TIME_FOR_ALL {
            if let Some(registers) = await_registers(&thread, start) {
                addresses = unwinder.unwind(registers);
            }
        }
        by_stack.entry(addresses).or_default().push(thread.id());
    }

    let mut groups = Vec::new();
    for (addresses, ids) in by_stack {
        groups.push(Threads {
            process: Process::with_pid(process.id()),
            host: any_thread.host(),
            uses_rdma,
            ids,
            stack: symbols::stack(Role::Waiting, &unwinder.locate(&addresses)),
        });
    }
    groups.sort_by_key(|group| group.ids[0]);
    groups
}

/// Polls, because the news that a thread has stopped goes to the thread of init that reaps.
fn await_registers(thread: &Task, start: Instant) -> Option<Registers> {
    loop {
        let registers = registers(Pid::from_raw(thread.id() as i32));
        if registers.is_some() || start.elapsed() > STOPS_WITHIN {
            return registers;
        }
        thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(target_arch = "x86_64")]
fn registers(thread: Pid) -> Option<Registers> {
    let all = ptrace::getregs(thread).ok()?;
    Some(Registers {
        rip: all.rip,
        rsp: all.rsp,
        rbp: all.rbp,
    })
}

/// Elsewhere this program only makes the tests' hosts, and is never init.
#[cfg(not(target_arch = "x86_64"))]
fn registers(_thread: Pid) -> Option<Registers> {
    None
}
