/*
 * Builds and sends a stack event. A source filters, claims a scratch, enters as a writer, and then:
 *
 *     struct my_values *values = event_begin(scratch, header, sizeof(*values));
 *     event_add_kernel_frames(scratch, bpf_get_stack(context, event_kernel_frames(...), ...));
 *     bool wants_copy = capture_stack(scratch->index);
 *     event_send(scratch->index, wants_copy);
 */
#pragma once

#include "core/copy.h"
#include "core/ring.h"
#include "core/stepper.h"
#include "core/target.h"
#include "core/unwind.h"
#include "runtimes/registry.h"

#define KERNEL_FRAMES_SIZE (RS_MAX_KERNEL_FRAMES * sizeof(__u64))
/* A missing table wakes the recorder at most this often on each CPU. */
#define TABLE_WAKE_NS 5000000

/*
 * Starts an event with no frames. Returns the place of its values, which it leaves as they are. The
 * caller fills in the header's pid, tid and time.
 */
static __always_inline void *event_begin(struct scratch *scratch, enum rs_record_type type,
                                         __u64 slot, __u64 values_size)
{
    scratch->event = (struct rs_stack_event){.header = {.type = type, .slot = slot},
                                             .value_words = values_size / sizeof(__u64),
                                             .stop = RS_STOP_NO_STACK};
    return scratch->tail;
}

/*
 * Has room for KERNEL_FRAMES_SIZE. Which helper can fill it depends on the kind of program. The
 * size is given again since, with an offset that varies, Linux 7.3 verifies the whole program
 * twice.
 */
static __always_inline void *event_kernel_frames(struct scratch *scratch, __u64 values_size)
{
    return &scratch->tail[values_size / sizeof(__u64)];
}

/* `bytes` is what that helper returned. */
static __always_inline void event_add_kernel_frames(struct scratch *scratch, long bytes)
{
    scratch->event.kernel_frames = bytes > 0 ? (__u64)bytes / sizeof(__u64) : 0;
}

/* Without any copy. */
static __always_inline __u64 event_size(const struct scratch *scratch)
{
    return sizeof(scratch->event) + scratch_words(scratch) * sizeof(__u64);
}

static __always_inline void note_unmapping(struct scratch *scratch, struct task_struct *task,
                                           struct rs_process *process)
{
    struct rs_stack_event *event = &scratch->event;
    if (process) {
        process_watch_code(process, scratch->task.code_pages, event->header.time);
        event->unmapped_at = process->unmapped_at;
        return;
    }
    const struct rs_cpu *cpu = this_cpu();
    struct rs_process first_seen = {.code_pages = scratch->task.code_pages};
    if (cpu && !cpu->process_changes && !(TASK_READ(task, flags) & PF_EXITING))
        process_put(event->header.pid, &first_seen, BPF_NOEXIST);
}

/* Sets scratch->table, or says why there is none to walk. */
static __always_inline enum rs_stop table_select(struct scratch *scratch)
{
    struct rs_stack_event *event = &scratch->event;
    const struct rs_table *table = bpf_map_lookup_elem(&tables, &event->header.pid);
    if (!table || table->image != event->image)
        return RS_STOP_NO_TABLE;
    if (event->unmapped_at > table->time)
        return RS_STOP_STALE_TABLE;
    scratch->table = *table;
    event->table_time = table->time;
    return RS_STOP_NONE;
}

/* The kernel counts each use of the lock that every change of mappings takes. */
static __always_inline __u32 mappings_version(struct mm_struct *mm)
{
    struct mm_struct___since_6_14 *newer = (void *)mm;
    if (bpf_core_field_exists(newer->mm_lock_seq.sequence))
        return TASK_READ(newer, mm_lock_seq.sequence);
    return bpf_core_field_exists(mm->mm_lock_seq) ? TASK_READ(mm, mm_lock_seq) : 0;
}

static __always_inline void scratch_read_task(struct scratch *scratch, struct task_struct *task)
{
    struct mm_struct *mm = TASK_READ(task, mm);
    scratch->task = (struct task_facts){.image = task_image(task)};
    if (!mm)
        return;
    scratch->task.memory = (__u64)mm;
    scratch->task.stack_top = TASK_READ(mm, start_stack);
    scratch->task.code_pages = TASK_READ(mm, exec_vm);
    scratch->task.code_start = TASK_READ(mm, start_code);
    scratch->task.mappings_version = mappings_version(mm);
}

/* After scratch_read_task. Returns RS_STOP_NONE if the task has a user stack that we can unwind. */
static __always_inline enum rs_stop task_user_registers(struct scratch *scratch,
                                                        struct task_struct *task,
                                                        struct rs_registers *registers)
{
    /*
     * Until exec sets start_code, the registers are the old program's and the memory the new one's.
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
    struct rs_stack_event *event = &scratch->event;
    struct task_struct *task = current_task();
    scratch_read_task(scratch, task);
    struct rs_process *process = bpf_map_lookup_elem(&processes, &event->header.pid);
    enum rs_stop stop = task_user_registers(scratch, task, &scratch->registers);
    const __u64 *value = scratch->registers.value;
    if (has_old_registers(scratch, task, process) || stop == RS_STOP_NO_STACK)
        return RS_STOP_NO_STACK;
    event->image = scratch->task.image;
    event->mappings_version = scratch->task.mappings_version;
    note_unmapping(scratch, task, process);
    bool is_in_kernel = event->header.type != RS_RECORD_SAMPLE || event->kernel_frames;
    scratch_read_probes(scratch, task, is_in_kernel ? PROBED_IN_KERNEL : PROBED_IN_USER_CODE);
    scratch->walk = (struct walk){.pc = value[RS_REG_PC],
                                  .sp = value[RS_REG_SP],
                                  .fp = value[RS_REG_FP],
                                  .stack_top = scratch->task.stack_top,
                                  .interrupted = true};
    arch_walk_begin(&scratch->walk, &scratch->registers, settings.code_mask);
    scratch->first_user_word = (__u64)event->value_words + event->kernel_frames;
    scratch->frames_hash = event->image;
    scratch->window_size = 0;
    scratch->table.id = 0;
    scratch->stepped_code.size = 0;
    scratch->has_stepped = false;
    if (stop != RS_STOP_NONE)
        return stop;
    if (mode == RS_UNWIND_FP)
        return is_in_trampoline(&scratch->probes) ? RS_STOP_BAD_FRAME : RS_STOP_NONE;
    if (mode == RS_UNWIND_USER || scratch->probes.moment != RS_PROBE_SETTLED)
        return RS_STOP_COMPLEX_RULE;
    return table_select(scratch);
}

#define FIND_STEPPED_CODE(name)            \
    if (present & 1ull << RS_FRAME_##name) \
        scratch->stepped_code = runtimes->name.code;

/* Returns the bit set of the process's runtimes. */
static __always_inline __u64 find_runtimes(struct scratch *scratch)
{
    const struct rs_runtimes *runtimes = runtimes_of_event(scratch);
    if (!runtimes)
        return 0;
    __u64 present = runtimes->present;
    RS_EACH_STEPPED_RUNTIME(FIND_STEPPED_CODE)
    return present;
}

#define FINISH_WALK_IF_PRESENT(name)                                               \
    if (present & 1ull << RS_FRAME_##name && has_stopped_in_stepped_code(scratch)) \
        name##_finish_walk(scratch, index);

/* A copy then starts from the walk's last frame, as after a stepper. */
#define RESUME_WALK_IF_PRESENT(name)                                         \
    if (present & 1ull << RS_FRAME_##name && event->stop == RS_STOP_WHOLE && \
        name##_resume_walk(index)) {                                         \
        scratch->has_stepped = true;                                         \
        walk_steps(index);                                                   \
    }

#define ADD_FRAMES_IF_PRESENT(name)        \
    if (present & 1ull << RS_FRAME_##name) \
        name##_add_frames(index);

/*
 * Adds the current task's user frames to the event: the native ones, and those of its runtimes.
 * Returns whether the recorder needs a copy of the stack to finish them.
 */
GLOBAL int capture_stack(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return false;
    struct rs_stack_event *event = &scratch->event;
    enum rs_unwind mode = shared.slots[at_most(event->header.slot, RS_SLOTS - 1)].unwind;
    event->stop = stack_begin(index, mode);
    if (event->stop == RS_STOP_NO_STACK)
        return false;
    __u64 present = find_runtimes(scratch);
    scratch->has_rules = event->stop == RS_STOP_NONE;
    if (scratch->has_rules)
        walk_frames(scratch);
    else
        walk_emit(scratch, scratch->walk.depth++, scratch->walk.pc);
    RS_EACH_RESUMING_RUNTIME(RESUME_WALK_IF_PRESENT)
    event->user_words = scratch->walk.depth;
    RS_EACH_STEPPED_RUNTIME(FINISH_WALK_IF_PRESENT)
    /* The recorder's stepper would get no further than ours. */
    bool wants_copy = (mode != RS_UNWIND_FP || event->stop == RS_STOP_32_BIT) &&
                      event->stop != RS_STOP_WHOLE && event->stop != RS_STOP_TOO_DEEP &&
                      event->runtime_stop <= RS_STOP_WHOLE;
    RS_EACH_WALKED_RUNTIME(ADD_FRAMES_IF_PRESENT)
    return wants_copy;
}

static __always_inline bool may_wake_for_table(__u64 now)
{
    struct rs_cpu *cpu = this_cpu();
    if (!cpu || now - cpu->woken_at < TABLE_WAKE_NS)
        return false;
    cpu->woken_at = now;
    return true;
}

/* A copy is of the current task's stack, after capture_stack. Returns whether the event fitted. */
GLOBAL int event_send(__u32 index, __u32 with_copy)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return false;
    struct rs_stack_event *event = &scratch->event;
    __u64 size = event_size(scratch);
    if (with_copy)
        size += stack_copy(scratch, index);
    /* Until the recorder has seen it and made a table or a rule, every such stack is the same. */
    event->header.is_urgent = event->stop == RS_STOP_NO_TABLE ||
                              event->stop == RS_STOP_STALE_TABLE ||
                              event->stop == RS_STOP_NO_UNWIND_DATA || event->leaf_is_doubted;
    bool wakes = false;
    if (event->header.is_urgent)
        wakes = may_wake_for_table(event->header.time);
    return ring_send(&event->header, at_most(size, RS_MAX_RECORD), wakes);
}
