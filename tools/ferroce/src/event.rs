// SPDX-License-Identifier: GPL-2.0

//! What can happen in a run. Events are facts: [`crate::report`] judges them and words them.

mod stack;

pub use stack::{Frame, Role, Stack};

use anyhow::ensure;
use ferroce_protocol::Reason;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Serialize, Deserialize)]
pub enum Event {
    // These are sent as they happen.
    Driver(DriverEvent),
    Refusal(Refusal),
    /// Only if the job asks for a list of the calls.
    Call(Call),
    Death(Death),
    OutOfMemory(OutOfMemory),

    // These are for a run whose time is up.
    /// The limit of `--timeout` has passed. The command adds this one itself.
    TimeUp(Duration),
    Qps(QpList),
    Threads(Threads),
    WaitFor(WaitFor),

    // These are sent when all processes have gone.
    MistakeCount(MistakeCount),
    InjectionCount(InjectionCount),
    Traffic(Traffic),
    /// So many of the driver's events have not reached init.
    DriverEventsLost(u64),
    /// The capture lacks so many packets.
    PacketsMissed(u32),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Process {
    pub name: String,
    pub pid: u32,
}

/// An event of the driver's, with the stacks of the calls that it concerns.
#[derive(Clone, Serialize, Deserialize)]
pub struct DriverEvent {
    pub encoded: Encoded,
    pub stacks: Vec<Stack>,
}

impl DriverEvent {
    pub fn decode(&self) -> rxe_common::event::Event<'_> {
        self.encoded.decode()
    }
}

/// An event in the driver's own encoding. Only bytes that decode become one.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Vec<u8>")]
pub struct Encoded(Vec<u8>);

impl Encoded {
    pub fn decode(&self) -> rxe_common::event::Event<'_> {
        rxe_common::event::Event::decode(&self.0).expect("it decoded when it was made")
    }
}

impl TryFrom<Vec<u8>> for Encoded {
    type Error = anyhow::Error;

    fn try_from(bytes: Vec<u8>) -> anyhow::Result<Self> {
        ensure!(
            rxe_common::event::Event::decode(&bytes).is_some(),
            "its event is unknown: the module and the command must come from one release"
        );
        Ok(Self(bytes))
    }
}

/// A verb or a post has returned an error. A process tells of each site's failure once.
#[derive(Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub process: Process,
    pub device: String,
    /// Its name in C.
    pub function: String,
    pub errno: i32,
    pub reason: Option<Reason>,
    pub stack: Option<Stack>,
}

/// The first time that a host has done something that can fail, from one stack.
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub host: String,
    /// As an injection rule names it, such as `reg_mr` or `send`.
    pub action: String,
    /// Its place among all that such a rule counts on the host.
    pub nth: u64,
    pub stack: Option<Stack>,
}

/// Threads of one process that all have the same stack.
#[derive(Clone, Serialize, Deserialize)]
pub struct Threads {
    pub process: Process,
    pub host: Option<String>,
    pub uses_rdma: bool,
    pub ids: Vec<u32>,
    /// `None` for threads that could not be stopped.
    pub stack: Option<Stack>,
}

/// How often one device has seen a check broken. The count is whole even if events were lost.
#[derive(Clone, Serialize, Deserialize)]
pub struct MistakeCount {
    pub check: String,
    pub count: u64,
}

/// A process has died of a signal that means a bug, such as SIGSEGV.
#[derive(Clone, Serialize, Deserialize)]
pub struct Death {
    pub process: Process,
    /// `None` in a network namespace that has no name.
    pub host: Option<String>,
    pub signal: i32,
    pub had_device_open: bool,
    /// Only in strict mode, or with a device open.
    pub stack: Option<Stack>,
}

/// The guest's kernel has killed a process to get memory.
#[derive(Clone, Serialize, Deserialize)]
pub struct OutOfMemory {
    pub process: Process,
    pub resident_bytes: u64,
    pub guest_bytes: u64,
}

/// The QPs that may explain a hang.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct QpList {
    pub failed: Vec<FailedQp>,
    pub stalled: Vec<StalledQp>,
    pub armed_late: Vec<ArmedLate>,
    pub unlisted: Vec<UnlistedHost>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Qp {
    pub device: String,
    pub owner: Owner,
    pub kind: QpKind,
    pub number: u32,
    pub peer: Option<Peer>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Owner {
    Process(Process),
    /// A kernel consumer, by its module's name.
    Module(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum QpKind {
    Rc,
    Uc,
    Ud,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Peer {
    pub address: String,
    pub qp: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FailedQp {
    pub qp: Qp,
    pub cause: String,
}

/// A QP with work outstanding. Its waits are named as by `rdma resource show qp -dd`.
#[derive(Clone, Serialize, Deserialize)]
pub struct StalledQp {
    pub qp: Qp,
    pub waiting_for: String,
    pub waited: Option<Duration>,
    pub path_error: Option<String>,
    pub next_waiting_for: Option<String>,
    pub depths: Vec<Depth>,
    /// Where its oldest request was posted.
    pub stack: Option<Stack>,
}

/// A CQ that is armed, and holds completions which came before that.
#[derive(Clone, Serialize, Deserialize)]
pub struct ArmedLate {
    /// A QP that completes there.
    pub qp: Qp,
    pub cq: Depth,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Depth {
    pub queue: Queue,
    pub used: u64,
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Queue {
    Send,
    Receive,
    SharedReceive,
    SendCq,
    ReceiveCq,
}

/// A host whose QPs could not be listed.
#[derive(Clone, Serialize, Deserialize)]
pub struct UnlistedHost {
    pub host: String,
    pub error: String,
}

/// A `wait_for` that is still repeating its command.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitFor {
    pub host: Option<String>,
    pub command: Vec<String>,
}

/// What has become of an injection rule.
#[derive(Clone, Serialize, Deserialize)]
pub struct InjectionCount {
    /// As `--fault` takes it.
    pub rule: String,
    /// It has `prob=`, so it may rightly never fire.
    pub is_random: bool,
    /// `None` if the count has gone with the rule's device.
    pub matched: Option<u64>,
    pub fired: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Traffic {
    pub was_device_opened: bool,
    /// The devices that were left at the end.
    pub devices: Vec<DeviceTraffic>,
    /// Ferroce's driver has handled a packet, perhaps on a device that has since been deleted.
    pub was_packet_traced: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DeviceTraffic {
    pub host: String,
    pub device: String,
    pub sent_packets: u64,
    pub received_packets: u64,
}

impl Traffic {
    pub fn has_moved_packets(&self) -> bool {
        let has_counted =
            |device: &DeviceTraffic| device.sent_packets > 0 || device.received_packets > 0;
        self.was_packet_traced || self.devices.iter().any(has_counted)
    }
}
