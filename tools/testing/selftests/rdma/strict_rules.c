// SPDX-License-Identifier: GPL-2.0
/*
 * Each scenario is a small program with one mistake, and its corrected twin. The first must be
 * reported, and the second must not.
 */
#include "support/cases.h"
#include "support/log.h"
#include "support/strict.h"

/* The request that a report must name. */
#define CULPRIT 0x5a
#define DEPTH 4
#define UD .type = IBV_QPT_UD
/* Some mistakes do no harm if this process is kept from its CPU for the whole of a delay. */
#define ATTEMPTS 5

/* Returns the side that the report must name. */
typedef struct side *(*scenario)(bool wrong);

static void expect_report(scenario run, const char *rule, bool has_id, const char *text)
{
	long long before, all_before;
	char pattern[512];
	struct side *side;
	int attempts = 0;

	strict_set_both("on");
	before = strict_count(rule);
	all_before = strict_count(NULL);
	do
		side = run(true);
	while (strict_count(NULL) == all_before && ++attempts < ATTEMPTS);
	CHECK_EQ(strict_count(rule) - before, 1);
	CHECK_EQ(strict_count(NULL) - all_before, 1);
	sprintf(pattern, "rdma_rxe: %s: strict: %s: strict_rules\\[%d\\] %s QP %u%s: .*%s.*%s",
		side->host->device, rule, getpid(), side->options.type == IBV_QPT_UD ? "UD" : "RC",
		side->qp->qp_num, has_id ? " wr_id 0x5a" : "", text,
		"\\. On hardware: .+\\. Cure: .+\\.");
	if (log_lines(pattern) != 1)
		FAIL("the log lacks: %s", pattern);
}

static void expect_no_report(scenario run)
{
	long long before = strict_count(NULL);

	strict_set_both("on");
	run(false);
	CHECK_EQ(strict_count(NULL), before);
}

#define CASES(name, rule, has_id, text)					\
	static struct side *name##_scenario(bool wrong);		\
	TEST(name)							\
	{								\
		expect_report(name##_scenario, rule, has_id, text);	\
	}								\
	TEST(name##_corrected)						\
	{								\
		expect_no_report(name##_scenario);			\
	}								\
	static struct side *name##_scenario(bool wrong)
#define SCENARIO(name, rule, text) CASES(name, rule, true, text)
#define SCENARIO_WITHOUT_REQUEST(name, rule, text) CASES(name, rule, false, text)

/* Waits for a request to end in either way. */
static void reap(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	CHECK(poll_within(cq, &wc, PATIENCE_MS));
}

/* Sends byte @n to the peer's offset @n, and waits until it is there. */
static void write_byte(struct pair p, int n, uint64_t id, bool unsignaled)
{
	p.a->buffer[n] = 1;
	POST(p.a, RDMA_WRITE, .id = id, .offset = n, .remote = n, .length = 1,
	     .unsignaled = unsignaled);
	WAIT_FOR(__atomic_load_n(&p.b->buffer[n], __ATOMIC_RELAXED));
}

SCENARIO(never_signaled, "send-queue-overflow", "max_send_wr 4.*unsignaled")
{
	struct pair p = PAIR(.depth = DEPTH);

	for (int n = 0; n < DEPTH; n++)
		write_byte(p, n, n, wrong || n < DEPTH - 1);
	if (!wrong)
		EXPECT_WC(p.a->send_cq, SUCCESS, DEPTH - 1);
	write_byte(p, DEPTH, CULPRIT, true);
	return p.a;
}

SCENARIO(posted_too_fast, "send-queue-overflow", "max_send_wr 4")
{
	struct pair p = PAIR(.depth = DEPTH, .send_cqe = 100);

	for (int n = 0; n < DEPTH; n++)
		POST(p.a, RDMA_WRITE, .id = n, .length = 8);
	if (!wrong)
		EXPECT_WC(p.a->send_cq, SUCCESS, 0);
	POST(p.a, RDMA_WRITE, .id = CULPRIT, .length = 8);
	return p.a;
}

SCENARIO(never_polled, "send-queue-overflow", "have not been polled")
{
	struct ibv_cq_init_attr_ex init = { .cqe = 100 };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(host_a()->context, &init);
	struct side *a = side_create(host_a(), OPTIONS(.depth = DEPTH));
	struct pair p;

	CHECK(cq);
	a->send_cq = ibv_cq_ex_to_cq(cq);
	p = pair_join(side_sibling(a), side_create(host_b(), OPTIONS()));
	for (int n = 0; n < DEPTH; n++)
		write_byte(p, n, n, false);
	/* The twin posts in the middle of a poll, which the CQ's ring does not show. */
	if (!wrong)
		WAIT_FOR(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}));
	write_byte(p, DEPTH, CULPRIT, false);
	if (!wrong)
		ibv_end_poll(cq);
	side_move(p.a, IBV_QPS_RESET);
	return p.a;
}

SCENARIO(receive_cq_too_small, "cq-overflow", "cqe 4")
{
	struct pair p = PAIR(.recv_cqe = wrong ? DEPTH : DEPTH + 1);

	for (int n = 0; n <= DEPTH; n++) {
		RECEIVE(p.b, .id = n < DEPTH ? n : CULPRIT, .length = 8);
		RUN(p.a, SUCCESS, SEND, .length = 8);
	}
	return p.b;
}

SCENARIO(send_cq_too_small, "cq-overflow", "cqe 4")
{
	struct pair p = PAIR(.send_cqe = DEPTH);

	if (!wrong)
		CHECK_EQ(ibv_resize_cq(p.a->send_cq, DEPTH + 1), 0);
	for (int n = 0; n <= DEPTH; n++)
		POST(p.a, RDMA_WRITE, .id = n < DEPTH ? n : CULPRIT, .length = 8);
	/* It waits for those, and takes no entry. */
	POST(p.a, RDMA_READ, .length = 8, .offset = PAGE, .unsignaled = true);
	p.a->buffer[100] = 1;
	POST(p.a, RDMA_WRITE, .offset = 100, .remote = 100, .length = 1, .unsignaled = true,
	     .flags = IBV_SEND_FENCE);
	WAIT_FOR(__atomic_load_n(&p.b->buffer[100], __ATOMIC_RELAXED));
	return p.a;
}

static struct side *reuse_buffer(struct pair p, size_t length, size_t changed, bool too_soon)
{
	RECEIVE(p.b, .length = length + GRH_SIZE);
	POST(p.a, SEND, .id = CULPRIT, .length = length);
	if (!too_soon)
		EXPECT_WC(p.a->send_cq, SUCCESS, CULPRIT);
	p.a->buffer[changed] = 1;
	if (too_soon)
		EXPECT_WC(p.a->send_cq, SUCCESS, CULPRIT);
	return p.a;
}

SCENARIO(buffer_reused, "buffer-changed", "its 5000 bytes")
{
	return reuse_buffer(PAIR(), 5000, 2500, wrong);
}

SCENARIO(long_buffer_reused, "buffer-changed", "its 1000000 bytes")
{
	return reuse_buffer(PAIR(.size = MIB), 1000000, 999999, wrong);
}

SCENARIO(datagram_buffer_reused, "buffer-changed", "its 100 bytes")
{
	return reuse_buffer(PAIR(UD), 100, 0, wrong);
}

SCENARIO(unsignaled_buffer_reused, "buffer-changed", "its 8 bytes")
{
	struct pair p = PAIR();

	POST(p.a, RDMA_WRITE, .id = CULPRIT, .length = 8, .unsignaled = true);
	p.a->buffer[wrong ? 7 : 8] = 1;
	RUN(p.a, SUCCESS, RDMA_WRITE);
	return p.a;
}

SCENARIO(buffer_reused_during_retries, "buffer-changed", "its 8 bytes")
{
	long long refused = host_counter(host_b(), "send_rnr_err");
	struct pair p = PAIR();

	POST(p.a, SEND, .id = CULPRIT, .length = 8);
	WAIT_FOR(host_counter(host_b(), "send_rnr_err") > refused);
	p.a->buffer[0] = wrong;
	RECEIVE(p.b, .length = 8);
	EXPECT_WC(p.a->send_cq, SUCCESS, CULPRIT);
	return p.a;
}

SCENARIO(rkey_as_lkey, "key-swapped", "its lkey .* is a region's rkey")
{
	struct pair p = PAIR();

	POST(p.a, RDMA_WRITE, .id = CULPRIT, .length = 8, .lkey = wrong ? p.a->mr->rkey : 0);
	expect_wc_at(__FILE__, __LINE__, p.a->send_cq,
		     wrong ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS, CULPRIT);
	return p.a;
}

SCENARIO(rkey_in_a_receive, "key-swapped", "its lkey .* is a region's rkey")
{
	struct pair p = PAIR();

	RECEIVE(p.b, .id = CULPRIT, .length = 8, .lkey = wrong ? p.b->mr->rkey : 0);
	POST(p.a, SEND, .length = 8);
	expect_wc_at(__FILE__, __LINE__, p.b->recv_cq,
		     wrong ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS, CULPRIT);
	return p.b;
}

static void read_with_key(struct pair p, uint32_t rkey)
{
	POST(p.a, RDMA_READ, .id = CULPRIT, .length = 8, .rkey = rkey);
	expect_wc_at(__FILE__, __LINE__, p.a->send_cq,
		     rkey ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS, CULPRIT);
}

SCENARIO(peers_lkey_as_rkey, "key-swapped", "its rkey .* is a region's lkey")
{
	struct pair p = PAIR();

	read_with_key(p, wrong ? p.b->mr->lkey : 0);
	return p.a;
}

SCENARIO(own_lkey_as_rkey, "key-swapped", "its rkey .* is a region's lkey")
{
	struct pair p = PAIR();

	read_with_key(p, wrong ? p.a->mr->lkey : 0);
	return p.a;
}

/* As if the requester were on another machine. */
static struct pair only_b_is_strict(struct options options)
{
	struct side *b = side_create(host_b(), options);

	strict_set(host_a(), "off");
	return pair_join(side_create(host_a(), options), b);
}

SCENARIO_WITHOUT_REQUEST(lkey_from_afar, "key-swapped", "the peer's rkey .* is a region's lkey")
{
	struct pair p = only_b_is_strict(OPTIONS());

	read_with_key(p, wrong ? p.b->mr->lkey : 0);
	return p.b;
}

/* Posts three READs with one doorbell, the last with @flags, and waits for them. */
static void read_thrice(struct side *side, unsigned int flags)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);

	ibv_wr_start(qp);
	for (int n = 0; n < 3; n++) {
		qp->wr_id = n < 2 ? n : CULPRIT;
		qp->wr_flags = n < 2 ? 0 : IBV_SEND_SIGNALED | flags;
		ibv_wr_rdma_read(qp, side->peer.rkey, side->peer.addr);
		ibv_wr_set_sge(qp, side->mr->lkey, (uintptr_t)side->buffer + 8 * n, 8);
	}
	CHECK_EQ(ibv_wr_complete(qp), 0);
	EXPECT_WC(side->send_cq, SUCCESS, CULPRIT);
}

SCENARIO(reads_beyond_the_peers_limit, "too-many-reads", "makes 3 .*max_dest_rd_atomic is 2")
{
	struct pair p = PAIR(.rd_atomic = wrong ? 16 : 2, .dest_rd_atomic = 2);

	POST(p.a, RDMA_READ, .length = 8, .unsignaled = true);
	POST(p.a, ATOMIC_FETCH_AND_ADD, .offset = 8, .length = 8, .unsignaled = true);
	RUN(p.a, SUCCESS, RDMA_READ, .id = CULPRIT, .offset = 16, .length = 8);
	return p.a;
}

SCENARIO(reads_without_a_fence, "too-many-reads", "makes 3 .*max_dest_rd_atomic is 2")
{
	struct pair p = PAIR(.dest_rd_atomic = 2);

	read_thrice(p.a, wrong ? 0 : IBV_SEND_FENCE);
	return p.a;
}

SCENARIO_WITHOUT_REQUEST(reads_from_afar, "too-many-reads", "our max_dest_rd_atomic of 2")
{
	struct pair p = only_b_is_strict(OPTIONS(.rd_atomic = wrong ? 16 : 2, .dest_rd_atomic = 2));

	read_thrice(p.a, 0);
	return p.b;
}

SCENARIO(read_with_no_depth, "too-many-reads", "max_rd_atomic is 0")
{
	struct pair p = PAIR(.rd_atomic = !wrong, .dest_rd_atomic = 1);

	RUN(p.a, SUCCESS, RDMA_READ, .id = CULPRIT, .length = 8);
	return p.a;
}

SCENARIO(write_of_what_is_being_read, "missing-fence", "wr_id 0x7\\) is filling")
{
	struct pair p = PAIR();

	pattern_fill(p.b->buffer, 100, 1);
	POST(p.a, RDMA_READ, .id = 7, .length = 100, .unsignaled = true);
	RUN(p.a, SUCCESS, RDMA_WRITE, .id = CULPRIT, .remote = PAGE, .length = 100,
	    .flags = wrong ? 0 : IBV_SEND_FENCE);
	if (!wrong)
		CHECK_PATTERN(p.b->buffer + PAGE, 100, 1);
	return p.a;
}

SCENARIO(send_of_an_atomics_result, "missing-fence", "wr_id 0x7\\) is filling")
{
	struct pair p = PAIR();

	*word_at(p.b, 0) = 1;
	RECEIVE(p.b, .offset = PAGE, .length = 16);
	POST(p.a, ATOMIC_FETCH_AND_ADD, .id = 7, .offset = 8, .length = 8, .unsignaled = true);
	/* A fence holds back what follows it too. */
	POST(p.a, RDMA_WRITE, .unsignaled = true, .flags = wrong ? 0 : IBV_SEND_FENCE);
	RUN(p.a, SUCCESS, SEND, .id = CULPRIT, .length = 16);
	return p.a;
}

static struct side *deregister_early(enum ibv_wr_opcode opcode, bool wrong)
{
	struct pair p = PAIR();

	post(p.a, (struct work){ .opcode = opcode, .id = CULPRIT, .length = 8 });
	if (!wrong)
		EXPECT_WC(p.a->send_cq, SUCCESS, CULPRIT);
	CHECK_EQ(ibv_dereg_mr(p.a->mr), 0);
	if (wrong)
		reap(p.a->send_cq);
	return p.a;
}

SCENARIO(source_deregistered, "region-deregistered", "was deregistered")
{
	return deregister_early(IBV_WR_RDMA_WRITE, wrong);
}

SCENARIO(destination_deregistered, "region-deregistered", "was deregistered")
{
	return deregister_early(IBV_WR_RDMA_READ, wrong);
}

SCENARIO(receive_deregistered, "region-deregistered", "was deregistered")
{
	struct pair p = PAIR();

	RECEIVE(p.b, .id = CULPRIT, .length = 8);
	CHECK_EQ(ibv_dereg_mr(p.b->mr), 0);
	if (wrong) {
		POST(p.a, SEND, .length = 8);
		EXPECT_WC(p.b->recv_cq, LOC_PROT_ERR, CULPRIT);
	} else {
		/* It does no harm to a receive that is only ever flushed. */
		side_move(p.b, IBV_QPS_ERR);
		EXPECT_WC(p.b->recv_cq, WR_FLUSH_ERR, CULPRIT);
	}
	return p.b;
}

SCENARIO(address_handle_destroyed, "ah-destroyed", "was destroyed")
{
	struct pair p = PAIR(UD);

	RECEIVE(p.b, .length = 100);
	POST(p.a, SEND, .id = CULPRIT, .length = 8);
	if (!wrong)
		EXPECT_WC(p.a->send_cq, SUCCESS, CULPRIT);
	CHECK_EQ(ibv_destroy_ah(p.a->ah), 0);
	EXPECT_WC(p.b->recv_cq, SUCCESS, 0);
	return p.a;
}

SCENARIO(datagram_beyond_the_mtu, "datagram-too-long", "1025 bytes.*MTU is 1024")
{
	struct pair p = PAIR(UD);

	POST(p.a, SEND, .id = CULPRIT, .length = 1024 + wrong);
	expect_wc_at(__FILE__, __LINE__, p.a->send_cq,
		     wrong ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS, CULPRIT);
	return p.a;
}

/* Sends @length bytes to a receive of 100, unless it is 0, and then as many as do fit. */
static struct side *overfill_receive(int length)
{
	long long dropped = host_counter(host_b(), "recv_too_short_drop");
	struct pair p = PAIR(UD);

	RECEIVE(p.b, .id = CULPRIT, .length = 100);
	if (length) {
		RUN(p.a, SUCCESS, SEND, .length = length);
		WAIT_FOR(host_counter(host_b(), "recv_too_short_drop") > dropped);
	}
	RUN(p.a, SUCCESS, SEND, .length = 100 - GRH_SIZE);
	EXPECT_WC(p.b->recv_cq, SUCCESS, CULPRIT);
	return p.b;
}

SCENARIO(receive_without_the_grh, "no-grh-room", "its 100 bytes hold a datagram of 100")
{
	return overfill_receive(wrong ? 100 : 0);
}

SCENARIO(receive_too_short, "receive-too-short", "its 100 bytes are too few for a datagram of 101")
{
	return overfill_receive(wrong ? 101 : 0);
}

SCENARIO_WITHOUT_REQUEST(path_mtu_beyond_the_port, "path-mtu", "is 2048.*port's MTU is 1024")
{
	struct pair p = pair_introduce(OPTIONS(.mtu = wrong ? IBV_MTU_2048 : IBV_MTU_1024));

	side_connect(p.a, p.a->peer);
	return p.a;
}

SCENARIO(path_mtus_differ, "mtu-mismatch", "is 1024, but the peer's is 512")
{
	struct pair p = pair_introduce(OPTIONS());

	p.b->options.mtu = IBV_MTU_512;
	pair_join(p.a, p.b);
	if (!wrong) {
		/* They differ only while neither sends. */
		p.b->options.mtu = IBV_MTU_1024;
		side_reconnect(p.b, p.b->peer);
	}
	RUN(p.a, SUCCESS, RDMA_WRITE, .id = CULPRIT, .length = 8);
	return p.a;
}

TEST_HARNESS_MAIN
