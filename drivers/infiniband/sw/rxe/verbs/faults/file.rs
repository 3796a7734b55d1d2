// SPDX-License-Identifier: GPL-2.0

//! The debugfs file of fault rules.

use super::{InjectionWorker, Targets};
use core::fmt::{Arguments, Formatter};
use kernel::prelude::*;
use kernel::{debugfs, sync::Arc, uaccess::UserSliceReader};
use rdma::debugfs::File;
use rxe_common::injection::{Rule, MAX_RULES};

/// The longest write, in bytes.
const MAX_INPUT: usize = 16 << 10;

enum Line {
    Clear,
    Rule(Arc<InjectionWorker>, Rule),
}

fn refuse(error: Error, why: Arguments<'_>) -> Error {
    pr_warn!("fault: refused: {why}\n");
    error
}

fn parse(line: &str, workers: &[Arc<InjectionWorker>]) -> Result<Line> {
    if line.eq_ignore_ascii_case("clear") {
        return Ok(Line::Clear);
    }
    let rule = Rule::parse(line).map_err(|why| refuse(EINVAL, format_args!("{why}")))?;
    let (host, wanted) = (rule.host, rule.host.as_str().as_bytes());
    let find = |is_same: fn(&[u8], &[u8]) -> bool| {
        (workers.iter()).find(|it| is_same(it.device_name().as_bytes(), wanted))
    };
    match find(<[u8]>::eq).or_else(|| find(<[u8]>::eq_ignore_ascii_case)) {
        Some(worker) => Ok(Line::Rule(worker.clone(), rule)),
        None => Err(refuse(
            EINVAL,
            format_args!("'{host}' is not a device of this driver; `rdma link` lists them"),
        )),
    }
}

/// What lies behind `rdma_rxe/faults`.
pub(crate) struct RuleFile(Arc<Targets>);

impl RuleFile {
    pub(crate) fn create(targets: Arc<Targets>) -> Result<File<Self>> {
        File::new::<crate::LocalModule>(c"rdma_rxe", c"faults", Self(targets))
    }
}

impl debugfs::Reader for RuleFile {
    /// If one line is bad, none is taken.
    fn read_from_slice(&self, reader: &mut UserSliceReader) -> Result {
        if reader.len() > MAX_INPUT {
            return Err(refuse(
                E2BIG,
                format_args!("a write may have {MAX_INPUT} bytes at most"),
            ));
        }
        let mut bytes = KVVec::zeroed(reader.len(), GFP_KERNEL)?;
        reader.read_slice(&mut bytes)?;
        let text = core::str::from_utf8(&bytes);
        let text = text.map_err(|_| refuse(EINVAL, format_args!("it is not UTF-8 text")))?;
        let workers = self.0.all()?;
        let mut lines = (text.lines().map(str::trim))
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| parse(line, &workers));
        lines.clone().try_for_each(|line| line.map(drop))?;
        lines.try_for_each(|line| {
            match line? {
                Line::Clear => workers.iter().for_each(|worker| {
                    worker.injector().clear();
                    worker.catch_up();
                }),
                Line::Rule(worker, rule) => {
                    worker.injector().add(rule).map_err(|error| match error {
                        ENOSPC => refuse(
                            error,
                            format_args!("a device holds at most {MAX_RULES} rules; write 'clear'"),
                        ),
                        _ => error,
                    })?;
                    worker.catch_up();
                }
            }
            Ok(())
        })
    }
}

impl debugfs::Writer for RuleFile {
    fn write(&self, f: &mut Formatter<'_>) -> core::fmt::Result {
        for worker in self.0.workers.lock().iter() {
            for active in (0..).map_while(|index| worker.injector().rule(index)) {
                let (fired, matched, rule) = (active.fired, active.matched, active.rule);
                writeln!(f, "fired={fired} matched={matched} {rule}")?;
            }
        }
        Ok(())
    }
}
