// SPDX-License-Identifier: GPL-2.0

//! The place between a QP's transport and its host, which the bug finder takes.

use super::step::Work;
use super::QpHost;
use crate::link::{Backlog, Batch};
use roce::{Changes, Progress};

/// Does the engine's work with a host of its own around the [`QpHost`].
///
/// The transport is compiled once for each host, so a QP without a wrapper pays nothing for it.
pub(crate) trait Wrapper: Send {
    /// Whether it wants to be called at present.
    fn is_active(&self) -> bool;

    /// In place of [`super::step::run`].
    fn step(&mut self, transport: &mut roce::Qp, host: &mut QpHost<'_>, work: Work<'_>)
        -> Progress;

    /// In place of [`super::step::receive`].
    fn receive<'a>(
        &mut self,
        transport: &mut roce::Qp,
        host: &mut QpHost<'a>,
        backlog: &mut Backlog,
        batch: Batch<'a>,
    ) -> bool;

    /// In place of [`roce::Qp::modify`] and [`super::step::finish`].
    fn modify(&mut self, transport: &mut roce::Qp, host: &mut QpHost<'_>, changes: &Changes);

    /// Looks at the requests that the calling thread has posted. Says whether more are left.
    fn see_posts(&mut self, host: &mut QpHost<'_>) -> bool;

    /// Acts on a QP that may be idle. Says whether a step must follow.
    fn visit(&mut self, transport: &mut roce::Qp, host: &mut QpHost<'_>) -> bool;
}
