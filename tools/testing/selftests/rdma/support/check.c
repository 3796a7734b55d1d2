// SPDX-License-Identifier: GPL-2.0
#include <stdarg.h>
#include <time.h>

#include "check.h"

_Noreturn void fail_at(const char *file, int line, const char *format, ...)
{
	char message[512];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	printf("# %s:%d: %s\n", basename(file), line, message);
	exit(EXIT_FAILURE);
}

void check_equal(const char *file, int line, const char *text, long long got, long long want)
{
	if (got != want)
		fail_at(file, line, "%s: got %lld (%#llx), want %lld (%#llx)",
			text, got, got, want, want);
}

long long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

bool still_waiting(const char *file, int line, const char *text, long long since)
{
	if (now_ms() - since > PATIENCE_MS)
		fail_at(file, line, "gave up waiting for %s", text);
	return true;
}
