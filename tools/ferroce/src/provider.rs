// SPDX-License-Identifier: GPL-2.0

//! rdma-core's rxe provider, through which programs reach either driver.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

pub const MISSING: &str =
    "rdma-core's rxe provider is not installed, so programs will find no device";
/// The program by which a distribution is known, and how that installs the provider.
const INSTALLERS: [(&str, &str); 4] = [
    ("/usr/bin/apt-get", "apt install ibverbs-providers"),
    ("/usr/bin/dnf", "dnf install libibverbs"),
    ("/usr/bin/zypper", "zypper install libibverbs"),
    ("/usr/bin/pacman", "pacman -S rdma-core"),
];

/// The file by which libibverbs knows of it.
const CONFIG: &str = "etc/libibverbs.d/rxe.driver";

pub fn cure() -> String {
    match INSTALLERS
        .iter()
        .find(|(program, _)| Path::new(program).exists())
    {
        Some((_, command)) => format!("run `sudo {command}`"),
        None => "install rdma-core".into(),
    }
}

pub fn is_installed() -> bool {
    let is_named = env::var_os("RDMAV_DRIVERS").is_some() || env::var_os("IBV_DRIVERS").is_some();
    is_named || !configs().is_empty()
}

/// The [`CONFIG`] of each rdma-core that a program is likely to use, with links resolved.
pub fn configs() -> BTreeSet<PathBuf> {
    let mut prefixes = vec![PathBuf::from("/"), PathBuf::from("/usr/local")];
    prefixes.extend(env::var_os("CONDA_PREFIX").map(PathBuf::from));
    // An rdma-core of the user's own is in PREFIX/lib, or in PREFIX/lib/ARCHITECTURE.
    for folder in library_path() {
        prefixes.push(folder.join(".."));
        prefixes.push(folder.join("../.."));
    }
    let files = prefixes.iter().map(|prefix| prefix.join(CONFIG));
    files.filter_map(|file| file.canonicalize().ok()).collect()
}

/// The folders in which the dynamic linker looks first.
pub fn library_path() -> Vec<PathBuf> {
    match env::var_os("LD_LIBRARY_PATH") {
        Some(path) => env::split_paths(&path).collect(),
        None => Vec::new(),
    }
}
