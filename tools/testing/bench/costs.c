// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: costs NAME
 *
 * Prints the microseconds that one of the kernel's services takes.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PAGE_SIZE 4096
#define PAGES 32768L

static char *next_page;

static double microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void make_system_call(void)
{
	getppid();
}

static void read_clock(void)
{
	microseconds();
}

static void stat_file(void)
{
	struct stat status;

	if (stat("/usr/include/linux/types.h", &status))
		err(1, "stat");
}

static void write_to_new_page(void)
{
	*next_page = 1;
	next_page += PAGE_SIZE;
}

static void start_process(void)
{
	if (system("exec true"))
		errx(1, "true has failed");
}

static const struct service {
	const char *name;
	void (*use)(void);
	long times;
} services[] = {
	{ "syscall", make_system_call, 50000 },
	{ "clock", read_clock, 100000 },
	{ "stat", stat_file, 10000 },
	{ "page", write_to_new_page, PAGES },
	{ "process", start_process, 50 },
	{},
};

int main(int argc, char **argv)
{
	const struct service *service = services;
	double start;

	while (argc == 2 && service->name && strcmp(service->name, argv[1]))
		service++;
	if (argc != 2 || !service->name)
		errx(2, "name one service");

	next_page = mmap(NULL, PAGES * PAGE_SIZE, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	/* Machines differ in whether they give huge pages unasked. */
	if (next_page == MAP_FAILED || madvise(next_page, PAGES * PAGE_SIZE, MADV_NOHUGEPAGE))
		err(1, "cannot map memory");

	start = microseconds();
	for (long n = 0; n < service->times; n++)
		service->use();
	printf("%f\n", (microseconds() - start) / service->times);
	return 0;
}
