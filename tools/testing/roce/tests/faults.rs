// SPDX-License-Identifier: GPL-2.0

//! The driver's fault rules: their language, and when they fire.

#[path = "../../../../drivers/infiniband/sw/rxe/finder/injection"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod faults {
    pub(crate) mod matching;
    pub(crate) mod seen;
}

use faults::matching::{ActiveRule, Caller, Effect, Occasion, Packet, Subject};
use faults::seen::SeenPsns;
use roce::Psn;
use rxe_common::injection::*;
use simulator::{Random, MS};

fn parse(text: &str) -> Rule {
    Rule::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn the_examples_print_as_they_are_written() {
    for text in [
        "a send nth=7 status=REM_ACCESS_ERR",
        "a reg_mr nth=3 errno=ENOMEM",
        "b link-down after=1M",
        "a event CQ_ERR",
        "b drop nth=5",
    ] {
        assert_eq!(parse(text).to_string(), text);
    }
    let rule = parse("b link-down after=1M");
    assert_eq!(rule.host.as_str(), "b");
    assert_eq!(rule.action, Action::LinkDown(None));
    assert_eq!(rule.trigger.after, Some(After::Bytes(1 << 20)));
}

#[test]
fn spelling_is_forgiven() {
    for line in [
        "  a\tSEND  Nth = 7, status=ibv_wc_rem_access_err | a send nth=7 status=REM_ACCESS_ERR",
        "a ibv_post_send | a post_send errno=ENOMEM",
        "a rdma_resolve_addr | a resolve_addr errno=ETIMEDOUT",
        "a Reject nth=2 | a connect nth=2",
        "a SEND IB_WC_GENERAL_ERR op=IBV_WR_RDMA_WRITE | a send opcode=RDMA_WRITE status=GENERAL_ERR",
        "a receive status wr-flush-err qpn=0x11 | a recv qp=17 status=WR_FLUSH_ERR",
        "a ibv_reg_mr | a reg_mr errno=ENOMEM",
        "a reg-mr errno=-22 after=4KiB | a reg_mr after=4K errno=EINVAL",
        "a create_qp_ex -eperm pid=12 | a create_qp pid=12 errno=EPERM",
        "b Link Down after = 1.5 mb for 10 ms | b link-down after=1536K for=10ms",
        "b link_up after=0.5s | b link-up after=500ms",
        "a event=IBV_EVENT_CQ_ERR process=Kernel | a event CQ_ERR process=kernel",
        "a event nth=2 port_err | a event PORT_ERR nth=2",
        "b delay 50µs dir=RX | b delay dir=in for=50us",
        "b delay=120s process=/usr/bin/ibv_rc_pingpong_x | b delay process=ibv_rc_pingpong for=2min",
        "b duplicate seed=42 p=1% | b repeat prob=1% seed=42",
        "a reg_mr -2 nth=2,times=1 | a reg_mr nth=2 times=1 errno=ENOENT",
        "a reg_mr errno 2 | a reg_mr errno=ENOENT",
        "b link-down after=5 Mins | b link-down after=5min",
        "b drop after=5M | b drop after=5M",
        "b drop after=5mb | b drop after=5M",
        "b drop after=1.1k | b drop after=1127B",
        "b delay after=1, 5ms | b delay after=1 for=5ms",
        "b corrupt probability = .05 % times=3 | b corrupt prob=0.05% times=3",
        "b drop process=77 after=0 every=2 | b drop pid=77 after=0 every=2",
    ] {
        let (typed, printed) = line.split_once(" | ").unwrap();
        assert_eq!(parse(typed).to_string(), printed);
    }
}

#[test]
fn a_refusal_names_the_word_and_what_would_be_right() {
    for line in [
        " | '' is not the name of a host",
        "a | 'a' needs an action: send, recv, event,",
        "send nth=7 status=REM_ACCESS_ERR | 'send' must have a host before it",
        "a sned | 'sned' is not an action: send, recv,",
        "a link sideways | 'link' is not an action",
        "a send nth=7 | 'send' needs an error status: LOC_LEN_ERR,",
        "a send status=SUCCESS | 'SUCCESS' is not an error status: LOC_LEN_ERR,",
        "a send errno=EIO | 'errno' is only for a verb",
        "a reg_mr errno=ENOTTY | 'ENOTTY' is not an errno that a verb can return: EPERM,",
        "a reg_mr nht=3 | 'nht' is not a setting: process, pid,",
        "a reg_mr qp=17 | 'qp' is not for this verb",
        "a create_cq after=1M | 'after' must be a count or a time",
        "a event | 'event' needs an event",
        "a event WQ_FATAL | 'WQ_FATAL' is not an event that this device can raise: COMM_EST,",
        "a event CQ_ERR QP_FATAL | 'QP_FATAL' is not a setting",
        "a drop nth=0 | '0' is not a whole number from 1 on",
        "a drop nth=99999999999999999999 | '99999999999999999999' is not a whole number",
        "a drop nth | 'nth' needs a whole number",
        "a drop nth=1 every=2 | 'every' is one too many",
        "a drop qp=2 qp=3 | 'qp' says again",
        "a drop qp=0x1000000 | '0x1000000' is not a QP number",
        "a drop prob=5 | '5' is not a probability",
        "a drop prob=101 % | '101 %' is not a probability",
        "a drop seed=1 | 'seed' is only for use with prob=",
        "a drop after=1parsec | '1parsec' is not a count, a size or a time",
        "a drop after=1.5 | '1.5' is not a count",
        "a drop after=1.000 | '1.000' is not a count",
        "a drop prob=0.00015% | '0.00015%' is not a probability",
        "a drop process=python3,4 | 'python3,4' is not a program's name",
        "a link-down 1M | '1M' is not a setting",
        "a drop opcode=BIND_MW | 'opcode' must be one that sends packets",
        "a delay | 'delay' needs a time",
        "a delay 10 | '10' is not a time",
        "a delay 25h | '25h' is not a time from 1ns to 24h",
        "a link-up nth=2 | 'nth' is not for link-up",
        "a link-up after=1M | 'after' must be a time",
        "a \x1b[2J | '?[2J' is not an action",
    ] {
        let (typed, reason) = line.split_once(" | ").unwrap();
        let error = Rule::parse(typed).expect_err(typed).to_string();
        assert!(error.starts_with(reason), "{typed}: {error}");
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_the_spellings_to_choose_from() {
    for line in [
        "a link-down after=5m | '5m' could be a size or a time; say 5M or 5min",
        "a drop after=1.5 m | '1.5 m' could be a size or a time; say 1.5M or 1.5min",
        "a delay 5m | '5m' could be milliseconds or minutes; say 5ms or 5min",
        "a link-down for=5M | '5M' could be milliseconds or minutes; say 5ms or 5min",
        "a link-down after=1,5s | '1,5s' has a comma in its number; say 1.5s or 15s",
        "a delay after=1,5 ms | '1,5 ms' has a comma in its number; say 1.5ms or 15ms",
        "a drop prob=2,5% | '2,5%' has a comma in its number; say 2.5% or 25%",
        "a drop after=1,048,576B | '1,048,576B' has a comma in its number; say 1048576B",
        "a create_qp nth=3,5 | '3,5' could be one number or several; say nth=35, or give a rule for each: nth=3 and nth=5",
        "a reg_mr after=1,100 | '1,100' could be one number or several; say after=1100, or give a rule for each: after=1 and after=100",
        "a modify_qp qp=17,19 | '17,19' could be one number or several; say qp=1719, or give a rule for each: qp=17 and qp=19",
        "a reg_mr 2 | '2' needs a key; say nth=2 or errno=ENOENT",
        "a reg_mr 3 | '3' needs a key; say nth=3",
        "a create_qp nth=3, 5 | '5' needs a key; say nth=5 or errno=EIO",
        "a link-down 5s | '5s' needs a key; say after=5s or for=5s",
        "a link down after=1min 30 s | '30 s' needs a key; say after=30s or for=30s",
        "a drop prob=1 | '1' could be a percentage or a fraction; say 1% or 100%",
        "a drop prob=0.01 | '0.01' could be a percentage or a fraction; say 0.01% or 1%",
    ] {
        let (typed, reason) = line.split_once(" | ").unwrap();
        assert_eq!(Rule::parse(typed).expect_err(typed).to_string(), reason);
    }
}

#[test]
fn a_long_number_makes_no_long_message() {
    let zeros = "0".repeat(2000);
    let list = "1,".repeat(2000);
    for text in [
        format!("a drop after={zeros}5m"),
        format!("a drop after=1,5{}", "s".repeat(2000)),
        format!("a drop nth={list}1"),
        format!("a reg_mr {zeros}2"),
    ] {
        let reason = Rule::parse(&text).unwrap_err().to_string();
        assert!(reason.len() < 200, "{reason}");
    }
}

#[test]
fn statuses_have_the_numbers_of_the_verbs() {
    let numbers: Vec<_> = Status::ALL.iter().map(|&status| status as u32).collect();
    assert_eq!(numbers, Vec::from_iter(1..=21));
    for number in numbers {
        assert_eq!(roce::Status::from_number(number).unwrap() as u32, number);
    }
    assert_eq!(Status::RemAccess as u32, roce::Status::RemoteAccess as u32);
    assert_eq!(Status::Fatal as u32, roce::Status::Fatal as u32);
}

/// Mostly the words of the language, in mostly the right places.
fn random_text(random: &mut Random) -> String {
    fn any(random: &mut Random, all: &[impl ToString]) -> String {
        all[random.below(all.len() as u64) as usize].to_string()
    }
    let actions = ["send", "recv", "event", "link-down", "link-up", "drop"];
    let mut text = match random.below(4) {
        0 => format!("a {}", any(random, Verb::ALL)),
        1 => format!("b {}", random.pick(&["delay", "repeat", "corrupt"])),
        _ => format!("rxe0 {}", random.pick(&actions)),
    };
    for _ in 0..random.below(5) {
        let number = random.word() >> random.below(64);
        let small = random.below(120);
        let units = [
            "", "B", " k", "MiB", "t", "ns", "us", " ms", "m", "min", "h", "%",
        ];
        let unit = random.pick(&units);
        text += random.pick(&[" ", "  ", ",", "\t"]);
        text += &match random.below(13) {
            0 => any(random, Status::ALL),
            1 => any(random, Event::ALL),
            2 => any(random, Errno::ALL),
            3 => format!("opcode={}", any(random, Opcode::ALL)),
            4 => format!("dir={}", any(random, Direction::ALL)),
            5 => format!("process={}", random.pick(&["x", "kernel", "9", "s", "a/b"])),
            6 => format!("prob={}.{}%", small, random.below(10_000)),
            7 => format!("after={number}{unit}"),
            8 => format!("for={small}.{}{unit}", random.below(100)),
            9 => format!("{small}{unit}"),
            _ => {
                let keys = ["nth", "every", "times", "seed", "qp", "pid", "process"];
                format!("{}={number}", random.pick(&keys))
            }
        };
    }
    while random.chance(0.2) {
        let mut chars: Vec<char> = text.chars().collect();
        let at = random.below(chars.len() as u64) as usize;
        chars[at] = random.pick(&[
            'é', '\0', '.', ',', '=', ' ', '-', '/', '0', '\u{2003}', '💥',
        ]);
        text = chars.into_iter().collect();
    }
    text
}

#[test]
fn any_text_is_refused_briefly_or_survives_printing() {
    let (random, mut accepted) = (&mut Random(1), 0);
    for round in 0..100_000 {
        let text = match round % 10 {
            0 => String::from_utf8_lossy(&random.bytes(round % 300)).into_owned(),
            _ => random_text(random),
        };
        match Rule::parse(&text) {
            Ok(rule) => {
                assert_eq!(parse(&rule.to_string()), rule, "{text}");
                accepted += 1;
            }
            Err(error) => {
                let reason = error.to_string();
                assert!(reason.len() < 800 && !reason.contains('\n'), "{reason}");
            }
        }
    }
    assert!(accepted > 10_000, "only {accepted} were rules");
}

const USER: Subject<'static> = Subject {
    process: Some(Caller {
        pid: 40,
        name: b"client",
    }),
    qp: Some(17),
    has_srq: false,
};

fn packet(change: impl FnOnce(&mut Packet)) -> Occasion {
    let mut packet = Packet {
        direction: Direction::In,
        opcodes: [Opcode::Write; 2],
        len: 1024,
        is_new: true,
        starts_request: true,
        is_loopback: false,
    };
    change(&mut packet);
    Occasion::Packet(packet)
}

fn active(text: &str) -> ActiveRule {
    ActiveRule::new(parse(text), 0)
}

/// Those of `count` like occasions that fire the rule, from 1. They are a millisecond apart.
fn firings(text: &str, occasion: Occasion, count: u64) -> Vec<u64> {
    let mut rule = active(text);
    let fired = (1..=count).filter(|n| rule.offer(&USER, &occasion, n * MS));
    fired.collect()
}

#[test]
fn triggers_pick_their_matches() {
    let fired = |text| firings(text, packet(|_| {}), 8);
    assert_eq!(fired("a drop"), [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(fired("a drop nth=5"), [5]);
    assert_eq!(fired("a drop every=3"), [3, 6]);
    assert_eq!(fired("a drop after=6"), [7, 8]);
    assert_eq!(fired("a drop after=4K times=2"), [5, 6]);
    assert_eq!(fired("a drop after=4097B nth=2"), [7]);
    assert_eq!(fired("a drop after=3ms every=2"), [4, 6, 8]);
    assert_eq!(fired("a link-down after=2K"), [3]);
    assert_eq!(fired("a link-down every=4"), [4, 8]);
    assert_eq!(fired("a event CQ_ERR"), [1]);
    assert_eq!(fired("a reg_mr"), []);
}

#[test]
fn a_probability_follows_its_seed() {
    let fired = |text| firings(text, packet(|_| {}), 100_000);
    let some = fired("a drop prob=1% seed=7");
    assert!((900..1100).contains(&some.len()), "{}", some.len());
    assert_eq!(some, fired("a drop prob=1% seed=7"));
    assert_ne!(some, fired("a drop prob=1% seed=8"));
    assert_eq!(fired("a drop prob=100%").len(), 100_000);
}

#[test]
fn retransmissions_and_acks_do_not_move_a_fault() {
    let noise = [
        packet(|p| p.is_new = false),
        packet(|p| (p.opcodes, p.len) = ([Opcode::Ack; 2], 0)),
        Occasion::Ready,
        Occasion::Clock { is_open: true },
    ];
    let random = &mut Random(2);
    for text in [
        "a drop nth=5",
        "a corrupt prob=20%",
        "a repeat after=9 times=2",
        "a link-down after=10K",
        "a event QP_FATAL every=7",
    ] {
        let mut rule = active(text);
        let fired = (1..=100).filter(|_| {
            while random.chance(0.6) {
                assert!(!rule.offer(&USER, &random.pick(&noise), 0), "{text}");
            }
            rule.offer(&USER, &packet(|_| {}), 0)
        });
        assert_eq!(Vec::from_iter(fired), firings(text, packet(|_| {}), 100));
    }
}

#[test]
fn a_rule_for_all_packets_takes_retransmissions_from_its_first_firing() {
    let (mut rule, again) = (active("a drop after=1"), packet(|p| p.is_new = false));
    let fired = [packet(|_| {}), again, packet(|_| {}), again].map(|it| rule.offer(&USER, &it, 0));
    assert_eq!(fired, [false, false, true, true]);
    assert_eq!((rule.matched, rule.fired), (2, 2));
}

#[test]
fn selectors_narrow_a_rule() {
    let fires = |text, subject: Subject<'_>, occasion| active(text).offer(&subject, &occasion, 0);
    let (write, send) = (
        packet(|_| {}),
        Occasion::Send {
            opcode: Opcode::Send,
            len: 8,
        },
    );
    let kernel = Subject {
        process: None,
        ..USER
    };
    let gsi = Subject {
        qp: Some(1),
        ..kernel
    };
    let ack = packet(|p| p.opcodes = [Opcode::Ack; 2]);
    let looped = packet(|p| p.is_loopback = true);
    for (yes, no, subject, occasion) in [
        ("a drop pid=40", "a drop pid=41", USER, write),
        ("a drop process=Client", "a drop process=cli", USER, write),
        ("a drop qp=17", "a drop qp=18", USER, write),
        ("a drop dir=in", "a drop dir=out", USER, write),
        ("a drop opcode=write", "a drop opcode=read", USER, write),
        ("a drop", "a drop process=kernel", USER, write),
        ("a drop process=kernel", "a drop pid=40", kernel, write),
        ("a drop qp=1", "a drop process=kernel", gsi, write),
        ("a drop opcode=ack nth=1", "a drop nth=1", USER, ack),
        ("a drop dir=in", "a drop", USER, looped),
        ("a event CQ_ERR", "a event SRQ_ERR", USER, send),
        ("a send GENERAL_ERR", "a recv GENERAL_ERR", USER, send),
    ] {
        assert!(fires(yes, subject, occasion), "{yes}");
        assert!(!fires(no, subject, occasion), "{no}");
    }
}

#[test]
fn an_event_waits_for_somebody_to_hear_it() {
    let clock = |text, is_open, now| {
        active(text).offer(&Subject::default(), &Occasion::Clock { is_open }, now)
    };
    assert!(clock("a link-down", false, 0) && !clock("a link-down after=1M", true, 0));
    assert!(clock("a event LID_CHANGE", true, 0) && !clock("a event LID_CHANGE", false, 0));
    assert!(clock("a link-up after=2ms", false, 2 * MS) && !clock("a link-up after=2ms", true, MS));
    assert!(!clock("a event CQ_ERR", true, 0));
    assert_eq!(firings("a event CQ_ERR", Occasion::Ready, 5), [1]);
    assert_eq!(firings("a event CQ_ERR after=3ms", Occasion::Ready, 5), [3]);
    assert_eq!(firings("a event CQ_ERR nth=1", Occasion::Ready, 5), []);
}

#[test]
fn an_event_counts_requests_and_their_bytes_once() {
    let mut rule = active("a event QP_FATAL after=2K");
    let rest = |direction, opcode| {
        packet(|p| (p.direction, p.opcodes, p.starts_request) = (direction, [opcode; 2], false))
    };
    for occasion in [
        Occasion::Send {
            opcode: Opcode::Read,
            len: 512,
        },
        rest(Direction::In, Opcode::Read),
        rest(Direction::Out, Opcode::Write),
        packet(|p| p.len = 511),
        rest(Direction::Out, Opcode::Read),
        packet(|p| p.len = 1),
    ] {
        assert!(!rule.offer(&USER, &occasion, 0));
    }
    assert!(rule.offer(&USER, &packet(|_| {}), 0));
    assert_eq!(rule.matched, 4);
}

#[test]
fn the_oldest_rule_wins_but_all_events_are_raised() {
    let mut effect = Effect::default();
    for text in ["a repeat", "a drop", "a event QP_FATAL", "a event PATH_MIG"] {
        effect.add(parse(text).action);
    }
    assert_eq!(effect.fate, Some(Fate::Repeat));
    let events = Vec::from_iter(effect.events.iter());
    assert_eq!(events, [Event::PathMig, Event::QpFatal]);
}

#[test]
fn each_psn_is_new_once_whatever_is_lost_or_repeated() {
    let (random, mut seen) = (&mut Random(3), SeenPsns::default());
    let (first, mut model) = (Psn::new(0xff_f000), std::collections::HashSet::from([0]));
    assert!(seen.insert(first, 1));
    for oldest in 0..20_000 {
        for _ in 0..3 {
            let place = oldest + random.below(roce::MAX_WINDOW.into()) as u32;
            assert_eq!(seen.insert(first.plus(place), 1), model.insert(place));
        }
    }
}

#[test]
fn asking_again_for_part_of_a_read_is_not_new() {
    let mut seen = SeenPsns::default();
    let new = [(10, 600), (300, 5), (611, 1), (610, 1), (610, 1)];
    let new = new.map(|(psn, count)| seen.insert(Psn::new(psn), count));
    assert_eq!(new, [true, false, true, true, false]);
}
