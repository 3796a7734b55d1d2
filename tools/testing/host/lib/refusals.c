// SPDX-License-Identifier: GPL-2.0
/* Calls that fail, each with a twin that succeeds. */
#include <fcntl.h>
#include <sys/mman.h>

#include "scenario.h"

static void expect(bool wrong, bool has_failed)
{
	if (wrong != has_failed)
		errx(2, "the call has %s", has_failed ? "failed" : "succeeded");
}

static void connect_to(struct ibv_ah_attr address, bool wrong)
{
	make_end(&a, (struct options){});
	make_end(&b, (struct options){});
	expect(wrong, to_rtr(&a, address, 0, 0));
}

static void no_grh(bool wrong)
{
	struct ibv_ah_attr address = own_address();

	address.is_global = !wrong;
	connect_to(address, wrong);
}

static void empty_gid(bool wrong)
{
	struct ibv_ah_attr address = own_address();

	if (wrong)
		address.grh.sgid_index = 9;
	expect(wrong, !ibv_create_ah(pd, &address)); /* at empty_gid */
}

static void mixed_families(bool wrong)
{
	struct ibv_ah_attr address = own_address();

	if (wrong)
		address.grh.sgid_index = 0;
	connect_to(address, wrong);
}

static void bad_attribute(bool wrong)
{
	make_end(&a, (struct options){});
	make_end(&b, (struct options){});
	expect(wrong, to_rtr(&a, own_address(), wrong ? 9 : IBV_MTU_1024, 0));
}

static void inline_capacity(bool wrong)
{
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC,
					 .cap = { 1, 1, 1, 1, wrong ? 513 : 512 } };

	expect(wrong, !ibv_create_qp(pd, &init)); /* at inline_capacity */
}

static void inline_data(bool wrong)
{
	PAIR(.max_inline = 64);
	prepare(IBV_WR_RDMA_WRITE, wrong ? 65 : 64);
	wr.send_flags |= IBV_SEND_INLINE;
	expect(wrong, POST()); /* at inline_data */
}

static void extended_inline(bool wrong)
{
	struct ibv_qp_ex *qp;

	PAIR(.max_inline = 64, .extended = true);
	qp = ibv_qp_to_qp_ex(a.qp);
	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
	ibv_wr_set_inline_data(qp, a.buffer, wrong ? 65 : 64);
	expect(wrong, ibv_wr_complete(qp)); /* at extended_inline */
}

static void too_early(bool wrong)
{
	PAIR();
	if (wrong)
		make_end(&a, (struct options){});
	prepare(IBV_WR_RDMA_WRITE, 0);
	expect(wrong, POST()); /* at too_early */
}

static void full_queue(bool wrong)
{
	PAIR(.depth = wrong ? 1 : 100);
	RECEIVE(8);
	for (int n = 0; n < 50; n++)
		expect(wrong, RECEIVE(8)); /* at full_queue */
}

static void register_memory(void *memory, int access, bool wrong)
{
	check(memory == MAP_FAILED, "mmap");
	expect(wrong, !ibv_reg_mr(pd, memory, SIZE, access)); /* at reg_mr */
}

static void access_flags(bool wrong)
{
	register_memory(malloc(SIZE), wrong ? IBV_ACCESS_REMOTE_WRITE : ACCESS, wrong);
}

static void read_only(bool wrong)
{
	void *memory = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	register_memory(memory, wrong ? ACCESS : IBV_ACCESS_REMOTE_READ, wrong);
}

static void mapped_file(bool wrong)
{
	int file = open(wrong ? "data" : "/dev/shm/data", O_RDWR | O_CREAT, 0600);

	check(file < 0 || ftruncate(file, SIZE), "data");
	register_memory(mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), ACCESS, wrong);
}

static void in_use(bool wrong)
{
	if (wrong)
		PAIR();
	expect(wrong, ibv_dealloc_pd(pd)); /* at in_use */
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(no_grh), SCENARIO(empty_gid), SCENARIO(mixed_families),
		SCENARIO(bad_attribute), SCENARIO(inline_capacity), SCENARIO(inline_data),
		SCENARIO(extended_inline), SCENARIO(too_early), SCENARIO(full_queue),
		SCENARIO(access_flags), SCENARIO(read_only), SCENARIO(mapped_file), SCENARIO(in_use),
		{},
	};

	return run_scenario(scenarios, argc, argv);
}
