// SPDX-License-Identifier: GPL-2.0

//! Making a QP. Packets can reach it only once it is whole.

use super::{report, Qp, Rxe};
use crate::abi::send::Limits;
use crate::abi::sge::SGE_LEN;
use crate::checks::{Check, QpChecks, Setting};
use crate::context::MapInfo;
use crate::engine::{Engine, PendingEvents};
use crate::limits;
use crate::link::QpLink;
use crate::memory::QpMemory;
use crate::queues::{CqProducer, Depth, QpQueues, ReceiveQueue, Ring, SendQueue};
use crate::scheduler::QpTask;
use kernel::prelude::*;
use kernel::sync::atomic::Atomic;
use kernel::sync::Arc;
use rdma::net::NamespaceId;
use rdma::verbs::qp::{Capacity, Init, Kind};
use rdma::verbs::UserData;
use roce::invariant::Exact;
use roce::{QpType, Qpn};

/// Scatter entries and inline data share one area, so room for either is room for both.
fn send_limits(init: &Init<'_, Rxe>, is_exact: bool) -> Result<Limits> {
    let (size, inline) = (&init.capacity, init.capacity.max_inline_data);
    let is_too_wide = size.max_send_sge > limits::SGES || inline > limits::INLINE_BYTES;
    if is_too_wide || size.max_send_wr > limits::QUEUE_DEPTH {
        return Err(EINVAL);
    }
    let max_sge = size.max_send_sge.max(inline.div_ceil(SGE_LEN as u32));
    let (max_sge, max_inline) = match is_exact {
        // Inline data is given as a list too.
        true => (size.max_send_sge.max(max_sge.min(1)), inline),
        false => (max_sge, max_sge.times(SGE_LEN as u32)),
    };
    Ok(Limits {
        max_sge,
        max_inline,
        datagram: init.kind.is_datagram(),
        kernel: init.user.is_none(),
    })
}

/// Makes the queues, and tells a process where to map them.
fn queues(init: &mut Init<'_, Rxe>, qpn: u32, strict: Setting) -> Result<QpQueues> {
    let is_exact = strict.has(Check::ExactSizes);
    let depth = |entries| Depth { entries, is_exact };
    let (limits, size, pd) = (
        send_limits(init, is_exact)?,
        &init.capacity,
        init.pd.memory.id,
    );
    let context = init.user.as_ref().map(UserData::context);
    let receives = match init.srq {
        Some(shared) => shared.queue.clone(),
        None => ReceiveQueue::new(
            pd,
            depth(size.max_recv_wr),
            size.max_recv_sge,
            context,
            None,
        )?,
    };
    // rdma-core cannot be made to refuse a request until a poll. So one too many must be seen.
    let spare = u32::from(is_exact);
    let mut ring = Ring::new(
        depth(size.max_send_wr.plus(spare)),
        limits.entry_len(),
        context,
    )?;
    ring.depth = ring.depth.minus(spare);
    if let Some(user) = &init.user {
        if user.request_len() > 0 {
            return Err(EINVAL);
        }
        let own_receives = (init.srq).map_or_else(|| receives.map_info(), |_| MapInfo::default());
        user.reply([own_receives, ring.map_info()].as_bytes())?;
    }
    let ring = Arc::new(ring, GFP_KERNEL_ACCOUNT)?;
    let mut sends = SendQueue::new(ring, limits, size.max_send_wr, init.signal_all)?;
    sends.keeps_unsignaled = strict.has(Check::SendQueueOverflow);
    let send_cq = CqProducer::new(init.send_cq.queue.clone(), qpn)?;
    let receive_cq = CqProducer::new(init.receive_cq.queue.clone(), qpn)?;
    QpQueues::new(
        (sends, send_cq),
        (receives, receive_cq),
        init.outstanding.take(),
    )
}

fn build(mut init: Init<'_, Rxe>, number: u32) -> Result<(Arc<Qp>, u32, Capacity)> {
    let (rxe, qpn) = (&init.pd.rxe, Qpn::new(number));
    let strict = rxe.strict.setting();
    let queues = queues(&mut init, number, strict)?;
    let checks = (strict.is_on()).then(|| QpChecks::new(&rxe.strict, strict, &queues));
    let (capacity, sends) = (report::capacity(&queues), &queues.sends);
    let (limits, receives) = (sends.limits, queues.receives.clone());
    let (send_ring, send_slots) = (sends.ring.clone(), Atomic::new(sends.grows_beyond()));
    let qp_type = match init.kind {
        Kind::Rc => QpType::Rc,
        Kind::Uc => QpType::Uc,
        Kind::Ud => QpType::Ud,
        Kind::Gsi => QpType::Gsi,
    };
    let memory = QpMemory::new(init.pd.memory.clone(), qpn, init.user.is_none());
    let namespace = init.user.is_some().then(NamespaceId::current);
    let link = QpLink::new(qpn, qp_type, namespace, rxe.handles.clone());
    let (events, checks) = (PendingEvents::new(init.events)?, checks.transpose()?);
    let engine = || Engine::new(queues, memory, link, events, checks);
    let context = init.user.as_ref().map(UserData::context).cloned();
    let qp = Qp {
        task: QpTask::new(&rxe.scheduler, context, qpn, engine)?,
        kind: init.kind,
        is_strict: strict.is_on(),
        send_ring,
        send_slots,
        limits,
        receives,
        capacity,
        send_cq: init.send_cq.queue.clone(),
        receive_cq: init.receive_cq.queue.clone(),
    };
    let qp = Arc::new(qp, GFP_KERNEL_ACCOUNT)?;
    (rxe.scheduler.tasks).publish(number, qp.task.clone(), GFP_KERNEL_ACCOUNT)?;
    Ok((qp, number, capacity))
}

pub(super) fn create(init: Init<'_, Rxe>) -> Result<(Arc<Qp>, u32, Capacity)> {
    let (rxe, gsi) = (&init.pd.rxe, Qpn::GSI.get());
    let tasks = &rxe.scheduler.tasks;
    rxe.device.objects.qps.admit(|| {
        let number = match init.kind {
            Kind::Gsi => tasks.reserve(gsi, GFP_KERNEL).map(|()| gsi),
            _ => tasks.reserve_next(rxe.device.numbers.qpns(), GFP_KERNEL),
        }?;
        build(init, number).inspect_err(|_| tasks.remove(number))
    })
}
