// SPDX-License-Identifier: GPL-2.0
/* What strict mode does that is no report, and what it must not break. */
#include <netinet/in.h>
#include <rdma/rdma_user_rxe.h>
#include <sys/wait.h>

#include "support/cases.h"
#include "support/log.h"
#include "support/strict.h"

/* A delay can pass unseen if this process is kept from its CPU. */
#define ATTEMPTS 10
#define RELAXED (FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING)

static bool ever(bool (*attempt)(void))
{
	for (int i = 0; i < ATTEMPTS; i++)
		if (attempt())
			return true;
	return false;
}

static struct ibv_qp_cap capacity(const struct side *side)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK_EQ(ibv_query_qp(side->qp, &attr, IBV_QP_CAP, &init), 0);
	return attr.cap;
}

static int send_inline(struct side *side, size_t length)
{
	struct ibv_sge sge = { .addr = (uintptr_t)side->buffer, .length = length };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE,
	};

	return ibv_post_send(side->qp, &wr, &bad);
}

TEST(sizes_are_exact)
{
	struct ibv_srq_attr srq;
	struct ibv_qp_cap cap;
	struct pair p;

	strict_set_both("on");
	p = PAIR(.depth = 10, .sge = 1, .max_inline = 20);
	cap = capacity(p.a);
	CHECK_EQ(cap.max_send_wr, 10);
	CHECK_EQ(cap.max_recv_wr, 10);
	CHECK_EQ(cap.max_send_sge, 1);
	CHECK_EQ(cap.max_inline_data, 20);
	CHECK_EQ(p.a->send_cq->cqe, 10);
	CHECK_EQ(ibv_query_srq(new_srq(host_a(), 10), &srq), 0);
	CHECK_EQ(srq.max_wr, 10);
	CHECK_EQ(send_inline(p.a, 21), EINVAL);
	CHECK_EQ(send_inline(p.a, 20), 0);

	strict_set_both("on -exact-sizes");
	p = PAIR(.depth = 10, .sge = 1, .max_inline = 20);
	CHECK_EQ(capacity(p.a).max_send_wr, 15);
	CHECK_EQ(p.a->send_cq->cqe, 15);
	CHECK_EQ(send_inline(p.a, 21), 0);
}

static int fill_receive_queue(struct side *side)
{
	int taken = 0, error;

	while (!(error = try_receive(side, (struct work){ .length = 8 })))
		taken++;
	CHECK_EQ(error, ENOMEM);
	return taken;
}

TEST(receive_queues_take_what_was_asked_for)
{
	struct ibv_srq_attr larger = { .max_wr = 20 };
	struct pair p;

	strict_set_both("on");
	p = pair_join(side_create(host_a(), OPTIONS(.depth = 10)),
		      side_create(host_b(), OPTIONS(.srq = new_srq(host_b(), 5))));
	CHECK_EQ(fill_receive_queue(p.a), 10);
	CHECK_EQ(fill_receive_queue(p.b), 5);
	RUN(p.a, SUCCESS, SEND);
	RUN(p.b, SUCCESS, SEND);
	CHECK_EQ(fill_receive_queue(p.a), 1);
	CHECK_EQ(fill_receive_queue(p.b), 1);
	CHECK_EQ(ibv_modify_srq(p.b->options.srq, &larger, IBV_SRQ_MAX_WR), 0);
	CHECK_EQ(fill_receive_queue(p.b), 15);
	side_reconnect(p.a, p.a->peer);
	CHECK_EQ(fill_receive_queue(p.a), 10);
}

/* Returns how many of 100 unsignaled requests the queue takes, one after another. */
static int post_unsignaled(struct pair p)
{
	int n;

	memset(p.a->buffer, 1, 100);
	for (n = 0; n < 100; n++) {
		struct work work = {
			.opcode = IBV_WR_RDMA_WRITE, .remote = n, .length = 1, .unsignaled = true,
		};

		if (try_post(p.a, work))
			break;
		WAIT_FOR(__atomic_load_n(&p.b->buffer[n], __ATOMIC_RELAXED));
	}
	return n;
}

TEST(unsignaled_requests_fill_the_queue_and_are_logged_once)
{
	long long before = strict_count("send-queue-overflow");
	char pattern[128];
	struct pair p;

	strict_set_both("on");
	p = PAIR(.depth = 4);
	CHECK_EQ(post_unsignaled(p), 7);
	CHECK_EQ(strict_count("send-queue-overflow") - before, 3);
	sprintf(pattern, "%s: strict: .* QP %u ", host_a()->device, p.a->qp->qp_num);
	CHECK_EQ(log_lines(pattern), 1);
}

TEST(a_rule_that_is_off_is_neither_enforced_nor_counted)
{
	long long before = strict_count(NULL);
	struct pair p;

	strict_set_both("ON -Send-Queue-Overflow,-key-swapped -datagram-too-long");
	p = PAIR(.depth = 32);
	CHECK_EQ(post_unsignaled(p), 100);
	CHECK_EQ(p.a->mr->lkey, p.a->mr->rkey);
	RUN(PAIR(.type = IBV_QPT_UD).a, SUCCESS, SEND, .length = 2000);
	CHECK_EQ(strict_count(NULL), before);
}

TEST(the_setting_holds_for_what_is_made_afterwards)
{
	long long before = strict_count(NULL);
	struct pair p;

	strict_set_both("off");
	p = PAIR(.depth = 32);
	strict_set_both("on");
	CHECK_EQ(post_unsignaled(p), 100);
	CHECK_EQ(strict_count(NULL), before);
}

static bool peer_gets_changed_bytes(void)
{
	struct pair p = PAIR();

	POST(p.a, RDMA_WRITE, .length = 8);
	p.a->buffer[0] = 1;
	EXPECT_WC(p.a->send_cq, SUCCESS, 0);
	return p.b->buffer[0];
}

TEST(buffers_are_read_after_the_post)
{
	strict_set_both("on");
	CHECK(ever(peer_gets_changed_bytes));
	strict_set_both("on -delay");
	CHECK(!peer_gets_changed_bytes());
}

/* Half of a QP's first delay. */
#define LATE_US 5000

/* Whether a message fails or is lost, though its receive is posted within the delay. */
static bool misses_late_receive(struct options options)
{
	struct pair p = pair_connect(options);
	struct ibv_wc wc;

	/* This one is delayed, and must not hold the next back. */
	RECEIVE(p.b, .length = 100);
	POST(p.a, SEND, .length = 8, .unsignaled = true);
	POST(p.a, SEND, .length = 8);
	usleep(LATE_US);
	RECEIVE(p.b, .length = 100);
	EXPECT_WC(p.b->recv_cq, SUCCESS, 0);
	return !poll_within(p.b->recv_cq, &wc, QUIET_MS);
}

static bool rc_misses_late_receive(void)
{
	return misses_late_receive(OPTIONS(.rnr_retry = 0));
}

static bool uc_misses_late_receive(void)
{
	return misses_late_receive(OPTIONS(.type = IBV_QPT_UC));
}

static bool ud_misses_late_receive(void)
{
	return misses_late_receive(OPTIONS(.type = IBV_QPT_UD));
}

static bool misses_late_connection(void)
{
	struct pair p = pair_introduce(OPTIONS(.type = IBV_QPT_UC));

	side_connect(p.a, side_card(p.b));
	p.a->buffer[0] = 1;
	POST(p.a, RDMA_WRITE, .length = 8);
	usleep(LATE_US);
	side_connect(p.b, side_card(p.a));
	EXPECT_WC(p.a->send_cq, SUCCESS, 0);
	usleep(1000 * QUIET_MS);
	return !p.b->buffer[0];
}

static bool misses_late_arming(void)
{
	struct pair p = PAIR(.channel = true);

	RECEIVE(p.b, .length = 8);
	POST(p.a, SEND, .length = 8);
	usleep(LATE_US);
	CHECK_EQ(ibv_req_notify_cq(p.b->recv_cq, 0), 0);
	EXPECT_WC(p.a->send_cq, SUCCESS, 0);
	return !readable(p.b->channel->fd, QUIET_MS);
}

TEST(a_delay_gives_a_late_receiver_no_time)
{
	strict_set_both("on");
	CHECK(ever(rc_misses_late_receive));
	CHECK(ever(uc_misses_late_receive));
	CHECK(ever(ud_misses_late_receive));
	CHECK(ever(misses_late_connection));
	CHECK(ever(misses_late_arming));
}

TEST(a_delayed_request_goes_before_its_qp_does)
{
	struct pair p;

	strict_set_both("on");
	p = PAIR();
	RECEIVE(p.b, .length = 8);
	POST(p.a, SEND, .length = 8);
	CHECK_EQ(ibv_destroy_qp(p.a->qp), 0);
	EXPECT_WC(p.b->recv_cq, SUCCESS, 0);
}

/* The region and the address handle are newer than the QP, so the core frees them first. */
static bool datagram_outlives_its_process(void)
{
	struct side *b = side_create(host_b(), OPTIONS(.type = IBV_QPT_UD));
	struct ibv_wc wc;
	int status;

	side_connect(b, side_card(b));
	RECEIVE(b, .length = 100);
	if (!fork()) {
		struct side *a = side_create(host_open(getenv("RDMA_A")), b->options);

		side_connect(a, side_card(b));
		a->mr = new_region(a->host->pd, PAGE, 0);
		a->buffer = a->mr->addr;
		POST(a, SEND, .length = 8);
		_exit(0);
	}
	CHECK(wait(&status) > 0 && !status);
	return poll_within(b->recv_cq, &wc, QUIET_MS);
}

TEST(a_process_may_end_with_requests_posted)
{
	long long before = strict_count(NULL);

	strict_set_both("on");
	CHECK(ever(datagram_outlives_its_process));
	CHECK_EQ(strict_count(NULL), before);
}

/* Whether the first @length bytes have all landed when the byte at @flag has. */
static bool is_whole_at_flag(struct pair p, size_t length, size_t flag)
{
	long long since = now_ms();
	bool is_whole;

	while (!__atomic_load_n(&p.b->buffer[flag], __ATOMIC_RELAXED))
		CHECK(now_ms() - since < PATIENCE_MS);
	__sync_synchronize();
	is_whole = !memchr(p.b->buffer, 0, length);
	EXPECT_WC(p.a->send_cq, SUCCESS, 0);
	CHECK(!memchr(p.b->buffer, 0, length));
	return is_whole;
}

static int region_access;

static bool last_byte_overtakes(void)
{
	struct pair p = PAIR(.mr_access = region_access);

	memset(p.a->buffer, 1, 3000);
	POST(p.a, RDMA_WRITE, .length = 3000);
	return !is_whole_at_flag(p, 3000, 2999);
}

static bool later_write_overtakes(void)
{
	struct pair p = PAIR(.mr_access = region_access);

	memset(p.a->buffer, 1, 64);
	POST(p.a, RDMA_WRITE, .length = 64, .unsignaled = true);
	POST(p.a, RDMA_WRITE, .remote = PAGE, .length = 8);
	return !is_whole_at_flag(p, 64, PAGE);
}

TEST(writes_land_out_of_order_only_if_the_region_allows_it)
{
	strict_set_both("on");
	region_access = FULL_ACCESS;
	CHECK(!last_byte_overtakes() && !later_write_overtakes());
	region_access = RELAXED;
	CHECK(ever(last_byte_overtakes));
	CHECK(ever(later_write_overtakes));
	strict_set_both("on -relaxed-ordering");
	CHECK(!last_byte_overtakes() && !later_write_overtakes());
}

TEST(nothing_else_overtakes_a_relaxed_write)
{
	const size_t half = 256 * KIB;

	strict_set_both("on -delay");
	for (uint64_t seed = 1; seed <= 40; seed++) {
		size_t length = PICK(1, 8, 129, 1024, 1025, 5000, 200000), at = PICK(0, 1, 127);
		struct pair p = PAIR(.mr_access = RELAXED, .size = 2 * half);

		pattern_fill(p.a->buffer, length, seed);
		RECEIVE(p.b, .id = seed);
		if (seed % 4 == 0) {
			POST(p.a, RDMA_WRITE_WITH_IMM, .remote = at, .length = length);
			EXPECT_WC(p.b->recv_cq, SUCCESS, seed);
			CHECK_PATTERN(p.b->buffer + at, length, seed);
			continue;
		}
		POST(p.a, RDMA_WRITE, .remote = at, .length = length, .unsignaled = true);
		if (seed % 4 == 1) {
			POST(p.a, SEND);
			EXPECT_WC(p.b->recv_cq, SUCCESS, seed);
			CHECK_PATTERN(p.b->buffer + at, length, seed);
		} else if (seed % 4 == 2) {
			RUN(p.a, SUCCESS, RDMA_READ, .offset = half, .remote = at, .length = length);
			CHECK_PATTERN(p.a->buffer + half, length, seed);
		} else {
			pattern_fill(p.a->buffer + half, length, ~seed);
			RUN(p.a, SUCCESS, RDMA_WRITE, .offset = half, .remote = at, .length = length);
			CHECK_PATTERN(p.b->buffer + at, length, ~seed);
		}
	}
}

TEST(sq_drained_comes_only_if_asked_for)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct pair p;

	strict_set_both("on");
	p = PAIR();
	side_move(p.a, IBV_QPS_SQD);
	expect_no_event(host_a());
	CHECK(log_lines("QP [0-9]+: no SQ_DRAINED will come"));
	side_move(p.a, IBV_QPS_RTS);
	CHECK_EQ(ibv_modify_qp(p.a->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	expect_event(host_a(), IBV_EVENT_SQ_DRAINED, p.a->qp);
}

TEST(every_failure_is_logged)
{
	const int failures = 80;
	struct pair p;

	strict_set_both("on -delay");
	p = PAIR();
	for (int i = 0; i < failures; i++) {
		RUN(p.a, LOC_PROT_ERR, SEND, .length = 8, .lkey = 0xabcdef);
		side_reconnect(p.a, p.a->peer);
	}
	CHECK_EQ(log_lines("failed: bad send request: key 0xabcdef"), failures);
}

/* Does to a CQ's ring what ibv_end_poll() does in rdma-core before 55. */
static void poll_past_the_end(void *mapping)
{
	struct rxe_queue_buf *ring = mapping;

	ring->consumer_index = (ring->producer_index + 1) & ring->index_mask;
}

/* The one mapping of an RDMA device that this process has. */
static void *only_ring(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	void *start = NULL;
	char line[512];

	CHECK(maps);
	while (!start && fgets(line, sizeof(line), maps))
		if (strstr(line, "uverbs"))
			CHECK_EQ(sscanf(line, "%p", &start), 1);
	fclose(maps);
	CHECK(start);
	return start;
}

TEST(a_provider_that_polls_too_far_is_named)
{
	struct side model = { .host = host_a(), .options = OPTIONS() }, *a;
	long long overflows;
	void *ring;

	strict_set_both("on");
	overflows = strict_count("cq-overflow");
	model.send_cq = ibv_create_cq(host_a()->context, 16, NULL, NULL, 0);
	model.recv_cq = model.send_cq;
	ring = only_ring();
	model.mr = new_region(host_a()->pd, PAGE, FULL_ACCESS);
	model.buffer = model.mr->addr;
	a = pair_join(side_sibling(&model), side_create(host_b(), OPTIONS())).a;

	RUN(a, SUCCESS, RDMA_WRITE, .length = 8);
	poll_past_the_end(ring);
	POST(a, RDMA_WRITE, .length = 8);
	WAIT_FOR(log_lines("polled past its end.*rdma-core before 55") == 1);
	CHECK_EQ(strict_count("cq-overflow"), overflows);
}

TEST_HARNESS_MAIN
