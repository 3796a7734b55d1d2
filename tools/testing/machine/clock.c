// SPDX-License-Identifier: GPL-2.0
/* The clock that the C library reads without a system call agrees with the kernel's. */
#include <sys/time.h>
#include <time.h>

#include "machine.h"

#define NSEC_PER_SEC 1000000000LL

static const clockid_t clocks[] = {
	CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, CLOCK_REALTIME, CLOCK_MONOTONIC_COARSE,
};

static long long library_time(clockid_t clock)
{
	struct timespec now;

	CHECK_EQ(clock_gettime(clock, &now), 0);
	return now.tv_sec * NSEC_PER_SEC + now.tv_nsec;
}

static long long kernel_time(clockid_t clock)
{
	struct timespec now;

	CHECK_EQ(syscall(SYS_clock_gettime, clock, &now), 0);
	return now.tv_sec * NSEC_PER_SEC + now.tv_nsec;
}

TEST(the_librarys_time_lies_between_the_kernels)
{
	long long end = now_ms() + RACE_MS;

	for (int round = 0; now_ms() < end; round++) {
		clockid_t clock = clocks[round % ARRAY_SIZE(clocks)];
		long long before = kernel_time(clock);
		long long between = library_time(clock);

		CHECK(before <= between);
		CHECK(between <= kernel_time(clock));
	}
}

static atomic_llong latest;

static void *pass_the_time_on(void *unused)
{
	long long end = now_ms() + RACE_MS;

	while (now_ms() < end) {
		long long seen = latest;
		long long now = library_time(CLOCK_MONOTONIC);

		CHECK(now >= seen);
		latest = now;
	}
	return unused;
}

TEST(no_thread_sees_it_go_back)
{
	pthread_t other = start_thread(pass_the_time_on, NULL);

	pass_the_time_on(NULL);
	pthread_join(other, NULL);
}

TEST(a_sleep_is_never_short)
{
	for (long microseconds = 1; microseconds < 200000; microseconds *= 2) {
		long long start = library_time(CLOCK_MONOTONIC);

		CHECK_EQ(usleep(microseconds), 0);
		CHECK(library_time(CLOCK_MONOTONIC) - start >= 1000 * microseconds);
	}
}

/* The scheduler charges tasks by the same clock. */
TEST(cpu_time_is_finer_than_a_tick)
{
	long long finest = NSEC_PER_SEC;

	for (int round = 0; round < 100; round++) {
		long long start = library_time(CLOCK_THREAD_CPUTIME_ID);
		long long step;

		do {
			step = library_time(CLOCK_THREAD_CPUTIME_ID) - start;
		} while (step == 0);
		if (step < finest)
			finest = step;
	}
	CHECK(finest < NSEC_PER_SEC / 1000);
}

TEST(the_older_calls_agree)
{
	time_t seconds = time(NULL);
	long long before = library_time(CLOCK_REALTIME);
	struct timeval day;

	CHECK_EQ(gettimeofday(&day, NULL), 0);
	CHECK(day.tv_sec * 1000000LL + day.tv_usec >= before / 1000);
	CHECK(seconds <= day.tv_sec);
	CHECK(day.tv_sec - seconds < PATIENCE_MS / 1000);
}

TEST_HARNESS_MAIN
