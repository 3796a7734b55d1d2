/* SPDX-License-Identifier: GPL-2.0 */
/* For programs made of TEST() cases. Each case runs in a process of its own. */
#ifndef SUPPORT_CASES_H
#define SUPPORT_CASES_H

#include "kselftest_harness.h"
#include "work.h"

/* Every wait has its own limit. This one only catches a hang inside a system call. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 900

#endif
