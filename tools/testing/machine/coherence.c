// SPDX-License-Identifier: GPL-2.0
/* A change to a mapping holds at once for those who are running on other CPUs. */
#include <sys/prctl.h>
#include <sys/uio.h>

#include "machine.h"

#define FILE_SIZE (4 * MIB)

static atomic_bool is_over;

static int make_file(size_t size)
{
	int fd = open(".", O_TMPFILE | O_RDWR, 0600);

	CHECK(fd >= 0);
	CHECK_EQ(ftruncate(fd, size), 0);
	return fd;
}

static void *map_file(int fd, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

struct mailbox {
	atomic_int asked;
	atomic_int answered;
	atomic_char *pages;
};

static void write_to_parent(void *argument)
{
	struct mailbox *box = argument;
	char one = 1;

	for (int page = 0; ; page++) {
		struct iovec from = { &one, 1 };
		struct iovec to = { box->pages + page * PAGE, 1 };

		WAIT_FOR(box->asked > page || box->asked < 0);
		if (box->asked < 0)
			return;
		CHECK_EQ(process_vm_writev(getppid(), &from, 1, &to, 1, 0), 1);
		box->answered = page + 1;
	}
}

/* The read maps the zero page, which the other process's write replaces. */
TEST(a_write_by_another_process_is_seen)
{
	struct mailbox *box = map_shared(sizeof(*box));
	int pages = 100;

	box->pages = map_private(pages * PAGE);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	child_start(write_to_parent, box);
	for (int page = 0; page < pages; page++) {
		CHECK_EQ(box->pages[page * PAGE], 0);
		box->asked = page + 1;
		SPIN_UNTIL(box->answered > page);
		CHECK_EQ(box->pages[page * PAGE], 1);
	}
	box->asked = -1;
}

static _Atomic long *counter;

static void *count(void *unused)
{
	while (!is_over)
		(*counter)++;
	return unused;
}

/* Returning tries the access again. */
static void try_again(int signal)
{
	(void)signal;
}

static void check_counter_stands_still(void)
{
	long before = *counter;

	for (int i = 0; i < 10000; i++)
		CHECK_EQ(*counter, before);
}

static void wait_for_counter_to_move(void)
{
	long before = *counter;

	SPIN_UNTIL(*counter != before);
}

TEST(no_write_follows_mprotect)
{
	long long end = now_ms() + RACE_MS;

	counter = map_private(PAGE);
	signal(SIGSEGV, try_again);
	start_thread(count, NULL);
	while (now_ms() < end) {
		wait_for_counter_to_move();
		CHECK_EQ(mprotect(counter, PAGE, PROT_READ), 0);
		check_counter_stands_still();
		CHECK_EQ(mprotect(counter, PAGE, PROT_READ | PROT_WRITE), 0);
	}
}

TEST(no_write_follows_munmap)
{
	long long end = now_ms() + RACE_MS;
	int fd = make_file(PAGE);
	atomic_long *other_view = map_file(fd, PAGE);
	char *guarded = map_private(3 * PAGE);

	counter = (atomic_long *)(guarded + PAGE);
	signal(SIGSEGV, try_again);
	start_thread(count, NULL);
	while (now_ms() < end) {
		long last;

		CHECK(mmap(counter, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
		      counter);
		wait_for_counter_to_move();
		CHECK_EQ(munmap(counter, PAGE), 0);
		last = *other_view;
		for (int i = 0; i < 10000; i++)
			CHECK_EQ(*other_view, last);
	}
}

TEST(no_write_reaches_a_child_after_fork)
{
	long long end = now_ms() + RACE_MS;

	counter = map_private(PAGE);
	start_thread(count, NULL);
	while (now_ms() < end) {
		int status;

		wait_for_counter_to_move();
		if (fork() == 0) {
			check_counter_stands_still();
			_exit(0);
		}
		CHECK(wait(&status) > 0);
		CHECK_EQ(status, 0);
	}
}

static void *write_back(void *fd)
{
	while (!is_over)
		CHECK_EQ(sync_file_range(*(int *)fd, 0, 0, SYNC_FILE_RANGE_WRITE), 0);
	return NULL;
}

TEST(write_back_loses_nothing)
{
	int fd = make_file(FILE_SIZE);
	atomic_char *bytes = map_file(fd, FILE_SIZE);
	pthread_t writer = start_thread(write_back, &fd);
	char *saved = malloc(FILE_SIZE);

	for (size_t i = 0; i < FILE_SIZE; i++)
		bytes[i] = 'x';
	is_over = true;
	pthread_join(writer, NULL);

	/* Only what is on the disk is left. */
	CHECK_EQ(munmap(bytes, FILE_SIZE), 0);
	CHECK_EQ(fsync(fd), 0);
	CHECK_EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
	CHECK_EQ(pread(fd, saved, FILE_SIZE, 0), FILE_SIZE);
	CHECK(!memchr(saved, 0, FILE_SIZE));
}

static void *reclaim(void *memory)
{
	while (!is_over) {
		char *reused = map_private(FILE_SIZE);

		CHECK_EQ(madvise(memory, FILE_SIZE, MADV_PAGEOUT), 0);
		memset(reused, 0xff, FILE_SIZE);
		CHECK_EQ(munmap(reused, FILE_SIZE), 0);
	}
	return NULL;
}

TEST(a_reclaimed_page_is_not_read)
{
	size_t words = FILE_SIZE / sizeof(long);
	int fd = make_file(FILE_SIZE);
	atomic_long *memory = map_file(fd, FILE_SIZE);
	long long end;

	for (size_t i = 0; i < words; i++)
		memory[i] = i;
	CHECK_EQ(fsync(fd), 0);

	start_thread(reclaim, memory);
	end = now_ms() + RACE_MS;
	while (now_ms() < end) {
		for (size_t i = 0; i < words; i++)
			CHECK_EQ(memory[i], i);
	}
}

TEST_HARNESS_MAIN
