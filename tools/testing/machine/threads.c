// SPDX-License-Identifier: GPL-2.0
/* The threads of a process run at the same time, and what orders them works. */
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/resource.h>

#include "machine.h"

#define MANY_THREADS 4000

/* Each side stores its flag and then loads the other's. */
static struct {
	_Alignas(128) atomic_int flag;
	_Alignas(128) atomic_long round;
	atomic_int saw;
} ours, theirs;

static void *take_part(void *unused)
{
	for (long round = 1; ; round++) {
		SPIN_UNTIL(ours.round == round);
		atomic_store_explicit(&theirs.flag, 1, memory_order_relaxed);
		atomic_signal_fence(memory_order_seq_cst);
		theirs.saw = atomic_load_explicit(&ours.flag, memory_order_relaxed);
		theirs.round = round;
	}
	return unused;
}

/* That can happen only if each side's store waits in the buffer of a core of its own. */
static bool neither_sees_the_other(void (*barrier)(void))
{
	long round = ours.round + 1;
	int saw;

	ours.flag = 0;
	theirs.flag = 0;
	ours.round = round;
	/* The other side takes a while to notice the round. */
	for (int i = 0; i < round % 512; i++)
		atomic_signal_fence(memory_order_seq_cst);

	atomic_store_explicit(&ours.flag, 1, memory_order_relaxed);
	barrier();
	saw = atomic_load_explicit(&theirs.flag, memory_order_relaxed);
	SPIN_UNTIL(theirs.round == round);
	return !saw && !theirs.saw;
}

static void compiler_barrier(void)
{
	atomic_signal_fence(memory_order_seq_cst);
}

static void process_barrier(void)
{
	CHECK_EQ(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0), 0);
}

TEST(a_race_between_cores_shows)
{
	long long start = now_ms();

	start_thread(take_part, NULL);
	while (!neither_sees_the_other(compiler_barrier)) {
		if (ours.round % 1000 == 0)
			CHECK(now_ms() - start < PATIENCE_MS);
	}
}

TEST(membarrier_prevents_it)
{
	long long end = now_ms() + RACE_MS;

	CHECK_EQ(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0), 0);
	start_thread(take_part, NULL);
	while (now_ms() < end)
		CHECK(!neither_sees_the_other(process_barrier));
}

static atomic_uint sum;
static atomic_bool is_over;

static void *add_in_user_mode(void *added)
{
	while (!is_over) {
		sum++;
		++*(unsigned int *)added;
	}
	return NULL;
}

TEST(a_futex_operation_is_atomic)
{
	long long end = now_ms() + RACE_MS;
	unsigned int by_thread = 0;
	unsigned int by_kernel = 0;
	pthread_t thread = start_thread(add_in_user_mode, &by_thread);

	for (; now_ms() < end; by_kernel++) {
		CHECK_EQ(syscall(SYS_futex, &sum, FUTEX_WAKE_OP_PRIVATE, 0, 0, &sum,
				 FUTEX_OP(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_EQ, 0)), 0);
	}
	is_over = true;
	pthread_join(thread, NULL);
	CHECK_EQ(sum, by_thread + by_kernel);
}

static void *meet_the_others(void *barrier)
{
	pthread_barrier_wait(barrier);
	sum++;
	return NULL;
}

TEST(thousands_are_joined)
{
	static pthread_t threads[MANY_THREADS];
	pthread_barrier_t barrier;

	pthread_barrier_init(&barrier, NULL, MANY_THREADS);
	for (int i = 0; i < MANY_THREADS; i++)
		threads[i] = start_thread(meet_the_others, &barrier);
	for (int i = 0; i < MANY_THREADS; i++)
		CHECK_EQ(pthread_join(threads[i], NULL), 0);
	CHECK_EQ(sum, MANY_THREADS);
}

static long microseconds(struct timeval time)
{
	return time.tv_sec * 1000000 + time.tv_usec;
}

TEST(computing_is_user_time)
{
	struct rusage usage;

	do {
		for (int i = 0; i < 1000000; i++)
			sum++;
		CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
	} while (microseconds(usage.ru_utime) + microseconds(usage.ru_stime) < 300000);

	CHECK(microseconds(usage.ru_utime) > microseconds(usage.ru_stime));
}

TEST_HARNESS_MAIN
