// SPDX-License-Identifier: GPL-2.0

//! Injection rules: checking them, and giving them to the guest's driver.
//!
//! People name a host in a rule, and the driver knows only devices.

use crate::event::InjectionCount;
use crate::hosts::link::Links;
use crate::hosts::{bridge_of, namespace, Host, Nic, MAX_HOSTS, MAX_NICS, SWITCH};
use crate::switches;
use anyhow::{anyhow, ensure, Context, Result};
use ferroce_protocol::RULES;
use rxe_common::injection::{Action, Pattern, Rule, MAX_RULES};
use rxe_common::name::Name;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

/// What the driver listed before each `fault clear`.
const CLEARED: &str = "/run/ferroce/cleared-faults";
/// Each rule that the driver has taken from us. It forgets those of a device that is deleted.
const GIVEN: &str = "/run/ferroce/given-faults";

fn parse(text: &str) -> Result<Rule> {
    Rule::parse(text).map_err(|error| anyhow!("{error}"))
}

/// Puts a device in place of the host, which stands for its first NIC.
fn on_device(mut rule: Rule, nics: &[Nic]) -> Result<Rule> {
    let nic = Nic::find(rule.host.as_str(), nics)?;
    rule.host = Name::new(&nic.device("rxe")).context("the device's name is too long")?;
    Ok(rule)
}

/// The driver's lines for the rules of `--fault`.
pub fn for_driver(texts: &[String], nics: &[Nic]) -> Result<Vec<String>> {
    let mut rules: Vec<Rule> = Vec::new();
    for text in texts {
        let rule = parse(text).and_then(|rule| on_device(rule, nics));
        let rule = rule.with_context(|| format!("--fault '{text}'"))?;
        ensure!(
            rules.iter().filter(|other| other.host == rule.host).count() < MAX_RULES,
            "--fault '{text}': a device takes at most {MAX_RULES} rules"
        );
        rules.push(rule);
    }
    Ok(rules.iter().map(Rule::to_string).collect())
}

/// For the guest's first process.
pub fn set_up(lines: &[String]) -> Result<()> {
    File::create(CLEARED)?;
    File::create(GIVEN)?;
    // Even for a program that has given up its capabilities. The guest is no security boundary.
    for path in [RULES, CLEARED, GIVEN] {
        fs::set_permissions(path, PermissionsExt::from_mode(0o666)).context(path)?;
    }
    for line in lines {
        give(line).with_context(|| format!("the driver refuses '{line}'"))?;
    }
    Ok(())
}

fn give(rule: &str) -> std::io::Result<()> {
    let line = format!("{rule}\n");
    append(RULES, &line)?;
    if let Ok(Action::Verb(verb, _)) = parse(rule).map(|rule| rule.action) {
        if verb.is_in_library() {
            switches::note_rule(verb)?;
        }
    }
    append(GIVEN, &line)
}

fn append(path: &str, text: &str) -> std::io::Result<()> {
    let mut file = File::options().append(true).open(path)?;
    file.write_all(text.as_bytes())
}

/// Reads lines of the driver's list, `fired=N matched=N RULE`.
fn parse_list(list: &str) -> Result<Vec<InjectionCount>> {
    let mut counts = Vec::new();
    for line in list.lines() {
        counts.push(parse_line(line).with_context(|| format!("the driver lists '{line}'"))?);
    }
    Ok(counts)
}

fn parse_line(line: &str) -> Option<InjectionCount> {
    let (fired, rest) = line.strip_prefix("fired=")?.split_once(" matched=")?;
    let (matched, rule) = rest.split_once(' ')?;
    Some(InjectionCount {
        matched: Some(matched.parse().ok()?),
        fired: fired.parse().ok()?,
        ..uncounted(rule)
    })
}

/// Takes a rule as the driver has it.
fn uncounted(rule: &str) -> InjectionCount {
    let pattern = parse(rule).ok().and_then(|rule| rule.trigger.pattern);
    InjectionCount {
        // A rule begins with its device.
        rule: Nic::name_of_device(rule).into(),
        is_random: matches!(pattern, Some(Pattern::Random { .. })),
        matched: None,
        fired: 0,
    }
}

/// The counts of the run's rules, those that were cleared included. A rule that has gone with its
/// device has none, and is left out if it is one of `fired_rules`.
pub fn counts(fired_rules: &HashSet<String>) -> Result<Vec<InjectionCount>> {
    let cleared = fs::read_to_string(CLEARED)?;
    // The program may have unloaded the driver.
    let current = fs::read_to_string(RULES).unwrap_or_default();
    let mut counts = parse_list(&(cleared + &current))?;
    for rule in fs::read_to_string(GIVEN)?.lines() {
        let given = uncounted(rule);
        let is_listed = counts.iter().any(|listed| listed.rule == given.rule);
        if !is_listed && !fired_rules.contains(rule) {
            counts.push(given);
        }
    }
    Ok(counts)
}

/// The program `fault`.
pub fn command(text: &str) -> Result<()> {
    ensure!(
        fs::exists(RULES)?,
        "fault needs Ferroce's own driver: leave out --driver c"
    );
    if text.trim().is_empty() {
        list()
    } else if text.trim().eq_ignore_ascii_case("clear") {
        clear()
    } else {
        add(text).with_context(|| format!("fault '{text}'"))
    }
}

fn list() -> Result<()> {
    let mut lines = String::new();
    for count in parse_list(&fs::read_to_string(RULES)?)? {
        lines += &format!(
            "fired={} matched={} {}\n",
            count.fired,
            count.matched.unwrap_or_default(),
            count.rule
        );
    }
    Ok(std::io::stdout().write_all(lines.as_bytes())?)
}

fn clear() -> Result<()> {
    append(CLEARED, &fs::read_to_string(RULES)?)?;
    Ok(append(RULES, "clear\n")?)
}

fn add(text: &str) -> Result<()> {
    let mut hosts = Host::first(MAX_HOSTS);
    hosts.retain(|host| namespace::exists(&host.name));
    let nics = namespace::within(SWITCH, || {
        let links = Links::open()?;
        let rails = (0..MAX_NICS).filter(|rail| links.index_of(&bridge_of(*rail)).is_ok());
        Ok(Nic::all(&hosts, rails.count() as u8))
    })?;
    let rule = parse(text)?;
    match on_device(rule, &nics) {
        Ok(rule) => give(&rule.to_string()).context("the driver refuses it, and dmesg says why"),
        // The program may have added a device of that name.
        Err(no_host) => give(&rule.to_string()).map_err(|_| no_host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(texts: &[&str]) -> Result<Vec<String>, String> {
        let texts = Vec::from_iter(texts.iter().map(|text| text.to_string()));
        for_driver(&texts, &Nic::all(&Host::first(2), 1)).map_err(|error| format!("{error:#}"))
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
