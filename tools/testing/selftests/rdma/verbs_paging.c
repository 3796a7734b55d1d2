// SPDX-License-Identifier: GPL-2.0
/* On-demand paging. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "support/cases.h"
#include "support/command.h"

#define PAGED_ACCESS (FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_ON_DEMAND)
#define PAGED .mr_access = PAGED_ACCESS
#define LENGTH (5 * PAGE + 100)

static size_t resident_pages(void *start, size_t length)
{
	unsigned char pages[64];
	size_t count = 0;

	CHECK(length <= sizeof(pages) * PAGE && !mincore(start, length, pages));
	for (size_t i = 0; i < length / PAGE; i++)
		count += pages[i] & 1;
	return count;
}

static void evict(struct side *side)
{
	CHECK(!madvise(side->buffer, side->options.size, MADV_DONTNEED));
}

/* Each operation finds its target absent. A page kept from before would show as stale data. */
static void check_every_operation(struct pair p)
{
	evict(p.b);
	exchange(p.a, p.b, LENGTH);

	evict(p.b);
	pattern_fill(p.a->buffer, LENGTH, 1);
	RUN(p.a, SUCCESS, RDMA_WRITE, .remote = 3, .length = LENGTH);
	CHECK_PATTERN(p.b->buffer + 3, LENGTH, 1);

	evict(p.a);
	RUN(p.a, SUCCESS, RDMA_READ, .offset = 5, .remote = 3, .length = LENGTH);
	CHECK_PATTERN(p.a->buffer + 5, LENGTH, 1);
	evict(p.b);
	RUN(p.a, SUCCESS, RDMA_READ, .offset = 5, .length = LENGTH);
	CHECK(all_zero(p.a->buffer + 5, LENGTH));

	/* That READ left read-only pages behind. */
	RUN(p.a, SUCCESS, ATOMIC_FETCH_AND_ADD, .length = 8, .value = 7);
	evict(p.a);
	RUN(p.a, SUCCESS, ATOMIC_CMP_AND_SWP, .length = 8, .compare = 7, .value = 9);
	CHECK_EQ(*word_at(p.a, 0), 7);
	CHECK_EQ(*word_at(p.b, 0), 9);

	evict(p.b);
	RUN(p.a, SUCCESS, ATOMIC_WRITE, .remote = PAGE, .value = 11);
	CHECK_EQ(*word_at(p.b, PAGE), 11);
	RUN(p.a, SUCCESS, FLUSH, .length = LENGTH, .value = IBV_FLUSH_GLOBAL);

	pattern_fill(p.b->buffer, LENGTH, 2);
	evict(p.a);
	RUN(p.a, SUCCESS, RDMA_WRITE, .length = LENGTH);
	CHECK(all_zero(p.b->buffer, LENGTH));
}

TEST(registration_touches_no_page)
{
	struct ibv_mr *mr = new_region(host_a()->pd, 16 * PAGE, PAGED_ACCESS);

	CHECK_EQ(resident_pages(mr->addr, mr->length), 0);
}

TEST(every_operation_faults_pages_in)
{
	check_every_operation(PAIR(PAGED));
}

TEST(datagrams_and_shared_receive_queues)
{
	struct ibv_srq *srq = new_srq(host_b(), 4);
	struct pair p = PAIR(PAGED, .type = IBV_QPT_UD);

	exchange(p.a, p.b, 1000);
	p = pair_join(side_create(host_a(), OPTIONS(PAGED)),
		      side_create(host_b(), OPTIONS(PAGED, .srq = srq)));
	exchange(p.a, p.b, LENGTH);
}

TEST(region_follows_a_new_mapping)
{
	struct pair p = PAIR(PAGED);

	exchange(p.a, p.b, LENGTH);
	CHECK(mmap(p.b->buffer, p.b->options.size, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == p.b->buffer);
	exchange(p.a, p.b, LENGTH);
}

TEST(inaccessible_memory_is_an_error)
{
	struct pair p = PAIR(PAGED);

	RUN(p.a, SUCCESS, RDMA_WRITE, .length = 8);
	CHECK(!mprotect(p.b->buffer, PAGE, PROT_READ));
	RUN(p.a, SUCCESS, RDMA_READ, .length = 8);
	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .length = 8);

	p = PAIR(PAGED);
	CHECK(!munmap(p.a->buffer, PAGE));
	RUN(p.a, LOC_PROT_ERR, RDMA_WRITE, .length = 8);
}

TEST(a_hole_fails_the_request_at_the_hole)
{
	struct pair p = PAIR(PAGED);

	CHECK(!munmap(p.b->buffer + 3 * PAGE, PAGE));
	pattern_fill(p.a->buffer, LENGTH, 1);
	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .length = LENGTH);
	CHECK_PATTERN(p.b->buffer, 3 * PAGE, 1);
}

/* Faults on the buffer of @side now wait until the result is closed. */
static int hold_pages(const struct side *side)
{
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register range = {
		.range = { (uintptr_t)side->buffer, side->options.size },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);

	CHECK(fd >= 0 && !ioctl(fd, UFFDIO_API, &api) && !ioctl(fd, UFFDIO_REGISTER, &range));
	return fd;
}

/* These connections give up after 540 ms of silence. */
#define IMPATIENT PAGED, .timeout = 16, .retry = 1
#define SLOW_FAULT_MS 1500

TEST(slow_faults_fail_neither_side)
{
	struct {
		enum ibv_wr_opcode opcode;
		bool is_local;
		struct pair p;
		int held;
	} trials[] = {
		{ .opcode = IBV_WR_SEND },
		{ .opcode = IBV_WR_RDMA_WRITE },
		{ .opcode = IBV_WR_RDMA_READ },
		{ .opcode = IBV_WR_SEND, .is_local = true },
		{ .opcode = IBV_WR_RDMA_READ, .is_local = true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(trials); i++) {
		struct pair p = PAIR(IMPATIENT);

		trials[i].p = p;
		trials[i].held = hold_pages(trials[i].is_local ? p.a : p.b);
		RECEIVE(p.b, .length = LENGTH);
		post(p.a, (struct work){ .opcode = trials[i].opcode, .length = LENGTH });
		CHECK(readable(trials[i].held, PATIENCE_MS));
	}
	usleep(1000 * SLOW_FAULT_MS);
	for (size_t i = 0; i < ARRAY_SIZE(trials); i++) {
		struct pair p = trials[i].p;
		struct ibv_wc wc;

		CHECK_EQ(ibv_poll_cq(p.a->send_cq, 1, &wc), 0);
		close(trials[i].held);
		EXPECT_WC(p.a->send_cq, SUCCESS, 0);
		exchange(p.b, p.a, LENGTH);
	}
}

TEST(a_qp_that_waits_for_a_page_can_be_destroyed)
{
	struct pair p = PAIR(PAGED);
	int held = hold_pages(p.b);

	POST(p.a, RDMA_WRITE, .length = 8);
	CHECK(readable(held, PATIENCE_MS));
	CHECK_EQ(ibv_destroy_qp(p.b->qp), 0);
	CHECK_EQ(ibv_dereg_mr(p.b->mr), 0);
}

static void use_whole_address_space(struct side *side, struct side *peer)
{
	side->mr = ibv_reg_mr(side->host->pd, NULL, SIZE_MAX, PAGED_ACCESS);
	CHECK(side->mr);
	side->buffer = map_memory(side->options.size);
	peer->peer = side_card(side);
}

TEST(implicit_region_covers_later_mappings)
{
	struct pair p = PAIR();

	CHECK(host_limits(host_a()).odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT);
	use_whole_address_space(p.a, p.b);
	use_whole_address_space(p.b, p.a);
	check_every_operation(p);
	CHECK(!munmap(p.b->buffer, PAGE));
	RUN(p.a, REM_ACCESS_ERR, RDMA_WRITE, .length = 8);
	CHECK_EQ(ibv_dereg_mr(p.b->mr), 0);
}

TEST(huge_pages)
{
	struct pair p = PAIR();
	uint8_t *huge = mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);

	CHECK(huge != MAP_FAILED);
	side_use_region(p.b, ibv_reg_mr(host_b()->pd, huge, 4 * MIB,
					PAGED_ACCESS | IBV_ACCESS_HUGETLB), p.a);
	for (int round = 0; round < 2; round++) {
		pattern_fill(p.a->buffer, LENGTH, round);
		RUN(p.a, SUCCESS, RDMA_WRITE, .remote = 2 * MIB - 5000, .length = LENGTH);
		CHECK_PATTERN(huge + 2 * MIB - 5000, LENGTH, round);
		CHECK(!madvise(huge, 4 * MIB, MADV_DONTNEED));
	}
}

TEST(prefetch_brings_pages_in)
{
	struct ibv_mr *mr = new_region(host_a()->pd, 16 * PAGE, PAGED_ACCESS);

	/* One fault would bring all of a large folio. A kernel that has none refuses this. */
	madvise(mr->addr, mr->length, MADV_NOHUGEPAGE);
	CHECK_EQ(prefetch(mr, 0, 4 * PAGE, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
			  IBV_ADVISE_MR_FLAG_FLUSH), 0);
	CHECK_EQ(resident_pages(mr->addr, 4 * PAGE), 4);
	CHECK_EQ(prefetch(mr, 0, 16 * PAGE, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT,
			  IBV_ADVISE_MR_FLAG_FLUSH), 0);
	CHECK(resident_pages(mr->addr, 16 * PAGE) < 16);
	CHECK_EQ(prefetch(mr, 0, 16 * PAGE, IBV_ADVISE_MR_ADVICE_PREFETCH, 0), 0);
	WAIT_FOR(resident_pages(mr->addr, 16 * PAGE) == 16);
}

TEST(prefetch_refuses_bad_ranges)
{
	struct ibv_mr *paged = new_region(host_a()->pd, PAGE, IBV_ACCESS_ON_DEMAND);
	struct ibv_mr *pinned = new_region(host_a()->pd, PAGE, FULL_ACCESS);
	int now = IBV_ADVISE_MR_FLAG_FLUSH;

	CHECK_EQ(prefetch(paged, 0, PAGE, IBV_ADVISE_MR_ADVICE_PREFETCH, now), 0);
	CHECK(prefetch(paged, 0, PAGE, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, now));
	CHECK(prefetch(paged, PAGE, PAGE, IBV_ADVISE_MR_ADVICE_PREFETCH, now));
	CHECK(prefetch(pinned, 0, PAGE, IBV_ADVISE_MR_ADVICE_PREFETCH, now));
	paged->lkey ^= 1;
	CHECK(prefetch(paged, 0, PAGE, IBV_ADVISE_MR_ADVICE_PREFETCH, now));
}

TEST_HARNESS_MAIN
