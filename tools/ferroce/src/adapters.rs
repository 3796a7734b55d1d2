// SPDX-License-Identifier: GPL-2.0

//! Adapters' profiles: those that come with the command, users' files, and who gets which.

pub mod commands;
mod devinfo;
#[cfg(test)]
mod tests;

use crate::hosts::Nic;
use anyhow::{anyhow, bail, ensure, Context, Result};
use rxe_common::profile::Profile;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use toml::{Table, Value};

/// The most bytes of a profile's file, or of what `ibv_devinfo` has printed.
const LONGEST_FILE: u64 = 4 << 20;

pub struct Adapter {
    pub name: &'static str,
    /// Its file, with the source of each value.
    text: &'static str,
}

macro_rules! adapters {
    ($($name:literal),*) => {
        &[$(Adapter { name: $name, text: include_str!(concat!("../adapters/", $name, ".toml")) }),*]
    };
}

pub const ADAPTERS: &[Adapter] = adapters!["connectx", "e810", "broadcom", "erdma", "lowest"];

impl Adapter {
    fn named(name: &str) -> Option<&'static Self> {
        ADAPTERS
            .iter()
            .find(|adapter| adapter.name.eq_ignore_ascii_case(name.trim()))
    }

    fn settings(&self) -> Table {
        self.text.parse().expect("a test has read it")
    }
}

pub fn names() -> String {
    Vec::from_iter(ADAPTERS.iter().map(|adapter| adapter.name)).join(", ")
}

/// The profile of an adapter, or the one in a file.
pub fn load(name_or_path: &str) -> Result<Profile> {
    if let Some(adapter) = Adapter::named(name_or_path) {
        return from_settings(&adapter.settings());
    }
    let path = Path::new(name_or_path);
    ensure!(
        path.exists(),
        "'{name_or_path}' is neither a file nor an adapter; there are: {}",
        names()
    );
    let text = read_text(File::open(path)?)?;
    let mut settings = match text.parse::<Table>() {
        Ok(settings) => settings,
        Err(_) if text.contains("hca_id") => {
            bail!("it is what ibv_devinfo prints: make a profile of it with `ferroce profile`")
        }
        Err(error) => bail!("{}", error.to_string().trim_end()),
    };
    ensure!(!settings.is_empty(), "it sets no limit");
    if !settings.keys().any(|key| key.eq_ignore_ascii_case("name")) {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        settings.insert("name".into(), plain_name(&stem).into());
    }
    from_settings(&settings)
}

fn read_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(LONGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LONGEST_FILE,
        "it has more than {} MiB",
        LONGEST_FILE >> 20
    );
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// As much of `text` as the driver takes for a name.
fn plain_name(text: &str) -> String {
    let plain = text
        .chars()
        .map(|c| if c.is_ascii_graphic() { c } else { '-' });
    plain.take(rxe_common::profile::MAX_NAME).collect()
}

fn from_settings(settings: &Table) -> Result<Profile> {
    let mut line = String::new();
    for (key, value) in settings {
        let value = match value {
            Value::String(name) if key.eq_ignore_ascii_case("name") => {
                name.trim().replace(char::is_whitespace, "-")
            }
            // A size may have a space before its unit.
            Value::String(text) => text.split_whitespace().collect(),
            Value::Integer(number) => number.to_string(),
            Value::Boolean(flag) => flag.to_string(),
            other => bail!(
                "{key} must be a whole number, true or false, and not of the type {}",
                other.type_str()
            ),
        };
        let is_word = !key.contains(|c: char| c.is_whitespace() || c == '=');
        ensure!(is_word, "'{key}' is not a key");
        line += &format!("{key}={value} ");
    }
    Profile::parse(&line).map_err(|error| anyhow!("{error}"))
}

/// The driver's lines for the options `--like [HOST=]ADAPTER`, one for each device that has one.
///
/// A choice for some devices goes before one for all, whatever their order.
pub fn for_driver(options: &[String], nics: &[Nic]) -> Result<Vec<String>> {
    let mut for_all = None;
    let mut chosen = BTreeMap::new();
    for option in options {
        let context = || format!("--like {option}");
        for choice in choices(option) {
            let (target, adapter) = match choice.split_once('=') {
                Some((target, adapter)) if !Path::new(choice).exists() => (Some(target), adapter),
                _ => (None, choice),
            };
            let profile = load(adapter).with_context(context)?;
            let Some(target) = target else {
                ensure!(
                    for_all.replace(profile).is_none(),
                    "--like has two adapters for all hosts; say whose each is, as in --like b={adapter}"
                );
                continue;
            };
            for nic in Nic::select(target, nics).with_context(context)? {
                chosen.insert(nic.device("rxe"), profile.clone());
            }
        }
    }
    let mut lines = Vec::new();
    for nic in nics {
        let device = nic.device("rxe");
        if let Some(profile) = chosen.get(&device).or(for_all.as_ref()) {
            lines.push(format!("{device} {profile}"));
        }
    }
    Ok(lines)
}

/// An option may be a list, as in `a=connectx,b=e810`. A file's name may have a comma too.
fn choices(option: &str) -> Vec<&str> {
    let after_host = option.split_once('=').map_or(option, |(_, rest)| rest);
    if Path::new(option).exists() || Path::new(after_host).exists() {
        return vec![option];
    }
    option.split(',').collect()
}
