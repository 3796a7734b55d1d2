// SPDX-License-Identifier: GPL-2.0

//! A host's namespaces. Its network namespace is kept where `ip netns` keeps them.

use anyhow::{bail, Context, Result};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::{self, UnshareFlags};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const NETWORKS: &str = "/run/netns";
/// Has a folder for each host with full isolation.
const ISOLATED: &str = "/run/ferroce/hosts";
/// By this and its IPC namespace, middleware decides whether a peer is on the same machine.
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// What a host has for itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    Network,
    /// Also its name, its boot id, System V IPC and `/dev/shm`.
    Full,
}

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
pub fn create(
    host: &str,
    isolation: Isolation,
    work: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    share(NETWORKS)?;
    if isolation == Isolation::Full {
        share(ISOLATED)?;
    }
    in_new_thread(|| {
        unshare(UnshareFlags::NEWNET)?;
        keep("net", &Path::new(NETWORKS).join(host))?;
        if isolation == Isolation::Full {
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

/// Forgets a host with full isolation. Its namespaces go when their last users do.
pub fn remove(host: &str) -> Result<()> {
    let folder = Path::new(ISOLATED).join(host);
    for kept in [
        Path::new(NETWORKS).join(host),
        folder.join("uts"),
        folder.join("ipc"),
    ] {
        mount::unmount(&kept, UnmountFlags::DETACH)?;
        fs::remove_file(kept)?;
    }
    // The caller's folders may be mounted in its `/dev/shm`, and those must stay.
    remove_own_files(&shared_memory(host), fs::metadata(&folder)?.dev())
}

/// Empties `folder`, but for what is on another device.
fn remove_own_files(folder: &Path, device: u64) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let file = fs::symlink_metadata(&path)?;
        if !file.is_dir() {
            fs::remove_file(path)?;
        } else if file.dev() == device {
            remove_own_files(&path, device)?;
            // It stays if something is mounted within it.
            let _ = fs::remove_dir(path);
        }
    }
    Ok(())
}

/// Whether the process whose folder in `/proc` this is runs on a host with full isolation.
///
/// Its name tells even if it has made itself a network of its own.
pub fn has_process(host: &str, process: &Path) -> bool {
    let inode = |path: PathBuf| fs::metadata(path).map(|file| file.ino()).ok();
    let hosts_name = inode(Path::new(ISOLATED).join(host).join("uts"));
    match name_of(&process.join("ns/net")) {
        Some(name) => name == host,
        None => hosts_name.is_some() && inode(process.join("ns/uts")) == hosts_name,
    }
}

/// The folder that a host with full isolation sees as `/dev/shm`.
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
        // The kernel's storage targets are set up there.
        mount::mount(
            "configfs",
            "/sys/kernel/config",
            "configfs",
            MountFlags::empty(),
            None,
        )?;
    }
    Ok(())
}

/// The host "init" is the first namespace.
pub fn open_network(host: &str) -> Result<File> {
    let path = if host == "init" {
        Some("/proc/1/ns/net".into())
    } else {
        find(NETWORKS, host)
    };
    let Some(path) = path else {
        if find(ISOLATED, host).is_some() {
            bail!("host {host} has crashed; `restart {host}` brings it back");
        }
        bail!(
            "there is no host '{host}'; there are: {}",
            names().join(" ")
        );
    };
    File::open(path).with_context(|| format!("cannot open host {host}"))
}

/// All hosts, with the switch and those of `ip netns add`. Short names come first.
pub fn names() -> Vec<String> {
    let entries = fs::read_dir(NETWORKS).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.flat_map(|entry| entry.file_name().into_string()));
    names.sort_by_key(|name| (name.len(), name.clone()));
    names
}

/// The host whose network namespace is this file, such as `/proc/7/ns/net`.
pub fn name_of(namespace: &Path) -> Option<String> {
    let inode = fs::metadata(namespace).ok()?.ino();
    names().into_iter().find(|name| {
        let kept = fs::metadata(Path::new(NETWORKS).join(name));
        kept.is_ok_and(|kept| kept.ino() == inode)
    })
}

pub fn exists(host: &str) -> bool {
    find(NETWORKS, host).is_some()
}

/// Like any host name, ours match in any case.
fn find(folder: &str, host: &str) -> Option<PathBuf> {
    if ["", ".", ".."].contains(&host) || host.contains('/') {
        return None;
    }
    let paths = [host, &host.to_lowercase()].map(|name| Path::new(folder).join(name));
    paths.into_iter().find(|path| path.exists())
}

/// Lets what is mounted in `folder` later show in the mount namespaces of running programs.
fn share(folder: &str) -> Result<()> {
    let share = || mount::mount_change(folder, MountPropagationFlags::SHARED);
    fs::create_dir_all(folder)?;
    // Only a mount can be shared, and at first the folder is none.
    if share() == Err(Errno::INVAL) {
        mount::mount_bind_recursive(folder, folder)?;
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
