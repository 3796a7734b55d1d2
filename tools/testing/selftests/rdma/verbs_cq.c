// SPDX-License-Identifier: GPL-2.0
/* Completion queues: notification, resizing and size. */
#include "support/cases.h"

static void expect_notification(struct side *side)
{
	struct ibv_cq *cq;
	void *context;

	CHECK(readable(side->channel->fd, PATIENCE_MS));
	CHECK(!ibv_get_cq_event(side->channel, &cq, &context));
	CHECK(cq == side->recv_cq);
	ibv_ack_cq_events(cq, 1);
}

TEST(one_notification_for_each_arming)
{
	struct pair p = PAIR(.channel = true);

	for (int round = 0; round < 2; round++) {
		exchange(p.a, p.b, 8);
		CHECK(!readable(p.b->channel->fd, QUIET_MS));
		CHECK_EQ(ibv_req_notify_cq(p.b->recv_cq, 0), 0);
		exchange(p.a, p.b, 8);
		expect_notification(p.b);
	}
}

TEST(solicited_only_wakes_for_solicited_messages_and_errors)
{
	struct pair p = PAIR(.channel = true);

	CHECK_EQ(ibv_req_notify_cq(p.b->recv_cq, 1), 0);
	exchange(p.a, p.b, 8);
	CHECK(!readable(p.b->channel->fd, QUIET_MS));
	RECEIVE(p.b, .length = 3000);
	RUN(p.a, SUCCESS, SEND, .length = 3000, .flags = IBV_SEND_SOLICITED);
	expect_notification(p.b);

	CHECK_EQ(ibv_req_notify_cq(p.b->recv_cq, 1), 0);
	RECEIVE(p.b, .length = 8);
	side_move(p.b, IBV_QPS_ERR);
	expect_notification(p.b);
}

/* Leaves @count completions in the receive CQ of b, with ids from @first. */
static void fill(struct pair p, int first, int count)
{
	for (int id = first; id < first + count; id++) {
		RECEIVE(p.b, .id = id, .length = 8);
		RUN(p.a, SUCCESS, SEND, .length = 8);
	}
	/* The responder is past those messages once it has answered this. */
	RUN(p.a, SUCCESS, RDMA_READ, .length = 8);
}

static void drain(struct pair p, int first, int count)
{
	for (int id = first; id < first + count; id++)
		EXPECT_WC(p.b->recv_cq, SUCCESS, id);
}

TEST(resize_keeps_completions_in_order)
{
	struct pair p = PAIR(.recv_cqe = 15);
	struct ibv_cq *cq = p.b->recv_cq;

	/* Wrap the ring first. */
	fill(p, 0, 12);
	drain(p, 0, 12);
	fill(p, 12, 10);
	CHECK_EQ(ibv_resize_cq(cq, 200), 0);
	CHECK(cq->cqe >= 200);
	fill(p, 22, 90);
	CHECK_EQ(ibv_resize_cq(cq, 10), EINVAL);
	drain(p, 12, 95);
	CHECK_EQ(ibv_resize_cq(cq, 10), 0);
	fill(p, 112, 5);
	drain(p, 107, 10);
	expect_no_event(host_b());
}

TEST(four_million_entries)
{
	int limit = host_limits(host_a()).orig_attr.max_cqe;
	struct pair p;

	CHECK(limit >= 4000000);
	CHECK(!ibv_create_cq(host_a()->context, limit + 1, NULL, NULL, 0));
	p = pair_join(side_create(host_a(), OPTIONS()),
		      side_create(host_b(), OPTIONS(.recv_cqe = 4000000)));
	CHECK(p.b->recv_cq->cqe >= 4000000);
	exchange(p.a, p.b, 100);
}

TEST_HARNESS_MAIN
