// SPDX-License-Identifier: GPL-2.0
/* Each allocation fails in turn. It needs the kernel's fault injection, as allocation.sh sets it. */
#include <fcntl.h>
#include <limits.h>

#include "support/cases.h"
#include "support/command.h"
#include "support/setting.h"

#define SLAB "/sys/kernel/debug/failslab"
#define PAGED (FULL_ACCESS | IBV_ACCESS_ON_DEMAND)
#define LENGTH 5000

/* Makes this thread's @nth allocation or user copy fail. Returns whether the last such came. */
static bool fail_nth(int nth)
{
	static int fd;
	char text[16] = {};

	fd = fd ?: open("/proc/thread-self/fail-nth", O_RDWR);
	CHECK(pread(fd, text, sizeof(text) - 1, 0) > 0 || errno == EFAULT);
	bool came = !atoi(text);

	while (pwrite(fd, text, sprintf(text, "%d", nth), 0) < 0)
		CHECK_EQ(errno, EFAULT);
	return came;
}

/*
 * Runs @works with each of its allocations failing in turn, and then with none. After a success
 * comes @undo, and after a failure @unchanged must hold.
 */
#define SWEEP(works, undo, unchanged)					\
	do {								\
		int failures = 0;					\
		bool injected = true;					\
									\
		for (int nth = 1; injected; nth++) {			\
			fail_nth(nth);					\
			bool worked = (works);				\
									\
			injected = fail_nth(0);				\
			failures += !worked;				\
			CHECK(worked || injected);			\
			CHECK(worked ? (undo) : (unchanged));		\
		}							\
		printf("# %d failures of %s\n", failures, #works);	\
		CHECK(failures);					\
	} while (0)

/* By the old command: after the new one fails, the core of Linux 7.3 leaks the caller's task. */
static bool open_and_close(const struct ibv_device *device)
{
	struct ib_uverbs_get_context_resp response;
	struct ib_uverbs_get_context command = { (uintptr_t)&response };
	struct ibv_context context;
	char path[PATH_MAX];
	bool opened;

	snprintf(path, sizeof(path), "/dev/infiniband/%s", device->dev_name);
	context.cmd_fd = open(path, O_RDWR);
	opened = !try_command(&context, IB_USER_VERBS_CMD_GET_CONTEXT, &command, sizeof(command),
			      sizeof(response));
	if (opened)
		close(response.async_fd);
	close(context.cmd_fd);
	return opened;
}

/* An object that a failed verb left behind would hold its domain or CQ. */
TEST(objects_are_made_whole_or_not_at_all)
{
	struct ibv_context *context = host_a()->context;
	struct ibv_ah_attr path = host_path(host_a(), host_b()->gid);
	struct ibv_srq_init_attr srq_init = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_qp_init_attr qp_init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	void *memory = memset(map_memory(2 * PAGE), 1, 2 * PAGE), *made;
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);

	qp_init.send_cq = qp_init.recv_cq = cq;
	SWEEP(open_and_close(context->device), true, true);
	SWEEP(made = ibv_alloc_pd(context), !ibv_dealloc_pd(made), true);
	SWEEP(made = ibv_create_cq(context, 1, NULL, NULL, 0), !ibv_destroy_cq(made), true);
	SWEEP(made = ibv_create_srq(pd, &srq_init), !ibv_destroy_srq(made), true);
	SWEEP(made = ibv_create_qp(pd, &qp_init), !ibv_destroy_qp(made), true);
	SWEEP(made = ibv_create_ah(pd, &path), !ibv_destroy_ah(made), true);
	SWEEP(made = ibv_reg_mr(pd, memory, 2 * PAGE, FULL_ACCESS), !ibv_dereg_mr(made), true);
	SWEEP(made = ibv_reg_mr(pd, memory, 2 * PAGE, PAGED), !ibv_dereg_mr(made), true);
	SWEEP(made = ibv_alloc_mw(pd, IBV_MW_TYPE_2), !ibv_dealloc_mw(made), true);
	CHECK_EQ(ibv_destroy_cq(cq), 0);
	CHECK_EQ(ibv_dealloc_pd(pd), 0);
}

static bool move_through(struct side *side, enum ibv_qp_state last)
{
	side_move(side, IBV_QPS_RESET);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++)
		side_move(side, state);
	return true;
}

TEST(a_failed_change_of_state_changes_nothing)
{
	struct pair p = pair_introduce(OPTIONS());

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr;
		int mask = side_transition(p.a, state, &attr);

		SWEEP(!ibv_modify_qp(p.a->qp, &attr, mask), move_through(p.a, state - 1),
		      side_state(p.a) == state - 1);
		side_move(p.a, state);
	}
	side_connect(p.b, side_card(p.a));
	exchange(p.a, p.b, LENGTH);
}

/* rdma-core loses a ring that it cannot map after a resize, so these never ask it to. */
static bool resize_cq(struct ibv_cq *cq)
{
	uint64_t response[4];
	struct ib_uverbs_resize_cq command = { (uintptr_t)response, cq->handle, 100 };

	return !try_command(cq->context, IB_USER_VERBS_CMD_RESIZE_CQ, &command, sizeof(command),
			    sizeof(response));
}

static bool resize_srq(struct ibv_srq *srq)
{
	uint64_t response[2];
	struct ib_uverbs_modify_srq common = { srq->handle, IBV_SRQ_MAX_WR, 100, 0 };
	uint64_t address = (uintptr_t)response;
	uint8_t command[sizeof(common) + sizeof(address)];

	memcpy(mempcpy(command, &common, sizeof(common)), &address, sizeof(address));
	return !try_command(srq->context, IB_USER_VERBS_CMD_MODIFY_SRQ, command, sizeof(command),
			    0);
}

static bool works(struct pair p)
{
	return exchange(p.a, p.b, LENGTH).byte_len == LENGTH;
}

static bool renew(struct pair *p)
{
	*p = pair_join(side_create(host_a(), OPTIONS()),
		       side_create(host_b(), OPTIONS(.srq = new_srq(host_b(), 4))));
	return true;
}

TEST(a_failed_change_to_a_queue_region_or_group_changes_nothing)
{
	struct side *member = side_create(host_a(), OPTIONS(.type = IBV_QPT_UD));
	union ibv_gid group = parse_gid("ff0e::1:2");
	struct pair p;

	renew(&p);
	SWEEP(resize_srq(p.b->options.srq), renew(&p), works(p));
	/* The core itself may still fail to copy its reply, after the driver has resized. */
	SWEEP(resize_cq(p.b->recv_cq) || errno == EFAULT, renew(&p), works(p));
	SWEEP(!reregister(p.b->mr, IBV_REREG_MR_CHANGE_TRANSLATION, p.b->mr->pd, p.b->buffer, 0),
	      works(p), works(p));
	SWEEP(!ibv_attach_mcast(member->qp, &group, 0), !ibv_detach_mcast(member->qp, &group, 0),
	      ibv_detach_mcast(member->qp, &group, 0) == EINVAL);
}

/*
 * Runs @action with each of the driver's allocations failing in turn, in whatever context. The one
 * fails that uses up "space", and what is left tells how much came before it. So this starts with
 * enough for all, and works backwards.
 */
static void sweep_driver(void (*action)(struct pair p), struct pair p)
{
	long long space = INT_MAX;
	int failures = 0;

	while (space > 0) {
		setting_put(SLAB, "space", "%lld", space);
		setting_put(SLAB, "times", "1");
		setting_put(SLAB, "probability", "100");
		action(p);
		setting_put(SLAB, "probability", "0");
		failures += !setting_get(SLAB, "times");
		space -= setting_get(SLAB, "space");
	}
	printf("# %d failures\n", failures);
	CHECK(failures);
}

static void every_operation(struct pair p)
{
	static uint64_t seed;

	exchange(p.a, p.b, LENGTH);
	pattern_fill(p.a->buffer, LENGTH, ++seed);
	RUN(p.a, SUCCESS, RDMA_WRITE, .length = LENGTH);
	RUN(p.a, SUCCESS, RDMA_READ, .offset = 2 * PAGE, .length = LENGTH);
	CHECK_PATTERN(p.a->buffer + 2 * PAGE, LENGTH, seed);
	RUN(p.a, SUCCESS, ATOMIC_WRITE, .length = 8, .value = seed);
	RUN(p.a, SUCCESS, ATOMIC_FETCH_AND_ADD, .length = 8, .value = 1);
	CHECK_EQ(*word_at(p.b, 0), seed + 1);
}

TEST(connection_loses_nothing)
{
	sweep_driver(every_operation, PAIR());
}

TEST(connection_on_paged_memory_loses_nothing)
{
	sweep_driver(every_operation, PAIR(.mr_access = PAGED));
}

/* More requests than a new send queue has places for. */
static void burst(struct pair p)
{
	*word_at(p.b, 0) = 0;
	side_move(p.a, IBV_QPS_SQD);
	for (int i = 0; i < 12; i++)
		POST(p.a, ATOMIC_FETCH_AND_ADD, .id = i, .length = 8, .value = 1);
	side_move(p.a, IBV_QPS_RTS);
	for (int i = 0; i < 12; i++)
		EXPECT_WC(p.a->send_cq, SUCCESS, i);
	CHECK_EQ(*word_at(p.b, 0), 12);
}

static void burst_on_a_new_connection(struct pair p)
{
	setting_put(SLAB, "probability", "0");
	p = pair_join(side_sibling(p.a), side_sibling(p.b));
	setting_put(SLAB, "probability", "100");
	burst(p);
}

TEST(send_queue_that_cannot_grow_loses_nothing)
{
	sweep_driver(burst_on_a_new_connection, PAIR());
}

static long long datagrams_lost(void)
{
	return host_counter(host_a(), "send_err") + host_counter(host_b(), "inbox_full_drop");
}

static void datagram(struct pair p)
{
	long long lost = datagrams_lost();
	struct ibv_wc wc = {};
	bool arrived = false;

	RUN(p.a, SUCCESS, SEND, .length = 1000);
	WAIT_FOR((arrived = ibv_poll_cq(p.b->recv_cq, 1, &wc)) || datagrams_lost() > lost);
	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	if (arrived)
		RECEIVE(p.b, .length = PAGE);
}

TEST(datagram_arrives_or_is_counted)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);

	RECEIVE(p.b, .length = PAGE);
	sweep_driver(datagram, p);
}

/* Within a device, only a packet for a busy QP is copied, and the sender itself is always busy. */
TEST(datagram_to_its_sender_arrives_or_is_counted)
{
	struct side *side = side_create(host_b(), OPTIONS(.type = IBV_QPT_UD));

	side_connect(side, side_card(side));
	RECEIVE(side, .length = PAGE);
	sweep_driver(datagram, (struct pair){ side, side });
}

TEST_HARNESS_MAIN
