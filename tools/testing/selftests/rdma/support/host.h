/* SPDX-License-Identifier: GPL-2.0 */
/* An open device, with the namespace and the address through which a test uses it. */
#ifndef SUPPORT_HOST_H
#define SUPPORT_HOST_H

#include <infiniband/verbs.h>
#include <net/if.h>

#include "check.h"

#define PORT 1

struct host {
	const char *device;
	const char *address;
	char netdev[IF_NAMESIZE];
	int netns;
	struct ibv_context *context;
	struct ibv_pd *pd;
	union ibv_gid gid;
	int gid_index;
};

/* @endpoint is NETNS:DEVICE:ADDRESS. An empty NETNS is the one the program started in. */
struct host *host_open(const char *endpoint);
/* The hosts that RDMA_A and RDMA_B name in the environment, opened on first use. */
struct host *host_a(void);
struct host *host_b(void);

void host_enter(const struct host *host);
/* Runs a shell command in the host's namespace. It must succeed. */
void host_run(const struct host *host, const char *format, ...);
long long host_counter(const struct host *host, const char *name);
struct ibv_device_attr_ex host_limits(const struct host *host);
struct ibv_port_attr host_port(const struct host *host);

union ibv_gid parse_gid(const char *address);
struct ibv_ah_attr host_path(const struct host *host, union ibv_gid destination);

bool readable(int fd, int timeout_ms);
/* Skips other events until one of @type arrives, for @object unless that is NULL. */
void expect_event(const struct host *host, enum ibv_event_type type, const void *object);
void expect_no_event(const struct host *host);

#endif
