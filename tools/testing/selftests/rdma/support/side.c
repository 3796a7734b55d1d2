// SPDX-License-Identifier: GPL-2.0
#include <sys/mman.h>

#include "side.h"

void *map_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

struct ibv_mr *new_region(struct ibv_pd *pd, size_t size, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, map_memory(size), size, access);

	CHECK(mr);
	return mr;
}

struct ibv_srq *new_srq(const struct host *host, int depth)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = depth, .max_sge = 1 } };
	struct ibv_srq *srq = ibv_create_srq(host->pd, &init);

	CHECK(srq);
	return srq;
}

static uint64_t operations_of(enum ibv_qp_type type)
{
	uint64_t datagram = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	uint64_t connected = datagram | IBV_QP_EX_WITH_RDMA_WRITE |
			     IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_BIND_MW;

	if (type == IBV_QPT_UD)
		return datagram;
	if (type == IBV_QPT_UC)
		return connected;
	return connected | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
	       IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV |
	       IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE;
}

struct side *side_sibling(const struct side *side)
{
	const struct options *options = &side->options;
	struct ibv_qp_init_attr_ex init = {
		.qp_type = options->type,
		.send_cq = side->send_cq,
		.recv_cq = side->recv_cq,
		.srq = options->srq,
		.cap = {
			.max_send_wr = options->depth,
			.max_recv_wr = options->depth,
			.max_send_sge = options->sge,
			.max_recv_sge = options->sge,
			.max_inline_data = options->max_inline,
		},
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = side->host->pd,
		.send_ops_flags = operations_of(options->type),
	};
	struct side *sibling = malloc(sizeof(*sibling));

	CHECK(sibling);
	*sibling = *side;
	sibling->qp = ibv_create_qp_ex(side->host->context, &init);
	CHECK(sibling->qp);
	return sibling;
}

struct side *side_create(struct host *host, struct options options)
{
	struct side side = { .host = host, .options = options };

	if (options.channel) {
		side.channel = ibv_create_comp_channel(host->context);
		CHECK(side.channel);
	}
	side.send_cq = ibv_create_cq(host->context, options.send_cqe ?: options.depth,
				     NULL, NULL, 0);
	side.recv_cq = ibv_create_cq(host->context, options.recv_cqe ?: options.depth,
				     NULL, side.channel, 0);
	CHECK(side.send_cq && side.recv_cq);
	side.mr = new_region(host->pd, options.size, options.mr_access);
	side.buffer = side.mr->addr;
	return side_sibling(&side);
}

struct card side_card(const struct side *side)
{
	return (struct card){
		.gid = side->host->gid,
		.addr = (uintptr_t)side->buffer,
		.rkey = side->mr->rkey,
		.qpn = side->qp->qp_num,
		.psn = side->options.psn,
	};
}

void side_use_region(struct side *side, struct ibv_mr *mr, struct side *peer)
{
	CHECK(mr);
	side->mr = mr;
	side->buffer = mr->addr;
	peer->peer = side_card(side);
}

int side_transition(const struct side *side, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
	const struct options *options = &side->options;
	bool connected = options->type != IBV_QPT_UD;
	bool reliable = options->type == IBV_QPT_RC;
	int mask = IBV_QP_STATE;

	*attr = (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = options->qp_access,
		.ah_attr = host_path(side->host, side->peer.gid),
		.path_mtu = options->mtu,
		.dest_qp_num = side->peer.qpn,
		.rq_psn = side->peer.psn,
		.sq_psn = options->psn,
		.max_dest_rd_atomic = options->dest_rd_atomic ?: options->rd_atomic,
		.max_rd_atomic = options->rd_atomic,
		.min_rnr_timer = options->rnr_timer,
		.timeout = options->timeout,
		.retry_cnt = options->retry,
		.rnr_retry = options->rnr_retry,
	};
	if (state == IBV_QPS_INIT)
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	if (state == IBV_QPS_RTR && connected)
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (state == IBV_QPS_RTR && reliable)
		mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (state == IBV_QPS_RTS)
		mask |= IBV_QP_SQ_PSN;
	if (state == IBV_QPS_RTS && reliable)
		mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC;
	return mask;
}

void side_move(struct side *side, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr;
	int mask = side_transition(side, state, &attr);

	if (state == IBV_QPS_RTS && side->qp->state != IBV_QPS_RTR)
		mask = IBV_QP_STATE;
	errno = ibv_modify_qp(side->qp, &attr, mask);
	if (errno)
		FAIL("%s refused QP state %d: %m", side->host->device, state);
}

int side_try_connect(struct side *side)
{
	int error = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS && !error; state++) {
		struct ibv_qp_attr attr;
		int mask = side_transition(side, state, &attr);

		error = ibv_modify_qp(side->qp, &attr, mask);
	}
	return error;
}

void side_connect(struct side *side, struct card peer)
{
	struct ibv_ah_attr path = host_path(side->host, peer.gid);

	side->peer = peer;
	errno = side_try_connect(side);
	if (errno)
		FAIL("%s refused to leave QP state %d: %m", side->host->device, side->qp->state);
	if (side->options.type == IBV_QPT_UD) {
		side->ah = ibv_create_ah(side->host->pd, &path);
		CHECK(side->ah);
	}
}

void side_reconnect(struct side *side, struct card peer)
{
	struct ibv_wc wc;

	side_move(side, IBV_QPS_RESET);
	while (ibv_poll_cq(side->send_cq, 1, &wc) > 0 || ibv_poll_cq(side->recv_cq, 1, &wc) > 0)
		;
	side_connect(side, peer);
}

enum ibv_qp_state side_state(const struct side *side)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK_EQ(ibv_query_qp(side->qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

struct pair pair_join(struct side *a, struct side *b)
{
	side_connect(a, side_card(b));
	side_connect(b, side_card(a));
	return (struct pair){ a, b };
}

struct pair pair_introduce(struct options options)
{
	struct pair p = { side_create(host_a(), options), side_create(host_b(), options) };

	p.a->peer = side_card(p.b);
	p.b->peer = side_card(p.a);
	return p;
}

struct pair pair_connect(struct options options)
{
	struct pair p = pair_introduce(options);

	return pair_join(p.a, p.b);
}
