// SPDX-License-Identifier: GPL-2.0
/* Writes to a QP of its own device. With the argument "wrong", it does not check one call. */
#include <stdint.h>
#include <string.h>

#include "local_qp.h"

int main(int argc, char **argv)
{
	static char buffer[8];
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_send_wr wr = { .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE }, *bad;
	struct ibv_context *context;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_wc wc;

	check(!devices || !devices[0], "get_device_list");
	context = ibv_open_device(devices[0]);
	check(!context, "open_device");
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	check(!pd || !cq, "create");
	qp = create_qp(pd, cq);
	connect_qp(qp, qp);
	mr = ibv_reg_mr(pd, buffer, sizeof(buffer), ACCESS); /* at the-registration */
	if (argc < 2 || strcmp(argv[1], "wrong"))
		check(!mr, "reg_mr");
	wr.sg_list = &(struct ibv_sge){ (uintptr_t)buffer, 4, mr->lkey }; /* at the-use */
	wr.wr.rdma.remote_addr = (uintptr_t)buffer + 4;
	wr.wr.rdma.rkey = mr->rkey;
	wr.send_flags = IBV_SEND_SIGNALED;
	check(ibv_post_send(qp, &wr, &bad), "post_send");
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	return wc.status != IBV_WC_SUCCESS;
}
