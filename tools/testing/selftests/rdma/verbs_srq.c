// SPDX-License-Identifier: GPL-2.0
/* Shared receive queues. */
#include "support/cases.h"

static struct pair with_srq(enum ibv_qp_type type, int depth)
{
	struct ibv_srq *srq = new_srq(host_b(), depth);

	return pair_join(side_create(host_a(), OPTIONS(.type = type)),
			 side_create(host_b(), OPTIONS(.type = type, .srq = srq, .recv_cqe = 256)));
}

static void deliver(struct pair p, uint64_t id)
{
	RUN(p.a, SUCCESS, SEND, .length = 8);
	CHECK_EQ(EXPECT_WC(p.b->recv_cq, SUCCESS, id).qp_num, p.b->qp->qp_num);
}

static struct ibv_srq_attr query(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;

	CHECK_EQ(ibv_query_srq(srq, &attr), 0);
	return attr;
}

TEST(serves_every_qp_type)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		struct pair p = with_srq(type, 4);

		for (int i = 0; i < 20; i++)
			exchange(p.a, p.b, 1000);
	}
}

TEST(qps_take_receives_in_turn)
{
	struct pair p = with_srq(IBV_QPT_RC, 16);
	struct pair q = pair_join(side_sibling(p.a), side_sibling(p.b));

	for (int id = 0; id < 8; id++)
		RECEIVE(p.b, .id = id, .length = 8);
	for (int id = 0; id < 8; id++)
		deliver(id % 3 ? p : q, id);
}

TEST(sender_waits_while_it_is_empty)
{
	struct pair p = with_srq(IBV_QPT_RC, 16);

	POST(p.a, SEND, .length = 8);
	CHECK(stays_empty(p.a->send_cq));
	RECEIVE(p.b, .length = 8);
	EXPECT_WC(p.a->send_cq, SUCCESS, 0);
	EXPECT_WC(p.b->recv_cq, SUCCESS, 0);
}

TEST(limit_event_fires_once_below_the_limit)
{
	struct pair p = with_srq(IBV_QPT_RC, 16);
	struct ibv_srq_attr attr = { .srq_limit = 4 };
	struct ibv_srq *srq = p.b->options.srq;

	for (int id = 0; id < 6; id++)
		RECEIVE(p.b, .id = id, .length = 8);
	CHECK_EQ(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), 0);
	CHECK_EQ(query(srq).srq_limit, 4);
	deliver(p, 0);
	deliver(p, 1);
	expect_no_event(host_b());
	deliver(p, 2);
	expect_event(host_b(), IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	CHECK_EQ(query(srq).srq_limit, 0);
	deliver(p, 3);
	expect_no_event(host_b());

	attr.srq_limit = query(srq).max_wr + 1;
	CHECK_EQ(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), EINVAL);
}

TEST(resize_keeps_posted_receives)
{
	struct pair p = with_srq(IBV_QPT_RC, 7);
	struct ibv_srq_attr attr = { .max_wr = 100 };
	struct ibv_srq *srq = p.b->options.srq;
	int id;

	/* Wrap the ring first. */
	for (id = 0; id < 5; id++)
		exchange(p.a, p.b, 8);
	for (id = 0; id < 7; id++)
		RECEIVE(p.b, .id = id, .length = 8);
	CHECK_EQ(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR), 0);
	CHECK(query(srq).max_wr >= 100);
	for (; id < 100; id++)
		RECEIVE(p.b, .id = id, .length = 8);
	attr.max_wr = 7;
	CHECK(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR));
	for (id = 0; id < 100; id++)
		deliver(p, id);
}

TEST(failed_qp_reports_its_last_wqe_and_leaves_the_rest)
{
	struct pair p = with_srq(IBV_QPT_RC, 16);
	struct pair q = pair_join(side_sibling(p.a), side_sibling(p.b));

	RECEIVE(p.b, .id = 1, .length = 8);
	side_move(p.b, IBV_QPS_ERR);
	expect_event(host_b(), IBV_EVENT_QP_LAST_WQE_REACHED, p.b->qp);
	deliver(q, 1);
}

TEST(buffers_belong_to_the_pd_of_the_srq)
{
	struct host other = *host_b();
	struct ibv_srq *srq;
	struct pair p;

	other.pd = ibv_alloc_pd(other.context);
	CHECK(other.pd);
	srq = new_srq(&other, 4);
	p = pair_join(side_create(host_a(), OPTIONS()), side_create(host_b(), OPTIONS(.srq = srq)));
	side_use_region(p.b, new_region(other.pd, PAGE, IBV_ACCESS_LOCAL_WRITE), p.a);
	exchange(p.a, p.b, 100);
}

TEST_HARNESS_MAIN
