// SPDX-License-Identifier: GPL-2.0
/* Usage: crash segv|abort|divide|race. Does that for a debugger or a sanitizer to show. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

int watched;
int *nowhere;
int zero;

static void *change_watched(void *unused)
{
	watched += 42;
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc != 2 || pthread_create(&thread, NULL, change_watched, NULL))
		return EXIT_FAILURE;
	if (!strcmp(argv[1], "race"))
		change_watched(NULL);
	pthread_join(thread, NULL);

	if (!strcmp(argv[1], "segv"))
		return *nowhere;
	if (!strcmp(argv[1], "divide"))
		return argc / zero;
	if (!strcmp(argv[1], "abort"))
		abort();
	return EXIT_SUCCESS;
}
