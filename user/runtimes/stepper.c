#include "runtimes/stepper.h"

#include <string.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/host_walker.h"
#include "runtimes/job.h"

struct stepping_job {
    struct thread_reading reading; /* first, since the walker leads only to this */
    struct runtime_job job;
    struct runtime_target *target; /* a reference */
    void (*run)(void *walk, void *data);
    size_t walk_size;
    enum rs_frame_kind kind;
    void *walker; /* the job's until it has been awaited */
    uint64_t landmark;
    struct rs_thread thread;
    struct buffer stack; /* from the thread's stack pointer */
    enum rs_stop stop;
    _Alignas(16) uint8_t data[];
};

static struct stepping_job *job_of(struct runtime_job *job)
{
    return (void *)((char *)job - offsetof(struct stepping_job, job));
}

static const struct stepping_job *job_of_walker(struct walker *walker)
{
    const struct host_walker *host = (void *)((char *)walker - offsetof(struct host_walker, walk));
    return (const void *)host->reading;
}

bool host_stepper_is_unchanged(struct walker *walker, uint64_t end)
{
    const struct stepping_job *job = job_of_walker(walker);
    uint64_t start = job->thread.registers.value[RS_REG_SP];
    size_t size = MIN(end - start, job->stack.size);
    AUTO_FREE void *live = size ? malloc(size) : NULL;
    return live && walker_read(walker, live, size, start) &&
           memcmp(live, job->stack.data, size) == 0;
}

bool stepper_read_stack(struct walker *walker, void *out, __u64 size, __u64 address)
{
    const struct stepping_job *job = job_of_walker(walker);
    struct cursor in = cursor_over(job->stack.data, job->stack.size);
    cursor_take(&in, address - job->thread.registers.value[RS_REG_SP]);
    const uint8_t *bytes = cursor_take(&in, size);
    if (in.failed)
        memset(out, 0, size);
    else
        memcpy(out, bytes, size);
    return !in.failed;
}

static void walk_on_worker(struct runtime_job *base)
{
    struct stepping_job *job = job_of(base);
    const struct process_handle *process = runtime_target_await(job->target);
    struct walker *walker =
        process ? host_walker_begin(&job->walker, job->walk_size, job->kind, &job->reading) : NULL;
    if (!walker)
        return;
    /* The thread may have ended since. The first thread seldom has. */
    if (process_read_thread_memory(process->pid, job->landmark, walker->object, 1))
        job->thread.tid = (uint32_t)process->pid;
    walker->room = RS_MAX_USER_FRAMES + 1;
    job->run(walker, job->data);
    job->reading.words.size = MIN(job->reading.words.size, walker->count * sizeof(uint64_t));
    if (process_handle_is_alive(process))
        job->stop = walker->stop;
}

static void destroy_job(struct runtime_job *base)
{
    struct stepping_job *job = job_of(base);
    runtime_target_release(job->target);
    host_walker_close(job->walker);
    buffer_deinit(&job->stack);
    buffer_deinit(&job->reading.words);
    buffer_deinit(&job->reading.notes);
    free(job);
}

static struct stepping_job *create_job(struct runtime_instance *instance,
                                       const struct host_stepping *stepping)
{
    struct stepping_job *job = malloc(sizeof(*job) + stepping->data_size);
    if (!job)
        return NULL;
    *job = (struct stepping_job){.reading.thread = &job->thread,
                                 .target = runtime_target_hold(instance->target),
                                 .run = stepping->run,
                                 .walk_size = stepping->walk_size,
                                 .kind = instance->runtime->frame_kind,
                                 .landmark = instance->file.landmark,
                                 .thread.tid = (uint32_t)instance->tid,
                                 .stop = RS_STOP_NOT_CAPTURED};
    memcpy(job->data, stepping->data, stepping->data_size);
    if (stepping->copy) {
        job->thread.registers = stepping->copy->registers;
        buffer_put(&job->stack, stepping->copy->stack, stepping->copy->size);
    }
    runtime_job_init(&job->job, instance->shared->workers, walk_on_worker, destroy_job);
    return job;
}

static void take_notes(struct runtime_instance *instance, const struct buffer *notes)
{
    struct cursor in = cursor_over(notes->data, notes->failed ? 0 : notes->size);
    while (cursor_left(&in)) {
        const struct rs_runtime_note *note = (const void *)cursor_take(&in, sizeof(*note));
        instance->runtime->take_note(instance, cursor_split(&in, note->header.size - sizeof(*note)),
                                     clock_now());
    }
}

static void take_result(struct host_stepper *stepper, struct runtime_instance *instance,
                        const struct host_stepping *stepping, struct stepping_job *job)
{
    const struct host_walker *host = stepper->walker = TAKE(job->walker);
    runtime_shared_charge(instance->shared, &stepper->charged,
                          job->walk_size + map_bytes(&host->memos) + map_bytes(&host->noted));
    memcpy(stepping->data, job->data, stepping->data_size);
    if (stepping->words && job->reading.words.size)
        buffer_put(stepping->words, job->reading.words.data, job->reading.words.size);
    take_notes(instance, &job->reading.notes);
}

enum rs_stop host_stepper_run(struct host_stepper *stepper, struct runtime_instance *instance,
                              const struct host_stepping *stepping)
{
    if (!runtime_target_open(instance->target, instance->tid, instance->file.landmark))
        return RS_STOP_NOT_CAPTURED;
    struct stepping_job *job = create_job(instance, stepping);
    if (!job)
        return RS_STOP_NOT_CAPTURED;
    job->walker = TAKE(stepper->walker);
    enum rs_stop stop = RS_STOP_NOT_CAPTURED;
    if (runtime_job_start(&job->job, runtime_target_key(instance->target), NULL) &&
        runtime_job_await(&job->job) && !job->reading.words.failed)
        stop = job->stop;
    if (stop != RS_STOP_NOT_CAPTURED)
        take_result(stepper, instance, stepping, job);
    runtime_job_release(&job->job);
    return stop;
}

void host_stepper_reset(struct host_stepper *stepper, struct runtime_instance *instance)
{
    host_walker_close(TAKE(stepper->walker));
    runtime_shared_charge(instance->shared, &stepper->charged, 0);
}

struct run_frame run_frame_of(const struct unwind_run *run)
{
    const __u64 *value = run->registers.value;
    struct run_frame frame = {.pc = value[RS_REG_PC],
                              .sp = value[RS_REG_SP],
                              .fp = value[RS_REG_FP],
                              .interrupted = run->interrupted,
                              .is_leaf = run->interrupted && run->registers.known == RS_REGS_ALL};
#ifdef RS_AARCH64
    frame.link = value[RS_REG_LR];
#endif
    return frame;
}

void run_frame_export(const struct run_frame *frame, struct unwind_run *run)
{
    run->registers.value[RS_REG_PC] = frame->pc;
    run->registers.value[RS_REG_SP] = frame->sp;
    run->registers.value[RS_REG_FP] = frame->fp;
    run->registers.known = RS_REG_BIT(RS_REG_PC) | RS_REG_BIT(RS_REG_SP) | RS_REG_BIT(RS_REG_FP);
}
