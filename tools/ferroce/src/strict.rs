// SPDX-License-Identifier: GPL-2.0

//! Strict mode: the names of its rules, and its reports as people read them.

use crate::job::Strict;
use rxe_common::strict::Check;
use std::collections::{BTreeMap, HashSet};

/// The parts of a report that are the same for each breach of its rule.
const ADVICE: [&str; 2] = ["On hardware: ", "Cure: "];

fn names() -> Vec<&'static str> {
    Check::ALL.iter().map(|rule| rule.name()).collect()
}

pub fn help() -> String {
    let names = names().join("\n  ");
    format!("Switch this rule of --strict off; repeatable. The rules are:\n  {names}")
}

/// Returns the name as the driver spells it.
pub fn parse_rule(text: &str) -> Result<String, String> {
    match Check::from_name(&text.trim().replace('_', "-")) {
        Some(rule) => Ok(rule.name().into()),
        None => Err(format!(
            "there is no such rule; there are: {}",
            names().join(", ")
        )),
    }
}

/// How often a rule was broken.
#[derive(Default)]
struct Breaches {
    logged: u64,
    /// The driver counts more than it logs.
    counted: u64,
    /// The processes whose first has been shown.
    shown: HashSet<String>,
}

/// Picks the lines of the driver's log that are news, and counts the others.
pub struct Folder {
    options: Strict,
    rules: BTreeMap<String, Breaches>,
    /// The first of the other lines that differ only in their numbers, and how many followed it.
    others: BTreeMap<String, (String, u64)>,
}

impl Folder {
    pub fn new(options: Strict) -> Self {
        Self {
            options,
            rules: BTreeMap::new(),
            others: BTreeMap::new(),
        }
    }

    /// Takes a line that starts with a device's name, and returns what to show for it.
    pub fn add(&mut self, line: &str) -> Option<String> {
        match Vec::from_iter(line.splitn(4, ": "))[..] {
            [device, "strict", rule, report] => self.add_report(device, rule, report),
            _ if self.options.is_shell => Some(line.into()),
            _ => {
                let entry = self.others.entry(without_numbers(line));
                let (_, repeats) = entry.and_modify(|it| it.1 += 1).or_insert((line.into(), 0));
                (*repeats == 0).then(|| line.into())
            }
        }
    }

    fn add_report(&mut self, device: &str, rule: &str, report: &str) -> Option<String> {
        // A device that the program has added has every rule on.
        if self.options.allowed.iter().any(|allowed| allowed == rule) {
            return None;
        }
        let breaches = self.rules.entry(rule.into()).or_default();
        breaches.logged += 1;
        let end = if self.options.is_shell { ']' } else { '[' };
        let process = report.split(end).next().unwrap_or_default();
        if !breaches.shown.insert(format!("{device} {process}")) {
            return None;
        }
        let (subject, rest) = report.split_once(": ").unwrap_or((report, ""));
        let rest = (ADVICE.iter()).fold(rest.to_owned(), |rest, part| {
            rest.replacen(&format!(" {part}"), &format!("\n{part}"), 1)
        });
        let lines = if breaches.logged == 1 { usize::MAX } else { 1 };
        let head = format!("strict: {rule}: {device}: {subject}");
        Some((rest.lines().take(lines)).fold(head, |text, line| text + "\n    " + line))
    }

    /// Takes what a device's file `strict` holds.
    pub fn add_counts(&mut self, counts: &str) {
        for (rule, count) in counts.lines().filter_map(|line| line.split_once(' ')) {
            // A rule that is off has a word after its count.
            if let Ok(count @ 1..) = count.parse::<u64>() {
                self.rules.entry(rule.into()).or_default().counted += count;
            }
        }
    }

    pub fn has_reports(&self) -> bool {
        !self.rules.is_empty()
    }

    pub fn summary(&self) -> Vec<String> {
        let repeated = self.others.values().filter(|(_, repeats)| *repeats > 0);
        let repeated = repeated.map(|(first, repeats)| format!("{repeats} more like: {first}"));
        let rules = self.rules.iter().map(|(rule, breaches)| {
            let times = match breaches.counted.max(breaches.logged) {
                1 => "once".into(),
                count => format!("{count} times"),
            };
            format!("strict: {rule} was broken {times}; --allow {rule} switches it off")
        });
        repeated.chain(rules).collect()
    }
}

/// Leaves out each word that starts with a digit: QPs, keys, addresses and lengths.
fn without_numbers(line: &str) -> String {
    let words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
    Vec::from_iter(words.filter(|word| word.starts_with(char::is_alphabetic))).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(process: &str, qp: u32) -> String {
        format!("rxe_a: strict: r: {process} RC QP {qp} wr_id 0x5: x: y. On hardware: h. Cure: c.")
    }

    #[test]
    fn a_rule_is_shown_once_for_each_program() {
        let mut folder = Folder::new(Strict::default());
        assert_eq!(
            folder.add(&report("app[7]", 17)).unwrap(),
            "strict: r: rxe_a: app[7] RC QP 17 wr_id 0x5\n    x: y.\n    On hardware: h.\n    Cure: c."
        );
        assert_eq!(folder.add(&report("app[8]", 18)), None);
        assert_eq!(
            folder.add(&report("other[9]", 19)).unwrap(),
            "strict: r: rxe_a: other[9] RC QP 19 wr_id 0x5\n    x: y."
        );
        assert!(folder.summary()[0].starts_with("strict: r was broken 3 times;"));
        folder.add_counts("on\nr 40\nquiet 0\nallowed 5 off\n");
        folder.add_counts("on\nr 2\n");
        assert_eq!(
            folder.summary(),
            ["strict: r was broken 42 times; --allow r switches it off"]
        );
    }

    #[test]
    fn a_shell_shows_each_process() {
        let mut folder = Folder::new(Strict {
            is_shell: true,
            ..Strict::default()
        });
        let mut shown = |process, qp| folder.add(&report(process, qp)).is_some();
        assert!(shown("app[7]", 17) && !shown("app[7]", 18) && shown("app[8]", 19));
    }

    #[test]
    fn errors_are_folded_and_are_no_reports() {
        let mut folder = Folder::new(Strict {
            allowed: vec!["r".into()],
            ..Strict::default()
        });
        let first = "rxe_a: RC QP 17 (peer 10.0.0.2 QP 9) failed: key 0xab names nothing";
        assert_eq!(folder.add(first).unwrap(), first);
        assert_eq!(
            folder.add(&first.replace("17", "180").replace("ab", "1f")),
            None
        );
        assert!(folder.add(&first.replace("rxe_a", "rxe_b")).is_some());
        assert!(folder.add(&first.replace("nothing", "a window")).is_some());
        assert_eq!(folder.add(&report("app[7]", 17)), None);
        assert_eq!(folder.summary(), [format!("1 more like: {first}")]);
        assert!(!folder.has_reports());
    }

    #[test]
    fn names_in_any_case() {
        for name in names() {
            assert_eq!(
                parse_rule(&name.to_uppercase().replace('-', "_")).unwrap(),
                name
            );
        }
        assert!(parse_rule("").unwrap_err().contains(names()[0]));
    }
}
