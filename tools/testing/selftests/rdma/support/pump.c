// SPDX-License-Identifier: GPL-2.0
#include "pump.h"

#define IN_FLIGHT 8

static void *run(void *argument)
{
	struct pump *pump = argument;
	bool sends = pump->work.opcode == IBV_WR_SEND;
	struct pair p = pump->pair;
	uint64_t received = 0;
	struct ibv_wc wc;

	while (!pump->stopping && !pump->status) {
		for (; pump->work.id < pump->completed + IN_FLIGHT; pump->work.id++) {
			for (; sends && pump->receive.id < pump->work.id + PUMP_BACKLOG;
			     pump->receive.id++)
				receive(p.b, pump->receive);
			post(p.a, pump->work);
		}
		if (!poll_within(p.a->send_cq, &wc, 10))
			continue;
		CHECK_EQ(wc.wr_id, pump->completed);
		pump->status = wc.status;
		pump->completed += !wc.status;
		if (sends && received + PUMP_BACKLOG < pump->completed)
			EXPECT_WC(p.b->recv_cq, SUCCESS, received++);
	}
	return NULL;
}

struct pump *pump_start(struct pair pair, struct work work)
{
	struct pump *pump = calloc(1, sizeof(*pump));

	CHECK(pump);
	pump->pair = pair;
	/* The keys are spelt out, since the test may free the regions. */
	pump->work = work;
	pump->work.lkey = pair.a->mr->lkey;
	pump->receive = (struct work){ .length = work.length, .lkey = pair.b->mr->lkey };
	CHECK(!pthread_create(&pump->thread, NULL, run, pump));
	pump_goes_on(pump, 1);
	return pump;
}

void pump_goes_on(struct pump *pump, unsigned long count)
{
	while (count--) {
		unsigned long before = pump->completed;

		WAIT_FOR(pump->completed > before || pump->status);
		CHECK_EQ(pump->status, IBV_WC_SUCCESS);
	}
}

void pump_stop(struct pump *pump)
{
	pump->stopping = true;
	CHECK(!pthread_join(pump->thread, NULL));
}

enum ibv_wc_status pump_fails(struct pump *pump)
{
	WAIT_FOR(pump->status);
	pump_stop(pump);
	return pump->status;
}
