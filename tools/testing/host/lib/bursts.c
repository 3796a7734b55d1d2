// SPDX-License-Identifier: GPL-2.0
/*
 * Posts bursts of short WRITEs, with pauses of every length within them. The library leaves most
 * of their doorbells out. If it left out one too many, a burst's last request would never end.
 * The QP is UC, since an RC QP's timer would find that request in the end. Every other burst ends
 * with an unsignaled request, since a signaled one always gets its doorbell.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "local_qp.h"

#define BURSTS 3000
#define LONGEST_BURST 200
#define LONGEST_PAUSE_NS 20000

static uint32_t source[LONGEST_BURST], target[LONGEST_BURST];

static long long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void pause_at_random(void)
{
	long long end = nanoseconds() + rand() % LONGEST_PAUSE_NS;

	while (nanoseconds() < end)
		;
}

static void post(struct ibv_qp *qp, struct ibv_mr *from, struct ibv_mr *to, int place, int flags)
{
	struct ibv_sge sge = { (uintptr_t)&source[place], sizeof(source[0]), from->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = flags,
		.wr.rdma = { (uintptr_t)&target[place], to->rkey },
	};

	check(ibv_post_send(qp, &wr, &bad), "post_send");
}

int main(void)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_mr *from = ibv_reg_mr(pd, source, sizeof(source), ACCESS);
	struct ibv_mr *to = ibv_reg_mr(pd, target, sizeof(target), ACCESS);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { LONGEST_BURST + 1, 1, 1, 1 },
		.qp_type = IBV_QPT_UC,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct ibv_qp *peer = ibv_create_qp(pd, &init);

	check(!qp || !peer, "create_qp");
	connect_qp(qp, peer);
	connect_qp(peer, qp);
	for (uint32_t burst = 1; burst <= BURSTS; burst++) {
		int last = rand() % LONGEST_BURST;
		int last_flags = burst % 2 ? IBV_SEND_SIGNALED : 0;
		struct ibv_wc wc;

		for (int place = 0; place <= last; place++) {
			source[place] = burst;
			if (place == last || rand() % 32 == 0)
				pause_at_random();
			post(qp, from, to, place, place == last ? last_flags : 0);
		}
		/* Nothing tells when an unreliable WRITE has been placed. */
		while (__atomic_load_n(&target[last], __ATOMIC_ACQUIRE) != burst)
			;
		/* Only a completion frees the places of the requests before it. */
		if (!last_flags)
			post(qp, from, to, last, IBV_SEND_SIGNALED);
		while (ibv_poll_cq(cq, 1, &wc) == 0)
			;
		check(wc.status, "the completion");
		for (int place = 0; place <= last; place++)
			check(target[place] != burst, "the data");
	}
	printf("%d bursts have arrived\n", BURSTS);
	return 0;
}
