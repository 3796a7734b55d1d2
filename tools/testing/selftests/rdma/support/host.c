// SPDX-License-Identifier: GPL-2.0
#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "host.h"
#include "setting.h"

#define MAX_GIDS 64

static int open_netns(const char *name)
{
	static int first = -1;
	char path[PATH_MAX];
	int fd;

	if (first < 0)
		first = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	if (!*name)
		return first;
	snprintf(path, sizeof(path), "/run/netns/%s", name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		FAIL("%s: %m", path);
	return fd;
}

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	CHECK(list);
	for (int i = 0; list[i]; i++)
		if (!strcmp(ibv_get_device_name(list[i]), name))
			context = ibv_open_device(list[i]);
	if (!context)
		FAIL("cannot open device %s: %m", name);
	ibv_free_device_list(list);
	return context;
}

static bool find_gid(struct host *host)
{
	struct ibv_gid_entry entries[MAX_GIDS];
	ssize_t count = ibv_query_gid_table(host->context, entries, MAX_GIDS, 0);

	for (ssize_t i = 0; i < count; i++) {
		if (memcmp(&entries[i].gid, &host->gid, sizeof(host->gid)))
			continue;
		host->gid_index = entries[i].gid_index;
		if_indextoname(entries[i].ndev_ifindex, host->netdev);
		return true;
	}
	return false;
}

struct host *host_open(const char *endpoint)
{
	struct host *host = calloc(1, sizeof(*host));
	char *rest = strdup(endpoint);

	CHECK(host && rest);
	host->netns = open_netns(strsep(&rest, ":"));
	host->device = strsep(&rest, ":");
	host->address = rest;
	if (!rest)
		FAIL("'%s' is not NETNS:DEVICE:ADDRESS", endpoint);
	host_enter(host);
	host->context = open_device(host->device);
	host->pd = ibv_alloc_pd(host->context);
	CHECK(host->pd);
	host->gid = parse_gid(host->address);
	/* The RDMA core adds a new address's GID from a workqueue. */
	WAIT_FOR(find_gid(host));
	return host;
}

static struct host *host_named_by(const char *variable, struct host **cache)
{
	if (!getenv(variable))
		FAIL("set %s to NETNS:DEVICE:ADDRESS", variable);
	if (!*cache)
		*cache = host_open(getenv(variable));
	return *cache;
}

struct host *host_a(void)
{
	static struct host *host;

	return host_named_by("RDMA_A", &host);
}

struct host *host_b(void)
{
	static struct host *host;

	return host_named_by("RDMA_B", &host);
}

void host_enter(const struct host *host)
{
	struct stat here, there;

	/* An ordinary user may not even enter the namespace that it is in. */
	CHECK(!stat("/proc/thread-self/ns/net", &here) && !fstat(host->netns, &there));
	if (here.st_ino != there.st_ino)
		CHECK(!setns(host->netns, CLONE_NEWNET));
}

void host_run(const struct host *host, const char *format, ...)
{
	char command[512];
	va_list args;

	va_start(args, format);
	vsnprintf(command, sizeof(command), format, args);
	va_end(args);
	host_enter(host);
	if (system(command))
		FAIL("failed: %s", command);
}

long long host_counter(const struct host *host, const char *name)
{
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), "%s/ports/%d/hw_counters",
		 host->context->device->ibdev_path, PORT);
	return setting_get(folder, name);
}

struct ibv_device_attr_ex host_limits(const struct host *host)
{
	struct ibv_device_attr_ex attr = {};

	CHECK_EQ(ibv_query_device_ex(host->context, NULL, &attr), 0);
	return attr;
}

struct ibv_port_attr host_port(const struct host *host)
{
	struct ibv_port_attr attr;

	CHECK_EQ(ibv_query_port(host->context, PORT, &attr), 0);
	return attr;
}

union ibv_gid parse_gid(const char *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	if (inet_pton(AF_INET, address, &gid.raw[12]) != 1 &&
	    inet_pton(AF_INET6, address, gid.raw) != 1)
		FAIL("'%s' is not an IP address", address);
	return gid;
}

struct ibv_ah_attr host_path(const struct host *host, union ibv_gid destination)
{
	return (struct ibv_ah_attr){
		.is_global = 1,
		.port_num = PORT,
		.grh = { .dgid = destination, .sgid_index = host->gid_index, .hop_limit = 64 },
	};
}

bool readable(int fd, int timeout_ms)
{
	struct pollfd watch = { .fd = fd, .events = POLLIN };

	return poll(&watch, 1, timeout_ms) == 1;
}

void expect_event(const struct host *host, enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event;

	do {
		if (!readable(host->context->async_fd, PATIENCE_MS))
			FAIL("no event '%s' on %s", ibv_event_type_str(type), host->device);
		CHECK(!ibv_get_async_event(host->context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type || (object && event.element.qp != object));
}

void expect_no_event(const struct host *host)
{
	struct ibv_async_event event;

	if (!readable(host->context->async_fd, QUIET_MS))
		return;
	CHECK(!ibv_get_async_event(host->context, &event));
	FAIL("unexpected event '%s' on %s", ibv_event_type_str(event.event_type), host->device);
}
