// SPDX-License-Identifier: GPL-2.0

//! Making a QP. Packets can reach it only once it is whole.

use super::{report, Qp, Rxe};
use crate::abi::send::Limits;
use crate::abi::sge::SGE_LEN;
use crate::context::MapInfo;
use crate::engine::{Engine, PendingEvents};
use crate::finder::{Call, NewQp};
use crate::link::QpLink;
use crate::memory::QpMemory;
use crate::queues::{CqProducer, Depth, QpQueues, ReceiveQueue, Ring, SendQueue};
use crate::scheduler::QpTask;
use kernel::prelude::*;
use kernel::sync::atomic::Atomic;
use kernel::sync::Arc;
use rdma::net::NamespaceId;
use rdma::verbs::qp::{Created, Init, Kind};
use rdma::verbs::UserData;
use roce::invariant::Exact;
use roce::{QpType, Qpn};
use rxe_common::event::Transport;
use rxe_common::profile::{Excess, Profile, QpSize};
use rxe_common::strict::{Check, Setting};

fn transport(kind: Kind) -> Transport {
    match kind {
        Kind::Rc => Transport::Rc,
        Kind::Uc => Transport::Uc,
        Kind::Ud => Transport::Ud,
        Kind::Gsi => Transport::Gsi,
    }
}

/// The core's QP for management datagrams has a fixed size, whatever the device advertises.
fn profile<'a>(init: &'a Init<'_, Rxe>) -> &'a Profile {
    match init.kind {
        Kind::Gsi => &Profile::OWN,
        _ => &init.pd.rxe.device.profile,
    }
}

fn check_size(init: &Init<'_, Rxe>) -> Result<(), Excess> {
    let asked = &init.capacity;
    let mut size = QpSize {
        max_send_wr: asked.max_send_wr,
        max_recv_wr: asked.max_recv_wr,
        max_send_sge: asked.max_send_sge,
        max_recv_sge: asked.max_recv_sge,
        max_inline_data: asked.max_inline_data,
    };
    if init.srq.is_some() {
        size = size.without_receives();
    }
    profile(init).check_qp(transport(init.kind), &size)?;
    // An adapter lays out the queues of kernel consumers in another way.
    if init.user.is_some() {
        profile(init).check_budget(transport(init.kind), &size)?;
    }
    Ok(())
}

fn send_limits(init: &Init<'_, Rxe>, strict: Setting) -> Limits {
    let asked = &init.capacity;
    let mut limits = Limits {
        max_sge: asked.max_send_sge,
        max_inline: asked.max_inline_data,
        datagram: init.kind.is_datagram(),
        kernel: init.user.is_none(),
    };
    if !strict.has(Check::ExactSizes) {
        // Scatter entries and inline data share one area, so room for either is room for both.
        let entries = limits
            .max_sge
            .max(limits.max_inline.div_ceil(SGE_LEN as u32));
        let most_inline = profile(init).inline_bytes(transport(init.kind));
        limits.max_sge = entries.min(profile(init).max_sge);
        limits.max_inline = entries.times(SGE_LEN as u32).min(most_inline);
    } else if limits.max_inline > 0 {
        // Inline data is given as a list too.
        limits.max_sge = limits.max_sge.max(1);
    }
    limits
}

fn send_queue(init: &Init<'_, Rxe>, strict: Setting) -> Result<SendQueue> {
    let limits = send_limits(init, strict);
    let asked = init.capacity.max_send_wr;
    let is_exact = strict.has(Check::ExactSizes);
    // rdma-core cannot be made to refuse a request until a poll. So one too many must be seen.
    let spare = u32::from(is_exact);
    let depth = Depth {
        entries: asked.plus(spare),
        is_exact,
        has_marks: strict.is_on(),
    };
    let context = init.user.as_ref().map(UserData::context);
    let mut ring = Ring::new(depth, limits.entry_len(), context)?;
    ring.depth = ring.depth.minus(spare);
    let ring = Arc::new(ring, GFP_KERNEL_ACCOUNT)?;
    let mut sends = SendQueue::new(ring, limits, asked, init.signal_all)?;
    sends.keeps_unsignaled = strict.has(Check::SendQueueOverflow);
    sends.may_waive_doorbells = context.is_some() && !strict.is_on();
    sends.adapter_limits = profile(init).request_limits();
    Ok(sends)
}

fn receive_queue(init: &Init<'_, Rxe>, strict: Setting) -> Result<Arc<ReceiveQueue>> {
    if let Some(shared) = init.srq {
        return Ok(shared.queue.clone());
    }
    let asked = &init.capacity;
    let depth = Depth {
        entries: asked.max_recv_wr,
        is_exact: strict.has(Check::ExactSizes),
        has_marks: strict.is_on(),
    };
    let context = init.user.as_ref().map(UserData::context);
    ReceiveQueue::new(init.pd.memory.id, depth, asked.max_recv_sge, context, None)
}

/// Makes the queues, and tells a process where to map them.
fn queues(init: &mut Init<'_, Rxe>, qpn: u32, strict: Setting) -> Result<QpQueues> {
    let receives = receive_queue(init, strict)?;
    let sends = send_queue(init, strict)?;
    if let Some(user) = &init.user {
        if user.request_len() > 0 {
            return Err(EINVAL);
        }
        let own_receives = match init.srq {
            Some(_) => MapInfo::default(),
            None => receives.map_info(),
        };
        user.reply([own_receives, sends.ring.map_info()].as_bytes())?;
    }
    let send_cq = CqProducer::new(init.send_cq.queue.clone(), qpn)?;
    let receive_cq = CqProducer::new(init.receive_cq.queue.clone(), qpn)?;
    QpQueues::new(
        sends,
        send_cq,
        receives,
        receive_cq,
        init.outstanding.take(),
    )
}

fn link(init: &Init<'_, Rxe>, qpn: Qpn) -> QpLink {
    let qp_type = match init.kind {
        Kind::Rc => QpType::Rc,
        Kind::Uc => QpType::Uc,
        Kind::Ud => QpType::Ud,
        Kind::Gsi => QpType::Gsi,
    };
    let namespace = init.user.as_ref().map(|_| NamespaceId::current());
    QpLink::new(qpn, qp_type, namespace, init.pd.rxe.handles.clone())
}

/// Makes the QP for which `qpn` has been reserved.
fn build(mut init: Init<'_, Rxe>, qpn: Qpn) -> Result<Arc<Qp>> {
    let rxe = &init.pd.rxe;
    let strict = rxe.finder.setting();
    let queues = queues(&mut init, qpn.get(), strict)?;
    let link = link(&init, qpn);
    let wrapper = rxe.finder.wrap(NewQp {
        setting: strict,
        name: link.name(),
        sends: &queues.sends,
        send_cq: &init.send_cq.delay,
        receive_cq: &init.receive_cq.delay,
    })?;
    let memory = QpMemory::new(init.pd.memory.clone(), qpn, init.user.is_none());
    let events = PendingEvents::new(init.events)?;
    let context = init.user.as_ref().map(UserData::context).cloned();
    let qp = Qp {
        rxe: rxe.clone(),
        kind: init.kind,
        name: link.name(),
        is_strict: strict.is_on(),
        send_ring: queues.sends.ring.clone(),
        send_slots: Atomic::new(queues.sends.grows_beyond()),
        limits: queues.sends.limits,
        receives: queues.receives.clone(),
        capacity: report::capacity(&queues, &rxe.device.profile),
        send_cq: init.send_cq.queue.clone(),
        receive_cq: init.receive_cq.queue.clone(),
        // The engine is large, so it is made in its place and not on this stack.
        task: QpTask::new(&rxe.scheduler, context, qpn, || {
            Engine::new(queues, memory, link, events, wrapper)
        })?,
    };
    let qp = Arc::new(qp, GFP_KERNEL_ACCOUNT)?;
    let task = qp.task.clone();
    rxe.scheduler
        .tasks
        .publish(qpn.get(), task, GFP_KERNEL_ACCOUNT)?;
    if let Err(error) = rxe.finder.adopt(&qp.task) {
        qp.task.stop();
        return Err(error);
    }
    Ok(qp)
}

fn reserve_number(rxe: &Rxe, kind: Kind) -> Result<u32> {
    let tasks = &rxe.scheduler.tasks;
    if let Kind::Gsi = kind {
        tasks.reserve(Qpn::GSI.get(), GFP_KERNEL)?;
        return Ok(Qpn::GSI.get());
    }
    tasks.reserve_next(rxe.device.numbers.qpns(), GFP_KERNEL)
}

pub(super) fn create(call: Call, init: Init<'_, Rxe>) -> Result<Created<Qp>> {
    let rxe = &init.pd.rxe;
    rxe.enforce(call, check_size(&init))?;
    rxe.count(call, &rxe.device.objects.qps, || {
        let number = reserve_number(rxe, init.kind)?;
        match build(init, Qpn::new(number)) {
            Ok(qp) => {
                let capacity = qp.capacity;
                Ok(Created { qp, capacity })
            }
            Err(error) => {
                rxe.scheduler.tasks.remove(number);
                Err(error)
            }
        }
    })
}
