/* ringside snapshot */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <time.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/commands/result.h"
#include "cli/options/pids.h"
#include "os/file.h"
#include "snapshot/report.h"

#define OUTPUT_PATIENCE_MS 10000
/* Reading a process's memory waits for its lock, which a thread stuck in the kernel may hold. */
#define DEADLINE_SECONDS 20
#define MEMORY (256 * MIB)

enum {
    OPTION_NO_RUNTIMES = 0x100,
    OPTION_TASKS,
};

struct snapshot_options {
    pid_t pid;
    bool json;
    struct snapshot_settings settings;
    const char *output;
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct snapshot_options *options = state->input;
    if (key == 'p')
        options->pid = cli_one_pid("-p", argument, options->pid);
    else if (key == 'j')
        options->json = true;
    else if (key == OPTION_NO_RUNTIMES)
        options->settings.no_runtimes = true;
    else if (key == OPTION_TASKS)
        options->settings.lists_tasks = true;
    else if (key == 'o')
        options->output = argument;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static const struct argp_option option_list[] = {
    {"pid", 'p', "PID", 0, "The process", 0},
    {"json", 'j', NULL, 0, "Print one JSON object", 0},
    {"tasks", OPTION_TASKS, NULL, 0, "Also show the runtimes' parked tasks, which are on no thread",
     0},
    {"output", 'o', "FILE", 0,
     "Also write a trace, with one sample for each thread; with -, only that. A name such as "
     "threads.html gets that export",
     0},
    {"no-runtimes", OPTION_NO_RUNTIMES, NULL, 0, "Ask no interpreter or JIT for its frames", 0},
    {0},
};

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .args_doc = "-p PID",
    .doc = "Show what every thread of a process is doing, at one instant. Sleeping threads are not "
           "disturbed.\vExample:\n  sudo ringside snapshot -p 1234",
};

static int put_piece(const char *text, size_t size, void *out)
{
    buffer_put(out, text, size);
    return 0;
}

static void put_json(struct buffer *out, const struct snapshot *snapshot)
{
    json_t *all = snapshot_json(snapshot);
    if (json_dump_callback(all, put_piece, out, JSON_INDENT(1)))
        out->failed = true;
    json_decref(all);
    buffer_put_text(out, "\n");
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

static int write_trace(struct result *result, const struct snapshot *snapshot, struct error *error)
{
    AUTO_CLOSE int fd = result_open(result, false, error);
    if (fd < 0)
        return fd;
    int status = send_out(fd, &snapshot->trace, "the trace", error);
    if (status)
        return status;
    if (close(TAKE_FD(fd)))
        return error_system(error, -errno, "write the trace");
    result_settle(result);
    return 0;
}

/* Returns an exit status. */
static int write_results(const struct snapshot_options *options, struct result *result,
                         const struct snapshot *snapshot)
{
    struct error error;
    if (options->output) {
        if (write_trace(result, snapshot, &error))
            return cli_fail(&error);
        int status = result_finish_default(result);
        if (status || user_file_is_standard(options->output))
            return status;
    }
    CLEANUP(buffer_deinit) struct buffer text = {0};
    (options->json ? put_json : snapshot_put_text)(&text, snapshot);
    return send_out(STDOUT_FILENO, &text, "the snapshot", &error) ? cli_fail(&error) : EXIT_DONE;
}

static void give_up(union sigval unused __attribute__((unused)))
{
    static const char message[] = "ringside: timeout: the process's memory cannot be read; one of "
                                  "its threads may be stuck in the kernel\n";
    file_write_all(STDERR_FILENO, message, sizeof(message) - 1);
    _exit(EXIT_FAILED);
}

static int take_in_time(struct snapshot *snapshot, const struct snapshot_options *options,
                        struct error *error)
{
    /* On a thread of its own, since that wait ends only for a fatal signal. */
    timer_t watchdog;
    if (timer_create(
            CLOCK_MONOTONIC,
            &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = give_up},
            &watchdog))
        return error_system(error, -errno, "take the snapshot");
    timer_settime(watchdog, 0, &(struct itimerspec){.it_value.tv_sec = DEADLINE_SECONDS}, NULL);
    int status = snapshot_take(snapshot, options->pid, &options->settings, error);
    timer_delete(watchdog);
    return status;
}

/* The claim is undone, so that a snapshot which is cut short leaves the folder as it was. */
static int try_output(const char *path, struct error *error)
{
    if (!path || user_file_is_stream(path))
        return 0;
    CLEANUP(result_deinit) struct result trial;
    result_init(&trial, path);
    int fd = result_open(&trial, false, error);
    if (fd < 0)
        return fd;
    return close(fd) ? error_system(error, -errno, "write the trace") : 0;
}

int cli_snapshot(int argc, char **argv)
{
    struct snapshot_options options = {.settings.memory = MEMORY};
    cli_parse(&parser, argc, argv, &options);
    if (!options.pid)
        cli_usage_error("snapshot needs a process; give -p PID");
    if (options.settings.lists_tasks && options.settings.no_runtimes)
        cli_usage_error("only runtimes know the tasks; leave out --tasks or --no-runtimes");
    if (options.output && user_file_is_standard(options.output) &&
        (options.json || isatty(STDOUT_FILENO)))
        cli_usage_error(
            "-o - puts a binary trace on standard output; redirect it, and leave out --json");
    CLEANUP(result_deinit) struct result result = {0};
    if (options.output)
        result_init(&result, options.output);
    signal(SIGCHLD, SIG_DFL);

    CLEANUP(snapshot_deinit) struct snapshot snapshot = {0};
    struct error error;
    if (try_output(options.output, &error) || take_in_time(&snapshot, &options, &error))
        return cli_fail(&error);
    if (!snapshot.exact)
        log_warning("the threads never all came to rest, so these stacks are not of one instant");
    if (*snapshot.tasks_cut.text)
        log_warning("the list of tasks is cut short: %s", snapshot.tasks_cut.text);
    return write_results(&options, &result, &snapshot);
}
