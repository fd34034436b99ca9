/* Captures the current task's user stack into a record: by a walk, and by a copy where that fails.
 */
#pragma once

#include "target.h"
#include "walk.h"

#ifdef RS_AARCH64
#include "arch/aarch64_task.h"
#else
#include "arch/x86_64_task.h"
#endif

#define RULE_CACHE_BITS 13
#define WINDOW_SIZE 2048u
#define SCRATCH_TRIES 8
#define STEPS_A_CALL 6

ARRAY_MAP(rows, struct rs_row, BPF_F_MMAPABLE);
ARRAY_MAP(mappings, struct rs_mapping, BPF_F_MMAPABLE);
HASH_MAP(tables, __u32, struct rs_table); /* by PID */

struct cached_rule {
    __u64 address;
    __u32 table;
    __u32 rule;
};

struct search {
    __u64 key;
    __u32 first;
    __u32 count;
};

/* What is behind a task's pointers. The last three are 0 if it has no memory. */
struct task_facts {
    __u64 image;
    __u64 stack_top;
    __u64 code_pages;
    __u64 code_start;
};

/* One CPU's working space. It is in an ordinary array because a per-CPU value stops at 32 KiB. */
struct scratch {
    struct walk walk;
    struct rs_table table; /* id 0: follow frame pointers */
    struct search search;
    struct task_facts task;
    struct pt_regs raw_registers;
    struct rs_registers registers;
    struct rs_wait wait; /* from when a switch has chosen it until its record is built */
    __u64 frames_hash;
    __u64 window_start;
    __u32 window_size;
    __u32 index;
    __u64 claims;                 /* only if it is shared */
    __u8 window[WINDOW_SIZE + 8]; /* one read of the stack serves many frames */
    struct rs_sample sample;
    /* The verifier cannot see that the last page of a copy fits, so there is one to spare. */
    __u64 tail[(RS_MAX_RECORD + RS_COPY_PAGE) / 8];
    struct cached_rule cache[1 << RULE_CACHE_BITS];
};

/*
 * The iterators' scratch; then one for the samples of each of `private_cpus`, and (with waits) one
 * for its switches. The other CPUs share the rest: those that came later, or all if memory is
 * short.
 */
ARRAY_MAP(scratches, struct scratch, 0);

/*
 * The global functions below take a scratch's index and look the scratch up again. The verifier
 * checks a global function once, on its own, which keeps loading fast.
 */
static __always_inline struct scratch *scratch_of(__u32 index)
{
    return bpf_map_lookup_elem(&scratches, &index);
}

static __always_inline struct scratch *scratch_take(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (scratch)
        scratch->index = index;
    return scratch;
}

/*
 * Returns its index, or 0 if none was free. A CPU starts where its cached rules are likely to be.
 * It has a scratch if its own claim is the only one; two that come together may both move on.
 */
GLOBAL int scratch_find_free(__u32 own)
{
    for (__u32 i = 0; i < SCRATCH_TRIES; i++) {
        __u32 index = settings.first_shared_scratch + (own + i) % settings.shared_scratches;
        struct scratch *scratch = scratch_of(index);
        if (!scratch || *(volatile __u64 *)&scratch->claims)
            continue;
        atomic_add_fenced(&scratch->claims, 1);
        if (*(volatile __u64 *)&scratch->claims == 1) {
            /* Pairs with the fence of scratch_release, by which the last user let go. */
            arch_keep_order();
            return (int)index;
        }
        atomic_add(&scratch->claims, -1);
    }
    return 0;
}

/* It may be NULL if the CPU has none of its own. */
static __always_inline struct scratch *scratch_claim(__u32 cpu, bool for_switch)
{
    __u32 index = settings.shared_scratches && cpu >= settings.private_cpus
                      ? (__u32)scratch_find_free(cpu)
                      : 1 + (for_switch ? settings.private_cpus : 0) + cpu;
    return index ? scratch_take(index) : NULL;
}

static __always_inline void scratch_release(struct scratch *scratch)
{
    if (settings.shared_scratches && scratch && scratch->claims)
        atomic_add_fenced(&scratch->claims, -1);
}

GLOBAL int window_fill(__u32 index, __u64 address)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return false;
    /* The next page may be absent, which would fail the whole read. */
    __u64 size = RS_COPY_PAGE - (address & (RS_COPY_PAGE - 1));
    size = at_most(size < 8 ? 8 : size, WINDOW_SIZE);
    bool read = !bpf_probe_read_user(scratch->window, size, (void *)address);
    scratch->window_start = address;
    scratch->window_size = read ? size - 7 : 0;
    return read;
}

static __always_inline bool walk_read(struct scratch *scratch, __u64 address, __u64 *word)
{
    __u64 offset = address - scratch->window_start;
    if (offset >= scratch->window_size) {
        if (!window_fill(scratch->index, address))
            return false;
        offset = 0;
    }
    *word = load_word(&scratch->window[at_most(offset, WINDOW_SIZE)]);
    return true;
}

/* Narrows the search towards the last entry that starts at or before the key. */
static __always_inline bool search_narrow(struct search *search, __u32 middle, __u64 middle_start)
{
    __u32 half = middle - search->first;
    if (middle_start <= search->key)
        search->first = middle;
    search->count -= half;
    return search->count <= 1;
}

static __always_inline bool halve_mappings(__u64 turn __attribute__((unused)),
                                           struct search *search)
{
    __u32 middle = search->first + search->count / 2;
    const struct rs_mapping *mapping = bpf_map_lookup_elem(&mappings, &middle);
    return !mapping || search_narrow(search, middle, mapping->start);
}
DEFINE_LOOP(search_mappings, 32, halve_mappings, struct search *)

static __always_inline bool halve_rows(__u64 turn __attribute__((unused)), struct search *search)
{
    __u32 middle = search->first + search->count / 2;
    const struct rs_row *row = bpf_map_lookup_elem(&rows, &middle);
    return !row || search_narrow(search, middle, row->start);
}
DEFINE_LOOP(search_rows, 32, halve_rows, struct search *)

GLOBAL int table_find_rule(__u32 index, __u64 address)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return RS_RULE_NO_TABLE;
    struct search *search = &scratch->search;
    *search = (struct search){address, scratch->table.first_mapping, scratch->table.mapping_count};
    search_mappings(search);
    const struct rs_mapping *mapping = bpf_map_lookup_elem(&mappings, &search->first);
    if (!mapping || address < mapping->start || address >= mapping->end)
        return RS_RULE_NO_TABLE;
    if (mapping->row_count == 0)
        return (int)mapping->first_row;

    /* An address below the base wraps round, and finds the last row, which has no data. */
    *search = (struct search){address - mapping->row_base, mapping->first_row, mapping->row_count};
    search_rows(search);
    const struct rs_row *row = bpf_map_lookup_elem(&rows, &search->first);
    return row ? (int)row->rule : RS_RULE_NO_TABLE;
}

static __always_inline __u32 walk_find_rule(struct scratch *scratch, __u64 address)
{
    __u32 table = scratch->table.id;
    if (table == 0)
        return RS_RULE_FRAME_POINTER;
    __u64 line = (address + table) * 0x9e3779b97f4a7c15ull >> (64 - RULE_CACHE_BITS);
    struct cached_rule *cached = &scratch->cache[line];
    if (cached->address != address || cached->table != table)
        *cached = (struct cached_rule){address, table, table_find_rule(scratch->index, address)};
    return cached->rule;
}

static __always_inline void scratch_put_frame(struct scratch *scratch, __u32 depth, __u64 address)
{
    scratch->tail[at_most((__u64)scratch->sample.kernel_frames + depth, RS_MAX_FRAMES)] = address;
    __u64 mixed = (scratch->frames_hash ^ address) * 0x9e3779b97f4a7c15ull;
    scratch->frames_hash = mixed ^ mixed >> 32;
}

#include "python.h"

static __always_inline void walk_emit(struct scratch *scratch, __u32 depth, __u64 address)
{
    scratch_put_frame(scratch, depth, address);
    python_space_of(scratch)->stack_pointers[at_most(depth, RS_MAX_USER_FRAMES)] = scratch->walk.sp;
}

GLOBAL int stack_step(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 1;
    /* Where the kernel guards returns, one costs more than a step. */
    for (int i = 0; i < STEPS_A_CALL; i++) {
        scratch->sample.stop = walk_step(scratch, &scratch->walk);
        if (scratch->sample.stop != RS_STOP_NONE)
            return 1;
    }
    return 0;
}

static __always_inline bool next_frames(__u64 turn __attribute__((unused)), __u32 index)
{
    return stack_step(index);
}
DEFINE_LOOP(walk_frames, RS_MAX_USER_FRAMES / STEPS_A_CALL + 1, next_frames, __u32)

static __always_inline void *scratch_after_frames(struct scratch *scratch)
{
    __u64 frames = (__u64)scratch->sample.kernel_frames + scratch->sample.user_frames;
    return (void *)&scratch->tail[at_most(frames, RS_MAX_FRAMES)];
}

static __always_inline __u64 scratch_size_to_frames_end(const struct scratch *scratch)
{
    return sizeof(scratch->sample) +
           ((__u64)scratch->sample.kernel_frames + scratch->sample.user_frames) * sizeof(__u64);
}

/* Copies what is wanted of one page. A page that was never touched cannot be read, and stays a
 * hole. */
GLOBAL int copy_page(__u32 index, __u32 page, __u64 end)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return false;
    struct rs_copy *copy = scratch_after_frames(scratch);
    __u64 page_start = (copy->start & -(__u64)RS_COPY_PAGE) + (__u64)page * RS_COPY_PAGE;
    __u64 from = page ? page_start : copy->start;
    __u64 to = page_start + RS_COPY_PAGE < end ? page_start + RS_COPY_PAGE : end;
    if (from >= to || page >= settings.copy_pages)
        return false;
    __u64 offset = at_most(from - copy->start, (__u64)RS_COPY_PAGES * RS_COPY_PAGE);
    __u64 size = at_most(to - from, RS_COPY_PAGE);
    if (!bpf_probe_read_user((void *)(copy + 1) + offset, size, (void *)from)) {
        copy->readable |= 1u << page;
        copy->size = offset + size;
    }
    return true;
}

/* Adds a copy of the current task's stack after the frames, and returns the bytes that it added. */
GLOBAL int stack_copy(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 0;
    struct rs_copy *copy = scratch_after_frames(scratch);
    const struct walk *walk = &scratch->walk;
    copy->registers = scratch->registers;
    copy->first_frame = 0;
    copy->interrupted = true;
    /*
     * Full CFI may need registers that the walk does not track, so user space starts again from
     * the leaf. But if the walk has got far, or to another stack, no copy would reach that far.
     */
    __u64 walked = walk->sp - scratch->registers.value[RS_REG_SP];
    if (walked > RS_COPY_PAGES / 2ull * RS_COPY_PAGE) {
        copy->registers.value[RS_REG_PC] = walk->pc;
        copy->registers.value[RS_REG_SP] = walk->sp;
        copy->registers.value[RS_REG_FP] = walk->fp;
        copy->registers.known =
            RS_REG_BIT(RS_REG_PC) | RS_REG_BIT(RS_REG_SP) | RS_REG_BIT(RS_REG_FP);
        arch_walk_export(walk, &copy->registers);
        copy->first_frame = walk->depth - 1;
        copy->interrupted = walk->interrupted;
    }
    copy->stack_top = walk->stack_top;
    copy->start = (walk->sp - (copy->first_frame ? 0 : walked) - RS_RED_ZONE) & -8ull;
    copy->size = 0;
    copy->other_size = copy->codes_size = 0;
    copy->readable = 0;

    /* No frame reaches past the start of the main stack, or past a thread's own data. */
    __u64 end = walk->stack_top > copy->start ? walk->stack_top + 8 : -1ull;
    __u64 thread_pointer = arch_thread_pointer(current_task());
    if (thread_pointer > copy->start + RS_RED_ZONE && thread_pointer < end)
        end = thread_pointer;
    for (__u32 page = 0; page < RS_COPY_PAGES; page++)
        if (!copy_page(index, page, end & -8ull))
            break;
    scratch->sample.has_copy = true;
    return (int)(sizeof(*copy) + copy->size);
}

static __always_inline void note_unmapping(struct scratch *scratch, struct task_struct *task,
                                           struct rs_process *process)
{
    struct rs_sample *sample = &scratch->sample;
    if (process) {
        process_watch_code(process, scratch->task.code_pages, sample->time);
        sample->unmapped_at = process->unmapped_at;
        return;
    }
    const struct rs_cpu *cpu = this_cpu();
    struct rs_process first_seen = {.code_pages = scratch->task.code_pages};
    if (cpu && !cpu->process_changes && !(TASK_READ(task, flags) & PF_EXITING))
        process_put(sample->pid, &first_seen, BPF_NOEXIST);
}

/* Sets scratch->table, or says why there is none to walk. */
static __always_inline enum rs_stop table_select(struct scratch *scratch)
{
    struct rs_sample *sample = &scratch->sample;
    const struct rs_table *table = bpf_map_lookup_elem(&tables, &sample->pid);
    if (!table || table->image != sample->image)
        return RS_STOP_NO_TABLE;
    if (sample->unmapped_at > table->time)
        return RS_STOP_STALE_TABLE;
    scratch->table = *table;
    sample->table_time = table->time;
    return RS_STOP_NONE;
}

static __always_inline void scratch_read_task(struct scratch *scratch, struct task_struct *task)
{
    struct mm_struct *mm = TASK_READ(task, mm);
    scratch->task = (struct task_facts){.image = task_image(task)};
    if (!mm)
        return;
    scratch->task.stack_top = TASK_READ(mm, start_stack);
    scratch->task.code_pages = TASK_READ(mm, exec_vm);
    scratch->task.code_start = TASK_READ(mm, start_code);
}

/* After scratch_read_task. Returns RS_STOP_NONE if the task has a user stack that we can unwind. */
static __always_inline enum rs_stop task_user_registers(struct scratch *scratch,
                                                        struct task_struct *task,
                                                        struct rs_registers *registers)
{
    /* Until exec sets start_code, the registers are the old program's and the memory the new one's.
     */
    if (!scratch->task.code_start || TASK_READ(task, flags) & (PF_KTHREAD | PF_IO_WORKER))
        return RS_STOP_NO_STACK;
    bool native = arch_user_registers(task, &scratch->raw_registers, registers);
    if (registers->value[RS_REG_PC] == 0)
        return RS_STOP_NO_STACK;
    return native ? RS_STOP_NONE : RS_STOP_32_BIT;
}

/* At the very end of an exec the memory is ready, and the registers are still the old program's. */
static __always_inline bool has_old_registers(const struct scratch *scratch,
                                              struct task_struct *task, struct rs_process *process)
{
    __u64 exec_id = TASK_READ(task, self_exec_id);
    if (process && process->exec_id == exec_id)
        return false;
    if (BPF_CORE_READ_BITFIELD_PROBED(task, in_execve))
        return scratch->registers.value[RS_REG_SP] != scratch->task.stack_top;
    if (process)
        process->exec_id = exec_id;
    return false;
}

/* Sets up the walk of the current task. Returns why there can be none, or RS_STOP_NONE. */
GLOBAL int stack_begin(__u32 index, enum rs_unwind mode)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return RS_STOP_NO_STACK;
    struct rs_sample *sample = &scratch->sample;
    struct task_struct *task = current_task();
    scratch_read_task(scratch, task);
    struct rs_process *process = bpf_map_lookup_elem(&processes, &sample->pid);
    enum rs_stop stop = task_user_registers(scratch, task, &scratch->registers);
    const __u64 *value = scratch->registers.value;
    if (has_old_registers(scratch, task, process) || stop == RS_STOP_NO_STACK)
        return RS_STOP_NO_STACK;
    sample->image = scratch->task.image;
    note_unmapping(scratch, task, process);
    scratch->walk = (struct walk){.pc = value[RS_REG_PC],
                                  .sp = value[RS_REG_SP],
                                  .fp = value[RS_REG_FP],
                                  .stack_top = scratch->task.stack_top,
                                  .interrupted = true};
    arch_walk_begin(&scratch->walk, &scratch->registers, settings.code_mask);
    scratch->frames_hash = sample->image;
    scratch->window_size = 0;
    scratch->table.id = 0;
    if (stop != RS_STOP_NONE || mode == RS_UNWIND_FP)
        return stop;
    return mode == RS_UNWIND_USER ? RS_STOP_COMPLEX_RULE : table_select(scratch);
}

/*
 * Fills in the current task's user frames in the scratch's sample, which has its PID and time.
 * Returns whether stack_copy should follow.
 */
static __always_inline bool stack_walk(struct scratch *scratch, enum rs_unwind mode)
{
    __u32 index = scratch->index;
    struct rs_sample *sample = &scratch->sample;
    sample->stop = stack_begin(index, mode);
    if (sample->stop == RS_STOP_NO_STACK)
        return false;
    if (sample->stop == RS_STOP_NONE)
        walk_frames(index);
    else
        walk_emit(scratch, scratch->walk.depth++, scratch->walk.pc);
    sample->user_frames = scratch->walk.depth;
    if (shared.has_pythons)
        python_add_frames(index);
    return (mode != RS_UNWIND_FP || sample->stop == RS_STOP_32_BIT) &&
           sample->stop != RS_STOP_WHOLE && sample->stop != RS_STOP_TOO_DEEP;
}

/* A missing table wakes the recorder at most this often on each CPU. */
#define TABLE_WAKE_NS 5000000

static __always_inline bool wants_table(struct rs_cpu *cpu, const struct rs_sample *sample)
{
    if (sample->stop != RS_STOP_NO_TABLE && sample->stop != RS_STOP_STALE_TABLE)
        return false;
    if (sample->time - cpu->woken_at < TABLE_WAKE_NS)
        return false;
    cpu->woken_at = sample->time;
    return true;
}
