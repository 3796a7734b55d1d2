// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::hosts::Host;
use rxe_common::event::Transport;
use rxe_common::profile::{Feature, QpSize, NUMBERS};

const DEVINFO: &str = "\
hca_id:\tmlx5_0
\ttransport:\t\t\tInfiniBand (0)
\tfw_ver:\t\t\t\t22.39.1002
\tvendor_id:\t\t\t0x02c9
\tvendor_part_id:\t\t\t4125
\tmax_qp:\t\t\t\t131072
\tmax_qp_wr:\t\t\t32768
\tdevice_cap_flags:\t\t0x25321c36
\t\t\t\t\tMEM_WINDOW
\tmax_sge:\t\t\t30
\tmax_cq:\t\t\t\t16777216
\tmax_cqe:\t\t\t4194303
\tmax_qp_rd_atom:\t\t\t16
\tatomic_cap:\t\t\tATOMIC_HCA (1)
\tmax_ah:\t\t\t\t0
\tgeneral_odp_caps:
\t\t\t\t\tODP_SUPPORT
\t\tport:\t1
\t\t\tmax_msg_sz:\t\t0x40000000
\t\t\tgid_tbl_len:\t\t255
\t\t\tGID[  0]:\t\tfe80:0000:0000:0000:0200:00ff:fe00:0001, RoCE v1
\t\t\tGID[  1]:\t\tfe80::200:ff:fe00:1, RoCE v2
";

fn parse(text: &str) -> Result<Profile> {
    from_settings(&text.parse()?)
}

fn lines(options: &[&str]) -> Result<Vec<String>, String> {
    let options = Vec::from_iter(options.iter().map(|option| option.to_string()));
    let lines = for_driver(&options, &Nic::all(&Host::first(2), 2))
        .map_err(|error| format!("{error:#}"))?;
    let start = |line: String| Vec::from_iter(line.split(' ').take(2)).join(" ");
    Ok(lines.into_iter().map(start).collect())
}

#[test]
fn each_value_has_its_source_and_survives_the_drivers_line() {
    for adapter in ADAPTERS {
        for line in adapter.text.lines().filter(|line| line.contains(" = ")) {
            assert!(line.contains(" # ") || line.starts_with("name"), "{line}");
        }
        let profile = load(adapter.name).unwrap();
        assert_eq!(profile.name.as_str(), adapter.name);
        assert!(Profile::parse(&profile.to_string()).ok() == Some(profile));
    }
}

#[test]
fn what_lowest_takes_every_adapter_takes() {
    let lowest = load("lowest").unwrap();
    let largest = QpSize {
        max_send_wr: lowest.max_send_wr,
        max_recv_wr: lowest.max_recv_wr,
        max_send_sge: lowest.max_sge,
        max_recv_sge: lowest.max_recv_sge,
        max_inline_data: lowest.max_inline_data,
    };
    for adapter in ADAPTERS {
        let profile = load(adapter.name).unwrap();
        for number in NUMBERS
            .iter()
            .filter(|number| number.name.starts_with("max_"))
        {
            assert!(
                (number.get)(&lowest) <= (number.get)(&profile),
                "{} {}",
                adapter.name,
                number.name
            );
        }
        for feature in [
            Feature::Uc,
            Feature::Ud,
            Feature::Atomics,
            Feature::Odp,
            Feature::EmptyRegions,
        ] {
            assert!(profile.require(feature).is_ok() || lowest.require(feature).is_err());
        }
        assert_eq!(profile.check_budget(Transport::Rc, &largest), Ok(()));
    }
}

#[test]
fn a_key_that_is_left_out_follows_its_leader() {
    let profile =
        parse("name = 'my card'\nMAX_SGE = 4\nmax_sge_rd = 2\nmax_msg_sz = '1 MiB'").unwrap();
    assert_eq!(profile.name.as_str(), "my-card");
    assert_eq!([profile.max_recv_sge, profile.max_sge_rd], [4, 2]);
    assert_eq!(profile.max_msg_sz, 1 << 20);
    assert_eq!(profile.max_cqe, Profile::OWN.max_cqe);
    assert!(parse("name = 'Tétü'")
        .unwrap_err()
        .to_string()
        .contains("ASCII"));
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    for (setting, cause) in [
        (
            "max_sge = 33",
            "max_sge is '33', but must be a number from 1 to 32",
        ),
        ("max_sge = -1", "from 1 to 32"),
        ("max_sge = 1.5", "must be a whole number"),
        (
            "max_sges = 3",
            "'max_sges' is not a key; there are: name vendor_id",
        ),
        ("odp = 1", "odp is '1', but must be true or false"),
        ("'odp=false uc' = false", "is not a key"),
    ] {
        let error = parse(&format!("name = 'x'\n{setting}"))
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_choice_for_some_devices_goes_before_one_for_all() {
    assert_eq!(
        lines(&["B = E810"]).unwrap(),
        ["rxe_b name=e810", "rxe_b1 name=e810"]
    );
    assert_eq!(
        lines(&["rxe_a=erdma, b1=e810", "connectx"]).unwrap(),
        [
            "rxe_a name=erdma",
            "rxe_a1 name=connectx",
            "rxe_b name=connectx",
            "rxe_b1 name=e810"
        ]
    );
    assert!(lines(&["mlx4"])
        .unwrap_err()
        .ends_with("there are: connectx, e810, broadcom, erdma, lowest"));
    assert!(lines(&["c=e810"])
        .unwrap_err()
        .contains("there are: a a1 b b1"));
    assert!(lines(&["e810", "erdma"])
        .unwrap_err()
        .contains("two adapters"));
}

#[test]
fn devinfo_gives_a_profile() {
    let text = devinfo::to_profile(DEVINFO, None).unwrap();
    assert!(
        text.contains("ibv_devinfo has 16777216, which is more"),
        "{text}"
    );
    let profile = parse(&text).unwrap();
    assert_eq!(profile.name.as_str(), "mlx5_0");
    assert_eq!(
        [profile.max_qp, profile.max_qp_wr, profile.max_qp_rd_atom],
        [131072, 32768, 16]
    );
    assert_eq!(
        [
            profile.max_msg_sz,
            profile.max_inline_data,
            profile.gid_tbl_len
        ],
        [1 << 30, 828, 255]
    );
    assert_eq!([profile.vendor_id, profile.vendor_part_id], [0x02c9, 0]);
    assert_eq!(profile.max_ah, Profile::OWN.max_ah);
    assert!(
        profile.roce_v1
            && profile.odp
            && profile.atomics
            && !profile.srq_resize
            && !profile.free_retries
    );
}

#[test]
fn devinfo_is_read_as_people_paste_it() {
    let clean = devinfo::to_profile(DEVINFO, None).unwrap();
    for pasted in [
        format!("\u{feff}{}", DEVINFO.replace('\n', "\r\n")),
        format!("Here is mine:\n```\n[root@node1 ~]# ibv_devinfo -v\n{DEVINFO}```\nThanks!"),
        DEVINFO.replace('\n', "\n> "),
        DEVINFO.replace('\n', "\n2026-01-02T03:04:05.678Z "),
        DEVINFO.replace('\t', "\u{a0}"),
        DEVINFO.replace('\t', ""),
        DEVINFO.replace('\n', " "),
        DEVINFO.replace('_', "\\_"),
        format!("{DEVINFO}\n{}", DEVINFO.replace("mlx5_0", "mlx5_1")),
    ] {
        assert_eq!(
            devinfo::to_profile(&pasted, None).unwrap(),
            clean,
            "{pasted}"
        );
    }
}

#[test]
fn devinfo_that_will_not_do_is_refused_with_the_cause() {
    let cause = |text: &str, device| devinfo::to_profile(text, device).unwrap_err().to_string();
    assert!(cause("No IB devices found", None).contains("it has no device"));
    assert!(cause(&DEVINFO[..DEVINFO.find("\tmax_qp:").unwrap()], None).contains("with the -v"));
    let two = format!(
        "{DEVINFO}{}",
        DEVINFO.replace("mlx5_0", "mlx5_1").replace("131072", "512")
    );
    assert!(cause(&two, None).ends_with("--device; there are: mlx5_0 mlx5_1"));
    assert!(cause(&two, Some("mlx5_2")).ends_with("there are: mlx5_0 mlx5_1"));
    assert_eq!(
        parse(&devinfo::to_profile(&two, Some("MLX5_1")).unwrap())
            .unwrap()
            .max_qp,
        512
    );
}
