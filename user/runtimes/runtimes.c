#include "runtimes/runtimes.h"

#include <errno.h>
#include <signal.h>

#include "base/cleanup.h"
#include "base/shares.h"
#include "kernel/threads.h"
#include "os/clock.h"
#include "runtimes/process.h"
#include "runtimes/registry.h"
#include "runtimes/unreadable_code.h"

/* A process is sampled for a while after its exit is reported, and its last names come later. */
#define AFTER_END_NS (2 * NS_PER_SECOND)
#define SWEEP_INTERVAL_NS (2 * NS_PER_SECOND)

struct runtimes {
    struct runtime_host host;
    struct budget *budget;
    struct map processes; /* by PID */
    struct map watches;   /* by PID: a struct unreadable_watch, if the process needs one */
    size_t charged;
    uint64_t swept_at;
};

int runtimes_create(const struct runtimes_options *options, struct runtimes **result)
{
    AUTO_FREE struct runtimes *runtimes = malloc(sizeof(*runtimes));
    if (!runtimes)
        return -ENOMEM;
    struct runtime_shared *shared = runtime_shared_create(
        &(struct runtime_shared_options){options->procfs, options->workers, options->limit});
    if (!shared)
        return errno == EMFILE ? -EMFILE : -ENOMEM;
    *runtimes =
        (struct runtimes){.host = {shared, options->kernel, {shared}}, .budget = options->budget};
    *result = TAKE(runtimes);
    return 0;
}

static void destroy_watch(struct unreadable_watch *watch)
{
    if (watch)
        unreadable_watch_deinit(watch);
    free(watch);
}

void runtimes_destroy(struct runtimes *runtimes)
{
    if (!runtimes)
        return;
    map_for_each(entry, &runtimes->processes)
        runtime_process_destroy(entry->pointer);
    map_deinit(&runtimes->processes);
    map_for_each(entry, &runtimes->watches)
        destroy_watch(entry->pointer);
    map_deinit(&runtimes->watches);
    source_files_deinit(&runtimes->host.sources);
    runtime_shared_stop(runtimes->host.shared);
    runtime_shared_release(runtimes->host.shared);
    budget_return(runtimes->budget, runtimes->charged);
    free(runtimes);
}

/* Signal 0 only asks whether the process exists. */
static bool has_gone(pid_t pid)
{
    return kill(pid, 0) && errno == ESRCH;
}

/*
 * The last stacks of a process that has gone may be yet to come, so its watch lasts a sweep more.
 */
static bool sweep_watch(struct map_entry *entry, void *context)
{
    (void)context;
    struct unreadable_watch *watch = entry->pointer;
    if (watch->has_ended || watch->files.count == 0) {
        destroy_watch(watch);
        return true;
    }
    watch->has_ended = has_gone((pid_t)entry->key);
    return false;
}

static bool sweep_process(struct map_entry *entry, void *context)
{
    uint64_t time = *(const uint64_t *)context;
    struct runtime_process *process = entry->pointer;
    /* An exit may have been among lost notices. */
    if (!process->ended_at && has_gone(process->pid))
        process->ended_at = clock_now();
    if (process->ended_at && time > MAX(process->ended_at, process->seen_at) + AFTER_END_NS) {
        runtime_process_destroy(process);
        return true;
    }
    runtime_process_sweep(process, time);
    return false;
}

void runtimes_sweep(struct runtimes *runtimes, uint64_t time)
{
    if (!runtimes)
        return;
    if (time > runtimes->swept_at + SWEEP_INTERVAL_NS) {
        runtimes->swept_at = time;
        map_remove_if(&runtimes->processes, sweep_process, &time);
        map_remove_if(&runtimes->watches, sweep_watch, NULL);
        source_files_sweep(&runtimes->host.sources);
    }
    budget_adjust(runtimes->budget, &runtimes->charged, runtimes->host.shared->bytes);
    runtimes->host.shared->limit =
        share_allowance(runtimes->budget, SHARE_RUNTIMES, runtimes->charged);
}

/* Whichever program it ran last. */
static struct runtime_process *find_process(const struct runtimes *runtimes, pid_t pid)
{
    return runtimes ? map_get_pointer(&runtimes->processes, (uint64_t)pid) : NULL;
}

struct runtime_process *runtimes_find_living(const struct runtimes *runtimes, pid_t pid)
{
    struct runtime_process *process = find_process(runtimes, pid);
    return process && !process->ended_at ? process : NULL;
}

struct runtime_process *runtimes_add_process(struct runtimes *runtimes, pid_t pid, uint64_t image,
                                             uint64_t time)
{
    struct runtime_process *earlier = find_process(runtimes, pid);
    if (earlier && earlier->image == image)
        return earlier;
    struct runtime_process *process = runtime_process_create(&runtimes->host, pid, image);
    if (!process || map_put_pointer(&runtimes->processes, (uint64_t)pid, process)) {
        runtime_process_destroy(process);
        return NULL;
    }
    runtime_process_destroy(earlier);
    process->seen_at = time;
    return process;
}

/* For a process that has sent no record yet, so that only the kernel knows its image. */
static struct runtime_process *add_unseen_process(struct runtimes *runtimes, pid_t pid,
                                                  uint64_t time)
{
    struct runtime_process *process = runtimes_find_living(runtimes, pid);
    if (process)
        return process;
    if (!runtimes->host.kernel)
        return NULL;
    uint64_t image = kernel_find_image(runtimes->host.kernel, pid);
    process = runtimes_add_process(runtimes, pid, image, time);
    if (process)
        process->asked_at = clock_now();
    return process;
}

static bool has_walked_runtime(const struct runtime_files *files)
{
    array_for_each(file, &files->found)
        if (runtime_is_walked(file->finding->runtime) && runtime_file_is_usable(*file))
            return true;
    return false;
}

/* It warns of nothing, since the process may never be recorded. */
static void meet(struct runtimes *runtimes, pid_t pid, uint64_t image,
                 const struct runtime_files *files, uint64_t time)
{
    if (!has_walked_runtime(files))
        return;
    struct runtime_process *process;
    if (image)
        process = runtimes_add_process(runtimes, pid, image, time);
    else
        process = add_unseen_process(runtimes, pid, time);
    if (process)
        runtime_process_attach_walked(process, files);
}

void runtimes_meet(struct runtimes *runtimes, const struct process_facts *facts, uint64_t time)
{
    if (!runtimes)
        return;
    CLEANUP(runtime_files_deinit)
    struct runtime_files files = runtime_files_find(facts->mappings.items, facts->mappings.count);
    meet(runtimes, facts->pid, 0, &files, time);
}

void runtimes_note_mapping(struct runtimes *runtimes, const struct process *process,
                           struct module *module, uint64_t time)
{
    if (!runtimes || !module_has_runtime(module))
        return;
    CLEANUP(runtime_files_deinit)
    struct runtime_files files =
        runtime_files_find(process->mappings.items, process->mappings.count);
    meet(runtimes, process->pid, process->image, &files, time);
}

void runtimes_note_end(struct runtimes *runtimes, pid_t pid, uint64_t time)
{
    struct runtime_process *process = find_process(runtimes, pid);
    if (!process)
        return;
    /* The kernel was asked after the end, and so may have given the image of the next program. */
    if (process->asked_at > time) {
        map_remove(&runtimes->processes, (uint64_t)pid);
        runtime_process_destroy(process);
    } else if (!process->ended_at) {
        process->ended_at = time;
    }
}

void runtimes_note_fork(struct runtimes *runtimes, pid_t parent, pid_t child, uint64_t time)
{
    runtimes_note_end(runtimes, child, time);
    const struct runtime_process *forker = runtimes_find_living(runtimes, parent);
    if (!forker || parent == child || !runtime_process_must_hand_on(forker, time))
        return;
    struct runtime_process *process = add_unseen_process(runtimes, child, time);
    if (process)
        runtime_process_inherit(process, forker);
}

void runtimes_note_unmapped(struct runtimes *runtimes, pid_t pid, const struct module *module)
{
    struct runtime_process *process = find_process(runtimes, pid);
    if (process)
        runtime_process_note_unmapped(process, module);
}

void runtimes_take_note(struct runtimes *runtimes, const struct rs_runtime_note *note,
                        uint64_t time)
{
    if (!runtimes || note->header.size < sizeof(*note))
        return;
    for (size_t i = 0; runtime_registry[i]; i++) {
        const struct runtime *runtime = runtime_registry[i];
        if (!runtime->take_note || runtime->frame_kind != note->runtime)
            continue;
        /* A forked child's first note comes before its first stack, which finds the file. */
        struct runtime_process *process =
            runtimes_add_process(runtimes, (pid_t)note->header.pid, note->image, time);
        if (!process)
            return;
        struct attached_runtime *attached =
            runtime_process_attach(process, runtime, (struct runtime_file){0});
        if (!attached)
            return;
        attached->instance.tid = (pid_t)(note->header.tid ?: note->header.pid);
        runtime->take_note(&attached->instance,
                           cursor_over(note + 1, note->header.size - sizeof(*note)), time);
    }
}

void runtimes_take_notes(struct runtimes *runtimes, const struct sleeper *sleeper, uint64_t time)
{
    for (size_t at = sleeper->event.header.size; at < sleeper->size;) {
        const struct rs_runtime_note *note = (const void *)((const char *)&sleeper->event + at);
        runtimes_take_note(runtimes, note, time);
        at += note->header.size;
    }
}

static void warn_of_problems(struct runtimes *runtimes, pid_t pid,
                             const struct runtime_files *files)
{
    array_for_each(file, &files->found)
        if (!runtime_file_is_usable(*file))
            runtime_shared_warn(runtimes->host.shared, pid, file->finding->problem.text);
}

static bool has_unreadable_runtime(const struct runtime_files *files)
{
    array_for_each(file, &files->found)
        if (file->finding->runtime->is_unreadable)
            return true;
    return false;
}

static void renew_watch(struct runtimes *runtimes, const struct process *process,
                        const struct runtime_files *files)
{
    uint64_t key = (uint64_t)process->pid;
    destroy_watch(map_get_pointer(&runtimes->watches, key));
    map_remove(&runtimes->watches, key);
    struct unreadable_watch *watch = has_unreadable_runtime(files) ? malloc(sizeof(*watch)) : NULL;
    if (!watch)
        return;
    *watch = unreadable_watch_make(process->mappings.items, process->mappings.count);
    if (map_put_pointer(&runtimes->watches, key, watch))
        destroy_watch(watch);
}

void runtimes_warn_of_unreadable(struct runtimes *runtimes, const struct process *process,
                                 const struct code_address *frames, size_t count)
{
    struct unreadable_watch *watch =
        runtimes ? map_get_pointer(&runtimes->watches, (uint64_t)process->pid) : NULL;
    if (watch)
        unreadable_watch_check(watch, runtimes->host.shared, process->pid, frames, count);
}

/* A runtime may be loaded, or start its jitdump, after other code was generated. */
static void review_generator(struct runtime_process *known, const struct runtime_files *files)
{
    struct generated_code *code = &known->generated;
    if (!code->instance)
        return;
    struct runtime_file generator = runtime_files_generator(files);
    if ((generator.finding && generator.finding->runtime != code->instance->runtime) ||
        (files->jitdump.module && files->jitdump.module->serial != code->jitdump))
        generated_code_deinit(code);
}

static struct runtime_process *search(struct runtimes *runtimes, struct runtime_process *known,
                                      struct process *process, const struct rs_stack_event *event)
{
    CLEANUP(runtime_files_deinit)
    struct runtime_files files =
        runtime_files_find(process->mappings.items, process->mappings.count);
    process->searched_for_runtimes = !files.is_partial;
    warn_of_problems(runtimes, process->pid, &files);
    renew_watch(runtimes, process, &files);
    if (!known && has_walked_runtime(&files))
        known = runtimes_add_process(runtimes, process->pid, event->image, event->header.time);
    if (!known)
        return NULL;
    if (!process->uncertain)
        runtime_process_confirm(known, process->mappings.items, process->mappings.count);
    runtime_process_attach_walked(known, &files);
    if (known->configured_at == UINT64_MAX)
        runtime_shared_warn(
            runtimes->host.shared, 0,
            "too many processes have interpreters, so some have only native frames");
    review_generator(known, &files);
    return known;
}

struct runtime_process *runtimes_find_for_stack(struct runtimes *runtimes, struct process *process,
                                                const struct rs_stack_event *event)
{
    struct runtime_process *known = find_process(runtimes, process->pid);
    uint64_t time = event->header.time;
    /* The notice of an exec may have been lost. */
    if (known && known->image != event->image) {
        if (!known->ended_at && time > MAX(known->seen_at, known->asked_at))
            known->ended_at = time;
        known = NULL;
    }
    if (!process->searched_for_runtimes)
        known = search(runtimes, known, process, event);
    if (!known)
        return NULL;
    known->seen_at = time;
    /* A record has now confirmed the image. */
    known->asked_at = 0;
    return known;
}
