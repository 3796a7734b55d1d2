// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: limits PROBE=VALUE...
 *
 * Tries each probe with its value, or with what the device advertises if that is "ask", and prints
 * "ok", the errno or the completion's status. It works with any limits and any GID table.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

#include "scenario.h"

#define MOST_SGES 64
/* A probe's result is 0, an errno, or this plus a completion's status. */
#define STATUS 1000

static struct ibv_device_attr_ex device;
static struct ibv_port_attr port;
static int gid_index = -1;

static int error_of(const void *object)
{
	return object ? 0 : errno;
}

static int try_qp(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = type };

	return error_of(ibv_create_qp(pd, &init)); /* at create_qp */
}

#define TRY_RC(...) try_qp(IBV_QPT_RC, (struct ibv_qp_cap){ __VA_ARGS__ })

static int send_wr(long n)
{
	return TRY_RC(n, 1, 1, 1);
}

/* With the longest scatter list. */
static int wide_send_wr(long n)
{
	return TRY_RC(n, 1, device.orig_attr.max_sge, 1);
}

static int receive_wr(long n)
{
	return TRY_RC(1, n, 1, 1);
}

static int send_sge(long n)
{
	return TRY_RC(1, 1, n, 1);
}

static int receive_sge(long n)
{
	return TRY_RC(1, 1, 1, n);
}

static int ud_inline(long n)
{
	return try_qp(IBV_QPT_UD, (struct ibv_qp_cap){ 1, 1, 1, 1, n });
}

static int uc(long n)
{
	return try_qp(IBV_QPT_UC, (struct ibv_qp_cap){ 1, 1, 1, 1 });
}

static int cqe(long n)
{
	return error_of(ibv_create_cq(context, n, NULL, NULL, 0));
}

static int srq_wr(long n)
{
	return error_of(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { n, 1 } }));
}

static int srq_sge(long n)
{
	return error_of(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, n } }));
}

static int srq_resize(long n)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });

	return srq ? ibv_modify_srq(srq, &(struct ibv_srq_attr){ n }, IBV_SRQ_MAX_WR) : errno;
}

static int window(long n)
{
	return error_of(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
}

static int region(long n)
{
	return error_of(ibv_reg_mr(pd, aligned_alloc(4096, n + 4096), n, ACCESS)); /* at region */
}

static int odp(long n)
{
	return error_of(ibv_reg_mr(pd, malloc(n), n, ACCESS | IBV_ACCESS_ON_DEMAND));
}

static int pds(long n)
{
	while (n--)
		if (!ibv_alloc_pd(context))
			return errno;
	return 0;
}

static int multicast(long n)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UD };
	union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };
	struct ibv_qp *qp;

	init.send_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	init.recv_cq = init.send_cq;
	qp = ibv_create_qp(pd, &init);
	return qp ? ibv_attach_mcast(qp, &group, 0) : errno;
}

static int extended_atomic(long n)
{
	struct ibv_qp_init_attr_ex init = {
		.cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	};

	init.send_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	init.recv_cq = init.send_cq;
	return error_of(ibv_create_qp_ex(context, &init));
}

/* The first entry for RoCEv2 that has an IPv4 address. */
static int find_gid(void)
{
	struct ibv_gid_entry entry;

	for (int index = 0; index < port.gid_tbl_len; index++)
		if (!ibv_query_gid_ex(context, 1, index, &entry, 0) &&
		    entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.raw[10] == 0xff)
			return index;
	errx(2, "no GID is for IPv4 and RoCEv2");
}

struct connection {
	int sges, max_inline, reads, peer_reads, timeout, retries;
	long bytes;
};

/* Makes a's QP, and connects it to itself. */
static int connect_a(struct connection wanted)
{
	int access = ACCESS | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	struct ibv_qp_init_attr init = {
		.cap = { DEPTH, DEPTH, wanted.sges ?: 1, 1, wanted.max_inline }, .qp_type = IBV_QPT_RC,
	};
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = access, .path_mtu = IBV_MTU_1024,
		.ah_attr = { .grh = { .sgid_index = gid_index, .hop_limit = 1 }, .is_global = 1,
			     .port_num = 1 },
		.max_rd_atomic = wanted.reads ?: 1, .max_dest_rd_atomic = wanted.peer_reads ?: 1,
		.timeout = wanted.timeout ?: 20, .retry_cnt = wanted.timeout ? wanted.retries : 7,
	};
	long bytes = wanted.bytes ?: SIZE;
	int error = 0;

	a.send_cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	init.send_cq = a.send_cq;
	init.recv_cq = a.send_cq;
	a.qp = ibv_create_qp(pd, &init); /* at connected_qp */
	if (!a.qp)
		return errno;
	a.buffer = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	a.mr = ibv_reg_mr(pd, a.buffer, bytes, access);
	check(!a.mr, "reg_mr");
	b = a;
	attr.dest_qp_num = a.qp->qp_num;
	ibv_query_gid(context, 1, gid_index, &attr.ah_attr.grh.dgid);
	for (attr.qp_state = IBV_QPS_INIT; !error && attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		error = ibv_modify_qp(a.qp, &attr, rc_mask(attr.qp_state)); /* at modify_qp */
	return error;
}

#define CONNECT(...) connect_a((struct connection){ __VA_ARGS__ })

static int post_and_wait(void)
{
	int error = POST(); /* at post */
	enum ibv_wc_status status = error ? 0 : await(a.send_cq).status;

	return status ? STATUS + status : error;
}

static int rd_atomic(long n)
{
	return CONNECT(.reads = n);
}

static int dest_rd_atomic(long n)
{
	return CONNECT(.peer_reads = n);
}

/* The bytes must arrive too. */
static int inline_data(long n)
{
	int error = CONNECT(.max_inline = n);

	if (error)
		return error;
	prepare(IBV_WR_RDMA_WRITE, n);
	wr.send_flags |= IBV_SEND_INLINE;
	wr.wr.rdma.remote_addr += n;
	memset(a.buffer, 'x', n);
	error = post_and_wait();
	check(memcmp(a.buffer, a.buffer + n, n), "the inline data");
	return error;
}

static int read_sge(long n)
{
	struct ibv_sge list[MOST_SGES];
	int error = CONNECT(.sges = n);

	if (error)
		return error;
	prepare(IBV_WR_RDMA_READ, 8);
	for (int index = 0; index < n; index++)
		list[index] = sge;
	wr.sg_list = list;
	wr.num_sge = n;
	return post_and_wait();
}

/* One that is too long is refused for its length alone, so it needs no memory. */
static int message(long n)
{
	check(CONNECT(.bytes = n <= port.max_msg_sz ? n : 0), "connect");
	prepare(IBV_WR_RDMA_WRITE, n);
	return post_and_wait();
}

/* A WRITE goes before it in one list, and must be posted in any case. */
static int atomic(long n)
{
	struct ibv_send_wr add;
	int error;

	check(CONNECT(), "connect");
	prepare(IBV_WR_RDMA_WRITE, 8);
	add = wr;
	add.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
	add.wr.atomic.rkey = a.mr->rkey;
	wr.next = &add;
	error = POST(); /* at atomic */
	check(await(a.send_cq).status || wr.next != &add || (error && bad_wr != &add), "the list");
	if (error)
		return error;
	error = await(a.send_cq).status;
	return error ? STATUS + error : 0;
}

static int gid(long n)
{
	int error;

	gid_index = n;
	error = CONNECT();
	gid_index = find_gid();
	if (error)
		return error;
	prepare(IBV_WR_RDMA_WRITE, 8);
	return post_and_wait();
}

/* A WRITE of several packets, on a QP with so many retries. */
static int retries(long n)
{
	check(CONNECT(.timeout = 16, .retries = n), "connect");
	prepare(IBV_WR_RDMA_WRITE, SIZE);
	return post_and_wait();
}

/* A WRITE on a QP with this timeout and 7 retries. */
static int timeout(long n)
{
	check(CONNECT(.timeout = n, .retries = 7), "connect");
	prepare(IBV_WR_RDMA_WRITE, 8);
	return post_and_wait();
}

#define PROBE(function, advertised) { #function, function, advertised }

static void run_probe(char *argument)
{
	struct ibv_device_attr *limits = &device.orig_attr;
	const struct probe {
		const char *name;
		int (*run)(long value);
		long advertised;
	} probes[] = {
		PROBE(send_wr, limits->max_qp_wr), PROBE(wide_send_wr, limits->max_qp_wr),
		PROBE(receive_wr, limits->max_qp_wr), PROBE(send_sge, limits->max_sge),
		PROBE(receive_sge, limits->max_sge), PROBE(read_sge, limits->max_sge_rd),
		PROBE(inline_data, 0), PROBE(ud_inline, 0), PROBE(uc, 0), PROBE(cqe, limits->max_cqe),
		PROBE(srq_wr, limits->max_srq ? limits->max_srq_wr : 0),
		PROBE(srq_sge, limits->max_srq ? limits->max_srq_sge : 0),
		PROBE(srq_resize, limits->device_cap_flags & IBV_DEVICE_SRQ_RESIZE),
		PROBE(window, limits->max_mw), PROBE(odp, device.odp_caps.general_caps),
		PROBE(multicast, limits->max_mcast_grp), PROBE(atomic, limits->atomic_cap),
		PROBE(extended_atomic, limits->atomic_cap), PROBE(region, 0), PROBE(pds, 0),
		PROBE(rd_atomic, limits->max_qp_init_rd_atom),
		PROBE(dest_rd_atomic, limits->max_qp_rd_atom), PROBE(message, port.max_msg_sz),
		PROBE(gid, gid_index), PROBE(retries, 0), PROBE(timeout, 0), {},
	};
	const struct probe *probe = probes;
	char *name = strsep(&argument, "=");
	int result;
	bool asks;

	while (probe->name && strcmp(probe->name, name))
		probe++;
	if (!probe->name || !argument)
		errx(2, "usage: PROBE=VALUE...");
	printf("%s=%s ", name, argument);
	asks = !strcmp(argument, "ask");
	if (asks && !probe->advertised) {
		puts("absent");
		return;
	}
	result = probe->run(asks ? probe->advertised : atol(argument));
	if (result >= STATUS)
		printf("status%d\n", result - STATUS);
	else
		puts(result ? strerrorname_np(result) : "ok");
}

int main(int argc, char **argv)
{
	open_first_device();
	check(ibv_query_device_ex(context, NULL, &device), "query_device");
	check(ibv_query_port(context, 1, &port), "query_port");
	gid_index = find_gid();
	for (int index = 1; index < argc; index++)
		run_probe(argv[index]);
	return 0;
}
