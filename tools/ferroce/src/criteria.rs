// SPDX-License-Identifier: GPL-2.0

//! What a run is judged by, apart from the program's own status.

use rxe_common::strict::Check;

/// What `--allow` takes.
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
    pub allowed: Vec<Allowance>,
    pub traffic: TrafficNeed,
    /// In a shell, a program that is run again is no repeat.
    pub is_shell: bool,
}

impl Criteria {
    pub fn allows(&self, allowance: Allowance) -> bool {
        self.allowed.contains(&allowance)
    }

    /// The names of the driver's checks that are switched off.
    pub fn allowed_checks(&self) -> Vec<String> {
        let mut names = Vec::new();
        for allowance in &self.allowed {
            if let Allowance::Check(check) = allowance {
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
}
