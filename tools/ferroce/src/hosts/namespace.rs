// SPDX-License-Identifier: GPL-2.0

//! A host's namespaces. Its network namespace is kept where `ip netns` keeps them.

use anyhow::{bail, Context, Result};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::{self, UnshareFlags};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

const NETWORKS: &str = "/run/netns";
/// Has a folder for each isolated host.
const ISOLATED: &str = "/run/ferroce/hosts";
/// By this and its IPC namespace, middleware decides whether a peer is on the same machine.
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Namespaces and credentials belong to a thread, so `work` can change them and leave ours alone.
pub fn in_new_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Does `work` in a host's network namespace.
pub fn within<T: Send>(host: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    in_new_thread(|| {
        join(&open_network(host)?)?;
        work()
    })
}

/// Makes a host, and does `work` in it.
pub fn create(host: &str, isolated: bool, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    share_networks()?;
    in_new_thread(|| {
        unshare(UnshareFlags::NEWNET)?;
        keep("net", &Path::new(NETWORKS).join(host))?;
        if isolated {
            let folder = Path::new(ISOLATED).join(host);
            fs::create_dir_all(shared_memory(host))?;
            fs::copy("/proc/sys/kernel/random/uuid", folder.join("boot_id"))?;
            unshare(UnshareFlags::NEWUTS | UnshareFlags::NEWIPC)?;
            rustix::system::sethostname(host.as_bytes())?;
            keep("uts", &folder.join("uts"))?;
            keep("ipc", &folder.join("ipc"))?;
        }
        work()
    })
}

/// The folder that an isolated host sees as `/dev/shm`.
pub fn shared_memory(host: &str) -> PathBuf {
    Path::new(ISOLATED).join(host).join("shm")
}

/// Moves this thread to a host.
pub fn enter(host: &str) -> Result<()> {
    join(&open_network(host)?)?;
    // sysfs shows the devices of the namespace in which it was mounted.
    unshare(UnshareFlags::NEWNS)?;
    let follow = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount::mount_change("/", follow)?;
    mount::unmount("/sys", UnmountFlags::DETACH)?;
    mount::mount("sysfs", "/sys", "sysfs", MountFlags::empty(), None)?;

    if let Some(folder) = find(ISOLATED, host) {
        join(&File::open(folder.join("uts"))?)?;
        join(&File::open(folder.join("ipc"))?)?;
        mount::mount_bind_recursive(folder.join("shm"), "/dev/shm")?;
        mount::mount_bind(folder.join("boot_id"), BOOT_ID)?;
    }
    Ok(())
}

/// The host "init" is the first namespace.
pub fn open_network(host: &str) -> Result<File> {
    let first = (host == "init").then(|| "/proc/1/ns/net".into());
    let Some(path) = first.or_else(|| find(NETWORKS, host)) else {
        let entries = fs::read_dir(NETWORKS).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.flat_map(|e| e.file_name().into_string()).collect();
        names.sort_by_key(|name| (name.len(), name.clone()));
        bail!("there is no host '{host}'; there are: {}", names.join(" "));
    };
    File::open(path).with_context(|| format!("cannot open host {host}"))
}

pub fn exists(host: &str) -> bool {
    find(NETWORKS, host).is_some()
}

/// Like any host name, ours match in any case.
fn find(folder: &str, host: &str) -> Option<PathBuf> {
    let is_name = !["", ".", ".."].contains(&host) && !host.contains('/');
    [host, &host.to_lowercase()]
        .map(|name| Path::new(folder).join(name))
        .into_iter()
        .find(|path| is_name && path.exists())
}

/// Lets hosts that are made later show in the mount namespaces of running programs.
fn share_networks() -> Result<()> {
    let share = || mount::mount_change(NETWORKS, MountPropagationFlags::SHARED);
    fs::create_dir_all(NETWORKS)?;
    if share() == Err(Errno::INVAL) {
        mount::mount_bind_recursive(NETWORKS, NETWORKS)?;
    }
    Ok(share()?)
}

/// Keeps one of this thread's namespaces alive as a file.
fn keep(kind: &str, path: &Path) -> Result<()> {
    File::create_new(path)?;
    let namespace = format!("/proc/thread-self/ns/{kind}");
    Ok(mount::mount_bind(namespace, path)?)
}

fn join(namespace: &File) -> Result<()> {
    thread::move_into_link_name_space(namespace.as_fd(), None).context("cannot change hosts")
}

fn unshare(namespaces: UnshareFlags) -> Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: The thread keeps sharing its file descriptors.
    Ok(unsafe { thread::unshare_unsafe(namespaces) }?)
}
