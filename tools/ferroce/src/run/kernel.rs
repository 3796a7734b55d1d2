// SPDX-License-Identifier: GPL-2.0

//! The User-Mode Linux process.

use super::log::Log;
use crate::channel::{Channel, FromGuest, ToGuest};
use crate::job::{Driver, Library};
use crate::options::Guest;
use crate::provider;
use anyhow::{bail, ensure, Context, Result};
use nix::sys::signal::{SigSet, SIGTERM};
use rustix::fs::Mode;
use rustix::io::{fcntl_setfd, retry_on_intr, FdFlags};
use rustix::pipe::{pipe_with, PipeFlags};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::{self, JoinHandle};

const GIB: u64 = 1 << 30;
/// After a failed write-back, the kernel's exit status is this plus the errno.
const WRITE_BACK_FAILED: i32 = 100;
/// The kernel sets no more than this for its own stack, and its stubs need over 1 MiB.
const STACK_BYTES: u64 = 8 << 20;

/// What the kernel is told in every run.
const ARGUMENTS: &[&str] = &[
    "seccomp=on",
    "con0=null,fd:2",
    "console=tty0",
    "oops=panic",
    "sync_on_term",
    // It cannot make its PID file there, so none is ever left behind.
    "uml_dir=/proc",
    // A large folio takes one fault and one of the machine's mappings, of which there are few.
    "thp_anon=16K-256K:always;2M:inherit",
    "thp_shmem=16K-256K:within_size;2M:inherit",
    // Huge pages are then made on demand, and nobody needs to reserve them.
    "sysctl.vm.nr_overcommit_hugepages=1000000",
    "root=/dev/root",
    "rootfstype=hostfs",
    "rw",
];

/// What it is told unless it is for the test rig, which wants the kernel's defaults.
const HOST_ARGUMENTS: &[&str] = &[
    // Each host sees only its own device.
    "ib_core.netns_mode=0",
    // Init's trace would otherwise take 1.4 MiB for each CPU, and time to clear that.
    "trace_buf_size=16K",
];

/// A file that came with this program.
fn installed(name: &str) -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot find this program in /proc")?;
    let prefix = program.ancestors().nth(2).unwrap_or(&program);
    let path = prefix.join("lib/ferroce").join(name);
    ensure!(
        path.exists(),
        "{} is missing: keep bin/ and lib/ together, and put a link to bin/ferroce on your PATH",
        path.display()
    );
    Ok(path)
}

/// What `uname -r` says in the guest.
pub fn release() -> Result<String> {
    Ok(fs::read_to_string(installed("release")?)?.trim().into())
}

pub fn module(driver: Driver) -> Result<PathBuf> {
    installed(match driver {
        Driver::Ferroce => "modules/ferroce/rdma_rxe.ko",
        Driver::C => "modules/c/rdma_rxe.ko",
    })
}

/// The folder of the kernel's other modules.
pub fn consumers() -> Result<PathBuf> {
    installed("modules/consumers")
}

pub fn library() -> Result<Library> {
    let path = installed("libferroce.so")?;
    Ok(Library {
        contents: fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?,
        provider_configs: provider::configs().into_iter().map(Into::into).collect(),
    })
}

pub struct Kernel {
    pid: Pid,
    log: JoinHandle<Log>,
}

impl Kernel {
    /// The kernel stops with the calling thread.
    pub fn boot(
        options: &Guest,
        log_file: Option<File>,
    ) -> Result<(Self, Channel<ToGuest, FromGuest>)> {
        let image = match &options.bare {
            Some(image) => image.clone(),
            None => installed("vmlinux")?,
        };
        let (line_in, to_guest) = pipe_with(PipeFlags::CLOEXEC)?;
        let (from_guest, line_out) = pipe_with(PipeFlags::CLOEXEC)?;
        let (log, console) = pipe_with(PipeFlags::CLOEXEC)?;
        // By descriptor, because the kernel's command line cannot hold every path.
        let program = OwnedFd::from(File::open("/proc/self/exe")?);
        for inherited in [&line_in, &line_out, &program] {
            fcntl_setfd(inherited, FdFlags::empty())?;
        }
        let input = line_in.as_raw_fd();
        let output = line_out.as_raw_fd();
        let init = program.as_raw_fd();
        let cpus = options.cpus.map_or_else(default_cpus, usize::from);
        let memory = options.memory.unwrap_or_else(default_memory);
        let host_arguments = match options.bare {
            Some(_) => &[],
            None => HOST_ARGUMENTS,
        };

        let mut command = Command::new(&image);
        command
            .env_clear()
            .args(ARGUMENTS)
            .args(host_arguments)
            .arg(format!("mem={}M", memory >> 20))
            .arg(format!("ncpus={cpus}"))
            .arg(format!("host_pipe={input},{output}"))
            .args([&format!("init=/proc/self/fd/{init}"), "--", "init"])
            .stdin(Stdio::null())
            .stdout(console.try_clone()?)
            .stderr(console);
        let parent = process::getpid();
        // SAFETY: `detach` makes system calls only.
        unsafe { command.pre_exec(move || detach(parent)) };
        // Each of the guest's processes is a child of the kernel's, and `stop` waits for them.
        process::set_child_subreaper(Some(parent))?;
        let child = command.spawn();
        let child = child.with_context(|| format!("cannot run {}", image.display()))?;

        let kernel = Self {
            pid: Pid::from_child(&child),
            log: thread::spawn(|| Log::read(log.into(), log_file)),
        };
        Ok((kernel, Channel::new(to_guest.into(), from_guest.into())))
    }

    /// Makes the kernel kill all processes and save what they have written through mappings.
    pub fn stop(self) -> Stopped {
        let _ = process::kill_process(self.pid, Signal::TERM);
        let saving = self.wait_for_saving();
        let _ = process::kill_process_group(self.pid, Signal::KILL);
        while process::waitpgid(self.pid, WaitOptions::empty()).is_ok() {}
        Stopped {
            saving,
            log: self.log.join().unwrap_or_default(),
        }
    }

    fn wait_for_saving(&self) -> Result<()> {
        // While it is not reaped, no other process can get its group's id.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status = retry_on_intr(|| process::waitid(WaitId::Pid(self.pid), options))?;
        match status.and_then(|status| status.exit_status()) {
            Some(0) => Ok(()),
            Some(status) if status > WRITE_BACK_FAILED => {
                let cause = io::Error::from_raw_os_error(status - WRITE_BACK_FAILED);
                bail!("cannot save what the program wrote to a mapped file: {cause}")
            }
            _ => bail!("the guest's kernel stopped before it had saved the mapped files"),
        }
    }
}

pub struct Stopped {
    /// Whether all that was written through mappings is in the caller's files.
    pub saving: Result<()>,
    pub log: Log,
}

fn default_cpus() -> usize {
    thread::available_parallelism().map_or(2, |cpus| cpus.get().clamp(2, 8))
}

/// Each gigabyte adds to the time that the kernel takes to start.
fn default_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    (machine.totalram * u64::from(machine.mem_unit)).clamp(2 * GIB, 8 * GIB)
}

/// Keeps the terminal's signals from the kernel, and ties its life to its parent's.
fn detach(parent: Pid) -> io::Result<()> {
    process::setsid()?;
    // The kernel unblocks the signal once it can stop in good order.
    SigSet::from(SIGTERM).thread_block()?;
    process::set_parent_process_death_signal(Some(Signal::TERM))?;
    if process::getppid() != Some(parent) {
        return Err(rustix::io::Errno::SRCH.into());
    }
    // The guest applies the umask of each of its processes by itself.
    process::umask(Mode::empty());
    // A panic would dump all of the guest's memory.
    set_soft_limit(Resource::Core, 0)?;
    // The kernel holds descriptors for the files that are open in the guest.
    set_soft_limit(Resource::Nofile, u64::MAX)?;
    set_soft_limit(Resource::Stack, STACK_BYTES)
}

/// Sets it as near to `wanted` as the hard limit allows.
fn set_soft_limit(resource: Resource, wanted: u64) -> io::Result<()> {
    let maximum = process::getrlimit(resource).maximum;
    let current = Some(wanted.min(maximum.unwrap_or(u64::MAX)));
    Ok(process::setrlimit(resource, Rlimit { current, maximum })?)
}
