// SPDX-License-Identifier: GPL-2.0

//! All that watches the guest while the program runs, and sends the command what it sees.

use super::capture::Capture;
use super::deaths::Deaths;
use super::follower::Follower;
use super::reports::Reports;
use super::tracing::Tracing;
use super::traffic::{self, DeviceOpenings};
use crate::channel::{FromGuest, Sender};
use crate::event::{Event, Traffic};
use crate::faults;
use crate::hosts::Host;
use crate::job::{Driver, Rdma};
use anyhow::{Context, Result};

pub struct Observers {
    to_command: Sender<FromGuest>,
    driver: Driver,
    deaths: Follower<Deaths>,
    tracing: Follower<Tracing>,
    capture: Option<Follower<Capture>>,
    reports: Option<Follower<Reports>>,
    openings: Option<DeviceOpenings>,
}

impl Observers {
    pub fn start(rdma: &Rdma, hosts: &[Host], to_command: &Sender<FromGuest>) -> Result<Self> {
        let deaths = Deaths::open(to_command).context("cannot watch for crashes")?;
        let tracing = Tracing::open(to_command).context("cannot trace the guest's kernel")?;
        let mut openings = None;
        if rdma.wants_traffic {
            openings = Some(DeviceOpenings::watch().context("cannot watch the devices")?);
            if rdma.driver == Driver::Ferroce {
                tracing.await_first_packet()?;
            }
        }
        let mut capture = None;
        if rdma.wants_capture {
            let source = Capture::open(hosts, to_command).context("cannot capture")?;
            capture = Some(Follower::start(source)?);
        }
        let mut reports = None;
        if let Some(strict) = &rdma.strict {
            let source = Reports::open(strict, hosts, to_command);
            let source = source.context("cannot turn strict mode on")?;
            reports = Some(Follower::start(source)?);
        }
        Ok(Self {
            to_command: to_command.clone(),
            driver: rdma.driver,
            deaths: Follower::start(deaths)?,
            tracing: Follower::start(tracing)?,
            capture,
            reports,
            openings,
        })
    }

    /// For when all processes have gone. Sends the events that still wait, and the totals.
    pub fn finish(self) -> Result<()> {
        self.deaths.finish().context("cannot watch for crashes")?;
        let tracing = self.tracing.finish().context("cannot read the trace")?;
        if let Some(capture) = self.capture {
            let capture = capture.finish().context("the capture failed")?;
            capture.send_missed()?;
        }
        if let Some(reports) = self.reports {
            let reports = reports.finish().context("cannot follow the driver")?;
            reports.send_counts()?;
        }
        if self.driver == Driver::Ferroce {
            for count in faults::counts().context("cannot list the faults")? {
                self.to_command.send_event(Event::InjectionCount(count))?;
            }
        }
        if let Some(openings) = self.openings {
            self.to_command.send_event(Event::Traffic(Traffic {
                was_device_opened: openings.has_any()?,
                devices: traffic::of_all_devices().context("cannot count the packets")?,
                was_packet_traced: tracing.has_seen_packet(),
            }))?;
        }
        Ok(())
    }
}
