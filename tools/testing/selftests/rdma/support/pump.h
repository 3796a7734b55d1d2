/* SPDX-License-Identifier: GPL-2.0 */
/* A thread that keeps one kind of request flowing from a to b while a test does something else. */
#ifndef SUPPORT_PUMP_H
#define SUPPORT_PUMP_H

#include <pthread.h>
#include <stdatomic.h>

#include "work.h"

/* For SENDs, b always has this many receives posted, and as many completions unpolled. */
#define PUMP_BACKLOG 100
#define PUMP_OPTIONS(...) OPTIONS(.depth = 128, .recv_cqe = 512, __VA_ARGS__)

struct pump {
	struct pair pair;
	struct work work;
	struct work receive;
	pthread_t thread;
	atomic_bool stopping;
	atomic_ulong completed;
	atomic_int status;	/* of the last completion */
};

/* Returns once requests are completing. They must do so in order, and none may be missing. */
#define PUMP(pair, op, ...) pump_start(pair, (struct work){ .opcode = IBV_WR_##op, __VA_ARGS__ })
struct pump *pump_start(struct pair pair, struct work work);
/* Waits for @count more successes. */
void pump_goes_on(struct pump *pump, unsigned long count);
/* Posts no more, and leaves the rest in flight. */
void pump_stop(struct pump *pump);
/* Waits for a request to fail, and returns how. */
enum ibv_wc_status pump_fails(struct pump *pump);

#endif
