// SPDX-License-Identifier: GPL-2.0

//! Whether rdma-core's rxe provider is installed, and is new enough.

use super::finding::Finding;
use super::system;
use crate::provider;
use std::path::PathBuf;

const LIBIBVERBS: &str = "libibverbs.so.1";
/// The first release whose rxe provider polls an extended CQ correctly.
const FIRST_GOOD_RELEASE: u32 = 55;

pub fn check() -> Finding {
    if !provider::is_installed() {
        return Finding::problem(format!("provider: {}", provider::MISSING), provider::cure());
    }
    match installed_release() {
        Some(release) if release < FIRST_GOOD_RELEASE => Finding::warning(
            format!(
                "provider: that of rdma-core {release} gives false completions to programs that \
                 call ibv_next_poll()"
            ),
            format!(
                "install rdma-core {FIRST_GOOD_RELEASE} or later, or poll with ibv_poll_cq(). \
                 'ferroce run' needs neither"
            ),
        ),
        Some(release) => Finding::ok(format!(
            "provider: the rxe provider of rdma-core {release} is installed"
        )),
        None => Finding::ok("provider: rdma-core's rxe provider is installed"),
    }
}

fn installed_release() -> Option<u32> {
    let file = libibverbs()?.canonicalize().ok()?;
    release_in(&system::file_name(&file))
}

/// The one that the dynamic linker would give to a program.
fn libibverbs() -> Option<PathBuf> {
    for folder in provider::library_path() {
        let file = folder.join(LIBIBVERBS);
        if file.exists() {
            return Some(file);
        }
    }
    // A line of the cache is "NAME (KIND) => PATH", and the native kind comes first.
    let cache = system::output("ldconfig", &["-p"]).ok()?.stdout;
    let cache = String::from_utf8_lossy(&cache);
    let is_wanted = |line: &&str| line.split_whitespace().next() == Some(LIBIBVERBS);
    let (_, path) = cache.lines().find(is_wanted)?.split_once(" => ")?;
    Some(path.into())
}

/// The library of release 44.0 is `libibverbs.so.1.14.44.0`, where 14 counts changes of its ABI.
fn release_in(file_name: &str) -> Option<u32> {
    let numbers = file_name.strip_prefix(LIBIBVERBS)?.strip_prefix('.')?;
    numbers.split('.').nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_is_in_the_name() {
        assert_eq!(release_in("libibverbs.so.1.8.28.0"), Some(28));
        assert_eq!(release_in("libibverbs.so.1.14.56.1"), Some(56));
        assert_eq!(release_in("libibverbs.so.1"), None);
    }
}
