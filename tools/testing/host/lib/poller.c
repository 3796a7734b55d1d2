// SPDX-License-Identifier: GPL-2.0
/*
 * A correct program that polls extended CQs, first from one thread and then from two. It ends with
 * status 2 unless it gets each WRITE's completion once, and in order.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "local_qp.h"

#define ALL 1000
#define THREADED_WRITES 3000

static char buffer[64];
static struct ibv_mr *mr;
static struct ibv_cq_ex *cq;
static struct ibv_qp *qp;

static int posted;
/* Only the CQ's lock protects these two. */
static int next_id;
static int open_batches;
/* The number of completions that all threads have polled. */
static atomic_int polled;

static void create_queues(void)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = DEPTH, .wc_flags = IBV_WC_EX_WITH_QP_NUM };

	cq = ibv_create_cq_ex(mr->context, &attr);
	check(!cq, "create_cq_ex");
	qp = create_qp(mr->pd, ibv_cq_ex_to_cq(cq));
	connect_qp(qp, qp);
}

static void destroy_queues(void)
{
	check(ibv_destroy_qp(qp) || ibv_destroy_cq(ibv_cq_ex_to_cq(cq)), "destroy");
}

static void post_write(void)
{
	struct ibv_sge source = { (uintptr_t)buffer, 8, mr->lkey };
	struct ibv_send_wr wr = {
		.wr_id = posted++, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
		.sg_list = &source, .num_sge = 1, .wr.rdma = { (uintptr_t)buffer + 32, mr->rkey },
	};
	struct ibv_send_wr *refused;

	check(ibv_post_send(qp, &wr, &refused), "post_send");
}

static void check_completion(void)
{
	if (cq->wr_id != next_id || cq->status || ibv_wc_read_qp_num(cq) != qp->qp_num)
		errx(2, "expected wr_id %d, got %d with status %d from QP %u", next_id,
		     (int)cq->wr_id, cq->status, ibv_wc_read_qp_num(cq));
	next_id++;
}

/* Polls one batch, which ends when the CQ is empty or after `most` completions. */
static void poll_batch(int most)
{
	struct ibv_poll_cq_attr attr = {};
	int error = ibv_start_poll(cq, &attr);
	int count = 0;

	if (error == ENOENT)
		return;
	check(error, "start_poll");
	if (++open_batches != 1)
		errx(2, "two batches are open at once");
	while (!error) {
		check_completion();
		if (++count == most)
			break;
		error = ibv_next_poll(cq);
	}
	check(error && error != ENOENT, "next_poll");
	open_batches--;
	ibv_end_poll(cq);
	polled += count;
}

static void write_and_poll(int writes, int batch)
{
	for (int i = 0; i < writes; i++)
		post_write();
	while (polled < posted)
		poll_batch(batch);
	poll_batch(ALL);
}

/* The new CQ is likely to get the old one's address, and must inherit nothing of its lock. */
static void replace_queues(void)
{
	destroy_queues();
	create_queues();
}

static void write_and_start_batch(void)
{
	struct ibv_poll_cq_attr attr = {};

	post_write();
	while (ibv_start_poll(cq, &attr) == ENOENT)
		;
	check_completion();
	polled++;
}

/* One CQ is polled under a mutex, which is then taken within a batch of another CQ. */
static void nest_locks_both_ways(void)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&mutex);
	write_and_poll(1, ALL);
	pthread_mutex_unlock(&mutex);
	replace_queues();
	write_and_start_batch();
	pthread_mutex_lock(&mutex);
	pthread_mutex_unlock(&mutex);
	ibv_end_poll(cq);
	replace_queues();
}

static void destroy_during_batch(void)
{
/* ThreadSanitizer would take the provider's own lock to be held for ever. */
#ifndef __SANITIZE_THREAD__
	write_and_start_batch();
	replace_queues();
#endif
}

static void *poll_until(void *total)
{
	while (polled < *(int *)total)
		poll_batch(ALL);
	return NULL;
}

static void poll_from_two_threads(void)
{
	int total = posted + THREADED_WRITES;
	pthread_t other;

	check(pthread_create(&other, NULL, poll_until, &total), "pthread_create");
	while (polled < total) {
		while (posted < total && posted - polled < DEPTH)
			post_write();
		poll_batch(ALL);
	}
	check(pthread_join(other, NULL), "pthread_join");
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;

	check(!devices || !devices[0], "get_device_list");
	context = ibv_open_device(devices[0]);
	check(!context, "open_device");
	ibv_free_device_list(devices);
	pd = ibv_alloc_pd(context);
	check(!pd, "alloc_pd");
	mr = ibv_reg_mr(pd, buffer, sizeof(buffer), ACCESS);
	check(!mr, "reg_mr");

	create_queues();
	for (int writes = 1; writes <= DEPTH; writes++) {
		write_and_poll(writes, ALL);
		write_and_poll(writes, 2);
	}
	for (int i = 0; i < 20; i++) {
		nest_locks_both_ways();
		destroy_during_batch();
	}
	poll_from_two_threads();
	destroy_queues();
	printf("%d of %d completions\n", polled, posted);
	fflush(stdout);
	return 0;
}
