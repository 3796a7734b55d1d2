// SPDX-License-Identifier: GPL-2.0
/* Moves messages between two hosts and checks every byte. */
#include <getopt.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "kselftest.h"
#include "support/plan.h"

static const char usage[] =
	"usage: traffic [OPTIONS] REQUESTER RESPONDER\n"
	"       traffic [OPTIONS] --connect ADDRESS REQUESTER\n"
	"       traffic --listen RESPONDER\n"
	"REQUESTER and RESPONDER are NETNS:DEVICE:ADDRESS; an empty NETNS is this one.\n"
	"  --type rc|uc|ud   (rc)\n"
	"  --ops LIST        of send, send_imm, write, write_imm, read, send_inv, cmp_swap,\n"
	"                    fetch_add, atomic_write, flush; or all that the type has (all)\n"
	"  --sizes LIST      in bytes; each operation is used with each (1,1000,20000; ud: 1,1000)\n"
	"  --count N         messages; 0 runs until SIGTERM or SIGINT (each combination once)\n"
	"  --depth N         messages in a round; up to two rounds are in flight (8)\n"
	"  --mtu BYTES       path MTU (1024)\n"
	"  --timeout N       (14)\n"
	"  --retry N         (7)\n"
	"  --paged           use on-demand paging\n"
	"  --lossy           uc and ud: allow loss, and time stalls at the receiver\n"
	"  --port N          TCP port for --listen and --connect (18600)\n"
	"Prints 'flowing' once data has arrived, and totals with the longest stall at the end.\n";

struct name {
	const char *name;
	int value;
};

/* UD has the first two operations, UC the first four. */
static const struct name operations[] = {
	{ "send", IBV_WR_SEND },
	{ "send_imm", IBV_WR_SEND_WITH_IMM },
	{ "write", IBV_WR_RDMA_WRITE },
	{ "write_imm", IBV_WR_RDMA_WRITE_WITH_IMM },
	{ "read", IBV_WR_RDMA_READ },
	{ "send_inv", IBV_WR_SEND_WITH_INV },
	{ "cmp_swap", IBV_WR_ATOMIC_CMP_AND_SWP },
	{ "fetch_add", IBV_WR_ATOMIC_FETCH_AND_ADD },
	{ "atomic_write", IBV_WR_ATOMIC_WRITE },
	{ "flush", IBV_WR_FLUSH },
	{}
};

static const struct name types[] = {
	{ "rc", IBV_QPT_RC }, { "uc", IBV_QPT_UC }, { "ud", IBV_QPT_UD }, {}
};

static const struct name mtus[] = {
	{ "256", IBV_MTU_256 }, { "512", IBV_MTU_512 }, { "1024", IBV_MTU_1024 },
	{ "2048", IBV_MTU_2048 }, { "4096", IBV_MTU_4096 }, {}
};

static const struct option long_options[] = {
	{ "type", 1, NULL, 'y' }, { "ops", 1, NULL, 'o' }, { "sizes", 1, NULL, 's' },
	{ "count", 1, NULL, 'n' }, { "depth", 1, NULL, 'd' }, { "mtu", 1, NULL, 'm' },
	{ "timeout", 1, NULL, 't' }, { "retry", 1, NULL, 'r' }, { "paged", 0, NULL, 'g' },
	{ "lossy", 0, NULL, 'L' }, { "port", 1, NULL, 'p' }, { "listen", 0, NULL, 'l' },
	{ "connect", 1, NULL, 'c' }, {}
};

struct arguments {
	struct plan plan;
	const char *port;
	const char *server;
	bool listen;
};

static _Noreturn void misused(void)
{
	fputs(usage, stderr);
	exit(2);
}

static int look_up(const struct name *names, const char *name)
{
	for (; names->name; names++)
		if (!strcmp(names->name, name))
			return names->value;
	misused();
}

static void choose_operations(struct plan *plan, char *list)
{
	enum ibv_qp_type type = plan->options.type;
	int all = type == IBV_QPT_UD ? 2 : type == IBV_QPT_UC ? 4 : ARRAY_SIZE(operations) - 1;

	if (plan->lossy)
		plan->opcodes[plan->opcode_count++] = IBV_WR_SEND_WITH_IMM;
	else if (!list || !strcmp(list, "all"))
		for (; plan->opcode_count < all; plan->opcode_count++)
			plan->opcodes[plan->opcode_count] = operations[plan->opcode_count].value;
	else
		while (list && plan->opcode_count < MAX_CHOICES)
			plan->opcodes[plan->opcode_count++] =
				look_up(operations, strsep(&list, ","));
}

static void choose_sizes(struct plan *plan, char *list)
{
	if (!list)
		list = strdup(plan->options.type == IBV_QPT_UD ? "1,1000" : "1,1000,20000");
	while (list && plan->size_count < MAX_CHOICES)
		plan->sizes[plan->size_count++] = atol(strsep(&list, ","));
}

static struct arguments parse(int argc, char **argv)
{
	struct arguments args = { .plan = { .options = OPTIONS(), .round = 8 }, .port = "18600" };
	char *operation_list = NULL, *size_list = NULL;
	struct plan *plan = &args.plan;
	int option;

	while ((option = getopt_long(argc, argv, "", long_options, NULL)) != -1) {
		switch (option) {
		case 'y':
			plan->options.type = look_up(types, optarg);
			break;
		case 'o':
			operation_list = optarg;
			break;
		case 's':
			size_list = optarg;
			break;
		case 'n':
			plan->messages = strtoull(optarg, NULL, 0) ?: UINT64_MAX;
			break;
		case 'd':
			plan->round = atoi(optarg);
			break;
		case 'm':
			plan->options.mtu = look_up(mtus, optarg);
			break;
		case 't':
			plan->options.timeout = atoi(optarg);
			break;
		case 'r':
			plan->options.retry = atoi(optarg);
			break;
		case 'g':
			plan->options.mr_access |= IBV_ACCESS_ON_DEMAND;
			break;
		case 'L':
			plan->lossy = true;
			break;
		case 'p':
			args.port = optarg;
			break;
		case 'l':
			args.listen = true;
			break;
		case 'c':
			args.server = optarg;
			break;
		default:
			misused();
		}
	}
	if (argc - optind != (args.listen || args.server ? 1 : 2) ||
	    plan->round < 1 || plan->round > MAX_ROUND)
		misused();
	choose_operations(plan, operation_list);
	choose_sizes(plan, size_list);
	if (!plan->messages)
		plan->messages = plan->opcode_count * plan->size_count;
	plan_finish(plan);
	return args;
}

static int tcp_socket(const struct addrinfo *address)
{
	int fd = socket(address->ai_family, SOCK_STREAM, 0), on = 1;

	CHECK(fd >= 0);
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	return fd;
}

static struct addrinfo *resolve(const char *address, const char *port)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM }, *found;

	CHECK_EQ(getaddrinfo(address, port, &hints, &found), 0);
	return found;
}

static void serve(struct host *host, const char *port)
{
	struct addrinfo *address = resolve("::", port);
	int listener = tcp_socket(address), stream;

	CHECK(!bind(listener, address->ai_addr, address->ai_addrlen));
	CHECK(!listen(listener, 1));
	stream = accept(listener, NULL, NULL);
	CHECK(stream >= 0);
	close(listener);
	plan_respond(host, stream);
}

static void call(struct host *host, const struct arguments *args)
{
	struct addrinfo *address = resolve(args->server, args->port);
	int stream = tcp_socket(address);

	WAIT_FOR(!connect(stream, address->ai_addr, address->ai_addrlen));
	plan_request(host, stream, &args->plan);
}

static void play_both(const char *requester, const char *responder, const struct plan *plan)
{
	int streams[2], status;
	pid_t child;

	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, streams));
	child = fork();
	CHECK(child >= 0);
	close(streams[!child]);
	if (!child) {
		/* The requester decides when to stop. */
		signal(SIGINT, SIG_IGN);
		signal(SIGTERM, SIG_IGN);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		plan_respond(host_open(responder), streams[0]);
		exit(0);
	}
	plan_request(host_open(requester), streams[1], plan);
	close(streams[1]);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

int main(int argc, char **argv)
{
	struct arguments args = parse(argc, argv);

	setlinebuf(stdout);
	if (args.listen)
		serve(host_open(argv[optind]), args.port);
	else if (args.server)
		call(host_open(argv[optind]), &args);
	else
		play_both(argv[optind], argv[optind + 1], &args.plan);
	return 0;
}
