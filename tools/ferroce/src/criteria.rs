// SPDX-License-Identifier: GPL-2.0

//! What a run is judged by, apart from the program's own status.

use crate::event::Stack;
use rxe_common::strict::Check;

/// A rule that `--allow` can switch off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    /// A check or a liberty of the driver's.
    Check(Check),
    /// A process may crash while it has an RDMA device open.
    Crash,
    /// An injection rule may never fire.
    Unfired,
}

impl Allowance {
    fn all() -> impl Iterator<Item = Self> {
        let checks = Check::ALL.iter().copied().map(Self::Check);
        checks.chain([Self::Crash, Self::Unfired])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Check(check) => check.name(),
            Self::Crash => "crash",
            Self::Unfired => "unfired",
        }
    }

    pub fn names() -> Vec<&'static str> {
        Self::all().map(Self::name).collect()
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let name = text.trim().replace('_', "-");
        let found = Self::all().find(|allowance| allowance.name().eq_ignore_ascii_case(&name));
        found.ok_or_else(|| {
            let names = Self::names().join(", ");
            format!("there is no such rule; there are: {names}")
        })
    }
}

/// What `--allow` takes: `RULE`, or `RULE:PLACE`.
#[derive(Clone, Debug, PartialEq)]
pub struct Allowed {
    pub rule: Allowance,
    /// A function or a library. The rule is then off only for stacks that pass through it.
    pub place: Option<String>,
}

impl Allowed {
    pub fn parse(text: &str) -> Result<Self, String> {
        let Some((rule, place)) = text.split_once(':') else {
            return Ok(Allowance::parse(text)?.into());
        };
        let rule = Allowance::parse(rule)?;
        let place = place.trim().trim_end_matches("()");
        let has_stacks = match rule {
            Allowance::Check(check) => !check.is_liberty(),
            Allowance::Crash => true,
            Allowance::Unfired => false,
        };
        if !has_stacks {
            return Err(format!(
                "{} reports no stack, so it can be off only as a whole",
                rule.name()
            ));
        }
        if place.is_empty() {
            return Err("a function or a library must follow the colon".into());
        }
        Ok(Self {
            rule,
            place: Some(place.into()),
        })
    }
}

impl From<Allowance> for Allowed {
    fn from(rule: Allowance) -> Self {
        Self { rule, place: None }
    }
}

/// What it means if a run moves no packet.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum TrafficNeed {
    /// Nothing, so nobody counts.
    #[default]
    None,
    /// The options are for testing RDMA, so it is worth a word if a device was opened.
    Expected,
    /// The run fails.
    Required,
}

#[derive(Clone, Default)]
pub struct Criteria {
    pub is_strict: bool,
    pub allowed: Vec<Allowed>,
    pub traffic: TrafficNeed,
    /// In a shell, a program that is run again is no repeat.
    pub is_shell: bool,
}

impl Criteria {
    /// Whether `rule` is off as a whole.
    pub fn allows(&self, rule: Allowance) -> bool {
        self.allowed.contains(&rule.into())
    }

    /// Whether `rule` is off for a report with `stacks`.
    pub fn allows_at(&self, rule: Allowance, stacks: &[Stack]) -> bool {
        let passes_through = |place: &str| {
            let mut frames = stacks.iter().flat_map(|stack| &stack.frames);
            frames.any(|frame| frame.is_in(place))
        };
        let mut for_rule = self.allowed.iter().filter(|allowed| allowed.rule == rule);
        for_rule.any(|allowed| allowed.place.as_deref().is_none_or(passes_through))
    }

    /// The names of the driver's checks that are switched off.
    pub fn allowed_checks(&self) -> Vec<String> {
        let mut names = Vec::new();
        for &check in Check::ALL {
            if self.allows(Allowance::Check(check)) {
                names.push(check.name().into());
            }
        }
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_in_any_case() {
        for allowance in Allowance::all() {
            let typed = allowance.name().to_uppercase().replace('-', "_");
            assert_eq!(Allowance::parse(&typed), Ok(allowance));
        }
        assert!(Allowance::parse("").unwrap_err().contains("key-swapped"));
    }

    #[test]
    fn a_rule_can_be_off_in_one_place() {
        let allowed = Allowed::parse("Missing_Fence : rpc::send()").unwrap();
        assert_eq!(allowed.rule, Allowance::Check(Check::MissingFence));
        assert_eq!(allowed.place.as_deref(), Some("rpc::send"));
        assert!(Allowed::parse("delay:main")
            .unwrap_err()
            .contains("as a whole"));
        assert!(Allowed::parse("crash:")
            .unwrap_err()
            .contains("must follow"));
    }
}
