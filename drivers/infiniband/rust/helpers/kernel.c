// SPDX-License-Identifier: GPL-2.0

#include <linux/crc32.h>
#include <linux/device.h>
#include <linux/hrtimer.h>
#include <linux/libnvdimm.h>
#include <linux/mm.h>
#include <linux/random.h>
#include <linux/ratelimit.h>
#include <linux/sched/mm.h>
#include <linux/spinlock.h>
#include <linux/vmalloc.h>
#include <linux/wait_bit.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

const unsigned int RS_FOLL_WRITE = FOLL_WRITE;
const unsigned int RS_FOLL_NOFAULT = FOLL_NOFAULT;
const int RS_HZ = HZ;
const size_t RS_TASK_COMM_LEN = TASK_COMM_LEN;

bool rs_current_is_killed(void)
{
	return current->flags & PF_SIGNALED;
}

void rs_get_task_comm(char name[TASK_COMM_LEN], struct task_struct *task)
{
	strscpy_pad(name, task->comm, TASK_COMM_LEN);
}

void rs_local_bh_disable(void)
{
	local_bh_disable();
}

void rs_local_bh_enable(void)
{
	local_bh_enable();
}

void rs_spin_lock_bh(spinlock_t *lock)
{
	spin_lock_bh(lock);
}

int rs_spin_trylock_bh(spinlock_t *lock)
{
	return spin_trylock_bh(lock);
}

void rs_spin_unlock_bh(spinlock_t *lock)
{
	spin_unlock_bh(lock);
}

void rs_rwlock_init(rwlock_t *lock)
{
	rwlock_init(lock);
}

void rs_read_lock_bh(rwlock_t *lock)
{
	read_lock_bh(lock);
}

void rs_read_unlock_bh(rwlock_t *lock)
{
	read_unlock_bh(lock);
}

void rs_write_lock_bh(rwlock_t *lock)
{
	write_lock_bh(lock);
}

void rs_write_unlock_bh(rwlock_t *lock)
{
	write_unlock_bh(lock);
}

void rs_wait_var_event(void *var, bool (*condition)(void *var))
{
	wait_var_event(var, condition(var));
}

void rs_preempt_disable(void)
{
	if (IS_ENABLED(CONFIG_PREEMPT_RT))
		migrate_disable();
	else
		preempt_disable();
}

void rs_preempt_enable(void)
{
	if (IS_ENABLED(CONFIG_PREEMPT_RT))
		migrate_enable();
	else
		preempt_enable();
}

bool rs_need_resched(void)
{
	return need_resched();
}

void rs_cond_resched(void)
{
	cond_resched();
}

void rs_xa_init_alloc(struct xarray *xa)
{
	xa_init_flags(xa, XA_FLAGS_ALLOC | XA_FLAGS_LOCK_IRQ | XA_FLAGS_ACCOUNT);
}

unsigned long rs_xa_lock_irqsave(struct xarray *xa)
{
	unsigned long flags;

	xa_lock_irqsave(xa, flags);
	return flags;
}

void rs_xa_unlock_irqrestore(struct xarray *xa, unsigned long flags)
{
	xa_unlock_irqrestore(xa, flags);
}

int rs_xa_err(void *entry)
{
	return xa_err(entry);
}

void *rs_xa_first(struct xarray *xa, unsigned long *index)
{
	return xa_find(xa, index, ULONG_MAX, XA_PRESENT);
}

unsigned int rs_num_online_cpus(void)
{
	return num_online_cpus();
}

/* The CPU of @task, if it is runnable and that is not ours; or else -1. */
int rs_task_other_cpu(struct task_struct *task)
{
	int cpu = task_cpu(task);

	return task_is_running(task) && cpu != raw_smp_processor_id() ? cpu : -1;
}

struct workqueue_struct *rs_alloc_workqueue(const char *name, unsigned int flags, int max_active)
{
	return alloc_workqueue("%s", flags, max_active, name);
}

void rs_ratelimit_state_init(struct ratelimit_state *state, int interval, int burst)
{
	ratelimit_state_init(state, interval, burst);
}

void *rs_vzalloc_account(unsigned long size)
{
	return __vmalloc(size, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN |
			       __GFP_RETRY_MAYFAIL);
}

void *rs_page_address(struct page *page)
{
	return page_address(page);
}

bool rs_virt_addr_valid(unsigned long address)
{
	return virt_addr_valid((void *)address);
}

bool rs_is_persistent_page(const void *address)
{
	return region_intersects(__pa(address), PAGE_SIZE, IORESOURCE_MEM,
				 IORES_DESC_PERSISTENT_MEMORY) == REGION_INTERSECTS;
}

void rs_arch_wb_cache_pmem(void *address, size_t size)
{
	arch_wb_cache_pmem(address, size);
}

int rs_mmap_read_lock_killable(struct mm_struct *mm)
{
	return mmap_read_lock_killable(mm);
}

void rs_mmap_read_unlock(struct mm_struct *mm)
{
	mmap_read_unlock(mm);
}

/* Rust's compiler knows these two by name, and would assume that no byte changes meanwhile. */
void rs_memcpy(void *to, const void *from, size_t len)
{
	memcpy(to, from, len);
}

void rs_memmove(void *to, const void *from, size_t len)
{
	memmove(to, from, len);
}
