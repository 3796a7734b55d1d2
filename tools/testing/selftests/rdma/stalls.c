// SPDX-License-Identifier: GPL-2.0
/* Makes a QP wait for each thing that it can wait for, and reads what "rdma resource" says. */
#include <stdarg.h>

#include "support/cases.h"
#include "support/child.h"
#include "support/frozen.h"

/* Longer than several RNR waits and probes, none of which may restart the clock. */
#define A_WHILE_MS 300

static char shown[2048];

static void look(const struct host *host, uint32_t qpn)
{
	char command[128];
	FILE *output;

	sprintf(command, "rdma -dd resource show qp link %s/1 lqpn %u", host->device, qpn);
	host_enter(host);
	output = popen(command, "r");
	CHECK(output);
	shown[fread(shown, 1, sizeof(shown) - 1, output)] = 0;
	CHECK_EQ(pclose(output), 0);
}

static void expect_shown(const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (!strstr(shown, text))
		FAIL("'%s' is not in: %s", text, shown);
}

static long long number(const char *name)
{
	char text[64];

	sprintf(text, "drv_%s ", name);
	expect_shown("%s", text);
	return atoll(strstr(shown, text) + strlen(text));
}

static void await(const struct host *host, uint32_t qpn, const char *what)
{
	long long start = now_ms();
	char text[64];

	sprintf(text, "drv_waiting_for %s ", what);
	do
		look(host, qpn);
	while (!strstr(shown, text) && now_ms() - start < PATIENCE_MS);
	expect_shown("%s", text);
}

/* The QP comes to wait for @what, and its clock started after @began and keeps running. */
static void expect_wait_of(const struct host *host, uint32_t qpn, const char *what, long long began)
{
	long long seen, asked;

	await(host, qpn, what);
	seen = now_ms();
	usleep(A_WHILE_MS * 1000);
	asked = now_ms();
	await(host, qpn, what);
	CHECK(number("waiting_ms") >= asked - seen - 1);
	CHECK(number("waiting_ms") <= now_ms() - began + 1);
}

static void expect_wait(const struct side *side, const char *what, long long began)
{
	expect_wait_of(side->host, side->qp->qp_num, what, began);
}

static void expect_idle(const struct side *side)
{
	await(side->host, side->qp->qp_num, "nothing");
	CHECK(!strstr(shown, "waiting_ms") && !strstr(shown, "next_waiting_for"));
	CHECK_EQ(number("sq_used"), 0);
}

/* The time that a QP has been idle is no part of a wait. */
static long long after_a_pause(void)
{
	usleep(A_WHILE_MS * 1000);
	return now_ms();
}

/* b stops answering, and a has no timeout. */
static struct pair silent_pair(struct options options)
{
	struct pair p;

	options.timeout = 0;
	p = pair_connect(options);
	exchange(p.a, p.b, 8);
	side_move(p.b, IBV_QPS_RESET);
	return p;
}

TEST(depths)
{
	struct pair p = PAIR(.depth = 31, .send_cqe = 63, .recv_cqe = 127);

	for (int i = 0; i < 5; i++)
		RECEIVE(p.b, .length = 8);
	POST(p.a, SEND, .length = 8);
	POST(p.a, SEND, .length = 8);
	POST(p.a, RDMA_WRITE, .length = 8);
	expect_idle(p.a);
	CHECK_EQ(number("sq_size"), 31);
	CHECK_EQ(number("send_cq_used"), 3);
	CHECK_EQ(number("send_cq_size"), 63);
	CHECK_EQ(number("recv_cq_used"), 0);
	await(p.b->host, p.b->qp->qp_num, "message");
	CHECK_EQ(number("rq_used"), 3);
	CHECK_EQ(number("rq_size"), 31);
	CHECK_EQ(number("recv_cq_used"), 2);
	CHECK_EQ(number("recv_cq_size"), 127);
}

TEST(a_message)
{
	struct side *b = side_create(host_b(), OPTIONS(.srq = new_srq(host_b(), 7)));
	struct pair p = pair_join(side_create(host_a(), OPTIONS()), b);
	long long began = after_a_pause();

	RECEIVE(p.b, .length = 8);
	RECEIVE(p.b, .length = 8);
	RUN(p.a, SUCCESS, SEND, .length = 8);
	expect_wait(p.b, "message", began);
	CHECK_EQ(number("srq_used"), 1);
	CHECK_EQ(number("srq_size"), 7);
}

TEST(a_receive_at_the_peer)
{
	struct pair p = PAIR();
	long long began = after_a_pause();

	POST(p.a, SEND, .length = 8, .id = 1);
	POST(p.a, RDMA_WRITE, .length = 8, .id = 2);
	expect_wait(p.a, "peer_receive", began);
	CHECK_EQ(number("sq_used"), 2);
	RECEIVE(p.b, .length = 8);
	EXPECT_WC(p.a->send_cq, SUCCESS, 1);
	EXPECT_WC(p.a->send_cq, SUCCESS, 2);
	expect_idle(p.a);
}

TEST(a_peer_that_had_no_receive_and_is_gone)
{
	struct pair p = PAIR(.timeout = 0);

	POST(p.a, SEND, .length = 8);
	await(p.a->host, p.a->qp->qp_num, "peer_receive");
	side_move(p.b, IBV_QPS_RESET);
	await(p.a->host, p.a->qp->qp_num, "ack");
}

TEST(an_ack)
{
	struct pair p = silent_pair(OPTIONS());
	long long began = after_a_pause();

	POST(p.a, RDMA_WRITE, .length = 8);
	expect_wait(p.a, "ack", began);
	CHECK(!strstr(shown, "next_waiting_for") && !strstr(shown, "path_error"));
}

TEST(credits)
{
	struct pair p = silent_pair(OPTIONS());

	/* The last ACK said that no receive was left. */
	POST(p.a, SEND, .length = 8);
	POST(p.a, SEND, .length = 8);
	await(p.a->host, p.a->qp->qp_num, "ack");
	expect_shown("next_waiting_for peer_receive ");
}

TEST(the_window)
{
	struct pair p = silent_pair(OPTIONS(.size = MIB));

	POST(p.a, RDMA_WRITE, .length = MIB);
	expect_wait(p.a, "ack", 0);
	expect_shown("next_waiting_for window ");
}

TEST(a_fence)
{
	struct pair p = silent_pair(OPTIONS());
	long long began = now_ms();

	POST(p.a, RDMA_READ, .length = 8);
	POST(p.a, SEND, .length = 8, .flags = IBV_SEND_FENCE);
	expect_wait(p.a, "response", began);
	expect_shown("next_waiting_for fence ");
}

TEST(max_rd_atomic)
{
	struct pair p = silent_pair(OPTIONS(.rd_atomic = 2));

	for (int i = 0; i < 3; i++)
		POST(p.a, RDMA_READ, .length = 8);
	await(p.a->host, p.a->qp->qp_num, "response");
	expect_shown("next_waiting_for max_rd_atomic ");
}

TEST(a_route)
{
	struct pair p = PAIR(.timeout = 0);
	long long began = now_ms();

	host_run(host_a(), "nft 'table ip wall { chain out { %s; %s; }; }'",
		 "type filter hook output priority 0", "udp dport 4791 drop");
	POST(p.a, RDMA_WRITE, .length = 8, .id = 1);
	expect_wait(p.a, "route", began);
	host_run(host_a(), "nft delete table wall");
	expect_shown("path_error this host's firewall drops");
	EXPECT_WC(p.a->send_cq, SUCCESS, 1);
	expect_idle(p.a);
}

TEST(the_transmit_queue)
{
	struct pair p = PAIR(.type = IBV_QPT_UC, .size = 16 * MIB);
	long long began = now_ms();

	/* ARP would be held up too, and the QP would then wait for its route. */
	host_run(host_a(), "ip neigh change %s dev %s nud permanent", host_b()->address,
		 host_a()->netdev);
	host_run(host_a(), "tc qdisc add dev %s root netem delay 600s limit 100000",
		 host_a()->netdev);
	POST(p.a, RDMA_WRITE, .length = 16 * MIB);
	expect_wait(p.a, "tx_queue", began);
	host_run(host_a(), "tc qdisc del dev %s root", host_a()->netdev);
	host_run(host_a(), "ip neigh del %s dev %s", host_b()->address, host_a()->netdev);
}

TEST(modify_qp)
{
	struct pair p = pair_introduce(OPTIONS());
	long long began = after_a_pause();

	side_move(p.b, IBV_QPS_INIT);
	RECEIVE(p.b, .length = 8);
	expect_wait(p.b, "modify_qp", began);

	side_connect(p.a, p.a->peer);
	began = after_a_pause();
	side_move(p.a, IBV_QPS_SQD);
	POST(p.a, SEND, .length = 8);
	expect_wait(p.a, "modify_qp", began);
	CHECK_EQ(number("sq_used"), 1);
}

TEST(nothing_after_a_failure)
{
	struct pair p = PAIR();

	RUN(p.a, LOC_PROT_ERR, SEND, .length = 8, .lkey = 0xbad);
	expect_idle(p.a);
	RECEIVE(p.a, .length = 8, .id = 1);
	EXPECT_WC(p.a->recv_cq, WR_FLUSH_ERR, 1);
	expect_idle(p.a);
}

struct paged_sender {
	struct frozen_file *file;
	atomic_uint qpn;
	atomic_bool has_posted, has_completed;
};

/* In a process of its own, since one that waits for the frozen file can start no other. */
static void send_from_frozen_file(void *argument)
{
	struct paged_sender *sender = argument;
	struct pair p = PAIR();
	struct ibv_mr *mr = ibv_reg_mr(host_a()->pd, frozen_map(sender->file), FROZEN_SIZE,
				       IBV_ACCESS_ON_DEMAND);

	side_use_region(p.a, mr, p.b);
	sender->qpn = p.a->qp->qp_num;
	POST(p.a, RDMA_WRITE, .length = 8, .id = 1);
	WAIT_FOR(sender->file->faults);
	POST(p.a, RDMA_WRITE, .length = 8, .id = 2);
	sender->has_posted = true;
	EXPECT_WC(p.a->send_cq, SUCCESS, 1);
	EXPECT_WC(p.a->send_cq, SUCCESS, 2);
	sender->has_completed = true;
	pause();
}

TEST(a_page_fault)
{
	struct paged_sender *sender = map_shared(sizeof(*sender));
	long long began = now_ms();

	sender->file = frozen_create();
	child_start(send_from_frozen_file, sender);
	WAIT_FOR(sender->has_posted);
	expect_wait_of(host_a(), sender->qpn, "page_fault", began);
	CHECK(!sender->file->thawed);
	expect_shown("state RTS ");
	expect_shown("drv_dst %s ", host_b()->address);
	CHECK_EQ(number("sq_used"), 2);
	sender->file->thawed = true;
	WAIT_FOR(sender->has_completed);
	await(host_a(), sender->qpn, "nothing");
}

TEST_HARNESS_MAIN
