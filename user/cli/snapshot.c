/* ringside snapshot */
#include "record/snapshot.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <time.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"
#include "os/file.h"
#include "os/output.h"

#define OUTPUT_PATIENCE_MS 10000
/* Reading a process's memory waits for its lock, which a thread stuck in the kernel may hold. */
#define DEADLINE_SECONDS 20
#define MAX_LISTED 12

struct snapshot_options {
    pid_t pid;
    bool json;
    const char *output;
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct snapshot_options *options = state->input;
    if (key == 'p')
        options->pid = (pid_t)cli_count("-p", argument, 1, INT32_MAX);
    else if (key == 'j')
        options->json = true;
    else if (key == 'o')
        options->output = argument;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static const struct argp_option option_list[] = {
    {"pid", 'p', "PID", 0, "The process", 0},
    {"json", 'j', NULL, 0, "Print one JSON object", 0},
    {"output", 'o', "FILE", 0,
     "Also write a trace, with one sample for each thread; with -, only that", 0},
    {0},
};

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .args_doc = "-p PID",
    .doc = "Show what every thread of a process is doing, at one instant. Sleeping threads are not "
           "disturbed.\vExample:\n  sudo ringside snapshot -p 1234",
};

static json_t *thread_json(const struct snapshot_thread *thread)
{
    json_t *stack = json_array();
    array_for_each(frame, &thread->frames)
        json_array_append_new(stack, json_string(*frame));
    json_t *mutex =
        thread->mutex
            ? json_pack("{s:o, s:i, s:b}", "address", json_sprintf("0x%" PRIx64, thread->mutex),
                        "holder", thread->holder_tid, "holder_found", thread->holder != NULL)
            : NULL;
    return json_pack("{s:i, s:s, s:s, s:s?, s:o?, s:o}", "tid", thread->tid, "name", thread->name,
                     "state", thread->state, "syscall",
                     *thread->system_call ? thread->system_call : NULL, "mutex", mutex, "stack",
                     stack);
}

static const struct snapshot_thread *first_in_deadlock(const struct snapshot *snapshot,
                                                       unsigned deadlock)
{
    const struct snapshot_thread *thread = snapshot->threads.items;
    while (thread->deadlock != deadlock)
        thread++;
    return thread;
}

static void put_json(struct buffer *out, const struct snapshot *snapshot)
{
    json_t *threads = json_array();
    array_for_each(thread, &snapshot->threads)
        json_array_append_new(threads, thread_json(thread));
    json_t *deadlocks = json_array();
    for (unsigned deadlock = 1; deadlock <= snapshot->deadlocks; deadlock++) {
        json_t *cycle = json_array();
        const struct snapshot_thread *first = first_in_deadlock(snapshot, deadlock);
        for (const struct snapshot_thread *at = first; at;
             at = at->holder == first ? NULL : at->holder)
            json_array_append_new(cycle, json_integer(at->tid));
        json_array_append_new(deadlocks, cycle);
    }
    json_t *all = json_pack("{s:i, s:s, s:I, s:b, s:o, s:o}", "pid", snapshot->pid, "command",
                            snapshot->command, "paused_ns", (json_int_t)snapshot->paused, "exact",
                            snapshot->exact, "deadlocks", deadlocks, "threads", threads);
    AUTO_FREE char *text = json_dumps(all, JSON_INDENT(1));
    json_decref(all);
    out->failed |= !text;
    buffer_printf(out, "%s\n", text ? text : "");
}

static int compare_activity(const struct snapshot_thread *a, const struct snapshot_thread *b)
{
    int order = strcmp(a->state, b->state);
    order = order ? order : strcmp(a->system_call, b->system_call);
    order = order ? order : COMPARE(a->mutex, b->mutex);
    order = order ? order : COMPARE(a->frames.count, b->frames.count);
    for (size_t i = 0; order == 0 && i < a->frames.count; i++)
        order = strcmp(a->frames.items[i], b->frames.items[i]);
    return order;
}

static int compare_threads(const void *left, const void *right)
{
    const struct snapshot_thread *a = *(const struct snapshot_thread *const *)left;
    const struct snapshot_thread *b = *(const struct snapshot_thread *const *)right;
    int order = compare_activity(a, b);
    return order ? order : COMPARE(a->tid, b->tid);
}

struct group {
    const struct snapshot_thread **threads;
    size_t count;
};

/* The unusual threads are the interesting ones, so small groups come first. */
static int compare_groups(const void *left, const void *right)
{
    const struct group *a = left;
    const struct group *b = right;
    return a->count != b->count ? COMPARE(a->count, b->count)
                                : COMPARE(a->threads[0]->tid, b->threads[0]->tid);
}

static void put_mutex(struct buffer *out, const struct snapshot_thread *thread)
{
    buffer_printf(out, "mutex 0x%" PRIx64 ", held by %d", thread->mutex, thread->holder_tid);
    if (thread->holder)
        buffer_printf(out, " \"%s\"\n", thread->holder->name);
    else
        buffer_put_text(out, ", which has exited or is in another process\n");
}

static void put_group(struct buffer *out, const struct group *group)
{
    const struct snapshot_thread *first = group->threads[0];
    buffer_printf(out, "\n%s thread%s %s%s%s:", text_count(group->count).text,
                  group->count == 1 ? "" : "s", first->state, *first->system_call ? " in " : "",
                  first->system_call);
    for (size_t i = 0; i < MIN(group->count, MAX_LISTED); i++)
        buffer_printf(out, "%s %d \"%s\"", i ? "," : "", group->threads[i]->tid,
                      group->threads[i]->name);
    if (group->count > MAX_LISTED)
        buffer_printf(out, " and %s more", text_count(group->count - MAX_LISTED).text);
    buffer_put_text(out, "\n");
    if (first->mutex) {
        buffer_put_text(out, "  waiting for ");
        put_mutex(out, first);
    }
    for (size_t i = first->frames.count; i-- > 0;)
        buffer_printf(out, "    %s\n", first->frames.items[i]);
}

static void put_groups(struct buffer *out, const struct snapshot *snapshot)
{
    size_t count = snapshot->threads.count;
    AUTO_FREE const struct snapshot_thread **sorted = calloc(count, sizeof(void *));
    AUTO_FREE struct group *groups = calloc(count, sizeof(*groups));
    if (!sorted || !groups) {
        out->failed = true;
        return;
    }
    for (size_t i = 0; i < count; i++)
        sorted[i] = &snapshot->threads.items[i];
    qsort(sorted, count, sizeof(void *), compare_threads);
    size_t group_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_activity(sorted[i - 1], sorted[i]))
            groups[group_count++].threads = &sorted[i];
        groups[group_count - 1].count++;
    }
    qsort(groups, group_count, sizeof(*groups), compare_groups);
    for (size_t i = 0; i < group_count; i++)
        put_group(out, &groups[i]);
}

static void put_text(struct buffer *out, const struct snapshot *snapshot)
{
    buffer_printf(out, "Process %d: %s\n%s thread%s; ", snapshot->pid, snapshot->command,
                  text_count(snapshot->threads.count).text,
                  snapshot->threads.count == 1 ? "" : "s");
    if (snapshot->paused)
        buffer_printf(out, "those that were running were paused for %.2f ms.\n",
                      (double)snapshot->paused / NS_PER_MS);
    else
        buffer_put_text(out, "none had to be paused.\n");
    for (unsigned deadlock = 1; deadlock <= snapshot->deadlocks; deadlock++) {
        buffer_put_text(out, "\nDEADLOCK\n");
        const struct snapshot_thread *first = first_in_deadlock(snapshot, deadlock);
        for (const struct snapshot_thread *at = first; at;
             at = at->holder == first ? NULL : at->holder) {
            buffer_printf(out, "  %d \"%s\" waits for ", at->tid, at->name);
            put_mutex(out, at);
        }
    }
    put_groups(out, snapshot);
}

static int send_out(int fd, const struct buffer *data, const char *name, struct error *error)
{
    int status = data->failed
                     ? -ENOMEM
                     : file_write_patiently(fd, data->data, data->size, OUTPUT_PATIENCE_MS);
    if (status == -ETIMEDOUT)
        return error_set(error, status,
                         "timeout: nothing read %s for %d seconds; write it to a file instead",
                         name, OUTPUT_PATIENCE_MS / 1000);
    return status ? error_set(error, status, "cannot write %s: %s", name, strerror(-status)) : 0;
}

static int write_results(const struct snapshot_options *options, const struct snapshot *snapshot,
                         struct error *error)
{
    if (options->output) {
        AUTO_CLOSE int fd = output_open(options->output, error);
        int status = fd < 0 ? fd : send_out(fd, &snapshot->trace, "the trace", error);
        if (status || strcmp(options->output, "-") == 0)
            return status;
    }
    CLEANUP(buffer_deinit) struct buffer text = {0};
    (options->json ? put_json : put_text)(&text, snapshot);
    return send_out(STDOUT_FILENO, &text, "the snapshot", error);
}

static void give_up(union sigval unused __attribute__((unused)))
{
    static const char message[] = "ringside: timeout: the process's memory cannot be read; one of "
                                  "its threads may be stuck in the kernel\n";
    file_write_all(STDERR_FILENO, message, sizeof(message) - 1);
    _exit(EXIT_FAILED);
}

static int take_in_time(struct snapshot *snapshot, pid_t pid, struct error *error)
{
    /* On a thread of its own, since that wait ends only for a fatal signal. */
    timer_t watchdog;
    if (timer_create(
            CLOCK_MONOTONIC,
            &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = give_up},
            &watchdog))
        return error_system(error, -errno, "take the snapshot");
    timer_settime(watchdog, 0, &(struct itimerspec){.it_value.tv_sec = DEADLINE_SECONDS}, NULL);
    int status = snapshot_take(snapshot, pid, error);
    timer_delete(watchdog);
    return status;
}

int cli_snapshot(int argc, char **argv)
{
    struct snapshot_options options = {0};
    cli_parse(&parser, argc, argv, &options);
    if (!options.pid)
        cli_usage_error("snapshot needs a process; give -p PID");
    if (options.output && strcmp(options.output, "-") == 0 &&
        (options.json || isatty(STDOUT_FILENO)))
        cli_usage_error(
            "-o - puts a binary trace on standard output; redirect it, and leave out --json");
    signal(SIGCHLD, SIG_DFL);

    CLEANUP(snapshot_deinit) struct snapshot snapshot = {0};
    struct error error;
    if (take_in_time(&snapshot, options.pid, &error))
        return cli_fail(&error);
    if (!snapshot.exact)
        log_warning("the threads never all came to rest, so these stacks are not of one instant");
    return write_results(&options, &snapshot, &error) ? cli_fail(&error) : EXIT_DONE;
}
