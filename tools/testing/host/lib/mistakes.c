// SPDX-License-Identifier: GPL-2.0
/* A wrong program and its twin for each rule of strict mode, and for each usual cause of a hang. */
#include <pthread.h>
#include <rdma/rdma_cma.h>

#include "scenario.h"

static void unpolled(bool wrong)
{
	PAIR(.depth = 2);
	prepare(IBV_WR_RDMA_WRITE, 8);
	POST();
	POST();
	settle();
	if (!wrong)
		await(a.send_cq);
	POST(); /* at unpolled */
	/* Polling afterwards does not make up for it. */
	await(a.send_cq);
	await(a.send_cq);
}

static void cq_overflow(bool wrong)
{
	struct ibv_async_event event;

	PAIR(.send_cqe = wrong ? 1 : 2);
	prepare(IBV_WR_RDMA_WRITE, 8);
	POST();
	POST(); /* at cq_overflow */
	if (wrong)
		check(ibv_get_async_event(context, &event), "get_async_event");
	else
		await(a.send_cq);
}

static void changed_at_once(bool wrong)
{
	PAIR();
	prepare(IBV_WR_RDMA_WRITE, 8);
	POST(); /* at changed_at_once */
	if (wrong)
		a.buffer[0]++;
	await(a.send_cq);
}

static void changed_before_poll(bool wrong)
{
	PAIR();
	prepare(IBV_WR_RDMA_WRITE, 8);
	POST(); /* at changed_before_poll */
	settle();
	if (wrong)
		a.buffer[0]++;
	await(a.send_cq);
	a.buffer[0]++;
	POST();
	await(a.send_cq);
}

static void key_swapped(bool wrong)
{
	PAIR();
	prepare(IBV_WR_RDMA_WRITE, 8);
	wr.wr.rdma.rkey = wrong ? b.mr->lkey : b.mr->rkey;
	POST(); /* at key_swapped */
	await(a.send_cq);
}

static void extended(bool wrong)
{
	struct ibv_qp_ex *qp;

	PAIR(.extended = true);
	qp = ibv_qp_to_qp_ex(a.qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buffer, 8);
	ibv_wr_rdma_write(qp, wrong ? b.mr->lkey : b.mr->rkey, (uintptr_t)b.buffer); /* at extended */
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buffer, 8);
	check(ibv_wr_complete(qp), "wr_complete");
	await(a.send_cq);
	await(a.send_cq);
}

static void too_many_reads(bool wrong)
{
	struct ibv_send_wr second;

	PAIR(.peer_reads = wrong ? 1 : 2);
	prepare(IBV_WR_RDMA_READ, 8);
	second = wr;
	wr.next = &second;
	POST(); /* at too_many_reads */
	await(a.send_cq);
}

static void missing_fence(bool wrong)
{
	PAIR();
	prepare(IBV_WR_RDMA_READ, 8);
	POST(); /* at the-read */
	wr.opcode = IBV_WR_RDMA_WRITE;
	if (!wrong)
		wr.send_flags |= IBV_SEND_FENCE;
	POST(); /* at missing_fence */
	await(a.send_cq);
	await(a.send_cq);
}

static void deregistered(bool wrong)
{
	PAIR();
	check(RECEIVE(8), "post_recv"); /* at deregistered */
	if (wrong)
		ibv_dereg_mr(b.mr); /* at the-deregistration */
	sge = (struct ibv_sge){ (uintptr_t)a.buffer, 8, a.mr->lkey };
	wr = (struct ibv_send_wr){ .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };
	POST();
	await(b.recv_cq);
}

static void ah_destroyed(bool wrong)
{
	PAIR(.datagrams = true);
	RECEIVE(GRH + 8);
	prepare(IBV_WR_SEND, 8);
	POST(); /* at ah_destroyed */
	if (!wrong)
		await(a.send_cq);
	ibv_destroy_ah(wr.wr.ud.ah); /* at the-destruction */
	await(b.recv_cq);
}

static void too_long(bool wrong)
{
	PAIR(.datagrams = true);
	RECEIVE(SIZE);
	prepare(IBV_WR_SEND, wrong ? 1025 : 1024);
	POST(); /* at too_long */
	await(a.send_cq);
}

static void send_datagram(int length)
{
	prepare(IBV_WR_SEND, length);
	POST();
	await(a.send_cq);
}

static void no_grh_room(bool wrong)
{
	PAIR(.datagrams = true);
	RECEIVE(wrong ? 100 : GRH + 100); /* at no_grh_room */
	send_datagram(100);
}

static void too_short(bool wrong)
{
	PAIR(.datagrams = true);
	RECEIVE(wrong ? GRH + 10 : GRH + 100); /* at too_short */
	send_datagram(100);
}

static void no_receive(bool wrong)
{
	PAIR(.datagrams = true);
	if (wrong)
		send_datagram(8);
	RECEIVE(SIZE); /* at no_receive */
	if (!wrong)
		send_datagram(8);
}

static void runs_out(bool wrong)
{
	PAIR(.datagrams = true);
	RECEIVE(SIZE);
	send_datagram(8);
	if (!wrong)
		RECEIVE(SIZE);
	send_datagram(8);
}

static void path_mtu(bool wrong)
{
	PAIR(.mtu = wrong ? IBV_MTU_4096 : IBV_MTU_1024);
}

static void mtu_mismatch(bool wrong)
{
	PAIR(.peer_mtu = wrong ? IBV_MTU_512 : IBV_MTU_1024);
	prepare(IBV_WR_RDMA_WRITE, 8);
	POST(); /* at mtu_mismatch */
	await(a.send_cq);
}

static void crash(bool wrong)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, &wrong, 1, wrong ? IBV_ACCESS_REMOTE_WRITE : 0);

	exit(!mr->lkey); /* at crash */
}

static void known_bug(void)
{
	for (int n = 0; n < 3; n++)
		POST();
}

/* Each post breaks a rule, since the two ends' MTUs differ. */
static void two_sites(bool wrong)
{
	PAIR(.peer_mtu = IBV_MTU_512);
	prepare(IBV_WR_RDMA_WRITE, 8);
	known_bug();
	if (wrong)
		POST(); /* at two_sites */
	await(a.send_cq);
}

/* The next four rely on what an adapter does not promise. They exit with 3 if they are let down. */

static void failed_opcode(bool wrong)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_wc wc;

	PAIR();
	RECEIVE(8);
	ibv_modify_qp(b.qp, &attr, IBV_QP_STATE);
	wc = await(b.recv_cq);
	if (wrong ? !(wc.opcode & IBV_WC_RECV) : wc.qp_num != b.qp->qp_num)
		exit(3);
}

static void send_length(bool wrong)
{
	PAIR();
	prepare(wrong ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, 8);
	POST();
	if (await(a.send_cq).byte_len != 8)
		exit(3);
}

static void source_qp(bool wrong)
{
	PAIR(.datagrams = !wrong);
	RECEIVE(SIZE);
	prepare(IBV_WR_SEND, 8);
	POST();
	if (await(b.recv_cq).src_qp != a.qp->qp_num)
		exit(3);
}

static void outlives_qp(bool wrong)
{
	struct ibv_wc wc;

	PAIR();
	prepare(IBV_WR_RDMA_WRITE, 8);
	POST();
	settle();
	if (wrong)
		ibv_destroy_qp(a.qp);
	if (ibv_poll_cq(a.send_cq, 1, &wc) != 1)
		exit(3);
}

/* The rest hang. */

static void stall(bool wrong)
{
	PAIR();
	prepare(IBV_WR_SEND, 8);
	if (!wrong)
		RECEIVE(8);
	POST(); /* at stall */
	await(a.send_cq); /* at the-wait */
}

static void send_message(void)
{
	RECEIVE(8);
	prepare(IBV_WR_SEND, 8);
	POST();
	await(a.send_cq);
}

static void await_event(void)
{
	struct ibv_cq *cq;
	void *cq_context;

	check(ibv_get_cq_event(b.recv_cq->channel, &cq, &cq_context), "get_cq_event");
}

static void armed_late(bool wrong)
{
	PAIR();
	if (!wrong)
		ibv_req_notify_cq(b.recv_cq, 0);
	send_message();
	if (wrong)
		ibv_req_notify_cq(b.recv_cq, 0);
	await_event(); /* at armed_late */
}

static void cq_event(bool wrong)
{
	armed_late(false);
	if (!wrong)
		ibv_ack_cq_events(b.recv_cq, 1);
	ibv_destroy_qp(b.qp);
	ibv_destroy_cq(b.recv_cq); /* at cq_event */
}

static void cm_event(bool wrong)
{
	struct sockaddr_in peer = { .sin_family = AF_INET, .sin_addr = { htonl(0x0a000002) } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	check(!channel || rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "create_id");
	check(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 200), "resolve_addr");
	check(rdma_get_cm_event(channel, &event), "get_cm_event");
	if (!wrong)
		rdma_ack_cm_event(event);
	rdma_destroy_id(id); /* at cm_event */
}

static void *await_cm_event(void *channel)
{
	struct rdma_cm_event *event;

	rdma_get_cm_event(channel, &event);
	return NULL;
}

/* This one is right. The thread is unwound through the frames of the guest's library. */
static void cancelled(bool wrong)
{
	pthread_t thread;
	void *result;

	pthread_create(&thread, NULL, await_cm_event, rdma_create_event_channel());
	pthread_cancel(thread);
	pthread_join(thread, &result);
	check(result != PTHREAD_CANCELED, "cancel");
}

static void *idle(void *unused)
{
	pause(); /* at threads */
	return unused;
}

static void threads(bool wrong)
{
	pthread_t thread;

	for (int n = 0; n < 5; n++)
		pthread_create(&thread, NULL, idle, NULL);
	if (wrong)
		pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(unpolled), SCENARIO(cq_overflow), SCENARIO(changed_at_once),
		SCENARIO(changed_before_poll), SCENARIO(key_swapped), SCENARIO(extended),
		SCENARIO(too_many_reads), SCENARIO(missing_fence), SCENARIO(deregistered),
		SCENARIO(ah_destroyed), SCENARIO(too_long), SCENARIO(no_grh_room),
		SCENARIO(too_short), SCENARIO(no_receive), SCENARIO(runs_out), SCENARIO(path_mtu),
		SCENARIO(mtu_mismatch), SCENARIO(crash), SCENARIO(two_sites),
		SCENARIO(failed_opcode), SCENARIO(send_length), SCENARIO(source_qp),
		SCENARIO(outlives_qp),
		SCENARIO(stall), SCENARIO(armed_late), SCENARIO(cq_event), SCENARIO(cm_event),
		SCENARIO(threads), SCENARIO(cancelled), {},
	};

	return run_scenario(scenarios, argc, argv); /* at main */
}
