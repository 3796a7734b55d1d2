// SPDX-License-Identifier: GPL-2.0
/* Requests that must fail: with which status, and what becomes of the QPs and the memory. */
#include "support/cases.h"

static struct ibv_mr *foreign_region(struct side *side)
{
	struct ibv_pd *other = ibv_alloc_pd(side->host->context);
	struct ibv_mr *mr;

	CHECK(other);
	mr = ibv_reg_mr(other, side->buffer, side->options.size, FULL_ACCESS);
	CHECK(mr);
	return mr;
}

/* A failed QP flushes what it held and what is posted later. */
static void check_failed(struct side *side)
{
	WAIT_FOR(side_state(side) == IBV_QPS_ERR);
	RUN(side, WR_FLUSH_ERR, SEND, .id = 99, .unsignaled = true);
}

TEST(send_to_a_destroyed_peer_gives_up_within_10_s)
{
	struct pair p = PAIR(.timeout = 14, .retry = 7);
	long long start;

	exchange(p.a, p.b, 100);
	CHECK_EQ(ibv_destroy_qp(p.b->qp), 0);
	start = now_ms();
	POST(p.a, SEND, .id = 1, .length = 100);
	POST(p.a, SEND, .id = 2, .length = 100);
	EXPECT_WC(p.a->send_cq, RETRY_EXC_ERR, 1);
	CHECK(now_ms() - start < 10000);
	EXPECT_WC(p.a->send_cq, WR_FLUSH_ERR, 2);
	check_failed(p.a);
}

TEST(no_receive_and_finite_rnr_retry)
{
	for (int retries = 0; retries < RETRY_FOR_EVER; retries += 6) {
		struct pair p = PAIR(.rnr_retry = retries);

		RUN(p.a, RNR_RETRY_EXC_ERR, SEND, .length = 100);
		check_failed(p.a);
		CHECK_EQ(side_state(p.b), IBV_QPS_RTS);
	}
}

TEST(wrong_lkey_after_three_good_sends)
{
	struct pair p = PAIR();
	struct ibv_sge good = { (uintptr_t)p.a->buffer, 3000, p.a->mr->lkey };
	struct ibv_sge wrong = { good.addr, good.length, good.lkey ^ 1 };
	struct ibv_send_wr *bad, wrs[6];

	for (int i = 0; i < 6; i++) {
		RECEIVE(p.b, .id = i, .length = 3000);
		wrs[i] = (struct ibv_send_wr){
			.wr_id = i,
			.next = i < 5 ? &wrs[i + 1] : NULL,
			.opcode = IBV_WR_SEND,
			.send_flags = IBV_SEND_SIGNALED,
			.sg_list = i == 3 ? &wrong : &good,
			.num_sge = 1,
		};
	}
	CHECK_EQ(ibv_post_send(p.a->qp, wrs, &bad), 0);
	for (int i = 0; i < 3; i++) {
		EXPECT_WC(p.a->send_cq, SUCCESS, i);
		EXPECT_WC(p.b->recv_cq, SUCCESS, i);
	}
	EXPECT_WC(p.a->send_cq, LOC_PROT_ERR, 3);
	EXPECT_WC(p.a->send_cq, WR_FLUSH_ERR, 4);
	EXPECT_WC(p.a->send_cq, WR_FLUSH_ERR, 5);
	CHECK(stays_empty(p.b->recv_cq));
	check_failed(p.a);
}

static const enum ibv_wr_opcode with_local_buffer[] = {
	IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
};

/* An error makes a completion even if the request asked for none. */
static void expect_local_error(struct pair p, struct work work)
{
	work.length = 8;
	work.unsignaled = true;
	RECEIVE(p.a, .id = 7, .length = 8);
	RECEIVE(p.b, .length = 8);
	post(p.a, work);
	EXPECT_WC(p.a->send_cq, LOC_PROT_ERR, 0);
	EXPECT_WC(p.a->recv_cq, WR_FLUSH_ERR, 7);
	check_failed(p.a);
}

TEST(local_buffer_from_another_pd)
{
	for (size_t i = 0; i < ARRAY_SIZE(with_local_buffer); i++) {
		struct pair p = PAIR();

		expect_local_error(p, (struct work){ .opcode = with_local_buffer[i],
						     .lkey = foreign_region(p.a)->lkey });
	}
}

TEST(local_buffer_past_its_region)
{
	for (size_t i = 0; i < ARRAY_SIZE(with_local_buffer); i++)
		expect_local_error(PAIR(.size = PAGE),
				   (struct work){ .opcode = with_local_buffer[i],
						  .offset = PAGE - 7 });
}

TEST(read_into_a_read_only_region)
{
	struct pair p = PAIR();
	struct ibv_mr *mr = ibv_reg_mr(host_a()->pd, p.a->buffer, PAGE, 0);

	CHECK(mr);
	pattern_fill(p.b->buffer, 8, 1);
	expect_local_error(p, (struct work){ .opcode = IBV_WR_RDMA_READ, .lkey = mr->lkey });
	CHECK(all_zero(p.a->buffer, 8));
}

TEST(a_request_that_fills_a_bad_buffer_reaches_the_peer_first)
{
	struct pair p = PAIR();

	RUN(p.a, LOC_PROT_ERR, ATOMIC_FETCH_AND_ADD, .length = 8, .value = 7,
	    .lkey = foreign_region(p.a)->lkey);
	CHECK_EQ(*word_at(p.b, 0), 7);

	p = PAIR();
	RUN(p.a, REM_ACCESS_ERR, RDMA_READ, .length = 8, .lkey = foreign_region(p.a)->lkey,
	    .rkey = foreign_region(p.b)->rkey);
}

static void expect_receive_error(struct pair p, struct work receive_work,
				 enum ibv_wc_status at_receiver, enum ibv_wc_status at_sender)
{
	pattern_fill(p.a->buffer, 3000, 1);
	receive(p.b, receive_work);
	RECEIVE(p.b, .id = 1, .length = 3000);
	POST(p.a, SEND, .length = 3000);
	expect_wc_at(__FILE__, __LINE__, p.b->recv_cq, at_receiver, 0);
	expect_wc_at(__FILE__, __LINE__, p.a->send_cq, at_sender, 0);
	EXPECT_WC(p.b->recv_cq, WR_FLUSH_ERR, 1);
	check_failed(p.a);
	check_failed(p.b);
}

TEST(receive_buffer_from_another_pd)
{
	struct pair p = PAIR();

	expect_receive_error(p, (struct work){ .length = 3000, .lkey = foreign_region(p.b)->lkey },
			     IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR);
	CHECK(all_zero(p.b->buffer, 3000));
}

TEST(receive_buffer_with_a_wrong_lkey)
{
	struct pair p = PAIR();

	expect_receive_error(p, (struct work){ .length = 3000, .lkey = p.b->mr->lkey ^ 1 },
			     IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR);
	CHECK(all_zero(p.b->buffer, 3000));
}

TEST(receive_buffer_too_short)
{
	struct pair p = PAIR();

	expect_receive_error(p, (struct work){ .length = 2999 },
			     IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR);
	CHECK(all_zero(p.b->buffer + 2999, 8));
}

FIXTURE(remote) {
	struct pair p;
	struct work request;
};

FIXTURE_VARIANT(remote) {
	enum ibv_wr_opcode opcode;
	int right;
};

FIXTURE_VARIANT_ADD(remote, write) { IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE };
FIXTURE_VARIANT_ADD(remote, read) { IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ };
FIXTURE_VARIANT_ADD(remote, fetch_add) { IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC };
FIXTURE_VARIANT_ADD(remote, atomic_write) { IBV_WR_ATOMIC_WRITE, IBV_ACCESS_REMOTE_WRITE };

FIXTURE_SETUP(remote)
{
	self->p = PAIR(.size = PAGE);
	self->request = (struct work){ .opcode = variant->opcode, .length = 8, .value = UINT64_MAX };
}

FIXTURE_TEARDOWN(remote)
{
}

/* Neither side's memory may change, and both QPs fail. */
static void expect_refusal(struct pair p, struct work bad, enum ibv_wc_status status)
{
	pattern_fill(p.a->buffer, PAGE, 1);
	pattern_fill(p.b->buffer, PAGE, 2);
	run_at(__FILE__, __LINE__, p.a, status, bad);
	CHECK_PATTERN(p.a->buffer, PAGE, 1);
	CHECK_PATTERN(p.b->buffer, PAGE, 2);
	check_failed(p.a);
	check_failed(p.b);
}

TEST_F(remote, wrong_rkey)
{
	self->request.rkey = self->p.a->peer.rkey ^ 1;
	expect_refusal(self->p, self->request, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(remote, past_the_region)
{
	self->request.remote = PAGE;
	expect_refusal(self->p, self->request, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(remote, region_from_another_pd)
{
	self->request.rkey = foreign_region(self->p.b)->rkey;
	expect_refusal(self->p, self->request, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(remote, region_without_the_right)
{
	struct side *b = self->p.b;

	side_use_region(b, new_region(b->host->pd, PAGE, FULL_ACCESS & ~variant->right), self->p.a);
	expect_refusal(self->p, self->request, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(remote, qp_without_the_right)
{
	struct ibv_qp_attr attr = { .qp_access_flags = REMOTE_ACCESS & ~variant->right };

	CHECK_EQ(ibv_modify_qp(self->p.b->qp, &attr, IBV_QP_ACCESS_FLAGS), 0);
	expect_refusal(self->p, self->request, IBV_WC_REM_INV_REQ_ERR);
}

TEST(unaligned_atomic_write)
{
	for (size_t offset = 1; offset < 8; offset += 3)
		expect_refusal(PAIR(), (struct work){ .opcode = IBV_WR_ATOMIC_WRITE,
						      .remote = offset, .value = UINT64_MAX },
			       IBV_WC_REM_INV_REQ_ERR);
}

TEST(unaligned_fetch_and_add)
{
	expect_refusal(PAIR(), (struct work){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = 4,
					      .length = 8, .value = 1 },
		       IBV_WC_REM_INV_REQ_ERR);
}

TEST(atomic_that_is_not_eight_bytes_long)
{
	for (size_t length = 4; length <= 16; length += 6) {
		struct pair p = PAIR();

		RUN(p.a, LOC_LEN_ERR, ATOMIC_FETCH_AND_ADD, .length = length, .value = 1);
		CHECK(all_zero(p.b->buffer, 8));
		check_failed(p.a);
	}
}

TEST(long_write_that_ends_past_the_region)
{
	struct pair p = PAIR(.size = PAGE);

	expect_refusal(p, (struct work){ .opcode = IBV_WR_RDMA_WRITE, .remote = 1, .length = PAGE },
		       IBV_WC_REM_ACCESS_ERR);
}

TEST(requests_before_a_refused_one_succeed)
{
	struct pair p = PAIR();

	pattern_fill(p.b->buffer, 20000, 1);
	POST(p.a, RDMA_READ, .id = 1, .length = 20000);
	POST(p.a, RDMA_WRITE, .id = 2, .remote = 32 * KIB, .length = 8);
	POST(p.a, RDMA_WRITE, .id = 3, .length = 8, .rkey = p.a->peer.rkey ^ 1);
	POST(p.a, RDMA_WRITE, .id = 4, .length = 8);
	EXPECT_WC(p.a->send_cq, SUCCESS, 1);
	EXPECT_WC(p.a->send_cq, SUCCESS, 2);
	EXPECT_WC(p.a->send_cq, REM_ACCESS_ERR, 3);
	EXPECT_WC(p.a->send_cq, WR_FLUSH_ERR, 4);
	CHECK_PATTERN(p.a->buffer, 20000, 1);
}

TEST_HARNESS_MAIN
