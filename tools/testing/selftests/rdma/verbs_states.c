// SPDX-License-Identifier: GPL-2.0
/* The QP state machine. */
#include "support/cases.h"

static bool draining(const struct side *side)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK_EQ(ibv_query_qp(side->qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.sq_draining;
}

static void walk_to(struct side *side, enum ibv_qp_state state)
{
	side_move(side, IBV_QPS_RESET);
	if (state == IBV_QPS_ERR) {
		side_move(side, IBV_QPS_INIT);
		side_move(side, IBV_QPS_ERR);
		return;
	}
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= state; next++)
		side_move(side, next);
	WAIT_FOR(!draining(side));
}

TEST(only_defined_transitions_are_taken)
{
	static const enum ibv_qp_state states[] = {
		IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR,
	};
	/* Rows are the state before, and columns the state asked for. */
	static const bool allowed[6][6] = {
		{ 1, 1, 0, 0, 0, 0 },
		{ 1, 1, 1, 0, 0, 1 },
		{ 1, 0, 0, 1, 0, 1 },
		{ 1, 0, 0, 1, 1, 1 },
		{ 1, 0, 0, 1, 1, 1 },
		{ 1, 0, 0, 0, 0, 1 },
	};
	struct side *side = pair_introduce(OPTIONS()).a;

	for (size_t from = 0; from < ARRAY_SIZE(states); from++) {
		for (size_t to = 0; to < ARRAY_SIZE(states); to++) {
			struct ibv_qp_attr attr;
			int mask = side_transition(side, states[to], &attr), error;

			if (states[to] == IBV_QPS_RTS && states[from] > IBV_QPS_RTR)
				mask = IBV_QP_STATE;
			walk_to(side, states[from]);
			error = ibv_modify_qp(side->qp, &attr, mask);
			if (error != (allowed[from][to] ? 0 : EINVAL))
				FAIL("state %d to %d gave error %d", states[from], states[to], error);
			CHECK_EQ(side_state(side), states[error ? from : to]);
		}
	}
}

TEST(every_required_attribute_is_required)
{
	struct side *side = pair_introduce(OPTIONS()).a;

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr;
		int mask = side_transition(side, state, &attr);

		for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1)
			if (mask & bit)
				CHECK_EQ(ibv_modify_qp(side->qp, &attr, mask & ~bit), EINVAL);
		side_move(side, state);
	}
}

#define EXPECT_REFUSED(whom, state, field, value)				\
	do {									\
		struct side *subject = whom;					\
		struct ibv_qp_attr attr;					\
		int mask = side_transition(subject, state, &attr);		\
										\
		attr.field = value;						\
		CHECK(ibv_modify_qp(subject->qp, &attr, mask));			\
		CHECK_EQ(side_state(subject), attr.qp_state - 1);		\
	} while (0)

TEST(refused_values_change_nothing)
{
	struct ibv_device_attr limits = host_limits(host_a()).orig_attr;
	struct pair p = pair_introduce(OPTIONS());

	EXPECT_REFUSED(p.a, IBV_QPS_INIT, port_num, 2);
	EXPECT_REFUSED(p.a, IBV_QPS_INIT, pkey_index, host_port(host_a()).pkey_tbl_len);
	side_move(p.a, IBV_QPS_INIT);
	EXPECT_REFUSED(p.a, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	EXPECT_REFUSED(p.a, IBV_QPS_RTR, ah_attr.grh.sgid_index, 200);
	EXPECT_REFUSED(p.a, IBV_QPS_RTR, ah_attr.is_global, 0);
	EXPECT_REFUSED(p.a, IBV_QPS_RTR, max_dest_rd_atomic, limits.max_qp_rd_atom + 1);
	EXPECT_REFUSED(p.a, IBV_QPS_RTR, min_rnr_timer, 32);
	side_move(p.a, IBV_QPS_RTR);
	EXPECT_REFUSED(p.a, IBV_QPS_RTS, timeout, 32);
	EXPECT_REFUSED(p.a, IBV_QPS_RTS, retry_cnt, 8);
	EXPECT_REFUSED(p.a, IBV_QPS_RTS, rnr_retry, 8);
	EXPECT_REFUSED(p.a, IBV_QPS_RTS, max_rd_atomic, limits.max_qp_init_rd_atom + 1);
	side_move(p.a, IBV_QPS_RTS);
	walk_to(p.b, IBV_QPS_RTS);
	exchange(p.a, p.b, 100);
}

TEST(query_returns_what_was_set)
{
	struct pair p = PAIR(.timeout = 17, .retry = 5, .rnr_retry = 3, .rnr_timer = 9,
			     .rd_atomic = 4, .mtu = IBV_MTU_512, .psn = 1234);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK_EQ(ibv_query_qp(p.a->qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init), 0);
	CHECK_EQ(attr.timeout, 17);
	CHECK_EQ(attr.retry_cnt, 5);
	CHECK_EQ(attr.rnr_retry, 3);
	CHECK_EQ(attr.min_rnr_timer, 9);
	CHECK_EQ(attr.max_rd_atomic, 4);
	CHECK_EQ(attr.max_dest_rd_atomic, 4);
	CHECK_EQ(attr.path_mtu, IBV_MTU_512);
	CHECK_EQ(attr.sq_psn, 1234);
	CHECK_EQ(attr.rq_psn, 1234);
	CHECK_EQ(attr.dest_qp_num, p.b->qp->qp_num);
	CHECK_EQ(attr.qp_access_flags, p.a->options.qp_access);
	CHECK_EQ(attr.ah_attr.grh.sgid_index, host_a()->gid_index);
	CHECK(!memcmp(&attr.ah_attr.grh.dgid, &host_b()->gid, sizeof(union ibv_gid)));
	CHECK(init.cap.max_send_wr >= 16 && init.cap.max_inline_data >= 64);
}

TEST(init_holds_receives_but_takes_no_packet)
{
	struct pair p = pair_introduce(OPTIONS(.timeout = 16));

	walk_to(p.a, IBV_QPS_RTS);
	walk_to(p.b, IBV_QPS_INIT);
	RECEIVE(p.b, .length = 100);
	POST(p.a, SEND, .length = 100);
	CHECK(stays_empty(p.b->recv_cq));
	side_move(p.b, IBV_QPS_RTR);
	EXPECT_WC(p.b->recv_cq, SUCCESS, 0);
	EXPECT_WC(p.a->send_cq, SUCCESS, 0);
}

TEST(error_flushes_both_queues_in_order)
{
	struct pair p = PAIR();

	for (int i = 0; i < 8; i++) {
		RECEIVE(p.a, .id = i, .length = 8);
		POST(p.a, SEND, .id = i, .length = 8, .unsignaled = i % 2);
	}
	side_move(p.a, IBV_QPS_ERR);
	for (int i = 0; i < 8; i++) {
		CHECK_EQ(EXPECT_WC(p.a->send_cq, WR_FLUSH_ERR, i).qp_num, p.a->qp->qp_num);
		CHECK_EQ(EXPECT_WC(p.a->recv_cq, WR_FLUSH_ERR, i).qp_num, p.a->qp->qp_num);
	}
	RUN(p.a, WR_FLUSH_ERR, SEND, .id = 8);
}

TEST(error_flushes_receives_that_are_posted_later)
{
	struct pair p = PAIR();

	side_move(p.a, IBV_QPS_ERR);
	for (int i = 0; i < 3; i++) {
		RECEIVE(p.a, .id = i, .length = 8);
		EXPECT_WC(p.a->recv_cq, WR_FLUSH_ERR, i);
		CHECK(stays_empty(p.a->recv_cq));
	}
}

/* Sends that follow one another closely ask for no ACK, and so have none when this returns. */
static struct pair deliver_unsignaled_sends(void)
{
	struct pair p = PAIR(.depth = 64);

	for (int i = 0; i < 20; i++)
		RECEIVE(p.b, .id = i, .length = 8);
	/* Its ACK tells the sender of the receives. */
	RUN(p.a, SUCCESS, RDMA_WRITE, .length = 8);
	for (int i = 0; i < 20; i++)
		POST(p.a, SEND, .length = 8, .unsignaled = true);
	for (int i = 0; i < 20; i++)
		EXPECT_WC(p.b->recv_cq, SUCCESS, i);
	return p;
}

TEST(error_flushes_no_send_that_has_arrived)
{
	for (int round = 0; round < 5; round++) {
		struct pair p = deliver_unsignaled_sends();

		side_move(p.a, IBV_QPS_ERR);
		CHECK(stays_empty(p.a->send_cq));
	}
}

TEST(a_send_that_has_arrived_needs_its_region_no_more)
{
	for (int round = 0; round < 5; round++) {
		struct pair p = deliver_unsignaled_sends();

		CHECK_EQ(ibv_dereg_mr(p.a->mr), 0);
		CHECK(stays_empty(p.a->send_cq));
		CHECK_EQ(side_state(p.a), IBV_QPS_RTS);
	}
}

TEST(reset_forgets_its_work_and_connects_again)
{
	struct pair p = PAIR();

	for (int round = 0; round < 5; round++) {
		exchange(p.a, p.b, 3000);
		RECEIVE(p.a, .id = 100, .length = 8);
		POST(p.a, SEND, .id = 101, .length = 8);
		side_move(p.a, IBV_QPS_RESET);
		side_move(p.b, IBV_QPS_RESET);
		p.a->options.psn = 0x1000 * (round + 1);
		pair_join(p.a, p.b);
		exchange(p.b, p.a, 3000);
	}
}

TEST(sq_drain_finishes_old_work_and_holds_new)
{
	struct pair p = PAIR();
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	long long before = host_counter(host_a(), "rcvd_rnr_err");

	POST(p.a, SEND, .id = 1, .length = 8);
	WAIT_FOR(host_counter(host_a(), "rcvd_rnr_err") > before);
	CHECK_EQ(ibv_modify_qp(p.a->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	POST(p.a, RDMA_WRITE, .id = 2, .length = 8);
	expect_no_event(host_a());
	CHECK(draining(p.a));

	RECEIVE(p.b, .length = 8);
	EXPECT_WC(p.a->send_cq, SUCCESS, 1);
	expect_event(host_a(), IBV_EVENT_SQ_DRAINED, p.a->qp);
	CHECK(!draining(p.a));
	exchange(p.b, p.a, 100);
	CHECK(stays_empty(p.a->send_cq));

	side_move(p.a, IBV_QPS_RTS);
	EXPECT_WC(p.a->send_cq, SUCCESS, 2);
}

TEST_HARNESS_MAIN
