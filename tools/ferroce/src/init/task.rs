// SPDX-License-Identifier: GPL-2.0

//! What `/proc` tells of a process, or of one of its threads.

use crate::event::Process;
use crate::hosts::namespace;
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// Fields of the file `stat`, numbered as in proc_pid_stat(5).
const STAT_STATE: usize = 3;
const STAT_FLAGS: usize = 9;
const STAT_EXIT_CODE: usize = 52;
/// The flag of the thread that took a deadly signal.
const PF_DUMPCORE: u64 = 0x200;
const SIGNAL_OF_EXIT_CODE: u64 = 0x7f;

/// A folder in `/proc`. Its task may end at any time.
#[derive(Clone)]
pub struct Task {
    id: u32,
}

impl Task {
    pub fn process(pid: u32) -> Self {
        Self { id: pid }
    }

    /// A thread of the process that has not ended. Only that has its memory and its files.
    pub fn living_thread(pid: u32) -> Self {
        let process = Self::process(pid);
        if process.has_memory() {
            return process;
        }
        let threads = process.threads();
        threads
            .into_iter()
            .find(Self::has_memory)
            .unwrap_or(process)
    }

    /// The id of the process, or of the thread.
    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn threads(&self) -> Vec<Self> {
        Self::numbered_in(&self.file("task"))
    }

    /// Whether it is a process of the user's, and not init, a kernel thread or one that has ended.
    pub fn is_program(&self) -> bool {
        self.id != 1 && Self::living_thread(self.id).has_memory()
    }

    fn has_memory(&self) -> bool {
        self.file("exe").read_link().is_ok()
    }

    pub fn all_processes() -> Vec<Self> {
        Self::numbered_in(Path::new("/proc"))
    }

    fn numbered_in(folder: &Path) -> Vec<Self> {
        let mut tasks = Vec::new();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if let Ok(id) = entry.file_name().to_string_lossy().parse() {
                tasks.push(Self { id });
            }
        }
        tasks
    }

    /// A thread has a folder at the top of `/proc` too, though that is not listed.
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.id).into()
    }

    pub fn read(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.file(name))?).into())
    }

    /// Empty if the task has gone.
    pub fn name(&self) -> String {
        self.read("comm").unwrap_or_default().trim_end().into()
    }

    /// All but the program's name.
    pub fn arguments(&self) -> Result<Vec<String>> {
        let line = self.read("cmdline")?;
        let arguments = line.split_terminator('\0').skip(1);
        Ok(arguments.map(String::from).collect())
    }

    pub fn host(&self) -> Option<String> {
        namespace::name_of(&self.file("ns/net"))
    }

    pub fn has_rdma_device_open(&self) -> bool {
        self.has_open("/dev/infiniband/uverbs")
    }

    /// Whether it has a device open, or rdma_cm.
    pub fn uses_rdma(&self) -> bool {
        self.has_open("/dev/infiniband/")
    }

    /// Whether it has a file open whose path starts with `prefix`.
    fn has_open(&self, prefix: &str) -> bool {
        let Ok(descriptors) = fs::read_dir(self.file("fd")) else {
            return false;
        };
        descriptors
            .flatten()
            .flat_map(|descriptor| fs::read_link(descriptor.path()))
            .any(|file| file.to_string_lossy().starts_with(prefix))
    }

    /// The soft limit on the size of its core file, in bytes.
    pub fn core_limit(&self) -> Result<u64> {
        self.soft_limit("Max core file size")
    }

    /// How many bytes it may lock or pin.
    pub fn memlock_limit(&self) -> Result<u64> {
        self.soft_limit("Max locked memory")
    }

    /// How many bytes it has pinned.
    pub fn pinned_bytes(&self) -> Result<u64> {
        let kibibytes: u64 = first_word_after("VmPin:", &self.read("status")?)?.parse()?;
        Ok(kibibytes << 10)
    }

    fn soft_limit(&self, name: &str) -> Result<u64> {
        let limits = self.read("limits")?;
        let soft_limit = first_word_after(name, &limits)?;
        if soft_limit == "unlimited" {
            return Ok(u64::MAX);
        }
        Ok(soft_limit.parse()?)
    }

    /// For a process that is dumping core. Its first thread may have ended long ago.
    pub fn dumping_thread(&self) -> Option<Self> {
        let is_dumping = |thread: &Self| {
            let flags = thread.stat_field(STAT_FLAGS).unwrap_or_default();
            flags & PF_DUMPCORE != 0
        };
        self.threads().into_iter().find(is_dumping)
    }

    /// For a process that is dumping core.
    pub fn deadly_signal(&self) -> Result<i32> {
        Ok((self.stat_field(STAT_EXIT_CODE)? & SIGNAL_OF_EXIT_CODE) as i32)
    }

    fn stat_field(&self, number: usize) -> Result<u64> {
        let stat = self.read("stat")?;
        // The name before the state is in parentheses, and may hold any character.
        let (_, from_state) = stat.rsplit_once(')').context("it has no name")?;
        let field = from_state.split_whitespace().nth(number - STAT_STATE);
        Ok(field.context("it has too few fields")?.parse()?)
    }
}

/// Reads a value from a file that has a line for each `name`.
fn first_word_after<'a>(name: &str, text: &'a str) -> Result<&'a str> {
    let values = text.lines().find_map(|line| line.strip_prefix(name));
    let word = values.and_then(|values| values.split_whitespace().next());
    word.with_context(|| format!("it has no '{name}'"))
}

impl Process {
    pub fn with_pid(pid: u32) -> Self {
        Self {
            name: Task::process(pid).name(),
            pid,
        }
    }
}
