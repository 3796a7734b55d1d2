// SPDX-License-Identifier: GPL-2.0

//! Fault rules: checking them, and giving them to the guest's driver.
//!
//! People name a host in a rule, and the driver knows only devices.

use crate::hosts::{namespace, Host, MAX_HOSTS};
use anyhow::{anyhow, bail, ensure, Context, Result};
use rustix::mount::{mount, MountFlags};
use rxe_common::injection::{Name, Rule, MAX_RULES};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

/// Not under `/sys`, which each host mounts anew.
const DEBUGFS: &str = "/run/ferroce/debug";
const RULES: &str = "/run/ferroce/debug/rdma_rxe/faults";
/// What the driver listed before each `fault clear`.
const CLEARED: &str = "/run/ferroce/cleared-faults";

fn parse(text: &str) -> Result<Rule> {
    Rule::parse(text).map_err(|error| anyhow!("{error}"))
}

/// Puts a device in place of the host, which may also be given by its address or its device.
fn on_device(mut rule: Rule, hosts: &[Host]) -> Result<Rule> {
    let name = Host::name_of(rule.host.as_str().to_lowercase());
    let mut named = hosts.iter().map(|host| (&host.name, host.device("rxe")));
    let Some((_, device)) = named.find(|(its, device)| name == **its || name == *device) else {
        let names = Vec::from_iter(hosts.iter().map(|host| &*host.name));
        bail!(
            "there is no host '{}'; there are: {}",
            rule.host,
            names.join(" ")
        );
    };
    rule.host = Name::new(&device).context("the device's name is too long")?;
    Ok(rule)
}

/// The driver's lines for the rules of `--fault`.
pub fn for_driver(texts: &[String], hosts: &[Host]) -> Result<Vec<String>> {
    let mut rules: Vec<Rule> = Vec::new();
    for text in texts {
        let rule = parse(text).and_then(|rule| on_device(rule, hosts));
        let rule = rule.with_context(|| format!("--fault '{text}'"))?;
        ensure!(
            rules.iter().filter(|other| other.host == rule.host).count() < MAX_RULES,
            "--fault '{text}': a host takes at most {MAX_RULES} rules"
        );
        rules.push(rule);
    }
    Ok(rules.iter().map(Rule::to_string).collect())
}

/// For the guest's first process.
pub fn set_up(lines: &[String]) -> Result<()> {
    fs::create_dir_all(DEBUGFS)?;
    mount(
        "debugfs",
        DEBUGFS,
        "debugfs",
        MountFlags::empty(),
        c"mode=755",
    )?;
    File::create(CLEARED)?;
    // Even for a program that has given up its capabilities. The guest is no security boundary.
    for path in [RULES, CLEARED] {
        fs::set_permissions(path, PermissionsExt::from_mode(0o666)).context(path)?;
    }
    let add = |line: &String| write(line).with_context(|| format!("the driver refuses '{line}'"));
    lines.iter().try_for_each(add)
}

fn write(line: &str) -> std::io::Result<()> {
    let mut file = File::options().write(true).open(RULES)?;
    file.write_all(format!("{line}\n").as_bytes())
}

/// The driver's lines, `fired=N matched=N RULE`, with hosts in place of their devices.
fn list() -> Result<String> {
    let lines = fs::read_to_string(RULES)?;
    let for_people = |line: &str| match Vec::from_iter(line.splitn(3, ' '))[..] {
        [fired, matched, rule] => {
            let rule = rule.strip_prefix("rxe_").unwrap_or(rule);
            format!("{fired} {matched} {rule}\n")
        }
        _ => String::new(),
    };
    Ok(lines.lines().map(for_people).collect())
}

/// The program `fault`.
pub fn command(text: &str) -> Result<()> {
    ensure!(
        fs::exists(RULES)?,
        "fault needs Ferroce's own driver: leave out --driver c"
    );
    if text.trim().is_empty() {
        return Ok(std::io::stdout().write_all(list()?.as_bytes())?);
    }
    if text.trim().eq_ignore_ascii_case("clear") {
        let mut cleared = File::options().append(true).open(CLEARED)?;
        cleared.write_all(list()?.as_bytes())?;
        return Ok(write("clear")?);
    }
    let mut hosts = Host::first(MAX_HOSTS);
    hosts.retain(|host| namespace::exists(&host.name));
    let add = || {
        let rule = parse(text)?;
        match on_device(rule, &hosts) {
            Ok(rule) => {
                write(&rule.to_string()).context("the driver refuses it, and dmesg says why")
            }
            // The program may have added a device of that name.
            Err(no_host) => write(&rule.to_string()).map_err(|_| no_host),
        }
    };
    add().with_context(|| format!("fault '{text}'"))
}

/// A notice for each rule that has not fired.
pub fn never_fired() -> Vec<String> {
    let lists = [fs::read_to_string(CLEARED).ok(), list().ok()];
    let lines = lists.iter().flatten().flat_map(|list| list.lines());
    let notice = |line: &str| {
        let (matched, rule) = line.strip_prefix("fired=0 matched=")?.split_once(' ')?;
        let times = if matched == "1" { "time" } else { "times" };
        Some(format!(
            "the fault '{rule}' never fired; it matched {matched} {times}"
        ))
    };
    lines.filter_map(notice).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(texts: &[&str]) -> Result<Vec<String>, String> {
        let texts = Vec::from_iter(texts.iter().map(|text| text.to_string()));
        for_driver(&texts, &Host::first(2)).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn hosts_become_devices() {
        for host in ["b", "B", " rxe_b", "10.0.0.2", "FD00::2"] {
            let text = format!("{host} drop nth=5");
            assert_eq!(translate(&[&text]).unwrap(), ["rxe_b drop nth=5"]);
        }
        assert_eq!(
            translate(&["c drop"]).unwrap_err(),
            "--fault 'c drop': there is no host 'c'; there are: a b"
        );
    }

    #[test]
    fn the_limit_is_for_each_host() {
        let mut texts = [["a drop"; MAX_RULES], ["b drop"; MAX_RULES]].concat();
        assert!(translate(&texts).is_ok());
        texts.push("a drop");
        assert!(translate(&texts).unwrap_err().contains("at most"));
    }
}
