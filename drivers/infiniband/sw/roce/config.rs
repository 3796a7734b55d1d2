// SPDX-License-Identifier: GPL-2.0

//! Every value that tunes the transport, and every concession to a kind of peer.
//!
//! Three concessions to the C driver cost nothing with other peers, and so have no switch:
//! - It takes an ACK with the PSN of a READ or an atomic operation for the response. None has one.
//! - It does not count a FLUSH against `max_rd_atomic`. So a FLUSH takes no responder resource.
//! - It restarts a READ with MIDDLE or LAST. So any READ response of the right length will do.

use crate::Nanos;

const US: Nanos = 1000;
const MS: Nanos = 1000 * US;

macro_rules! config {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:expr,)*) => {
        /// The choices that the specification leaves open, and our departures from it.
        #[derive(Debug)]
        pub struct Config {
            $($(#[$doc])* pub $name: $type,)*
        }

        /// The values in force. They are constant, so they cost a QP neither memory nor time.
        pub const CONFIG: Config = Config { $($name: $value,)* };
    };
}

config! {
    /// The most packets sent back to back, which is also the most in a GSO batch.
    max_burst: u32 = 64,
    /// The least congestion window: two bursts, in each of which a packet can reveal a loss.
    min_window: u32 = 4,
    /// The first congestion window: one GSO batch.
    initial_window: u32 = 64,
    /// The packets gained in a round trip. Fewer would overflow a short queue less, but flows would
    /// take longer to even out, and random loss would leave a smaller window.
    window_gain: u32 = 3,
    /// Random loss comes singly, and the first in a round trip costs only one part in this many.
    loss_cut: u32 = 8,
    /// A full queue marks packets or drops several in a row, which costs one part in this many.
    congestion_cut: u32 = 4,
    /// No round trip divides the window by more, since all its losses have one cause.
    max_cut: u32 = 2,
    /// A window near this size or below takes one `congestion_cut` at most. While a flow recovers
    /// the others grow into its place, so a small one tends to lose again at once.
    small_window: u32 = 32,
    /// The least time between two CNPs: one is enough for all the marks of a round trip.
    cnp_interval: Nanos = 50 * US,

    /// The pacer's first interval between packets, in nanoseconds. Below half of it, pacing stops.
    min_pace: u32 = 4_000,
    /// Its longest interval, so that a flood of CNPs cannot stop a QP.
    max_pace: u32 = 500_000,
    /// A paced burst stands for at least this many nanoseconds, which spares the timer.
    pace_tick: u32 = 250_000,
    /// The interval doubles at most once in this many packets: signs of congestion lag behind.
    pace_holdoff: u32 = 32,
    /// The interval shrinks by one part in this many with each packet: slower than it can double.
    pace_decay: u32 = 128,
    /// The least time between two looks at the host's full queue: a quarter of what a default send
    /// buffer lasts at 10 Gbit/s.
    min_queue_poll: Nanos = 40 * US,
    /// The most, which bounds how long a link that has recovered stays idle.
    max_queue_poll: Nanos = 20 * MS,

    /// One in so many packets asks for an ACK in any case: half a burst keeps the window open.
    ack_interval: u32 = 32,
    /// Requests share ACKs only if they come this close together, so that a later one will ask.
    stream_pause: Nanos = MS,
    /// The shortest timeout that uses up a retry, which is that of code 16. One scheduling stall of
    /// a virtual machine outlasts all the retries of the usual code 14.
    min_timeout: Nanos = 4096 << 16,
    /// A sample is one part in this many of the smoothed round-trip time, as in TCP.
    rtt_weight: u64 = 8,
    /// One stall must not slow the next hundred probes. So a sample is clipped at so many times the
    /// round-trip time, and one that is so many times shorter counts for half.
    rtt_outlier: u64 = 4,
    /// The round trips of silence before a probe: an answer has had time, and as much to spare.
    probe_round_trips: u64 = 2,
    /// The wait doubles with each probe up to half of `min_timeout`, so a lost retry is probed.
    max_probe_wait: Nanos = 4096 << 15,
    /// The shortest wait for a probe on a path that loses nothing, where silence is likely a stall.
    min_probe_wait: Nanos = 8 * MS,
    /// The same on a lossy path, where silence is likely a loss.
    min_lossy_probe_wait: Nanos = MS / 4,
    /// How long a path counts as lossy after a loss: long enough to last until the next.
    loss_memory: Nanos = 1000 * MS,
    /// A silence that casts doubt on the next hop: longer than most stalls, shorter than a timeout.
    neighbour_silence: Nanos = 50 * MS,
    /// On a slow path that silence is so many round trips, so that a probe has had its answer.
    neighbour_round_trips: u64 = 4,
    /// A duplicate this long after the last new request suggests that our answers go astray.
    neighbour_duplicate: Nanos = 20 * MS,
    /// How long a request waits for a page before its sender gets an RNR NAK, which fails a sender
    /// that has no RNR retries. It is less than `min_timeout`.
    silent_page_wait: Nanos = 200 * MS,

    /// How many packets may overtake a missing one on a path that is known to reorder.
    reorder_packets: u32 = 8,
    /// How long a gap may stand still before it counts as a loss, however few packets follow it.
    reorder_time: Nanos = 2 * MS,
    /// How often that time may double, once for each packet that was wrongly given up for lost.
    reorder_doublings: u8 = 4,
    /// How many real losses it takes to forget that the path reorders, as routes change.
    reorder_memory: u8 = 8,
    /// How long requests behind a gap take up memory for a peer that may be gone.
    reorder_expiry: Nanos = 2000 * MS,

    /// The C driver and adapters drop what follows a gap. Such a peer's losses are repaired by
    /// going back N this many times before one packet alone is tried again.
    go_back_memory: u8 = 16,
    /// They also resend all that follows a NAK's PSN. The round trips to wait and see if one does.
    go_back_round_trips: u64 = 2,
    /// The least such wait, since a sender takes time between packets however near it is.
    min_go_back_wait: Nanos = 150 * US,
    /// The longest such wait, since one stall spoils the measure of a round trip.
    max_go_back_wait: Nanos = 2 * MS,
    /// Some adapters ignore a repeated READ that stops short of the original's end. So many are
    /// repeated to their end before a gap alone is tried again.
    whole_reread_memory: u8 = 16,
    /// How many probes ask for a gap alone if that has worked before. It may only have seemed to,
    /// if a late response filled the gap.
    partial_reread_probes: u8 = 3,
    /// A NAK says all that an ACK does, but may not restore an adapter's retries. So a peer that
    /// goes back N gets an ACK first.
    ack_before_nak: bool = true,
    /// The C driver does not answer a repeated FLUSH. It does answer a repeated WRITE, with an ACK
    /// that covers the FLUSH if that was executed. So an empty one goes with each later probe.
    probe_flush_with_write: bool = true,
}
