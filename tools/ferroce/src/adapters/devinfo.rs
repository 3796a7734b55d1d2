// SPDX-License-Identifier: GPL-2.0

//! Makes a profile of what `ibv_devinfo -v` has printed.
//!
//! People paste that from terminals, logs and web pages, which change its spacing and put things
//! around its lines. So it is read as a row of words, in which a value follows its `key:`.

use super::{plain_name, Adapter, ADAPTERS};
use anyhow::{bail, ensure, Context, Result};
use rxe_common::profile::{Number, NUMBERS};
use toml::{Table, Value};

/// Without these, the text is not that of `-v`, or has been cut short.
const NEEDED: [&str; 4] = ["max_qp_wr", "max_sge", "max_cqe", "max_qp_rd_atom"];
/// What `ibv_devinfo` never shows, and an adapter of the same maker is likely to share.
const HIDDEN: [&str; 14] = [
    "max_send_wr",
    "max_recv_wr",
    "max_inline_data",
    "max_ud_inline_data",
    "send_queue_bytes",
    "wqe_header",
    "wqe_inline_header",
    "wqe_power_of_two",
    "uc",
    "ud",
    "empty_regions",
    "clamps_max_rd_atomic",
    "clamps_max_dest_rd_atomic",
    "roce_v1",
];
/// What all adapters share.
const COMMON: [&str; 3] = ["memory_placement", "min_timeout", "free_retries"];
const SHOWN: &str = "ibv_devinfo";

/// The words about one device.
struct Device<'a> {
    name: &'a str,
    words: &'a [&'a str],
}

/// A line of a profile's file.
#[derive(PartialEq)]
struct Setting {
    key: &'static str,
    value: String,
    source: String,
}

/// The text of a profile's file, for the device called `wanted`, or else for the only kind there is.
pub fn to_profile(text: &str, wanted: Option<&str>) -> Result<String> {
    // Markdown puts a backslash before each underscore, and a key may touch its value.
    let text = text.replace('\\', "").replace(':', ": ");
    let is_between_words = |c: char| !c.is_ascii_alphanumeric() && !"_:.-".contains(c);
    let words = Vec::from_iter(text.split(is_between_words).filter(|word| !word.is_empty()));
    let mut devices = Vec::new();
    for (place, words) in words.split(|word| *word == "hca_id:").enumerate() {
        // What comes before the first name is a device only if the paste has lost that name.
        let name = words.first().filter(|_| place > 0).unwrap_or(&"adapter");
        devices.push(Device { name, words });
    }
    devices
        .retain(|device| device.value("max_qp_wr").is_some() || device.value("fw_ver").is_some());
    ensure!(
        !devices.is_empty(),
        "this is not the output of `ibv_devinfo -v`: it has no device"
    );

    let names = Vec::from_iter(devices.iter().map(|device| device.name)).join(" ");
    if let Some(wanted) = wanted {
        devices.retain(|device| device.name.eq_ignore_ascii_case(wanted.trim()));
    }
    let first = devices
        .first()
        .with_context(|| format!("it has no device of that name; there are: {names}"))?;
    let settings = first.settings()?;
    for other in &devices[1..] {
        if other.settings().ok().as_ref() != Some(&settings) {
            bail!("its devices differ, so choose one with --device; there are: {names}");
        }
    }

    let mut file = format!(
        "# Made by `ferroce profile` from the output of `ibv_devinfo -v`.\n\nname = \"{}\"\n",
        plain_name(first.name)
    );
    for setting in settings {
        let assignment = format!("{} = {}", setting.key, setting.value);
        file += &format!("{assignment:<32} # {}\n", setting.source);
    }
    Ok(file)
}

impl Device<'_> {
    /// A key of a port has its value for the first port.
    fn value(&self, key: &str) -> Option<&str> {
        let pair = self
            .words
            .windows(2)
            .find(|pair| pair[0].strip_suffix(':') == Some(key))?;
        Some(pair[1])
    }

    fn number(&self, key: &str) -> Option<u64> {
        let text = self.value(key)?;
        match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        }
    }

    fn has(&self, word: &str) -> bool {
        self.words.contains(&word)
    }

    fn settings(&self) -> Result<Vec<Setting>> {
        for key in NEEDED {
            ensure!(
                self.number(key).is_some(),
                "{} has no {key}: give the whole output of `ibv_devinfo -v`, with the -v",
                self.name
            );
        }
        let mut settings = Vec::from_iter(NUMBERS.iter().filter_map(|number| self.limit(number)));
        settings.extend(self.features());
        self.add_hidden(&mut settings);
        Ok(settings)
    }

    fn limit(&self, number: &Number) -> Option<Setting> {
        // A limit of 0 that Ferroce cannot have is one that the adapter does not report.
        let shown = self
            .number(number.name)
            .filter(|&shown| shown >= u64::from(*number.range.start()))?;
        let most = u64::from(*number.range.end());
        let source = if shown > most {
            format!("{SHOWN} has {shown}, which is more than Ferroce can do")
        } else {
            SHOWN.into()
        };
        let value = match number.name {
            "vendor_id" => format!("{:#06x}", shown.min(most)),
            _ => shown.min(most).to_string(),
        };
        Some(Setting {
            key: number.name,
            value,
            source,
        })
    }

    fn features(&self) -> Vec<Setting> {
        let mut flags = vec![
            ("odp", self.has("ODP_SUPPORT")),
            ("srq_resize", self.has("SRQ_RESIZE")),
        ];
        if let Some(atomics) = self.value("atomic_cap") {
            flags.push(("atomics", atomics != "ATOMIC_NONE"));
            flags.push(("global_atomics", atomics == "ATOMIC_GLOB"));
        }
        // Older versions do not show the type of a GID.
        if self.words.windows(2).any(|pair| pair == ["RoCE", "v2"]) {
            flags.push((
                "roce_v1",
                self.words.windows(2).any(|pair| pair == ["RoCE", "v1"]),
            ));
        }
        let shown = |(key, flag): (&'static str, bool)| Setting {
            key,
            value: flag.to_string(),
            source: SHOWN.into(),
        };
        flags.into_iter().map(shown).collect()
    }

    fn add_hidden(&self, settings: &mut Vec<Setting>) {
        let lowest = Adapter::named("lowest").expect("it is built in").settings();
        copy(&lowest, &COMMON, "as on every adapter", settings);
        let vendor = self.number("vendor_id").map(|id| Value::Integer(id as i64));
        let is_sibling = |adapter: &&Adapter| {
            vendor.is_some() && adapter.settings().get("vendor_id") == vendor.as_ref()
        };
        match ADAPTERS.iter().find(is_sibling) {
            Some(sibling) => {
                let source = format!("not shown; as on {}", sibling.name);
                copy(&sibling.settings(), &HIDDEN, &source, settings);
                // Programs use some makers' own interfaces for a model that they know.
                if !sibling.settings().contains_key("vendor_part_id") {
                    settings.retain(|setting| setting.key != "vendor_part_id");
                }
            }
            None => copy(
                &lowest,
                &["max_inline_data"],
                "not shown; as on lowest",
                settings,
            ),
        }
    }
}

/// Adds those of `keys` that `from` has and `settings` lack.
fn copy(from: &Table, keys: &[&'static str], source: &str, settings: &mut Vec<Setting>) {
    for &key in keys {
        let value = match from.get(key) {
            Some(Value::String(size)) => format!("\"{size}\""),
            Some(Value::Integer(number)) => number.to_string(),
            Some(Value::Boolean(flag)) => flag.to_string(),
            _ => continue,
        };
        if settings.iter().all(|setting| setting.key != key) {
            settings.push(Setting {
                key,
                value,
                source: source.into(),
            });
        }
    }
}
