// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
//
// Counts how long each pod's threads wait on a run queue, and who held the CPU meanwhile.
// Both programs run under the run queue's lock, which also guards its struct cpu.
#include "histogram.h"

struct kernfs_node {
	u64 id;
} KERNEL_STRUCT;

struct cgroup {
	struct kernfs_node *kn;
} KERNEL_STRUCT;

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	int id;
	u64 serial_nr;
} KERNEL_STRUCT;

struct cfs_bandwidth {
	u64 throttled_time;
} KERNEL_STRUCT;

struct task_group {
	struct cgroup_subsys_state css;
	struct task_group *parent;
	struct cfs_bandwidth cfs_bandwidth;
} KERNEL_STRUCT;

struct rq {
	u64 clock;
	int cpu;
} KERNEL_STRUCT;

struct cfs_rq {
	struct rq *rq;
} KERNEL_STRUCT;

struct sched_entity {
	struct cfs_rq *cfs_rq;
	u8 sched_delayed;
} KERNEL_STRUCT;

struct sched_info {
	unsigned long pcount;
	u64 run_delay;
	u64 last_queued;
} KERNEL_STRUCT;

struct task_struct {
	int pid;
	struct sched_entity se;
	struct sched_info sched_info;
	struct task_group *sched_task_group;
} KERNEL_STRUCT;

// A slot stands for whatever can keep a thread from running. Pods have those from FIRST_POD on.
enum slot { DAEMONS, IDLE, OWN_LIMIT, FIRST_POD, SLOTS = 512 };

// A wait is late by what it takes beyond PROMPT_NS. Of the others, one in PROMPT_SAMPLE is counted, that many times.
#define PROMPT_NS 50000
#define PROMPT_SAMPLE 16
// RUNS is how many of a CPU's latest holders are kept.
#define RUNS 16
// DEPTH is how far below its pod's cgroup a thread is found. Quotas are set on the lowest QUOTA_DEPTH levels.
#define DEPTH 8
#define QUOTA_DEPTH 3
#define GROUPS 4096
#define THREADS 16384

struct member {
	u16 slot;
	// is_protected is unset for batch work, whose waits are blamed on nobody.
	bool is_protected;
};

// All counters wrap. Their times are in ticks.
struct delays {
	u32 total;
	u32 buckets[BUCKETS];
	u32 late_behind[SLOTS];
};

struct cpu {
	u32 switches, protected_ticks;
	// turns counts the changes of holder. The present one is runs[turns % RUNS].
	u32 turns;
	struct {
		u64 since;
		struct member holder;
	} runs[RUNS];
	// The next CPU starts on a cache line of its own.
	u8 padding[48];
};

// group caches a cgroup's pod, since a hash lookup on every switch would cost too much.
struct group {
	u64 serial;
	u32 generation;
	struct member member;
	u64 throttled_time, unthrottled_at;
};

// thread carries a wait over a migration, at which the kernel starts to time it anew.
struct thread {
	int pid;
	u32 generation;
	u64 carried_ns, counted_ns;
};

// members is by the ID of a pod's cgroup. The agent raises generation after each change, and after a pause.
struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, SLOTS);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct member);
} members SECTION(".maps");

volatile u32 generation;

#define ARRAY(name, value_type, length, flags)    \
	struct {                                  \
		MAP_NUMBER(type, MAP_ARRAY);      \
		MAP_NUMBER(map_flags, flags);     \
		MAP_NUMBER(max_entries, length);  \
		MAP_TYPE(key, u32);               \
		MAP_TYPE(value, value_type);      \
	} name SECTION(".maps")

ARRAY(delays, struct delays, SLOTS, MAP_MMAPABLE);
// The agent sets this one's length.
ARRAY(cpus, struct cpu, 1, MAP_MMAPABLE);
// In these two, a newcomer replaces whatever has its index.
ARRAY(groups, struct group, GROUPS, 0);
ARRAY(threads, struct thread, THREADS, 0);

INLINE void *element(void *array, u32 index) { return map_lookup(array, &index); }

INLINE u64 throttled_time(struct task_group *tg)
{
	u64 sum = 0;
	for (int level = 0; level < QUOTA_DEPTH && tg; level++, tg = tg->parent)
		sum += tg->cfs_bandwidth.throttled_time;
	return sum;
}

INLINE struct member find_member(struct task_group *tg)
{
	for (int level = 0; level < DEPTH && tg; level++, tg = tg->parent) {
		u64 id = tg->css.cgroup->kn->id;
		struct member *member = map_lookup(&members, &id);
		if (member)
			return *member;
	}
	return (struct member){DAEMONS};
}

INLINE struct group *group_of(struct task_struct *task)
{
	struct task_group *tg = task->sched_task_group;
	struct group *group = element(&groups, tg->css.id & (GROUPS - 1));
	u32 current = generation;
	if (group && (group->serial != tg->css.serial_nr || group->generation != current)) {
		group->member = find_member(tg);
		group->throttled_time = throttled_time(tg);
		group->serial = tg->css.serial_nr;
		group->generation = current;
	}
	return group;
}

// The multiplication keeps one program's threads off each other's cache lines.
INLINE struct thread *thread_of(struct task_struct *task) { return element(&threads, task->pid * 5 & (THREADS - 1)); }

// blame divides the time from start until now between those who held the CPU.
INLINE void blame(struct task_struct *task, struct group *group, struct delays *pod, struct cpu *cpu, u64 start, u64 now)
{
	// The kernel counts time under a spent quota as waiting. It adds to throttled_time when the quota is refilled.
	u64 throttled = throttled_time(task->sched_task_group);
	if (throttled != group->throttled_time) {
		group->throttled_time = throttled;
		group->unthrottled_at = now;
	}
	if (start < group->unthrottled_at) {
		ADD(pod->late_behind[OWN_LIMIT], TICKS(now - start));
		return;
	}
	for (u32 age = 0; age < RUNS && now > start; age++) {
		u32 run = (cpu->turns - age) & (RUNS - 1);
		u64 since = cpu->runs[run].since;
		// The oldest holder stands for those that are forgotten.
		if (since < start || age == RUNS - 1)
			since = start;
		if (since < now)
			ADD(pod->late_behind[cpu->runs[run].holder.slot & (SLOTS - 1)], TICKS(now - since));
		now = since;
	}
}

// count adds a wait that has lasted for here_ns on this CPU, and before_ns on others.
INLINE void count(struct task_struct *task, struct group *group, struct cpu *cpu, u64 before_ns, u64 here_ns, u64 now,
		  bool ended)
{
	u64 wait = before_ns + here_ns;
	bool is_late = wait > PROMPT_NS;
	// The multiplication makes the sample irregular, or it could miss every second wait of a thread.
	if (!is_late && (u32)task->sched_info.pcount * 2654435761u > ~0u / PROMPT_SAMPLE)
		return;
	struct delays *pod = element(&delays, group->member.slot);
	if (!pod)
		return;
	if (ended) {
		u32 weight = is_late ? 1 : PROMPT_SAMPLE;
		ADD(pod->total, weight * TICKS(wait));
		ADD(pod->buckets[bucket_of(TICKS(wait))], weight);
	}
	if (is_late && group->member.is_protected)
		blame(task, group, pod, cpu, now - (before_ns > PROMPT_NS ? here_ns : wait - PROMPT_NS), now);
}

INLINE void end_wait(struct task_struct *task, struct group *group, struct cpu *cpu, u64 now)
{
	struct thread *thread = thread_of(task);
	if (!thread)
		return;
	u64 queued = task->sched_info.last_queued;
	u64 here_ns = queued && queued < now ? now - queued : 0;
	u64 before_ns = thread->pid == task->pid && thread->generation == group->generation ? thread->carried_ns : 0;
	bool is_true = thread->pid != -task->pid;
	*thread = (struct thread){task->pid, group->generation, .counted_ns = task->sched_info.run_delay + here_ns};
	if (is_true)
		count(task, group, cpu, before_ns, here_ns, now, true);
}

INLINE void hand_over(struct cpu *cpu, struct member next, u64 now)
{
	u32 run = cpu->turns & (RUNS - 1);
	if (cpu->runs[run].holder.slot == next.slot)
		return;
	if (cpu->runs[run].holder.is_protected)
		cpu->protected_ticks += TICKS(now - cpu->runs[run].since);
	run = ++cpu->turns & (RUNS - 1);
	cpu->runs[run].since = now;
	cpu->runs[run].holder = next;
}

SECTION("tp_btf/sched_switch")
int on_switch(u64 *arguments)
{
	struct task_struct *next = (void *)arguments[2];
	struct rq *rq = next->se.cfs_rq->rq;
	struct cpu *cpu = element(&cpus, rq->cpu);
	if (!cpu)
		return 0;
	cpu->switches++;
	u64 now = rq->clock;
	if (!next->pid) {
		hand_over(cpu, (struct member){IDLE}, now);
		return 0;
	}
	struct group *group = group_of(next);
	if (!group)
		return 0;
	if (group->member.slot >= FIRST_POD)
		end_wait(next, group, cpu, now);
	hand_over(cpu, group->member, now);
	return 0;
}

// At this tracepoint the task still names its old run queue, and run_delay includes its wait there.
SECTION("tp_btf/sched_migrate_task")
int on_migrate(u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct thread *thread = thread_of(task);
	if (!thread || thread->pid != task->pid)
		return 0;
	// From Linux 6.12 a sleeping task can stay queued. If it is moved, the kernel may count its sleep as waiting.
	if (HAS_FIELD(task->se.sched_delayed) && task->se.sched_delayed) {
		thread->pid = -task->pid;
		return 0;
	}
	u64 delay = task->sched_info.run_delay;
	if (delay <= thread->counted_ns || thread->generation != generation)
		return 0;
	u64 here_ns = delay - thread->counted_ns;
	u64 before_ns = thread->carried_ns;
	thread->counted_ns = delay;
	thread->carried_ns = before_ns + here_ns;

	struct rq *rq = task->se.cfs_rq->rq;
	struct cpu *cpu = element(&cpus, rq->cpu);
	struct group *group = group_of(task);
	if (cpu && group && group->member.slot >= FIRST_POD)
		count(task, group, cpu, before_ns, here_ns, rq->clock, false);
	return 0;
}
