// SPDX-License-Identifier: GPL-2.0

//! Passes on the events that Ferroce's driver sends by generic netlink.

use super::follower::Source;
use super::sites::Sites;
use crate::channel::{FromGuest, Sender};
use crate::event::{DriverEvent, Encoded, Event};
use crate::hosts::generic::{self, Family};
use crate::hosts::netlink::{self, Netlink};
use anyhow::{Context, Result};
use rxe_common::event::{self, Kind, FAMILY, GROUP};
use rxe_common::profile::Excess;
use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};

/// Room for several thousand events, which wait while the caller's streams are blocked.
const BUFFER_BYTES: usize = 4 << 20;

pub struct DriverEvents {
    socket: Netlink,
    sites: Sites,
    to_command: Sender<FromGuest>,
    /// The injection rules that have fired, as the driver lists them.
    pub fired_rules: HashSet<String>,
}

impl DriverEvents {
    pub fn open(sites: &Sites, to_command: &Sender<FromGuest>) -> Result<Self> {
        let family = Family::open(FAMILY.to_str()?)?;
        let group = family.group(GROUP.to_str()?).context("it has no group")?;
        family.socket.join(group, BUFFER_BYTES)?;
        Ok(Self {
            socket: family.socket,
            sites: sites.clone(),
            to_command: to_command.clone(),
            fired_rules: HashSet::new(),
        })
    }
}

impl Source for DriverEvents {
    fn files(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.socket.as_fd()]
    }

    fn catch_up(&mut self) -> Result<()> {
        while let Some(message) = self.socket.next_notification()? {
            for attribute in netlink::attributes(generic::attributes_of(&message)) {
                let encoded = Encoded::try_from(attribute.value.to_vec())?;
                let event = encoded.decode();
                if let Kind::Injected { rule } = event.kind {
                    self.fired_rules.insert(rule.to_string());
                }
                if is_explained_by_library(&event) {
                    continue;
                }
                let stacks = self.sites.stacks_of(&event);
                self.to_command
                    .send_event(Event::Driver(DriverEvent { encoded, stacks }))?;
            }
        }
        Ok(())
    }
}

/// The library gives the same reason for a program's call that is beyond a profile, and has its
/// stack too. Only for `modify_qp` does the driver know the stack.
fn is_explained_by_library(event: &event::Event<'_>) -> bool {
    let Kind::VerbRefused { verb, cause, .. } = event.kind else {
        return false;
    };
    event.process.is_some()
        && cause.code.0 == Excess::LIMIT_CODE.as_bytes()
        && verb.0 != b"modify_qp"
}
