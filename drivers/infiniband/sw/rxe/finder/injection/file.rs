// SPDX-License-Identifier: GPL-2.0

//! The debugfs file `rdma_rxe/faults`, which takes rules and lists them.
//!
//! It also takes `DEVICE calls VERB` from the guest's library, for the calls that never reach the
//! driver. That write fails if a rule fails the call.

use super::{InjectionWorker, Targets};
use crate::finder::text_file::{self, refuse};
use crate::finder::Call;
use core::fmt::{self, Formatter};
use kernel::prelude::*;
use kernel::{debugfs, sync::Arc, uaccess::UserSliceReader};
use rxe_common::injection::{Rule, Verb, MAX_RULES};

const FILE: &str = "fault";

/// What lies behind the file.
pub(crate) struct Rules(pub(crate) Arc<Targets>);

/// What a line asks for.
enum Line<'a> {
    Clear,
    Add {
        device: &'a Arc<InjectionWorker>,
        rule: Rule,
    },
    Call {
        device: &'a Arc<InjectionWorker>,
        verb: Verb,
    },
}

/// The device called `name`, or else one whose name differs from it only in case.
fn find<'a>(devices: &'a [Arc<InjectionWorker>], name: &[u8]) -> Option<&'a Arc<InjectionWorker>> {
    let mut similar = None;
    for device in devices {
        let own = device.device_name();
        if own.as_bytes() == name {
            return Some(device);
        }
        if own.as_bytes().eq_ignore_ascii_case(name) {
            similar = similar.or(Some(device));
        }
    }
    similar
}

fn parse<'a>(line: &str, devices: &'a [Arc<InjectionWorker>]) -> Result<Line<'a>> {
    if line.eq_ignore_ascii_case("clear") {
        return Ok(Line::Clear);
    }
    if let Some((name, verb)) = line.split_once(" calls ") {
        let device = find(devices, name.as_bytes()).ok_or(ENXIO)?;
        let verb = Verb::from_name(verb).filter(|verb| verb.is_in_library());
        let verb = verb.ok_or(ENXIO)?;
        return Ok(Line::Call { device, verb });
    }
    let rule = Rule::parse(line).map_err(|why| refuse(FILE, EINVAL, format_args!("{why}")))?;
    let name = rule.host;
    match find(devices, name.as_str().as_bytes()) {
        Some(device) => Ok(Line::Add { device, rule }),
        None => Err(refuse(
            FILE,
            EINVAL,
            format_args!("'{name}' is not a device of this driver; `rdma link` lists them"),
        )),
    }
}

fn carry_out(line: Line<'_>, devices: &[Arc<InjectionWorker>]) -> Result {
    match line {
        Line::Clear => {
            for device in devices {
                device.injector.clear();
                device.catch_up();
            }
            Ok(())
        }
        Line::Add { device, rule } => match device.add(rule) {
            Err(ENOSPC) => Err(refuse(
                FILE,
                ENOSPC,
                format_args!("a device holds at most {MAX_RULES} rules; write 'clear'"),
            )),
            result => result,
        },
        Line::Call { device, verb } => device.injector.admit(Call::of_process(verb)),
    }
}

/// The lines of `text` that are neither empty nor comments.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    let trimmed = text.lines().map(str::trim);
    trimmed.filter(|line| !line.is_empty() && !line.starts_with('#'))
}

impl debugfs::Reader for Rules {
    fn read_from_slice(&self, reader: &mut UserSliceReader) -> Result {
        text_file::take(FILE, reader, |text| {
            let devices = self.0.all()?;
            // If one line is bad, none is taken.
            for line in lines(text) {
                parse(line, &devices)?;
            }
            for line in lines(text) {
                carry_out(parse(line, &devices)?, &devices)?;
            }
            Ok(())
        })
    }
}

impl debugfs::Writer for Rules {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for device in self.0.workers.lock().iter() {
            for active in (0..).map_while(|index| device.injector.rule(index)) {
                writeln!(
                    f,
                    "fired={} matched={} {}",
                    active.fired, active.matched, active.rule
                )?;
            }
        }
        Ok(())
    }
}
