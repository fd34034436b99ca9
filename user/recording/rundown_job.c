#include "recording/rundown_job.h"

#include <errno.h>
#include <linux/capability.h>

#include "base/cleanup.h"
#include "kernel/threads.h"
#include "os/clock.h"
#include "os/file.h"
#include "rundown/rundown.h"
#include "runtimes/python.h"
#include "sources/tasks/task_source.h"

/* For all of one rundown's waits together. */
#define PATIENCE_NS (3 * NS_PER_SECOND)
#define ROOM_POLL_NS (2 * NS_PER_MS)
#define STEP_NS (10 * NS_PER_MS)

static const char *const reasons[] = {[SURVEY_START] = "start",
                                      [SURVEY_LOSS] = "loss",
                                      [SURVEY_REQUEST] = "request",
                                      [SURVEY_SETTINGS] = "settings",
                                      [SURVEY_STOP] = "stop"};

/* Until its exec, the command is a copy of the recorder, whose mappings are of no interest. */
static int describe_unstarted(int procfs, pid_t pid, struct process_facts **facts)
{
    *facts = calloc(1, sizeof(**facts));
    if (*facts)
        **facts = (struct process_facts){
            .pid = pid, .parent = getpid(), .cgroup = rundown_read_cgroup(procfs, pid)};
    return *facts ? 0 : -ENOMEM;
}

/*
 * A wait keeps the stack that it began with, so BPF must know of an interpreter before any does.
 * The dispatch thread, which may be behind, takes the entry over when the facts reach it.
 */
static void introduce_interpreter(const struct capture *capture, struct process_facts *facts)
{
    if (!capture->options.sources.offcpu.enabled || capture->enabled ||
        capture->engine->no_runtimes)
        return;
    struct libraries libraries = libraries_find(facts->mappings.items, facts->mappings.count);
    struct library library = libraries.of[RUNTIME_PYTHON];
    struct rs_python python;
    struct error ignored;
    if (!library.module || python_describe_library(library, &python, &ignored))
        return;
    CLEANUP(buffer_deinit) struct buffer listing = {0};
    kernel_list_threads(capture->engine->kernel, facts->pid, (struct rs_listing){0}, &listing);
    const struct rs_thread *thread;
    for (struct cursor in = cursor_over(listing.data, listing.size);
         (thread = kernel_next_thread(&in));)
        if ((pid_t)thread->pid == facts->pid)
            python.image = facts->image = thread->image;
    if (facts->image)
        kernel_set_python(capture->engine->kernel, facts->pid, &python);
}

static int send_facts(const struct survey *survey, pid_t pid)
{
    struct engine *engine = survey->capture->engine;
    struct process_facts *facts = NULL;
    /* Stamped before it is read, so that any notice of a change during the read comes after it. */
    uint64_t time = engine_hold(engine);
    int status = survey->unstarted
                     ? describe_unstarted(engine->procfs, pid, &facts)
                     : rundown_read_process(engine->procfs, engine->modules, pid, &facts);
    if (status == 0) {
        introduce_interpreter(survey->capture, facts);
        struct task_offer offer = {pid, pid, 1u << survey->capture->slot, .time = time};
        task_source_look(engine->tasks, offer, facts->mappings.items, facts->mappings.count);
        engine_push(engine, time, MESSAGE_FACTS, 0, survey->output, 0)->facts = facts;
    }
    engine_release(engine);
    return status;
}

/* Whether the rundown is complete without a process that could not be read. */
static bool can_do_without(const struct engine *engine, pid_t pid, int status)
{
    /* A pod's first process only sleeps, and AppArmor may hide it. */
    bool is_sandbox = pid == 1 && engine->containers.options.pod;
    return status == -ESRCH || (status == -EACCES && is_sandbox);
}

static void send_next_process(struct survey *survey)
{
    pid_t pid = survey->list.pids.items[survey->next++];
    int status = send_facts(survey, pid);
    if (status == 0 || can_do_without(survey->capture->engine, pid, status))
        return;
    survey->complete = false;
    survey->forbidden += status == -EACCES;
}

static void send_kernel_modules(const struct survey *survey)
{
    CLEANUP(buffer_deinit) struct buffer contents = {0};
    if (file_load(survey->capture->engine->procfs, "modules", &contents) ||
        !*buffer_text(&contents))
        return;
    struct kernel_module module;
    for (char *text = (char *)contents.data; kallsyms_next_module(&text, &module);) {
        struct trace_record record = {.type = TRACE_KERNEL_MODULE,
                                      .kernel_module = {trace_text(module.name), module.size}};
        engine_send_record(survey->capture->engine, survey->output, &record);
    }
}

static void send_marker(const struct survey *survey, bool end)
{
    struct trace_rundown marker = {trace_text(reasons[survey->reason]), end,
                                   end && survey->complete};
    engine_send_record(survey->capture->engine, survey->output,
                       &(struct trace_record){.type = TRACE_RUNDOWN, .rundown = marker});
}

static const char *remedy_for_forbidden(void)
{
    if (!procfs_has_capability(CAP_SYS_PTRACE))
        return "grant CAP_SYS_PTRACE";
    if (!containers_in_kubernetes())
        return "see whether AppArmor or SELinux confines Ringside";
    return "in the container's securityContext, which is also a value of the chart, set "
           "`appArmorProfile: {type: Unconfined}` or `seLinuxOptions: {type: spc_t}`";
}

static void warn_of_forbidden(size_t count)
{
    log_warning("not allowed to read the mappings of %zu processes, so their stacks will be "
                "incomplete; %s",
                count, remedy_for_forbidden());
}

void survey_begin(struct survey *survey, const struct capture *capture, uint64_t output,
                  struct queue *queue, enum survey_reason reason)
{
    if (survey->capture) {
        survey->again = true;
        survey->next_reason = reason;
        return;
    }
    *survey =
        (struct survey){.capture = capture, .output = output, .queue = queue, .reason = reason};
    send_marker(survey, false);
    survey->complete = capture_list_targets(capture, &survey->list) == 0;
    survey->unstarted = capture->options.target->scope == RS_SCOPE_COMMAND && !capture->has_run;
}

uint64_t survey_step(struct survey *survey)
{
    const struct capture *capture = survey->capture;
    if (!capture)
        return UINT64_MAX;
    struct merge_source *source = engine_control_source(capture->engine);
    uint64_t start = clock_now();
    survey->waited += survey->blocked_since ? start - survey->blocked_since : 0;
    survey->blocked_since = 0;
    while (survey->next < survey->list.pids.count) {
        if (!merge_has_room(source, sizeof(struct message)) || !queue_has_room(survey->queue)) {
            if (survey->waited > PATIENCE_NS)
                break;
            survey->blocked_since = clock_now();
            return survey->blocked_since + ROOM_POLL_NS;
        }
        if (clock_now() - start > STEP_NS)
            return start;
        send_next_process(survey);
    }
    if (survey->reason != SURVEY_LOSS && queue_has_room(survey->queue))
        send_kernel_modules(survey);
    if (survey->forbidden && !capture->has_run)
        warn_of_forbidden(survey->forbidden);
    survey_end(survey);
    if (!survey->again)
        return UINT64_MAX;
    /* The output's patience is for both. */
    uint64_t waited = survey->waited;
    survey_begin(survey, capture, survey->output, survey->queue, survey->next_reason);
    survey->waited = waited;
    return start;
}

void survey_end(struct survey *survey)
{
    if (!survey->capture)
        return;
    survey->complete &= survey->next == survey->list.pids.count;
    send_marker(survey, true);
    pid_list_deinit(&survey->list);
    survey->capture = NULL;
}
