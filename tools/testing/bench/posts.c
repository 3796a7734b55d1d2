// SPDX-License-Identifier: GPL-2.0
/*
 * Prints the microseconds that ibv_post_recv() takes, from a stack of ten frames. It makes no
 * system call, so the cost of recording its stack is not lost in the noise.
 */
#include <stdio.h>
#include <time.h>

#include "../host/lib/local_qp.h"

#define RECEIVES 10000
#define ROUNDS 20
#define FRAMES 10

static double microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static double time_posts(struct ibv_qp *qp, int frames)
{
	struct ibv_recv_wr wr = {}, *bad;
	double start = microseconds();

	if (frames > 1)
		return time_posts(qp, frames - 1);
	for (int n = 0; n < RECEIVES; n++)
		check(ibv_post_recv(qp, &wr, &bad), "post_recv");
	return microseconds() - start;
}

int main(void)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = { 1, RECEIVES, 1, 1 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };
	struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(context), &init);
	double total = 0;

	check(!qp, "create_qp");
	for (int round = 0; round < ROUNDS; round++) {
		connect_qp(qp, qp);
		total += time_posts(qp, FRAMES);
		check(ibv_modify_qp(qp, &reset, IBV_QP_STATE), "modify_qp");
	}
	printf("%f\n", total / ROUNDS / RECEIVES);
	return 0;
}
