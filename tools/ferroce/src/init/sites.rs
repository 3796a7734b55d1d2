// SPDX-License-Identifier: GPL-2.0

//! The stacks that the guest's programs have called verbs from, by their [`Site`]s.

use super::address_space::Location;
use super::symbols;
use crate::event::{Role, Stack};
use ferroce_protocol::Object;
use rxe_common::event::{Event, Kind, Mistake};
use rxe_common::marks::Site;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Later stacks get no site. Only a program that recurses in ever new ways has so many.
const MOST_SITES: usize = 50_000;
/// How many destroyed objects are remembered. Each device remembers 256.
const MOST_DESTROYED: usize = 8192;

/// An object that a process has destroyed.
pub struct Destroyed {
    pub pid: u32,
    pub object: Object,
    pub site: Option<Site>,
}

#[derive(Default)]
struct Table {
    /// Site 1 comes first.
    stacks: Vec<Arc<[Location]>>,
    sites: HashMap<Arc<[Location]>, Site>,
    /// Oldest first.
    destroyed: VecDeque<Destroyed>,
}

/// Clones share one table.
#[derive(Clone, Default)]
pub struct Sites(Arc<Mutex<Table>>);

impl Sites {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The site of a stack. It is the same in every process that runs that code.
    pub fn site_of(&self, stack: Vec<Location>) -> Option<Site> {
        let mut table = self.table();
        if let Some(site) = table.sites.get(&*stack) {
            return Some(*site);
        }
        if table.stacks.len() == MOST_SITES {
            return None;
        }
        let stack = Arc::<[Location]>::from(stack);
        table.stacks.push(stack.clone());
        let site = Site::from_mark(table.stacks.len() as u32)?;
        table.sites.insert(stack, site);
        Some(site)
    }

    pub fn note(&self, destroyed: Destroyed) {
        let mut table = self.table();
        if table.destroyed.len() == MOST_DESTROYED {
            table.destroyed.pop_front();
        }
        table.destroyed.push_back(destroyed);
    }

    /// This reads debug information, so it may take a while.
    pub fn stack(&self, role: Role, site: Option<Site>) -> Option<Stack> {
        let index = site?.0.get() as usize - 1;
        let locations = self.table().stacks.get(index)?.clone();
        symbols::stack(role, &locations)
    }

    /// The stacks of the calls that an event of the driver's concerns.
    pub fn stacks_of(&self, event: &Event<'_>) -> Vec<Stack> {
        let mut stacks = Vec::new();
        let posted_at = match event.kind {
            Kind::MoreMistakes { site, .. } => site,
            _ => event.request.and_then(|request| request.site),
        };
        stacks.extend(self.stack(Role::Posted, posted_at));
        let other = match event.kind {
            Kind::Mistake { mistake, .. } => self.other_call(event, mistake),
            Kind::VerbRefused { .. } => self.stack(Role::Called, event.modified_at),
            _ => None,
        };
        stacks.extend(other);
        if stacks.is_empty() {
            // That at least tells which of the program's QPs it is.
            stacks.extend(self.stack(Role::Modified, event.modified_at));
        }
        stacks
    }

    /// The call that has made a mistake of a post, if there is one.
    fn other_call(&self, event: &Event<'_>, mistake: Mistake) -> Option<Stack> {
        match mistake {
            Mistake::MissingFence { read } => self.stack(Role::ReadPosted, read?.site),
            Mistake::RegionDeregistered { lkey } => self.stack(
                Role::Deregistered,
                self.destroyed_at(event, Object::Region { lkey }),
            ),
            Mistake::AhDestroyed { number } => self.stack(
                Role::Destroyed,
                self.destroyed_at(event, Object::AddressHandle { number }),
            ),
            Mistake::TooManyReads { .. }
            | Mistake::NoInitiatorDepth
            | Mistake::MtuMismatch { .. } => self.stack(Role::Modified, event.modified_at),
            _ => None,
        }
    }

    fn destroyed_at(&self, event: &Event<'_>, object: Object) -> Option<Site> {
        let pid = event.process?.pid as u32;
        let is_it = |destroyed: &&Destroyed| destroyed.pid == pid && destroyed.object == object;
        self.table().destroyed.iter().rfind(is_it)?.site
    }
}
