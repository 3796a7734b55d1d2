/* SPDX-License-Identifier: GPL-2.0 */
/*
 * For programs that are a list of small scenarios, each with a wrong form and its corrected twin.
 * A comment "at WORD" marks each line that a report must name.
 */
#ifndef SCENARIO_H
#define SCENARIO_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "local_qp.h"

#define SIZE 8192
#define QKEY 7
#define GRH 40

/* How two QPs are made and connected. What is 0 gets a value that suits most scenarios. */
struct options {
	int depth, send_cqe, max_inline, reads, peer_reads;
	enum ibv_mtu mtu, peer_mtu;
	bool datagrams, extended;
};

struct end {
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *buffer;
};

struct scenario {
	const char *name;
	void (*run)(bool wrong);
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct end a, b;

static inline struct ibv_ah_attr own_address(void)
{
	struct ibv_ah_attr attr = { .grh = { .sgid_index = 1, .hop_limit = 1 }, .is_global = 1,
				    .port_num = 1 };

	check(ibv_query_gid(context, 1, 1, &attr.grh.dgid), "query_gid");
	return attr;
}

static inline void make_end(struct end *end, struct options options)
{
	int depth = options.depth ?: DEPTH;
	struct ibv_qp_init_attr_ex init = {
		.cap = { depth, depth, 1, 1, options.max_inline },
		.qp_type = options.datagrams ? IBV_QPT_UD : IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY,
				    .qp_access_flags = ACCESS | IBV_ACCESS_REMOTE_READ };

	if (options.extended)
		init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	init.send_cq = ibv_create_cq(context, options.send_cqe ?: 100, NULL, NULL, 0);
	init.recv_cq = ibv_create_cq(context, 100, NULL, ibv_create_comp_channel(context), 0);
	check(!init.send_cq || !init.recv_cq, "create_cq");
	*end = (struct end){ init.send_cq, init.recv_cq, ibv_create_qp_ex(context, &init) };
	end->buffer = calloc(1, SIZE);
	end->mr = ibv_reg_mr(pd, end->buffer, SIZE, attr.qp_access_flags);
	check(!end->qp || !end->mr, "create");
	check(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			    (options.datagrams ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)), "to INIT");
}

static inline int to_rtr(struct end *end, struct ibv_ah_attr address, enum ibv_mtu mtu, int reads)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = mtu ?: IBV_MTU_1024, .ah_attr = address,
		.dest_qp_num = (end == &a ? b : a).qp->qp_num,
		.max_dest_rd_atomic = reads ?: 4, .min_rnr_timer = 20,
	};
	int mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

	if (end->qp->qp_type == IBV_QPT_UD)
		mask = 0;
	return ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | mask); /* at to-rtr */
}

static inline void to_rts(struct end *end)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 7,
				    .rnr_retry = 7, .max_rd_atomic = 4 };
	int mask = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	if (end->qp->qp_type == IBV_QPT_UD)
		mask = 0;
	mask |= IBV_QP_STATE | IBV_QP_SQ_PSN;
	check(ibv_modify_qp(end->qp, &attr, mask), "to RTS"); /* at to-rts */
}

static inline void make_pair(struct options options)
{
	make_end(&a, options);
	make_end(&b, options);
	check(to_rtr(&a, own_address(), options.mtu, options.reads), "to RTR");
	check(to_rtr(&b, own_address(), options.peer_mtu ?: options.mtu, options.peer_reads), "to RTR");
	to_rts(&a);
	to_rts(&b);
}

#define PAIR(...) make_pair((struct options){ __VA_ARGS__ })

/* The next request, which a scenario may change before it posts it. */
static struct ibv_sge sge;
static struct ibv_send_wr wr, *bad_wr;
static struct ibv_recv_wr recv_wr, *bad_recv_wr;

/* Prepares a signaled request of a's. */
static inline void prepare(enum ibv_wr_opcode opcode, int length)
{
	struct ibv_ah_attr address = own_address();

	sge = (struct ibv_sge){ (uintptr_t)a.buffer, length, a.mr->lkey };
	wr = (struct ibv_send_wr){ .sg_list = &sge, .num_sge = 1, .opcode = opcode,
				   .send_flags = IBV_SEND_SIGNALED,
				   .wr.rdma = { (uintptr_t)b.buffer, b.mr->rkey } };
	if (a.qp->qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah = ibv_create_ah(pd, &address);
		wr.wr.ud.remote_qpn = b.qp->qp_num;
		wr.wr.ud.remote_qkey = QKEY;
	}
}

/* Prepares a receive of b's. */
static inline void prepare_receive(int length)
{
	static struct ibv_sge room;

	room = (struct ibv_sge){ (uintptr_t)b.buffer, length, b.mr->lkey };
	recv_wr = (struct ibv_recv_wr){ .sg_list = &room, .num_sge = 1 };
}

/* These are macros, so that each post has the line of its use. */
#define POST() ibv_post_send(a.qp, &wr, &bad_wr)
#define RECEIVE(length) (prepare_receive(length), ibv_post_recv(b.qp, &recv_wr, &bad_recv_wr))

static inline struct ibv_wc await(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(100);
	return wc;
}

/* Waits, without polling, until a's requests so far have completed. */
static inline void settle(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD };
	struct ibv_qp_init_attr init;

	attr.en_sqd_async_notify = 0;
	check(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), "to SQD");
	do
		check(ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &init), "query_qp");
	while (attr.sq_draining);
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE), "to RTS");
}

static inline void open_first_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	check(!devices || !devices[0], "get_device_list");
	context = ibv_open_device(devices[0]);
	check(!context, "open_device");
	pd = ibv_alloc_pd(context);
	check(!pd, "alloc_pd");
}

/* Runs the scenario that the arguments name: NAME wrong|right. The list ends with an empty one. */
static inline int run_scenario(const struct scenario *scenario, int argc, char **argv)
{
	while (argc == 3 && scenario->name && strcmp(scenario->name, argv[1]))
		scenario++;
	if (argc != 3 || !scenario->name)
		errx(2, "usage: SCENARIO wrong|right");
	open_first_device();
	scenario->run(!strcmp(argv[2], "wrong"));
	return 0;
}

#define SCENARIO(function) { #function, function }

#endif
