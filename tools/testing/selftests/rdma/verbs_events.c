// SPDX-License-Identifier: GPL-2.0
/* Asynchronous events. Those of SQ drain and SRQs are tested with them. */
#include "support/cases.h"

static struct pair with_b_in_rtr(enum ibv_qp_type type)
{
	struct pair p = pair_introduce(OPTIONS(.type = type));

	side_connect(p.a, p.a->peer);
	side_move(p.b, IBV_QPS_INIT);
	side_move(p.b, IBV_QPS_RTR);
	return p;
}

TEST(comm_est_once_for_the_first_packet_in_rtr)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
		struct pair p = with_b_in_rtr(type);

		exchange(p.a, p.b, 3000);
		expect_event(host_b(), IBV_EVENT_COMM_EST, p.b->qp);
		exchange(p.a, p.b, 3000);
		expect_no_event(host_b());
	}
}

TEST(none_for_ordinary_traffic)
{
	struct pair p = PAIR();

	exchange(p.a, p.b, 3000);
	side_move(p.a, IBV_QPS_ERR);
	expect_no_event(host_a());
	expect_no_event(host_b());
}

TEST(qp_access_err_for_a_wrong_rkey)
{
	struct pair p = PAIR();

	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .length = 8, .rkey = p.a->peer.rkey ^ 1);
	expect_event(host_b(), IBV_EVENT_QP_ACCESS_ERR, p.b->qp);
}

TEST(qp_req_err_for_an_invalid_request)
{
	struct pair p = PAIR(.qp_access = 0);

	RUN(p.a, REM_INV_REQ_ERR, RDMA_READ, .length = 8);
	expect_event(host_b(), IBV_EVENT_QP_REQ_ERR, p.b->qp);
}

/* Every QP on an overrun CQ fails, whether it was busy or not. */
static void expect_overrun(struct side *busy, struct side *idle, struct ibv_cq *cq)
{
	bool cq_err = false, busy_fatal = false, idle_fatal = false;
	struct ibv_async_event event;

	while (!cq_err || !busy_fatal || !idle_fatal) {
		if (!readable(busy->host->context->async_fd, PATIENCE_MS))
			FAIL("got CQ_ERR: %d, QP_FATAL of the busy QP: %d, of the idle QP: %d",
			     cq_err, busy_fatal, idle_fatal);
		CHECK(!ibv_get_async_event(busy->host->context, &event));
		ibv_ack_async_event(&event);
		cq_err |= event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == cq;
		if (event.event_type == IBV_EVENT_QP_FATAL) {
			busy_fatal |= event.element.qp == busy->qp;
			idle_fatal |= event.element.qp == idle->qp;
		}
	}
	CHECK_EQ(side_state(busy), IBV_QPS_ERR);
	CHECK_EQ(side_state(idle), IBV_QPS_ERR);
}

TEST(cq_err_and_qp_fatal_when_a_send_cq_overruns)
{
	struct pair p = PAIR(.depth = 256, .send_cqe = 4);
	struct pair idle = pair_join(side_sibling(p.a), side_sibling(p.b));

	for (int i = 0; i <= p.a->send_cq->cqe; i++)
		POST(p.a, RDMA_WRITE, .length = 8);
	expect_overrun(p.a, idle.a, p.a->send_cq);
}

TEST(cq_err_and_qp_fatal_when_a_receive_cq_overruns)
{
	struct pair p = PAIR(.depth = 256, .recv_cqe = 4);
	struct pair idle = pair_join(side_sibling(p.a), side_sibling(p.b));

	for (int i = 0; i <= p.b->recv_cq->cqe; i++) {
		RECEIVE(p.b, .length = 8);
		POST(p.a, SEND, .length = 8);
	}
	expect_overrun(p.b, idle.b, p.b->recv_cq);
}

TEST(gid_change_for_a_new_address)
{
	struct host *host = host_a();

	host_run(host, "ip addr add 10.0.9.1/24 dev %s", host->netdev);
	expect_event(host, IBV_EVENT_GID_CHANGE, NULL);
	host_run(host, "ip addr del 10.0.9.1/24 dev %s", host->netdev);
}

TEST(port_err_and_port_active_follow_the_carrier)
{
	struct host *a = host_a(), *b = host_b();
	long long before = host_counter(a, "link_downed");

	host_run(b, "ip link set %s down", b->netdev);
	expect_event(a, IBV_EVENT_PORT_ERR, NULL);
	CHECK_EQ(host_port(a).state, IBV_PORT_DOWN);
	host_run(b, "ip link set %s up", b->netdev);
	expect_event(a, IBV_EVENT_PORT_ACTIVE, NULL);
	CHECK_EQ(host_port(a).state, IBV_PORT_ACTIVE);
	WAIT_FOR(host_counter(a, "link_downed") > before);
}

TEST(device_fatal_when_the_link_is_deleted)
{
	struct host *a = host_a();
	struct host *doomed;

	host_run(a, "ip link add doomed up type dummy && ip addr add 10.0.8.1/24 dev doomed");
	host_run(a, "rdma link add doomed type rxe netdev doomed");
	doomed = host_open("a:doomed:10.0.8.1");
	side_create(doomed, OPTIONS());
	host_run(a, "rdma link del doomed && ip link del doomed");
	expect_event(doomed, IBV_EVENT_DEVICE_FATAL, NULL);
	CHECK(!ibv_alloc_pd(doomed->context));
}

TEST_HARNESS_MAIN
