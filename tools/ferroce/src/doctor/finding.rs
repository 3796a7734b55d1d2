// SPDX-License-Identifier: GPL-2.0

//! The result of one check.

use std::fmt::{self, Display};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Ok,
    /// The check could not be made.
    Unknown,
    /// Some programs or peers may fail.
    Warning,
    Problem,
}

impl Level {
    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unknown => "unknown",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

pub struct Finding {
    pub level: Level,
    text: String,
    cure: Option<String>,
}

impl Finding {
    pub fn ok(text: impl Into<String>) -> Self {
        Self {
            level: Level::Ok,
            text: text.into(),
            cure: None,
        }
    }

    pub fn unknown(text: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::with_cure(Level::Unknown, text.into(), cure.into())
    }

    pub fn warning(text: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::with_cure(Level::Warning, text.into(), cure.into())
    }

    pub fn problem(text: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::with_cure(Level::Problem, text.into(), cure.into())
    }

    fn with_cure(level: Level, text: String, cure: String) -> Self {
        Self {
            level,
            text,
            cure: Some(cure),
        }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:8} {}", self.level.name(), self.text)?;
        if let Some(cure) = &self.cure {
            writeln!(f, "{:8} Cure: {cure}", "")?;
        }
        Ok(())
    }
}

/// Makes a name one word of a cure, which people paste into a shell.
pub fn quoted(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:".contains(c);
    if name.chars().all(is_plain) {
        name.into()
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}
