/* SPDX-License-Identifier: GPL-2.0 */
/* Checks that end the process, so that they work in any function and program. */
#ifndef SUPPORT_CHECK_H
#define SUPPORT_CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define PAGE (4 * KIB)

/* How many times slower than the stock kernel this one is. */
#define SLOWDOWN atoi(getenv("SLOWDOWN") ?: "1")
/* How long to wait for something that must happen: $PATIENCE seconds, or 20. */
#define PATIENCE_MS (1000 * (getenv("PATIENCE") ? atoi(getenv("PATIENCE")) : 20 * SLOWDOWN))
/* How long to watch for something that must not happen. */
#define QUIET_MS 100

_Noreturn void fail_at(const char *file, int line, const char *format, ...);
void check_equal(const char *file, int line, const char *text, long long got, long long want);
long long now_ms(void);
bool still_waiting(const char *file, int line, const char *text, long long since);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) \
	((condition) ? (void)0 : FAIL("%s is false (errno: %m)", #condition))
#define CHECK_EQ(got, want) \
	check_equal(__FILE__, __LINE__, #got " == " #want, (long long)(got), (long long)(want))
#define WAIT_FOR(condition)								\
	do {										\
		long long since = now_ms();						\
											\
		while (!(condition) && still_waiting(__FILE__, __LINE__, #condition, since)) \
			usleep(500);							\
	} while (0)

#endif
