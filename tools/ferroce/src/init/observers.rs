// SPDX-License-Identifier: GPL-2.0

//! All that watches the guest while the program runs, and sends the command what it sees.

use super::capture::Capture;
use super::deaths::Deaths;
use super::driver_events::DriverEvents;
use super::follower::Follower;
use super::library_calls::LibraryCalls;
use super::sites::Sites;
use super::strict::StrictSwitch;
use super::tracing::Tracing;
use super::traffic::{DeviceCounters, DeviceOpenings};
use crate::channel::{FromGuest, Sender};
use crate::event::{Event, Traffic};
use crate::faults;
use crate::hosts::{Host, Network, Nic};
use crate::job::{Driver, Rdma, Strict};
use anyhow::{Context, Result};

pub struct Observers {
    to_command: Sender<FromGuest>,
    deaths: Follower<Deaths>,
    tracing: Follower<Tracing>,
    capture: Option<Follower<Capture>>,
    /// The C driver has none.
    driver_events: Option<Follower<DriverEvents>>,
    /// Only in strict mode.
    library_calls: Option<Follower<LibraryCalls>>,
    strict_setting: Option<String>,
    strict_switches: Vec<StrictSwitch>,
    openings: Option<DeviceOpenings>,
}

impl Observers {
    pub fn start(
        rdma: &Rdma,
        network: &Network,
        sites: &Sites,
        to_command: &Sender<FromGuest>,
    ) -> Result<Self> {
        let deaths =
            Deaths::open(rdma.strict.is_some(), to_command).context("cannot watch for crashes")?;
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
            let source = Capture::open(network, to_command).context("cannot capture")?;
            capture = Some(Follower::start(source)?);
        }
        let mut driver_events = None;
        if rdma.driver == Driver::Ferroce {
            let source =
                DriverEvents::open(sites, to_command).context("cannot listen to the driver")?;
            driver_events = Some(Follower::start(source)?);
        }
        let mut library_calls = None;
        if rdma.strict.is_some() {
            let source =
                LibraryCalls::open(sites, to_command).context("cannot listen to libferroce.so")?;
            library_calls = Some(Follower::start(source)?);
        }
        Ok(Self {
            to_command: to_command.clone(),
            deaths: Follower::start(deaths)?,
            tracing: Follower::start(tracing)?,
            capture,
            driver_events,
            library_calls,
            strict_setting: rdma.strict.as_ref().map(Strict::setting),
            strict_switches: Vec::new(),
            openings,
        })
    }

    /// Watches hosts that have just been given their devices.
    pub fn add_hosts(&mut self, hosts: &[Host], rails: u8) -> Result<()> {
        if let Some(capture) = self.capture.take() {
            let mut capture = capture.finish().context("the capture failed")?;
            for host in hosts {
                capture.add_host(host).context("cannot capture")?;
            }
            self.capture = Some(Follower::start(capture)?);
        }
        if let Some(setting) = &self.strict_setting {
            for nic in Nic::all(hosts, rails) {
                let switch = StrictSwitch::turn_on(&nic, setting);
                self.strict_switches
                    .push(switch.context("cannot turn strict mode on")?);
            }
        }
        Ok(())
    }

    /// For when all processes have gone. Sends the events that still wait, and the totals.
    pub fn finish(self) -> Result<()> {
        self.deaths.finish().context("cannot watch for crashes")?;
        let tracing = self.tracing.finish().context("cannot read the trace")?;
        if let Some(capture) = self.capture {
            let capture = capture.finish().context("the capture failed")?;
            capture.send_missed()?;
        }
        if let Some(calls) = self.library_calls {
            let closed = calls.finish().and_then(LibraryCalls::close);
            closed.context("cannot listen to libferroce.so")?;
        }
        let mut totals = Vec::new();
        if let Some(events) = self.driver_events {
            let events = events.finish().context("cannot listen to the driver")?;
            let counts = faults::counts(&events.fired_rules).context("cannot list the faults")?;
            totals.extend(counts.into_iter().map(Event::InjectionCount));
        }
        for switch in self.strict_switches {
            // Of a device that the program has deleted, only the events are left.
            let counts = switch.counts().unwrap_or_default();
            totals.extend(counts.into_iter().map(Event::MistakeCount));
        }
        if let Some(openings) = self.openings {
            let devices = DeviceCounters::of_all_devices().context("cannot count the packets")?;
            let lost_events = devices.iter().map(DeviceCounters::lost_events).sum();
            if lost_events > 0 {
                totals.push(Event::DriverEventsLost(lost_events));
            }
            totals.push(Event::Traffic(Traffic {
                was_device_opened: openings.has_any()?,
                devices: devices.iter().map(DeviceCounters::traffic).collect(),
                was_packet_traced: tracing.has_seen_packet(),
            }));
        }
        for event in totals {
            self.to_command.send_event(event)?;
        }
        Ok(())
    }
}
