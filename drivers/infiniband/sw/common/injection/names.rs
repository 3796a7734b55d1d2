// SPDX-License-Identifier: GPL-2.0

//! The words of the language, and their other spellings.

use core::fmt::{self, Display, Formatter};

/// Equal but for case, and for `-` in place of `_`.
pub(super) fn is_same(a: &str, b: &str) -> bool {
    let fold = |byte: u8| match byte {
        b'-' => b'_',
        _ => byte.to_ascii_lowercase(),
    };
    a.bytes().map(fold).eq(b.bytes().map(fold))
}

/// Returns `word` without `prefix`, if it has it.
fn strip<'a>(word: &'a str, prefix: &str) -> &'a str {
    match word.split_at_checked(prefix.len()) {
        Some((start, rest)) if is_same(start, prefix) => rest,
        _ => word,
    }
}

/// Makes an enum whose values are written by name. Names after the first are only read.
///
/// A word may begin with `ibv_` or `ib_` and then with `$prefix`, as the constants of C do.
macro_rules! names {
    ($(#[$doc:meta])* $visibility:vis $type:ident, $prefix:literal:
     $($value:ident $(= $number:literal)? => $name:literal $($other:literal)*,)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $type {
            $(#[doc = concat!("`", $name, "`")] $value $(= $number)?,)*
        }

        impl $type {
            /// Every value, in the order in which messages list them.
            $visibility const ALL: &'static [Self] = &[$(Self::$value),*];

            pub(super) fn find(word: &str) -> Option<Self> {
                let word = strip(strip(strip(word, "ibv_"), "ib_"), $prefix);
                $(if is_same(word, $name) $(|| is_same(word, $other))* {
                    return Some(Self::$value);
                })*
                None
            }
        }

        impl Display for $type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$value => $name,)*
                })
            }
        }
    };
}

names! {
    /// A call that can fail. `verb as usize` is its place in [`Self::ALL`].
    pub Verb, "":
    OpenDevice => "open_device" "alloc_ucontext",
    AllocPd => "alloc_pd",
    RegMr => "reg_mr" "reg_mr_iova" "reg_mr_iova2" "reg_user_mr" "alloc_mr",
    ReregMr => "rereg_mr",
    AdviseMr => "advise_mr",
    AllocMw => "alloc_mw",
    CreateCq => "create_cq" "create_cq_ex" "alloc_cq",
    ResizeCq => "resize_cq",
    CreateSrq => "create_srq" "create_srq_ex",
    ModifySrq => "modify_srq",
    CreateQp => "create_qp" "create_qp_ex",
    ModifyQp => "modify_qp",
    CreateAh => "create_ah",
    ModifyAh => "modify_ah",
    AttachMcast => "attach_mcast",
    PostSend => "post_send" "wr_complete",
    PostRecv => "post_recv" "post_srq_recv",
    ResolveAddr => "resolve_addr" "rdma_resolve_addr",
    ResolveRoute => "resolve_route" "rdma_resolve_route",
    Connect => "connect" "rdma_connect" "reject",
    Disconnect => "disconnect" "rdma_disconnect",
}

impl Verb {
    /// The verb called `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::find(name)
    }

    /// Whether the driver learns of a call only if the guest's library tells it.
    pub fn is_in_library(self) -> bool {
        matches!(self, Self::PostSend | Self::PostRecv) || self.is_connection_step()
    }

    /// Whether it is a step of rdma_cm, which fails by an event.
    pub fn is_connection_step(self) -> bool {
        matches!(
            self,
            Self::ResolveAddr | Self::ResolveRoute | Self::Connect | Self::Disconnect
        )
    }

    /// Whether a rule can choose its errno. A connection is rejected or ended without one.
    pub(super) fn takes_errno(self) -> bool {
        !matches!(self, Self::Connect | Self::Disconnect)
    }

    /// How it fails unless a rule says otherwise.
    pub(super) fn usual_errno(self) -> Errno {
        if self.is_connection_step() {
            Errno::TimedOut
        } else {
            Errno::NoMem
        }
    }
}

names! {
    /// Not `ENOTTY` or `EPROTONOSUPPORT`, after which rdma-core tries the verb in another way.
    pub Errno, "-":
    Perm = 1 => "EPERM",
    NoEnt = 2 => "ENOENT",
    Intr = 4 => "EINTR",
    Io = 5 => "EIO",
    TooBig = 7 => "E2BIG",
    Again = 11 => "EAGAIN" "EWOULDBLOCK",
    NoMem = 12 => "ENOMEM",
    Access = 13 => "EACCES",
    Fault = 14 => "EFAULT",
    Busy = 16 => "EBUSY",
    Exist = 17 => "EEXIST",
    NoDev = 19 => "ENODEV",
    Inval = 22 => "EINVAL",
    MFile = 24 => "EMFILE",
    NoSpc = 28 => "ENOSPC",
    Range = 34 => "ERANGE",
    NoSys = 38 => "ENOSYS",
    NoData = 61 => "ENODATA",
    Overflow = 75 => "EOVERFLOW",
    OpNotSupp = 95 => "EOPNOTSUPP" "ENOTSUP",
    AddrNotAvail = 99 => "EADDRNOTAVAIL",
    NetDown = 100 => "ENETDOWN",
    NetUnreach = 101 => "ENETUNREACH",
    NoBufs = 105 => "ENOBUFS",
    TimedOut = 110 => "ETIMEDOUT",
    HostUnreach = 113 => "EHOSTUNREACH",
    RemoteIo = 121 => "EREMOTEIO",
}

names! {
    /// The errors of `enum ib_wc_status`, with its numbers.
    pub Status, "wc_":
    LocLen = 1 => "LOC_LEN_ERR",
    LocQpOp => "LOC_QP_OP_ERR",
    LocEecOp => "LOC_EEC_OP_ERR",
    LocProt => "LOC_PROT_ERR",
    WrFlush => "WR_FLUSH_ERR",
    MwBind => "MW_BIND_ERR",
    BadResp => "BAD_RESP_ERR",
    LocAccess => "LOC_ACCESS_ERR",
    RemInvReq => "REM_INV_REQ_ERR",
    RemAccess => "REM_ACCESS_ERR",
    RemOp => "REM_OP_ERR",
    RetryExc => "RETRY_EXC_ERR",
    RnrRetryExc => "RNR_RETRY_EXC_ERR",
    LocRddViol => "LOC_RDD_VIOL_ERR",
    RemInvRdReq => "REM_INV_RD_REQ_ERR",
    RemAbort => "REM_ABORT_ERR",
    InvEecn => "INV_EECN_ERR",
    InvEecState => "INV_EEC_STATE_ERR",
    Fatal => "FATAL_ERR",
    RespTimeout => "RESP_TIMEOUT_ERR",
    General => "GENERAL_ERR",
}

names! {
    /// An asynchronous event. `WQ_FATAL` is missing, as the driver has no work queue objects.
    pub Event, "event_":
    CommEst => "COMM_EST",
    SqDrained => "SQ_DRAINED",
    PathMig => "PATH_MIG",
    PathMigErr => "PATH_MIG_ERR",
    SrqLimitReached => "SRQ_LIMIT_REACHED",
    SrqErr => "SRQ_ERR",
    CqErr => "CQ_ERR",
    QpFatal => "QP_FATAL",
    QpReqErr => "QP_REQ_ERR",
    QpAccessErr => "QP_ACCESS_ERR",
    QpLastWqeReached => "QP_LAST_WQE_REACHED",
    PortErr => "PORT_ERR",
    PortActive => "PORT_ACTIVE",
    LidChange => "LID_CHANGE",
    PkeyChange => "PKEY_CHANGE",
    SmChange => "SM_CHANGE",
    ClientReregister => "CLIENT_REREGISTER",
    GidChange => "GID_CHANGE",
    DeviceSpeedChange => "DEVICE_SPEED_CHANGE",
    DeviceFatal => "DEVICE_FATAL",
}

names! {
    /// What a request does, with or without immediate data, or what a packet is part of.
    pub Opcode, "wr_":
    Send => "SEND" "SEND_WITH_IMM" "SEND_WITH_INV",
    Write => "RDMA_WRITE" "WRITE" "RDMA_WRITE_WITH_IMM" "WRITE_WITH_IMM",
    Read => "RDMA_READ" "READ",
    CompareSwap => "ATOMIC_CMP_AND_SWP" "CMP_AND_SWP",
    FetchAdd => "ATOMIC_FETCH_AND_ADD" "FETCH_AND_ADD",
    AtomicWrite => "ATOMIC_WRITE",
    Flush => "FLUSH",
    LocalInv => "LOCAL_INV",
    BindMw => "BIND_MW",
    RegMr => "REG_MR",
    Ack => "ACK" "ACKNOWLEDGE",
}

names! {
    /// Whether the host sends a packet or receives it.
    pub Direction, "":
    Out => "out" "tx",
    In => "in" "rx",
}

names! {
    /// The actions that are not verbs.
    pub(super) Keyword, "":
    Send => "send",
    Receive => "recv" "receive",
    Event => "event",
    LinkDown => "link-down" "linkdown",
    LinkUp => "link-up" "linkup",
    Drop => "drop",
    Delay => "delay",
    Repeat => "repeat" "duplicate",
    Corrupt => "corrupt",
}

names! {
    /// What stands before an `=`.
    pub(super) Key, "":
    Process => "process" "comm",
    Pid => "pid",
    Qp => "qp" "qpn" "qp_num",
    Opcode => "opcode" "op",
    Direction => "dir" "direction",
    After => "after",
    Nth => "nth",
    Every => "every",
    Probability => "prob" "probability" "p",
    Seed => "seed",
    Times => "times",
    Status => "status",
    Errno => "errno",
    For => "for" "by",
}

/// The word after a rule's host.
#[derive(Clone, Copy)]
pub(super) enum ActionName {
    Keyword(Keyword),
    Verb(Verb),
}

impl ActionName {
    pub(super) fn find(word: &str) -> Option<Self> {
        match Keyword::find(word) {
            Some(keyword) => Some(Self::Keyword(keyword)),
            None => Verb::find(word).map(Self::Verb),
        }
    }
}
