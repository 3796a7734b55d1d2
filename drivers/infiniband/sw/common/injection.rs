// SPDX-License-Identifier: GPL-2.0

//! The language of injection rules: `HOST ACTION [ARGUMENT] [KEY=VALUE]...`.

mod error;
mod names;
mod parse;
mod print;
mod settings;
mod values;
mod words;

pub use error::ParseError;
pub use names::{Direction, Errno, Event, Opcode, Status, Verb};

use crate::name::Name;

/// The most rules that a device holds.
pub const MAX_RULES: usize = 64;
/// A probability of 1, in millionths.
pub const CERTAIN: u32 = 1_000_000;
/// The kernel keeps only so many bytes of a program's name.
const MAX_PROCESS_NAME: usize = 15;

/// What becomes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is lost.
    Drop,
    /// It is held back for so many nanoseconds.
    Delay(u64),
    /// It arrives twice.
    Repeat,
    /// It fails its ICRC.
    Corrupt,
}

/// What a rule does when it fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Fails a call of a verb.
    Verb(Verb, Errno),
    /// Fails a request on a send queue.
    Send(Status),
    /// Fails a receive.
    Receive(Status),
    /// Raises an asynchronous event.
    Event(Event),
    /// Takes the link down for so many nanoseconds, or until further notice.
    LinkDown(Option<u64>),
    /// Brings the link back.
    LinkUp,
    /// Interferes with a packet.
    Packet(Fate),
}

/// Whose verbs and QPs a rule applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    /// The process with this id.
    Pid(i32),
    /// Any process with this name.
    Named(Name<MAX_PROCESS_NAME>),
    /// Any kernel consumer.
    Kernel,
}

/// What a rule is limited to. `None` sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    /// The caller of the verb, or the owner of the QP.
    pub process: Option<Process>,
    /// The QP's number.
    pub qp: Option<u32>,
    /// The opcode of the request, or of the request that the packet belongs to.
    pub opcode: Option<Opcode>,
    /// Whether the device sends or receives.
    pub direction: Option<Direction>,
}

/// What a rule lets pass before it begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum After {
    /// So many matches.
    Count(u64),
    /// So many bytes of payload, or of registered memory.
    Bytes(u64),
    /// So many nanoseconds since the rule was given.
    Time(u64),
}

/// Which matches fire a rule that has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Only this one, counted from 1.
    Nth(u64),
    /// One in so many.
    Every(u64),
    /// Each by chance.
    Random {
        /// The probability.
        millionths: u32,
        /// The same seed picks the same matches.
        seed: u64,
    },
}

/// When a rule fires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trigger {
    /// Without it, the rule begins at once.
    pub after: Option<After>,
    /// Without it, a rule for an event or the link fires once, and any other on every match.
    pub pattern: Option<Pattern>,
    /// The most times that it fires.
    pub times: Option<u64>,
}

/// An injection rule: which fault to cause, where and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// For the driver, the name of an RDMA device.
    pub host: Name<63>,
    /// What it does.
    pub action: Action,
    /// What it matches.
    pub selector: Selector,
    /// Which of the matches fire it.
    pub trigger: Trigger,
}
