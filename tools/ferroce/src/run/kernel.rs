// SPDX-License-Identifier: GPL-2.0

//! The User-Mode Linux process.

use super::log::Log;
use crate::channel::{FromGuest, Receiver, Sender, ToGuest};
use crate::options::{Driver, Guest};
use anyhow::{bail, ensure, Context, Result};
use nix::sys::signal::{SigSet, SIGTERM};
use rustix::fs::Mode;
use rustix::io::{fcntl_setfd, retry_on_intr, FdFlags};
use rustix::pipe::{pipe_with, PipeFlags};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions};
use std::fs::File;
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

pub fn module(driver: Driver) -> Result<PathBuf> {
    installed(match driver {
        Driver::Ferroce => "modules/ferroce/rdma_rxe.ko",
        Driver::C => "modules/c/rdma_rxe.ko",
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
    ) -> Result<(Self, Sender<ToGuest>, Receiver<FromGuest>)> {
        let image = options.bare.clone();
        let image = image.map_or_else(|| installed("vmlinux"), Ok)?;
        let (line_in, to_guest) = pipe_with(PipeFlags::CLOEXEC)?;
        let (from_guest, line_out) = pipe_with(PipeFlags::CLOEXEC)?;
        let (log, console) = pipe_with(PipeFlags::CLOEXEC)?;
        // By descriptor, because the kernel's command line cannot hold every path.
        let program = OwnedFd::from(File::open("/proc/self/exe")?);
        for inherited in [&line_in, &line_out, &program] {
            fcntl_setfd(inherited, FdFlags::empty())?;
        }
        let [input, output, init] = [&line_in, &line_out, &program].map(AsRawFd::as_raw_fd);
        let cpus = thread::available_parallelism().map_or(2, |cpus| cpus.get().clamp(2, 8));
        let memory = options.memory.unwrap_or_else(default_memory);

        let mut command = Command::new(&image);
        command
            .env_clear()
            .args(ARGUMENTS)
            .arg(format!("mem={}M", memory >> 20))
            .arg(format!("ncpus={}", options.cpus.map_or(cpus, Into::into)))
            .arg(format!("con1=fd:{input},fd:{output}"))
            .arg(format!(
                "ib_core.netns_mode={}",
                u8::from(options.bare.is_some())
            ))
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
        let (to_guest, from_guest) = (File::from(to_guest), File::from(from_guest));
        Ok((kernel, Sender::new(to_guest), Receiver::new(from_guest)))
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

/// Each gigabyte adds to the time that the kernel takes to start.
fn default_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    (machine.totalram * u64::from(machine.mem_unit)).clamp(2 * GIB, 8 * GIB)
}

/// Keeps the terminal's signals from the kernel, and ties its life to its parent's.
fn detach(parent: Pid) -> io::Result<()> {
    process::setsid()?;
    // The kernel takes it once it can stop in good order.
    SigSet::from(SIGTERM).thread_block()?;
    process::set_parent_process_death_signal(Some(Signal::TERM))?;
    if process::getppid() != Some(parent) {
        return Err(rustix::io::Errno::SRCH.into());
    }
    // The guest applies each of its processes' own.
    process::umask(Mode::empty());
    // A panic would dump all of the guest's memory.
    set_soft_limit(Resource::Core, 0)?;
    // It holds descriptors for the files that are open in the guest.
    set_soft_limit(Resource::Nofile, u64::MAX)?;
    set_soft_limit(Resource::Stack, STACK_BYTES)
}

/// Sets it as near to `wanted` as the hard limit allows.
fn set_soft_limit(resource: Resource, wanted: u64) -> io::Result<()> {
    let maximum = process::getrlimit(resource).maximum;
    let current = Some(wanted.min(maximum.unwrap_or(u64::MAX)));
    Ok(process::setrlimit(resource, Rlimit { current, maximum })?)
}
