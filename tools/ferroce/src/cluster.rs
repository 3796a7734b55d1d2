// SPDX-License-Identifier: GPL-2.0

//! What `partition`, `heal`, `crash`, `restart` and `impair` ask of the guest's init.
//!
//! Init does the work, since it outlives any host and takes one request at a time.

use crate::hosts::Impairments;
use anyhow::{anyhow, Context, Result};
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

/// A request is all that is written here. The answer is empty, or says why it has failed.
pub const SOCKET: &str = "/run/ferroce/cluster";

/// Hosts are named as the user has typed them.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Partition(Vec<Vec<String>>),
    Heal,
    Crash(String),
    Restart(String),
    Impair(String, Impairments),
}

impl Request {
    /// Each word is a group, with commas between its hosts. A space may stand beside a comma.
    pub fn partition(words: &[String]) -> Self {
        let line = words.join(" ");
        let line = Vec::from_iter(line.split(',').map(str::trim)).join(",");
        let hosts_of = |group: &str| Vec::from_iter(group.split_terminator(',').map(String::from));
        Self::Partition(line.split_whitespace().map(hosts_of).collect())
    }

    /// Returns when it has taken effect.
    pub fn make(&self) -> Result<u8> {
        let mut init =
            UnixStream::connect(SOCKET).context("this works only under `ferroce run`")?;
        init.write_all(&postcard::to_stdvec(self)?)?;
        init.shutdown(Shutdown::Write)?;
        let failure = io::read_to_string(init)?;
        if !failure.is_empty() {
            return Err(anyhow!(failure));
        }
        Ok(0)
    }
}
