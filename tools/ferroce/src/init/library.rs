// SPDX-License-Identifier: GPL-2.0

//! Has libibverbs load `libferroce.so` into each of the guest's programs, as if it were a provider.

use super::mounts;
use crate::job::Library;
use anyhow::{Context, Result};
use std::fs;
use std::ops::Range;
use std::os::unix::fs::symlink;
use std::path::Path;

const FOLDER: &str = "/run/ferroce/lib";
/// libibverbs adds `-rdmavN.so` to a provider's name, where N is the version of its private ABI.
/// That is 25 in rdma-core 28, and 34 in rdma-core 56.
const PRIVATE_ABIS: Range<u32> = 16..100;

pub fn install(library: &Library) -> Result<()> {
    let stem = format!("{FOLDER}/libferroce");
    let file = format!("{stem}.so");
    fs::create_dir_all(FOLDER)?;
    fs::write(&file, &library.contents)?;
    for version in PRIVATE_ABIS {
        symlink(&file, format!("{stem}-rdmav{version}.so"))?;
    }

    for config in library.provider_configs.iter().map(Path::new) {
        // The guest may hide the folder, as with --private-tmp.
        let Ok(provider) = fs::read_to_string(config) else {
            continue;
        };
        // The provider must be loaded first, whichever way libibverbs goes through the lines.
        let text = format!("{provider}\ndriver {stem}\n{provider}");
        mounts::cover(config, &text).with_context(|| config.display().to_string())?;
    }
    Ok(())
}
