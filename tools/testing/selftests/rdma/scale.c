// SPDX-License-Identifier: GPL-2.0
/* Many contexts and many QPs, which while idle cost no thread or socket. */
#include <glob.h>

#include "support/cases.h"

#define PROCESSES 1000
#define CONTEXTS_EACH 10
#define CONNECTIONS 5000
/* Workqueues start and stop a few threads as they please. */
#define SPARE_THREADS 50

static long count_processes(void)
{
	glob_t found;

	CHECK_EQ(glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &found), 0);
	return found.gl_pathc;
}

static long count_sockets(const struct host *host)
{
	long count;
	FILE *file;

	host_enter(host);
	file = fopen("/proc/self/net/sockstat", "r");
	CHECK(file);
	CHECK_EQ(fscanf(file, "sockets: used %ld", &count), 1);
	fclose(file);
	return count;
}

/* Reports whether all its contexts work, and keeps them until @release closes. */
static _Noreturn void hold_contexts(struct ibv_device *device, int report, int release)
{
	bool working = true;

	for (int i = 0; i < CONTEXTS_EACH && working; i++) {
		struct ibv_context *context = ibv_open_device(device);

		working = context && ibv_alloc_pd(context);
	}
	_exit(write(report, &working, 1) != 1 || read(release, &working, 1));
}

TEST(ten_thousand_contexts_over_a_thousand_processes)
{
	long processes = count_processes(), sockets = count_sockets(host_a());
	struct pair p = PAIR();
	int report[2], release[2], status;
	bool working;

	CHECK(!pipe(report) && !pipe(release));
	for (int i = 0; i < PROCESSES; i++) {
		pid_t child = fork();

		CHECK(child >= 0);
		if (!child) {
			close(release[1]);
			hold_contexts(host_a()->context->device, report[1], release[0]);
		}
		CHECK(readable(report[0], PATIENCE_MS) && read(report[0], &working, 1) == 1);
		if (!working)
			FAIL("process %d could not open its contexts", i);
	}
	CHECK(count_processes() < processes + PROCESSES + SPARE_THREADS);
	CHECK(count_sockets(host_a()) <= sockets);
	exchange(p.a, p.b, 100);

	close(release[1]);
	for (int i = 0; i < PROCESSES; i++)
		CHECK(wait(&status) > 0 && !status);
}

TEST(ten_thousand_connected_qps_each_carry_a_message)
{
	long processes = count_processes(), sockets = count_sockets(host_a());
	static struct pair pairs[CONNECTIONS];

	pairs[0] = PAIR();
	for (int i = 1; i < CONNECTIONS; i++)
		pairs[i] = pair_join(side_sibling(pairs[0].a), side_sibling(pairs[0].b));
	CHECK(count_processes() < processes + SPARE_THREADS);
	CHECK(count_sockets(host_a()) <= sockets);
	for (int i = 0; i < CONNECTIONS; i++) {
		CHECK_EQ(exchange(pairs[i].a, pairs[i].b, 100).qp_num, pairs[i].b->qp->qp_num);
		CHECK_EQ(exchange(pairs[i].b, pairs[i].a, 100).qp_num, pairs[i].a->qp->qp_num);
	}
}

TEST_HARNESS_MAIN
