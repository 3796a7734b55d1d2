// SPDX-License-Identifier: GPL-2.0

//! Every value that tunes the transport, and every concession to a kind of peer.
//!
//! Three concessions to the C driver cost nothing with other peers, and so have no switch:
//!
//! - It takes an ACK with the PSN of a READ or an atomic operation for the response. So we never
//!   give an ACK such a PSN.
//! - It does not count a FLUSH against `max_rd_atomic`. So a FLUSH takes no responder resource.
//! - It restarts a READ with MIDDLE or LAST. So we accept any READ response of the right length.

use crate::{Nanos, MAX_WINDOW};
use core::num::{NonZeroU32, NonZeroU64};

const US: Nanos = 1000;
const MS: Nanos = 1000 * US;
const SECOND: Nanos = 1000 * MS;

/// Declares [`Config`] and its default together, so that each value stands beside its reason.
macro_rules! config {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:expr,)*) => {
        /// The choices that the specification leaves open, and our departures from it.
        ///
        /// A QP reads them through [`Configured`](crate::Configured), so each device may have its
        /// own. The reason that is given with a field is that for its default value.
        ///
        /// # Examples
        ///
        /// ```
        /// use roce::Config;
        ///
        /// // Time out as soon as the QP's own timeout says, as an adapter does.
        /// let impatient = Config {
        ///     min_timeout: 0,
        ///     ..Config::DEFAULT
        /// };
        /// assert!(impatient.is_valid());
        /// ```
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Config {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Config {
            /// The values that suit a device in software, on any network.
            #[allow(clippy::unwrap_used, reason = "a constant is evaluated by the compiler")]
            pub const DEFAULT: Self = Self { $($name: $value,)* };
        }
    };
}

config! {
    /// The most packets that are sent back to back. A GSO batch holds 64.
    max_burst: u32 = 64,
    /// The smallest congestion window. It holds two bursts of two packets, so that in each the
    /// second packet can reveal the loss of the first.
    min_window: u32 = 4,
    /// The congestion window of a new connection, which is one GSO batch.
    initial_window: u32 = 64,
    /// How many packets the window gains in a round trip. Fewer would overflow a short queue less,
    /// but flows would take longer to even out, and random loss would leave a smaller window.
    window_gain: u32 = 3,
    /// The first single loss in a round trip cuts the window by one part in this many. The cut is
    /// small because such a loss is likely to be random.
    loss_cut: NonZeroU32 = NonZeroU32::new(8).unwrap(),
    /// An ECN mark, or several losses in a row, cut the window by one part in this many. They are
    /// what a full queue causes.
    congestion_cut: NonZeroU32 = NonZeroU32::new(4).unwrap(),
    /// All the cuts of one round trip divide the window by this at most, since they have one cause.
    max_cut: NonZeroU32 = NonZeroU32::new(2).unwrap(),
    /// A window near this size or below loses no more than one `congestion_cut` in a round trip.
    /// Other flows grow into the room that it gives up, so it tends to lose packets again at once.
    small_window: u32 = 32,
    /// The least time between two congestion notifications. One is enough for a round trip.
    cnp_interval: Nanos = 50 * US,

    /// The nanoseconds between packets when pacing begins. Pacing stops below half of this.
    min_pace: u32 = 4_000,
    /// The most nanoseconds between paced packets, so that a flood of CNPs cannot stop a QP.
    max_pace: u32 = 500_000,
    /// Paced packets leave in bursts that cover so many nanoseconds, to spare timer interrupts.
    pace_tick: u32 = 250_000,
    /// The pacer halves its rate at most once in this many packets, since signs of congestion
    /// keep coming for a while after it has slowed down.
    pace_holdoff: u32 = 32,
    /// Each packet shortens the pacer's interval by one part in this many. That is slow enough for
    /// lasting congestion to lengthen it.
    pace_decay: NonZeroU32 = NonZeroU32::new(128).unwrap(),
    /// The least time between two looks at the host's full transmit queue. A default send buffer
    /// lasts four times as long at 10 Gbit/s.
    min_queue_poll: Nanos = 40 * US,
    /// The most time between those looks, which is how long a recovered link may stay idle.
    max_queue_poll: Nanos = 20 * MS,

    /// In a stream of unsignaled requests, one in so many packets asks for an ACK. Half a burst is
    /// often enough to keep the window open.
    ack_interval: u32 = 32,
    /// Requests form a stream, and share ACKs, only while they come this close together.
    stream_pause: Nanos = MS,
    /// How long the ACK of unsignaled requests is awaited before a consumer's verb flushes them. It
    /// outlasts a scheduling stall, and only a peer that has gone makes the verb wait for all of it.
    late_ack_wait: Nanos = 250 * MS,
    /// The shortest timeout that uses up a retry. The default is that of timeout code 16, because
    /// one scheduling stall of a virtual machine outlasts all the retries of the usual code 14.
    min_timeout: Nanos = 4096 << 16,
    /// Whether lost packets are also sent again without using up a retry: by a probe, or on a
    /// NAK. The specification has no probes, and fails a QP with no retries at its first loss.
    free_retries: bool = true,
    /// A new sample makes up one part in this many of the smoothed round-trip time, as in TCP.
    rtt_weight: NonZeroU64 = NonZeroU64::new(8).unwrap(),
    /// A sample counts as at most so many times the smoothed round-trip time, and one that is so
    /// many times shorter gets half the weight. Else one stall would delay the next hundred probes.
    rtt_outlier: NonZeroU64 = NonZeroU64::new(4).unwrap(),
    /// How many round trips of silence lead to a probe: one for the answer, and one to spare.
    probe_round_trips: u64 = 2,
    /// The wait doubles with each probe, up to this. It is half of `min_timeout`, so that a lost
    /// retry is probed before the next timeout.
    max_probe_wait: Nanos = 4096 << 15,
    /// The shortest wait for a probe on a path that loses nothing, where silence is likely a stall.
    min_probe_wait: Nanos = 8 * MS,
    /// The shortest wait for a probe on a lossy path, where silence is likely a loss.
    min_lossy_probe_wait: Nanos = MS / 4,
    /// How long a path counts as lossy after a loss. It should last until the next one.
    loss_memory: Nanos = SECOND,
    /// After this much silence the host checks the next hop's address. It is longer than most
    /// scheduling stalls, and shorter than a timeout.
    neighbour_silence: Nanos = 50 * MS,
    /// On a slow path that check waits for so many round trips, so that a probe can be answered.
    neighbour_round_trips: u64 = 4,
    /// The host also checks the next hop if a duplicate comes this long after the last new request,
    /// which suggests that our answers go astray.
    neighbour_duplicate: Nanos = 20 * MS,
    /// How long a request waits for a page before its sender gets an RNR NAK. A NAK would fail a
    /// sender that has no RNR retries, so it is put off until shortly before `min_timeout`.
    silent_page_wait: Nanos = 200 * MS,

    /// On a path that reorders, a missing packet counts as lost when so many have overtaken it.
    reorder_packets: u32 = 8,
    /// A missing packet counts as lost after this time, however few have overtaken it.
    reorder_time: Nanos = 2 * MS,
    /// How often `reorder_time` may double. It does so for each packet wrongly given up for lost.
    reorder_doublings: u8 = 4,
    /// After so many real losses we forget that the path reorders, since routes change.
    reorder_memory: u8 = 8,
    /// How long the requests behind a gap are kept after its NAK. The peer may be gone by then.
    reorder_expiry: Nanos = 2 * SECOND,

    /// The C driver and adapters drop the requests that follow a gap. For such a peer we go back N
    /// at once for so many losses, and then try resending a single packet again.
    go_back_memory: u8 = 16,
    /// When a NAK has brought the missing packet, we wait so many round trips to see whether the
    /// peer goes back N and resends the later packets too.
    go_back_round_trips: u64 = 2,
    /// The shortest such wait, since even a near sender takes time between packets.
    min_go_back_wait: Nanos = 150 * US,
    /// The longest such wait, since one stall can make a round trip seem very long.
    max_go_back_wait: Nanos = 2 * MS,
    /// Some adapters ignore a repeated READ that stops short of the original's end. For such a peer
    /// so many READs are repeated to their end, and then we try asking for just a gap again.
    whole_reread_memory: u8 = 16,
    /// If asking for just a gap has worked before, so many probes still do so before we give it up.
    /// It may only have seemed to work, because a late response filled the gap.
    partial_reread_probes: u8 = 3,
    /// Whether a peer that goes back N gets an ACK before each sequence NAK. The NAK acknowledges
    /// as much, but may not restore an adapter's retries.
    ack_before_nak: bool = true,
    /// Whether an empty duplicate WRITE goes with the later probes for a FLUSH. The C driver does
    /// not answer a repeated FLUSH, but its ACK for the WRITE covers a FLUSH that it has executed.
    probe_flush_with_write: bool = true,
}

impl Config {
    /// Whether the transport can work with these values. Check any that come from outside.
    ///
    /// With others a QP might spin, or its arithmetic overflow.
    pub fn is_valid(&self) -> bool {
        self.are_windows_valid() && self.is_pacing_valid() && self.are_times_valid()
    }

    fn are_windows_valid(&self) -> bool {
        // `Qp::advance` promises that a burst fits a budget of 64. It is half a window, and must
        // not be empty.
        (1..=64).contains(&self.max_burst)
            && (2..=self.initial_window).contains(&self.min_window)
            && self.initial_window <= MAX_WINDOW
            && self.window_gain <= MAX_WINDOW
    }

    fn is_pacing_valid(&self) -> bool {
        // The time for a whole burst must fit 32 bits, and one burst must not shorten the interval
        // by more than its length.
        self.max_pace <= u32::MAX / 64 && self.pace_decay.get() >= self.max_burst
    }

    fn are_times_valid(&self) -> bool {
        const LONGEST: Nanos = 3600 * SECOND;

        // A timer is set for each of these. With a wait of 0 it would expire again at once.
        let timer_waits = [
            self.min_queue_poll,
            self.max_queue_poll,
            self.min_probe_wait,
            self.min_lossy_probe_wait,
            self.max_probe_wait,
        ];
        let other_times = [
            self.cnp_interval,
            self.stream_pause,
            self.late_ack_wait,
            self.min_timeout,
            self.loss_memory,
            self.neighbour_silence,
            self.silent_page_wait,
            self.reorder_time,
            self.reorder_expiry,
            self.max_go_back_wait,
        ];
        let round_trip_factors = [
            self.rtt_weight.get(),
            self.rtt_outlier.get(),
            self.probe_round_trips,
            self.neighbour_round_trips,
            self.go_back_round_trips,
        ];
        timer_waits.iter().all(|wait| (1..=LONGEST).contains(wait))
            && other_times.iter().all(|&time| time <= LONGEST)
            && round_trip_factors.iter().all(|&factor| factor <= 64)
            && self.reorder_doublings <= 16
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::DEFAULT
    }
}
