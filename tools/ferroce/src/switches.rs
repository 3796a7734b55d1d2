// SPDX-License-Identifier: GPL-2.0

//! Writes the file that tells `libferroce.so` what to do. See [`Switches`].

use crate::job::Rdma;
use anyhow::{anyhow, Result};
use ferroce_protocol::{Switches, SWITCHES};
use rxe_common::injection::Verb;
use rxe_common::strict::Setting;
use std::fs::{self, File};
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, PermissionsExt};

/// For the guest's first process.
pub fn create(rdma: &Rdma) -> Result<()> {
    fs::write(SWITCHES, [0; size_of::<Switches>()])?;
    // The program `fault` writes here too, whoever runs it.
    fs::set_permissions(SWITCHES, PermissionsExt::from_mode(0o666))?;
    set(
        offset_of!(Switches, has_profiles),
        &[(!rdma.profiles.is_empty()).into()],
    )?;
    let Some(strict) = &rdma.strict else {
        return Ok(());
    };
    let text = strict.setting();
    let setting = Setting::parse(&text).map_err(|word| anyhow!("'{word}' is no rule"))?;
    set(offset_of!(Switches, setting), &setting.0.to_ne_bytes())?;
    Ok(set(
        offset_of!(Switches, lists_calls),
        &[strict.lists_calls.into()],
    )?)
}

/// Has the library tell the driver of each call of `verb`.
pub fn note_rule(verb: Verb) -> io::Result<()> {
    set(
        offset_of!(Switches, has_rule) + verb as usize,
        &[true.into()],
    )
}

fn set(offset: usize, bytes: &[u8]) -> io::Result<()> {
    let file = File::options().write(true).open(SWITCHES)?;
    file.write_all_at(bytes, offset as u64)
}
