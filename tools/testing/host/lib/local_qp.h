/* SPDX-License-Identifier: GPL-2.0 */
/* Connected QPs whose peers are on the same device. */
#ifndef LOCAL_QP_H
#define LOCAL_QP_H

#include <err.h>
#include <infiniband/verbs.h>

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define DEPTH 15

static inline void check(int failed, const char *what)
{
	if (failed)
		err(2, "%s", what);
}

static inline struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { DEPTH, DEPTH, 1, 1 }, .qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	check(!qp, "create_qp");
	return qp;
}

/* The attributes that take an RC QP to a state. */
static inline int rc_mask(enum ibv_qp_state state)
{
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};

	return IBV_QP_STATE | masks[state];
}

#define ONLY_RC (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_TIMEOUT | \
		 IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

static inline void connect_qp(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	int left_out = qp->qp_type == IBV_QPT_RC ? 0 : ONLY_RC;
	struct ibv_qp_attr attr = {
		.dest_qp_num = peer->qp_num,
		.port_num = 1, .qp_access_flags = ACCESS, .path_mtu = IBV_MTU_1024,
		.ah_attr = { .grh = { .sgid_index = 1, .hop_limit = 1 }, .is_global = 1,
			     .port_num = 1 },
		.min_rnr_timer = 20, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
	};

	check(ibv_query_gid(qp->context, 1, 1, &attr.ah_attr.grh.dgid), "query_gid");
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		check(ibv_modify_qp(qp, &attr, rc_mask(attr.qp_state) & ~left_out), "modify_qp");
}

#endif
