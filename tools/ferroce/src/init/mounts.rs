// SPDX-License-Identifier: GPL-2.0

//! The guest's files: the caller's, read-only but for some folders, under the guest's own `/dev`,
//! `/proc`, `/run` and `/sys`.

use crate::hosts::{namespace, Host, Nic};
use crate::job::Job;
use crate::modules;
use crate::options::GuestCommand;
use anyhow::{Context, Result};
use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt::Write;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;

/// Where the guest's commands are.
pub const BIN: &str = "/run/ferroce/bin";
const OURS: &str = "/run/ferroce";
/// The guest's own. The caller's cannot take their place.
const SYSTEM: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

enum Wanted {
    Private,
    Writable,
}

enum Access {
    /// An empty folder of the guest's.
    Private,
    /// A mount of the caller's folder.
    Writable(OwnedFd),
}

pub fn set_up(job: &Job, hosts: &[Host]) -> Result<()> {
    mount_new("proc", "/proc", "")?;
    // Take hold of the caller's folders while none is hidden or read-only.
    let callers = CallersFiles::open()?;
    let program = callers.mount_of(&fs::read_link("/proc/self/exe")?)?;
    let mut consumers = None;
    if let Some(rdma) = &job.rdma {
        consumers = Some(callers.mount_of(Path::new(&rdma.consumers))?);
    }
    let folders = open_folders(job, &callers)?;

    mount_new("sysfs", "/sys", "")?;
    mount_new("tmpfs", "/run", "mode=755")?;
    fill_dev()?;
    add_commands(program)?;
    if let Some(consumers) = consumers {
        add_modules(consumers)?;
    }
    if job.writable.iter().all(|folder| folder != "/") {
        mount::mount_remount("/", MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    // In the map's order, a folder comes before those within it.
    for (path, access) in folders {
        place(path, access, hosts).with_context(|| path.display().to_string())?;
    }
    name_hosts(&Nic::all(
        hosts,
        job.rdma.as_ref().map_or(0, |rdma| rdma.nics),
    ))
    .context("/etc/hosts")?;

    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let cpus = cpus.replace("\nmode\t", &format!("\n{}\nmode\t", job.cpu_mhz));
    cover("/proc/cpuinfo", &cpus)
}

fn open_folders<'a>(job: &'a Job, callers: &CallersFiles) -> Result<BTreeMap<&'a Path, Access>> {
    let mut wanted = BTreeMap::new();
    for path in &job.private {
        wanted.insert(Path::new(path), Wanted::Private);
    }
    for path in &job.writable {
        wanted.insert(Path::new(path), Wanted::Writable);
    }

    let mut folders = BTreeMap::new();
    for (path, wanted) in wanted {
        if !is_mountable(path) {
            continue;
        }
        let around = path.ancestors().find_map(|folder| folders.get(folder));
        let access = match (wanted, around) {
            (Wanted::Private, _) => Access::Private,
            // A mount of its own would keep files from being renamed into it and out of it.
            (Wanted::Writable, Some(Access::Writable(_))) => continue,
            (Wanted::Writable, _) => Access::Writable(callers.mount_of(path)?),
        };
        folders.insert(path, access);
    }
    Ok(folders)
}

fn is_mountable(path: &Path) -> bool {
    let is_ours = path == Path::new("/") || SYSTEM.map(Path::new).contains(&path);
    let is_virtual = path.starts_with("/proc") || path.starts_with("/sys");
    !is_ours && !is_virtual
}

fn place(path: &Path, access: Access, hosts: &[Host]) -> Result<()> {
    fs::create_dir_all(path)?;
    match access {
        Access::Private => mount_new("tmpfs", path, "")?,
        Access::Writable(folder) => attach(folder, path)?,
    }
    // Each host has a /dev/shm of its own, which would hide the folder.
    if let Ok(within) = path.strip_prefix("/dev/shm") {
        for host in hosts {
            let copy = namespace::shared_memory(&host.name).join(within);
            fs::create_dir_all(&copy)?;
            mount::mount_bind(path, copy)?;
        }
    }
    Ok(())
}

fn fill_dev() -> Result<()> {
    fs::create_dir("/dev/pts")?;
    fs::create_dir("/dev/shm")?;
    fs::create_dir("/dev/hugepages")?;
    mount_new("hugetlbfs", "/dev/hugepages", "mode=1777")?;
    mount_new("devpts", "/dev/pts", "")?;
    mount_new("tmpfs", "/dev/shm", "")?;
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    Ok(())
}

fn add_commands(program: OwnedFd) -> Result<()> {
    let path = Path::new(OURS).join("ferroce");
    fs::create_dir_all(BIN)?;
    File::create(&path)?;
    attach(program, &path)?;
    for name in GuestCommand::NAMES {
        symlink(&path, Path::new(BIN).join(name))?;
    }
    Ok(())
}

/// Lets `modprobe` find the modules, and the kernel find `modprobe`.
fn add_modules(folder: OwnedFd) -> Result<()> {
    fs::create_dir(modules::FOLDER)?;
    attach(folder, Path::new(modules::FOLDER))?;
    Ok(fs::write(
        "/proc/sys/kernel/modprobe",
        format!("{BIN}/modprobe"),
    )?)
}

/// Only IPv4 addresses, since many servers listen on no others.
fn name_hosts(nics: &[Nic]) -> Result<()> {
    let mut names = String::from("127.0.0.1 localhost\n::1 localhost\n");
    for nic in nics {
        writeln!(names, "{} {}", nic.ipv4(), nic.name())?;
    }
    if !Path::new("/etc/hosts").exists() {
        overlay_etc()?;
        let _ = fs::remove_file("/etc/hosts");
        File::create("/etc/hosts")?;
    }
    cover("/etc/hosts", &names)
}

/// Shows `text` in a file's place.
pub fn cover(path: impl AsRef<Path>, text: &str) -> Result<()> {
    let path = path.as_ref();
    let ours = Path::new(OURS).join(path.to_string_lossy().replace('/', "_"));
    fs::write(&ours, text)?;
    Ok(mount::mount_bind(ours, path)?)
}

/// Lets the guest add files to the caller's `/etc`.
fn overlay_etc() -> Result<()> {
    let upper = format!("{OURS}/etc/upper");
    let work = format!("{OURS}/etc/work");
    fs::create_dir_all(&upper)?;
    fs::create_dir_all(&work)?;
    let options = format!("lowerdir=/etc,upperdir={upper},workdir={work}");
    mount_new("overlay", "/etc", &options)
}

pub fn mount_new(kind: &str, path: impl AsRef<Path>, options: &str) -> Result<()> {
    let path = path.as_ref();
    let options = CString::new(options)?;
    mount::mount(kind, path, kind, MountFlags::empty(), &*options)
        .with_context(|| format!("cannot mount {kind} on {}", path.display()))
}

/// All of the caller's files, even those that the guest's `/dev` covers.
struct CallersFiles(OwnedFd);

impl CallersFiles {
    const COPY: OpenTreeFlags =
        OpenTreeFlags::OPEN_TREE_CLONE.union(OpenTreeFlags::OPEN_TREE_CLOEXEC);

    fn open() -> Result<Self> {
        Ok(Self(mount::open_tree(CWD, "/", Self::COPY)?))
    }

    /// Returns a mount that is not attached yet.
    fn mount_of(&self, path: &Path) -> Result<OwnedFd> {
        mount::open_tree(&self.0, path.strip_prefix("/")?, Self::COPY)
            .with_context(|| path.display().to_string())
    }
}

fn attach(copy: OwnedFd, path: &Path) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    Ok(mount::move_mount(copy, "", CWD, path, flags)?)
}
