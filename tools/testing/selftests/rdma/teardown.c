// SPDX-License-Identifier: GPL-2.0
/* Taking things away from under traffic. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "support/cases.h"
#include "support/command.h"
#include "support/pump.h"

#define SIZE (32 * KIB)
#define PAGED (FULL_ACCESS | IBV_ACCESS_ON_DEMAND)
#define LIMIT_MS (10000 * SLOWDOWN)

/* A race has many outcomes, so each case is run a few times. */
#define RACE(name)						\
	static void race_##name(void);				\
	TEST(name)						\
	{							\
		for (int round = 0; round < 3; round++)		\
			race_##name();				\
	}							\
	static void race_##name(void)

#define PROMPTLY(call)					\
	do {						\
		long long since = now_ms();		\
							\
		CHECK_EQ(call, 0);			\
		CHECK(now_ms() - since < LIMIT_MS);	\
	} while (0)

#define FULL_PAIR(...) full_pair(PUMP_OPTIONS(.size = SIZE, __VA_ARGS__))

static struct pair full_pair(struct options options)
{
	struct pair p = pair_connect(options);

	memset(p.a->buffer, 1, SIZE);
	memset(p.b->buffer, 1, SIZE);
	return p;
}

/* Access to @buffer has been revoked: not a byte more is written, and the requester is told. */
static void check_closed(struct pump *pump, uint8_t *buffer, enum ibv_wc_status status)
{
	memset(buffer, 0, SIZE);
	CHECK_EQ(pump_fails(pump), status);
	CHECK(all_zero(buffer, SIZE));
}

static void check_stays_zero(uint8_t *buffer)
{
	memset(buffer, 0, SIZE);
	usleep(QUIET_MS * 1000);
	CHECK(all_zero(buffer, SIZE));
}

RACE(destroy_the_responder)
{
	struct pair p = FULL_PAIR();
	struct pump *pump = PUMP(p, RDMA_WRITE, .length = SIZE);

	PROMPTLY(ibv_destroy_qp(p.b->qp));
	check_stays_zero(p.b->buffer);
	pump_stop(pump);
	PROMPTLY(ibv_destroy_qp(p.a->qp));
}

RACE(destroy_the_requester_and_all_that_it_used)
{
	struct pair p = FULL_PAIR();

	pump_stop(PUMP(p, RDMA_READ, .length = SIZE));
	PROMPTLY(ibv_destroy_qp(p.a->qp));
	check_stays_zero(p.a->buffer);
	PROMPTLY(ibv_destroy_cq(p.a->send_cq));
	PROMPTLY(ibv_dereg_mr(p.a->mr));
	PROMPTLY(ibv_destroy_qp(p.b->qp));
}

TEST(reset_and_connect_again)
{
	struct pair p = FULL_PAIR();

	for (int round = 0; round < 5; round++) {
		struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

		pump_stop(PUMP(p, SEND, .length = SIZE));
		PROMPTLY(ibv_modify_qp(p.b->qp, &reset, IBV_QP_STATE));
		PROMPTLY(ibv_modify_qp(p.a->qp, &reset, IBV_QP_STATE));
		/* Packets of the old connection are still on their way, and count as old. */
		p.a->options.psn = p.b->options.psn = (round + 1) << 20;
		side_reconnect(p.a, side_card(p.b));
		side_reconnect(p.b, side_card(p.a));
		exchange(p.a, p.b, SIZE);
	}
}

static void deregister_target(int access)
{
	struct pair p = FULL_PAIR(.mr_access = access);
	struct pump *pump = PUMP(p, RDMA_WRITE, .length = SIZE);

	PROMPTLY(ibv_dereg_mr(p.b->mr));
	check_closed(pump, p.b->buffer, IBV_WC_REM_ACCESS_ERR);
}

RACE(deregister_the_target_of_writes)
{
	deregister_target(FULL_ACCESS);
}

RACE(deregister_the_paged_target_of_writes)
{
	deregister_target(PAGED);
}

RACE(deregister_the_target_of_reads)
{
	struct pair p = FULL_PAIR();
	struct pump *pump = PUMP(p, RDMA_READ, .length = SIZE);

	PROMPTLY(ibv_dereg_mr(p.a->mr));
	check_closed(pump, p.a->buffer, IBV_WC_LOC_PROT_ERR);
}

RACE(deregister_receive_buffers)
{
	struct pair p = FULL_PAIR();
	struct pump *pump = PUMP(p, SEND, .length = SIZE);

	PROMPTLY(ibv_dereg_mr(p.b->mr));
	check_closed(pump, p.b->buffer, IBV_WC_REM_OP_ERR);
}

RACE(deregister_the_source_of_writes)
{
	struct pair p = FULL_PAIR();
	struct pump *pump = PUMP(p, RDMA_WRITE, .length = SIZE);

	PROMPTLY(ibv_dereg_mr(p.a->mr));
	memset(p.a->buffer, 0xee, SIZE);
	CHECK_EQ(pump_fails(pump), IBV_WC_LOC_PROT_ERR);
	CHECK(!memchr(p.b->buffer, 0xee, SIZE));
}

RACE(reregister_elsewhere)
{
	struct pair p = FULL_PAIR();
	struct pump *pump = PUMP(p, RDMA_WRITE, .length = SIZE);

	PROMPTLY(reregister(p.b->mr, IBV_REREG_MR_CHANGE_TRANSLATION, p.b->mr->pd,
			    map_memory(SIZE), 0));
	check_closed(pump, p.b->buffer, IBV_WC_REM_ACCESS_ERR);
}

static struct pump *pump_through(struct pair p, struct ibv_mw *window)
{
	uint32_t rkey = bind_window(p.b, window, 0, SIZE, IBV_ACCESS_REMOTE_WRITE);

	return PUMP(p, RDMA_WRITE, .length = SIZE, .rkey = rkey);
}

RACE(invalidate_a_window)
{
	struct pair p = FULL_PAIR();
	struct ibv_mw *window = new_window(p.b, IBV_MW_TYPE_2);
	struct pump *pump = pump_through(p, window);

	PROMPTLY(RUN(p.b, SUCCESS, LOCAL_INV, .rkey = window->rkey).status);
	check_closed(pump, p.b->buffer, IBV_WC_REM_ACCESS_ERR);
}

RACE(free_a_window)
{
	struct pair p = FULL_PAIR();
	struct ibv_mw *window = new_window(p.b, IBV_MW_TYPE_2);
	struct pump *pump = pump_through(p, window);

	PROMPTLY(ibv_dealloc_mw(window));
	check_closed(pump, p.b->buffer, IBV_WC_REM_ACCESS_ERR);
}

TEST(resize_queues)
{
	struct ibv_srq *srq = new_srq(host_b(), 128);
	struct pair p = pair_join(side_create(host_a(), PUMP_OPTIONS()),
				  side_create(host_b(), PUMP_OPTIONS(.srq = srq)));
	struct pump *pump = PUMP(p, SEND, .length = 100);

	WAIT_FOR(pump->completed > PUMP_BACKLOG);
	for (int round = 0; round < 30; round++) {
		struct ibv_srq_attr size = { .max_wr = PICK(127, 128, 1000, 5000) };

		PROMPTLY(ibv_modify_srq(srq, &size, IBV_SRQ_MAX_WR));
		PROMPTLY(ibv_resize_cq(p.b->recv_cq, PICK(127, 128, 1000, 5000)));
		PROMPTLY(ibv_resize_cq(p.a->send_cq, PICK(8, 100)));
		pump_goes_on(pump, 1);
	}
	/* Until the backlog that went through the last resize has been checked too. */
	for (unsigned long end = pump->completed + 2 * PUMP_BACKLOG; pump->completed < end;)
		pump_goes_on(pump, 1);
	pump_stop(pump);
}

RACE(discard_and_unmap_paged_memory)
{
	struct pair p = FULL_PAIR(.mr_access = PAGED);
	struct pump *pump = PUMP(p, RDMA_WRITE, .length = SIZE);

	for (int round = 0; round < 5; round++) {
		PROMPTLY(madvise(p.b->buffer, SIZE, MADV_DONTNEED));
		WAIT_FOR(p.b->buffer[SIZE - 1] == 1);
	}
	PROMPTLY(munmap(p.b->buffer, SIZE));
	CHECK_EQ(pump_fails(pump), IBV_WC_REM_ACCESS_ERR);
}

RACE(kill_the_process)
{
	int flowing[2], status;
	pid_t child;

	CHECK(!pipe(flowing));
	child = fork();
	CHECK(child >= 0);
	if (!child) {
		struct pair p = FULL_PAIR();

		pump_through(p, new_window(p.b, IBV_MW_TYPE_2));
		PUMP(FULL_PAIR(.mr_access = PAGED), SEND, .length = SIZE);
		PUMP(FULL_PAIR(), RDMA_READ, .length = SIZE);
		close(flowing[1]);
		pause();
	}
	close(flowing[1]);
	CHECK(readable(flowing[0], PATIENCE_MS));
	CHECK(!kill(child, SIGKILL));
	PROMPTLY(waitpid(child, &status, 0) != child);
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

TEST_HARNESS_MAIN
