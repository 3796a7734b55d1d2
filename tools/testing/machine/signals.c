// SPDX-License-Identifier: GPL-2.0
/* A signal comes when it should, says what happened, and finds what the ABI promises. */
#include <linux/userfaultfd.h>
#include <setjmp.h>
#include <sys/ioctl.h>
#include <xmmintrin.h>

#include "machine.h"

#define DIRECTION_FLAG 0x400
#define AUTODISARM (1U << 31)

static sigjmp_buf escape;
static siginfo_t last;
static void *last_instruction;
static unsigned int rounding;
static unsigned long flags;

static void note(int signal, siginfo_t *info, void *context)
{
	(void)signal;
	flags = __builtin_ia32_readeflags_u64();
	rounding = _MM_GET_ROUNDING_MODE();
	last = *info;
	last_instruction = (void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
}

static void note_and_escape(int signal, siginfo_t *info, void *context)
{
	note(signal, info, context);
	siglongjmp(escape, 1);
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *))
{
	struct sigaction action = { .sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK };

	CHECK_EQ(sigaction(signal, &action, NULL), 0);
}

TEST(a_division_by_zero_has_its_address)
{
	handle(SIGFPE, note_and_escape);
	if (!sigsetjmp(escape, true))
		asm volatile("xor %%ecx, %%ecx; div %%ecx" ::: "eax", "ecx", "edx");
	CHECK_EQ(last.si_code, FPE_INTDIV);
	CHECK(last.si_addr == last_instruction);
}

TEST(a_wild_pointer_has_none)
{
	handle(SIGSEGV, note_and_escape);
	if (!sigsetjmp(escape, true))
		asm volatile("movb $0, (%0)" :: "a" (1UL << 63));
	CHECK_EQ(last.si_code, SI_KERNEL);
	CHECK(!last.si_addr);
}

TEST(a_handler_has_the_default_modes)
{
	handle(SIGTRAP, note);
	_MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
	asm volatile("std; int3; cld" ::: "memory");
	CHECK_EQ(last.si_signo, SIGTRAP);
	CHECK_EQ(flags & DIRECTION_FLAG, 0);
	CHECK_EQ(rounding, _MM_ROUND_NEAREST);
	CHECK_EQ(_MM_GET_ROUNDING_MODE(), _MM_ROUND_UP);
}

TEST(the_alternate_stack_comes_back)
{
	stack_t stack = { .ss_sp = map_private(MIB), .ss_size = MIB, .ss_flags = AUTODISARM };

	CHECK_EQ(sigaltstack(&stack, NULL), 0);
	handle(SIGUSR1, note);
	raise(SIGUSR1);
	CHECK_EQ(sigaltstack(NULL, &stack), 0);
	CHECK_EQ(stack.ss_size, MIB);
}

TEST(a_signal_interrupts_a_page_fault)
{
	atomic_char *page = map_private(PAGE);
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register region = {
		.range = { (uintptr_t)page, PAGE },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	int fd = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

	if (fd < 0)
		SKIP(return, "there is no userfaultfd");
	CHECK_EQ(ioctl(fd, UFFDIO_API, &api), 0);
	CHECK_EQ(ioctl(fd, UFFDIO_REGISTER, &region), 0);

	handle(SIGALRM, note_and_escape);
	if (!sigsetjmp(escape, true)) {
		ualarm(50000, 0);
		*page = 1;
	}
	CHECK_EQ(last.si_signo, SIGALRM);
}

TEST_HARNESS_MAIN
