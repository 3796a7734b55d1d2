// SPDX-License-Identifier: GPL-2.0

//! The debugfs file `rdma_rxe/profiles`, which says what adapters new devices stand in for.
//!
//! The RDMA core reads a device's limits once, when it is added. So a profile is given beforehand,
//! for a name. A write is `DEVICE PROFILE`, or `DEVICE` alone to take its profile away.

use super::text_file::{self, refuse};
use core::fmt::{self, Formatter};
use kernel::prelude::*;
use kernel::sync::{new_mutex, Arc, Mutex};
use kernel::{debugfs, uaccess::UserSliceReader};
use rxe_common::name::Name;
use rxe_common::profile::Profile;

const FILE: &str = "profile";
/// As many as `ferroce run` can have devices.
const MAX_ENTRIES: usize = 512;
/// `IB_DEVICE_NAME_MAX`, less its NUL.
const MAX_DEVICE_NAME: usize = 63;

struct Entry {
    device: Name<MAX_DEVICE_NAME>,
    profile: Profile,
}

#[derive(Clone)]
pub(crate) struct Profiles(Arc<Mutex<KVVec<Entry>>>);

impl Profiles {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(Arc::pin_init(new_mutex!(KVVec::new()), GFP_KERNEL)?))
    }

    pub(super) fn of(&self, device: &[u8]) -> Profile {
        let entries = self.0.lock();
        match entries
            .iter()
            .find(|entry| entry.device.as_str().as_bytes() == device)
        {
            Some(entry) => entry.profile.clone(),
            None => Profile::OWN,
        }
    }

    fn store(&self, line: &str) -> Result {
        let (device, profile) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let Some(device) =
            Name::new(device).filter(|_| !device.is_empty() && !device.contains('='))
        else {
            return Err(refuse(
                FILE,
                EINVAL,
                format_args!("it must begin with a device's name"),
            ));
        };
        if profile.is_empty() {
            self.0.lock().retain(|entry| entry.device != device);
            return Ok(());
        }
        let profile =
            Profile::parse(profile).map_err(|why| refuse(FILE, EINVAL, format_args!("{why}")))?;
        let mut entries = self.0.lock();
        if let Some(entry) = entries.iter_mut().find(|entry| entry.device == device) {
            entry.profile = profile;
            return Ok(());
        }
        if entries.len() >= MAX_ENTRIES {
            return Err(refuse(
                FILE,
                ENOSPC,
                format_args!("at most {MAX_ENTRIES} names can have one"),
            ));
        }
        Ok(entries.push(Entry { device, profile }, GFP_KERNEL)?)
    }
}

impl debugfs::Reader for Profiles {
    fn read_from_slice(&self, reader: &mut UserSliceReader) -> Result {
        text_file::take(FILE, reader, |text| self.store(text.trim()))
    }
}

impl debugfs::Writer for Profiles {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for entry in self.0.lock().iter() {
            writeln!(f, "{} {}", entry.device, entry.profile)?;
        }
        Ok(())
    }
}
