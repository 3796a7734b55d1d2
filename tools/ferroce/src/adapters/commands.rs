// SPDX-License-Identifier: GPL-2.0

//! `ferroce profile` and `ferroce like`.

use super::{devinfo, load, names, read_text, Adapter};
use crate::options::ProfileOptions;
use crate::stdio;
use anyhow::{bail, ensure, Context, Result};
use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;

/// The installed module's file of profiles.
const PROFILES: &str = "/sys/kernel/debug/rdma_rxe/profiles";
/// What stands for Ferroce's own profile.
const NONE: &str = "none";

pub fn profile(options: &ProfileOptions) -> Result<u8> {
    let text = match &options.show {
        Some(name) => {
            let adapter = Adapter::named(name);
            let adapter = adapter
                .with_context(|| format!("there is no adapter '{name}'; there are: {}", names()))?;
            adapter.text.into()
        }
        None => devinfo::to_profile(
            &read_devinfo(options.file.as_deref())?,
            options.device.as_deref(),
        )?,
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(0)
}

fn read_devinfo(file: Option<&Path>) -> Result<String> {
    match file {
        Some(path) if path != Path::new("-") => {
            let text = File::open(path).map_err(Into::into).and_then(read_text);
            text.with_context(|| format!("cannot read {}", path.display()))
        }
        _ => {
            if io::stdin().is_terminal() {
                stdio::say("paste the output of `ibv_devinfo -v`, and then press Ctrl-D");
            }
            read_text(io::stdin()).context("cannot read standard input")
        }
    }
}

pub fn like(adapter: &str, device: &str) -> Result<u8> {
    let is_name = !device.is_empty()
        && device
            .chars()
            .all(|c| c.is_ascii_graphic() && c != '=' && c != '/');
    ensure!(is_name, "'{device}' cannot be the name of a device");
    let line = if adapter.eq_ignore_ascii_case(NONE) {
        device.into()
    } else {
        format!(
            "{device} {}",
            load(adapter).with_context(|| adapter.to_owned())?
        )
    };
    match fs::write(PROFILES, line) {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("cannot write {PROFILES}: that needs root, and a kernel that is not locked down")
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!(
                "there is no {PROFILES}: load Ferroce with `modprobe rdma_rxe`, and mount debugfs"
            )
        }
        Err(error) => bail!("the driver refuses it ({error}), and dmesg says why"),
    }
    if Path::new("/sys/class/infiniband").join(device).exists() {
        stdio::say(format_args!("{device} changes when it is added again: `rdma link delete {device}`, and `rdma link add`"));
    }
    Ok(0)
}
