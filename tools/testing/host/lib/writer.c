// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: writer MISTAKE QPS WRITES
 *
 * A user's program, which the tests compile as a user would. Each QP has a peer on the same
 * device, and makes so many WRITEs. It prints each QP's number, and each completion's wr_id and
 * status. MISTAKE is one of:
 *
 *   none
 *   lkey   it gives its lkey as the rkey
 *   range  it writes past the end of the region
 *   hang   it SENDs, and posts no receive
 *   event  it first waits for an asynchronous event, and prints that
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "local_qp.h"

static char buffer[64];

static void write_once(struct ibv_qp *qp, struct ibv_mr *mr, const char *mistake, int id)
{
	struct ibv_sge sge = { (uintptr_t)buffer, 8, mr->lkey };
	struct ibv_send_wr *refused, wr = {
		.wr_id = id, .sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED,
		.opcode = strcmp(mistake, "hang") ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
		.wr.rdma.remote_addr = (uintptr_t)buffer + (strcmp(mistake, "range") ? 32 : 60),
		.wr.rdma.rkey = strcmp(mistake, "lkey") ? mr->rkey : mr->lkey,
	};
	struct ibv_wc wc;

	check(ibv_post_send(qp, &wr, &refused), "post_send");
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		;
	printf("%d:%d\n", (int)wc.wr_id, wc.status);
}

static void print_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	check(ibv_get_async_event(context, &event), "get_async_event");
	printf("%s\n", ibv_event_type_str(event.event_type));
	ibv_ack_async_event(&event);
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;

	setlinebuf(stdout);
	check(argc != 4 || !devices || !devices[0], "the arguments, or the device");
	context = ibv_open_device(devices[0]);
	check(!context, "open_device");
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, 2 * DEPTH + 1, NULL, NULL, 0);
	check(!pd || !cq, "alloc_pd or create_cq");
	mr = ibv_reg_mr(pd, buffer, sizeof(buffer), ACCESS);
	check(!mr, "reg_mr");
	for (int qps = atoi(argv[2]); qps > 0; qps--) {
		struct ibv_qp *qp = create_qp(pd, cq), *peer = create_qp(pd, cq);

		connect_qp(qp, peer);
		connect_qp(peer, qp);
		printf("QP %u\n", qp->qp_num);
		if (!strcmp(argv[1], "event"))
			print_event(context);
		for (int id = 1; id <= atoi(argv[3]); id++)
			write_once(qp, mr, argv[1], id);
	}
	return 0;
}
