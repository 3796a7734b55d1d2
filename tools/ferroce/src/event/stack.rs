// SPDX-License-Identifier: GPL-2.0

//! Call stacks, by their functions and lines.

use serde::{Deserialize, Serialize};

/// One call. An inlined call is a frame of its own, with the offset of the code that it is in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Demangled. It is `None` if the module has no symbol for the place.
    pub function: Option<String>,
    /// This and the line need debug information.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The path of the program or the library. It is empty for code that no file holds.
    pub module: String,
    /// The address within the module, as `addr2line` takes it.
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    pub role: Role,
    /// The innermost comes first.
    pub frames: Vec<Frame>,
}

/// What the program did at a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It posted the request.
    Posted,
    /// It posted the earlier READ or atomic operation.
    ReadPosted,
    /// It deregistered the request's region.
    Deregistered,
    /// It destroyed the request's address handle.
    Destroyed,
    /// It last modified the QP.
    Modified,
    Called,
    Crashed,
    /// It was here when the run's time was up.
    Waiting,
}

impl Frame {
    /// The module's file name.
    pub fn module_name(&self) -> &str {
        self.module.rsplit('/').next().unwrap_or_default()
    }

    /// Whether `place` names its function or its module.
    ///
    /// A function may be named without its arguments and its namespaces, and a library without
    /// what follows its first dot.
    pub fn is_in(&self, place: &str) -> bool {
        let module = self.module_name();
        let is_module = module
            .strip_prefix(place)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        is_module
            || self.module == place
            || self
                .function
                .as_deref()
                .is_some_and(|function| names(place, function))
    }
}

fn names(place: &str, function: &str) -> bool {
    let ends_name = |rest: &str| rest.is_empty() || rest.starts_with(['(', '<', '@', '.']);
    let starts_name =
        |before: &str| before.is_empty() || before.ends_with("::") || before.ends_with(' ');
    let mut matches = function.match_indices(place);
    matches.any(|(at, _)| starts_name(&function[..at]) && ends_name(&function[at + place.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_a_function_or_a_library() {
        let frame = Frame {
            function: Some("rpc::Channel::flush(int, char const*)".into()),
            module: "/usr/lib/librpc.so.2".into(),
            ..Frame::default()
        };
        for place in [
            "flush",
            "Channel::flush",
            "rpc::Channel::flush",
            "librpc",
            "librpc.so",
            "librpc.so.2",
        ] {
            assert!(frame.is_in(place), "{place}");
        }
        for place in ["flus", "lush", "Channel", "int", "lib", "rpc", "usr"] {
            assert!(!frame.is_in(place), "{place}");
        }
    }
}
