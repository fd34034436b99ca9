/* ringside record: runs one recording, and looks after the command and the signals meanwhile. */
#include <errno.h>
#include <termios.h>

#include "base/cleanup.h"
#include "base/shares.h"
#include "cli/cli.h"
#include "cli/commands/endings.h"
#include "cli/commands/result.h"
#include "cli/options/record_options.h"
#include "os/clock.h"
#include "os/relay.h"

#define TICK_MS 250
/* How long a command gets to end after the SIGTERM of -d. */
#define COMMAND_PATIENCE_NS (2 * NS_PER_SECOND)

struct session {
    struct record_line line;
    struct result result;
    struct command command;
    struct relay relay;
    struct endings endings;
    struct target target;
    struct engine *engine;
    struct recording *recording;
    struct output *output;
    uint64_t service_due;
    int output_fd;
    uint64_t started_at;
    uint64_t end_time; /* when the recording stops, and a command is asked to */
    bool shows_progress;
    struct queue_progress progress;
};

static void stop_recorder(struct session *session)
{
    recording_destroy(TAKE(session->recording));
    engine_destroy(TAKE(session->engine));
}

static void session_deinit(struct session *session)
{
    stop_recorder(session);
    relay_deinit(&session->relay);
    command_abandon(&session->command);
    target_deinit(&session->target);
    cleanup_close(&session->output_fd);
    result_deinit(&session->result);
    record_line_deinit(&session->line);
}

static bool has_command(const struct session *session)
{
    return session->line.options.command.arguments;
}

static void take_signals(struct session *session)
{
    sigset_t received;
    relay_service(&session->relay, &received);
    endings_take(&session->endings, &received);
}

/* Waits for anything to happen, until the deadline or the next tick. */
static void wait_for_event(struct session *session, uint64_t deadline)
{
    uint64_t now = clock_now();
    uint64_t until = MIN(MIN(deadline, relay_due(&session->relay)), now + TICK_MS * NS_PER_MS);
    until = session->recording ? MIN(until, session->service_due) : until;
    struct timespec timeout = clock_timespec(until - MIN(now, until));
    struct pollfd sources[2 + RELAY_SOURCES] = {
        {.fd = session->target.poller, .events = POLLIN},
        {.fd = session->recording ? engine_fd(session->engine) : -1, .events = POLLIN},
    };
    relay_sources(&session->relay, sources + 2);
    ppoll(sources, COUNT_OF(sources), &timeout, NULL);
    target_has_ended(&session->target);
    take_signals(session);
    if (session->recording) {
        engine_acknowledge(session->engine);
        session->service_due = recording_service(session->recording);
        session->progress = output_progress(session->output);
    }
}

static int fail_to_write(const struct session *session, int status)
{
    struct error error;
    const char *name =
        session->line.options.command.stdout_to_stderr ? "the trace" : session->result.trace.path;
    error_format(&error, "cannot write %s: %s%s", name, strerror(-status),
                 session->started_at ? "; what came before can still be read" : "");
    return cli_fail(&error);
}

/* Does most of what can fail, before the output is touched. Returns an exit status. */
static int prepare(struct session *session)
{
    struct record_options *options = &session->line.options;
    struct recording_settings *settings = &session->line.settings;
    struct error error;
    if (has_command(session)) {
        int status = command_spawn(&session->command, &options->command, &error);
        if (status)
            return cli_fail_to_run(status, &error);
    }
    int status = relay_init(&session->relay, &session->command, options->command.arguments);
    if (status) {
        error_system(&error, status, "start the command");
        return cli_fail(&error);
    }
    struct target_options target =
        target_settings_options(&settings->target, &session->command.pid);
    if (target_init(&session->target, &target, &error))
        return cli_fail(&error);
    status = engine_create(&options->engine, &session->engine, &error);
    if (status) {
        cli_fail(&error);
        return status == -EINVAL ? EXIT_USAGE : EXIT_FAILED;
    }
    slot_options_aim(&settings->slot, &session->target, buffer_text(&settings->target.description));
    struct recording_options recording = {.slot = settings->slot, .delay = settings->delay};
    if (recording_create(session->engine, &recording, &session->recording, &error))
        return cli_fail(&error);
    return EXIT_DONE;
}

static int start_recording(struct session *session)
{
    size_t memory = session->line.options.engine.memory;
    struct output_options output = {.storage = storage_for_fd(TAKE_FD(session->output_fd), false),
                                    .queue_limit = share_cap(memory, SHARE_QUEUES),
                                    .intern_limit = share_of(memory, SHARE_DEFINITIONS),
                                    .opens_at_once = true};
    int status = recording_add_output(session->recording, &output, &session->output);
    /* Signals wait, since one would be passed on to a command that has not started. */
    while (status == 0 && recording_state(session->recording) == RECORDING_STARTING) {
        uint64_t due = recording_service(session->recording);
        clock_sleep(MIN(due - MIN(due, clock_now()), TICK_MS * NS_PER_MS));
    }
    return status;
}

static int begin(struct session *session)
{
    struct error error;
    /* Before signals are blocked: opening a FIFO waits for its reader. */
    session->output_fd = result_open(&session->result, session->line.output_is_default, &error);
    if (session->output_fd < 0)
        return cli_fail(&error);
    int status = relay_catch(&session->relay);
    if (status == 0)
        status = start_recording(session);
    if (status)
        return fail_to_write(session, status);
    const struct recording_settings *settings = &session->line.settings;
    session->started_at = clock_now();
    session->end_time = settings->duration
                            ? session->started_at + settings->delay + settings->duration
                            : UINT64_MAX;
    /* A command has the terminal to itself: the line would wipe out its prompts. */
    session->shows_progress =
        !session->line.options.quiet && !has_command(session) && isatty(STDERR_FILENO);
    status = session->command.pid ? command_release(&session->command, &error) : 0;
    if (status == -EINTR && command_fatal_signal(&session->command))
        return command_exit_status(&session->command);
    if (status)
        return cli_fail_to_run(status, &error);
    result_settle(&session->result);
    return EXIT_DONE;
}

static const char *reason_to_stop(struct session *session)
{
    if (session->progress.status)
        return "output failed";
    bool is_of_command = session->line.settings.target.command;
    if (has_command(session) && !session->command.pid) {
        int number = command_fatal_signal(&session->command);
        if (number && sigismember(&session->endings.received, number))
            return "interrupted";
        return is_of_command ? "command ended" : RECORDING_TIMING_ENDED;
    }
    /* With a command, what a signal means is for the command to say. */
    if (!has_command(session) && session->endings.asked_at)
        return "interrupted";
    if (!is_of_command && target_has_ended(&session->target)) {
        /* As in perf, a command that was only timing them has no more to do. */
        session->end_time = clock_now();
        return "targets ended";
    }
    return clock_now() >= session->end_time ? "time was up" : NULL;
}

/* Not from the background, and not over a prompt or an editor, which take keys one by one. */
static bool may_use_terminal(void)
{
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    struct termios modes;
    return (foreground < 0 || foreground == getpgrp()) && tcgetattr(STDERR_FILENO, &modes) == 0 &&
           modes.c_lflag & ICANON;
}

static void show_progress(const struct session *session)
{
    /* The cursor goes back to the start, so that a warning overwrites the line. */
    const struct queue_progress *progress = &session->progress;
    fprintf(stderr, "\033[KRecording: %.1f s, %s samples, %s lost, %s. Ctrl-C stops.\r",
            (double)(clock_now() - session->started_at) / NS_PER_SECOND,
            text_count(progress->totals.samples).text, text_count(progress->totals.lost).text,
            text_size(progress->bytes).text);
}

static void record_until_done(struct session *session)
{
    const char *reason;
    uint64_t shown_at = session->started_at;
    while (!(reason = reason_to_stop(session))) {
        if (session->shows_progress && clock_now() - shown_at >= TICK_MS * NS_PER_MS) {
            if (may_use_terminal())
                show_progress(session);
            shown_at = clock_now();
        }
        wait_for_event(session, session->end_time);
    }
    if (recording_state(session->recording) == RECORDING_PAUSED)
        log_warning("the recording ended before its --delay did, so it has no samples");
    if (has_command(session) && !session->command.pid)
        recording_stop_after_command(session->recording, reason,
                                     command_exit_status(&session->command));
    else
        recording_stop(session->recording, reason);
    session->service_due = 0;
    if (session->shows_progress && may_use_terminal())
        fputs("\033[K", stderr);
    while (!session->progress.done && !session->endings.gave_up) {
        if (!session->endings.closing_at && !session->command.pid)
            session->endings.closing_at = clock_now();
        wait_for_event(session, UINT64_MAX);
    }
    if (!session->progress.done) {
        /* The writer is stuck in its output, so there is nothing to take down in order. */
        fputs("ringside: gave up waiting for the output; the trace is not closed\n", stderr);
        _exit(EXIT_FAILED);
    }
    stop_recorder(session);
}

static void wait_for_command(struct session *session, uint64_t deadline)
{
    while (session->command.pid && clock_now() < deadline)
        wait_for_event(session, deadline);
}

/* Returns the status to exit with. */
static int end_command(struct session *session)
{
    take_signals(session);
    /* A failure of ours is no reason to disturb it. */
    wait_for_command(session, session->end_time);
    if (!session->command.pid)
        return command_exit_status(&session->command);
    kill(session->command.pid, SIGTERM);
    wait_for_command(session, clock_now() + COMMAND_PATIENCE_NS);
    if (session->command.pid)
        log_warning("the command is still running, as process %d", session->command.pid);
    return EXIT_DONE;
}

static void print_summary(const struct session *session)
{
    const struct trace_totals *totals = &session->progress.totals;
    const char *path = session->result.path;
    uint64_t size = session->result.format ? session->result.size : session->progress.bytes;
    bool piped = session->line.options.command.stdout_to_stderr;
    fprintf(stderr, "ringside: %s samples, %s lost, %s incomplete; wrote %s to %s\n",
            text_count(totals->samples).text, text_count(totals->lost).text,
            text_count(totals->incomplete).text, text_size(size).text,
            piped ? "standard output" : path);
    if (session->line.settings.slot.sources.offcpu.enabled && !session->result.format)
        fprintf(stderr, "Also %s waits, which --measure off-cpu and --measure wall show.\n",
                text_count(session->progress.waits).text);
    const struct task_counts *tasks = &session->progress.task_events;
    if (session->line.settings.slot.sources.tasks.enabled && !tasks->events && !tasks->lost)
        fputs("No target told of an async task; a program does that through libringside.\n",
              stderr);
    else if (session->line.settings.slot.sources.tasks.enabled)
        fprintf(stderr, "Also %s events of async tasks, %s lost; see `report --tasks`.\n",
                text_count(tasks->events).text, text_count(tasks->lost).text);
    if (totals->lost)
        fputs("To lose fewer, raise --ring-size or --memory, or lower -F.\n", stderr);
    if (piped || session->result.format)
        return;
    bool plain =
        !path[strspn(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+")];
    if (strcmp(path, DEFAULT_TRACE) == 0)
        fprintf(stderr, "Next: %s report\n", program_invocation_name);
    else
        fprintf(stderr, plain ? "Next: %s report %s\n" : "Next: %s report '%s'\n",
                program_invocation_name, path);
}

static int run(struct session *session)
{
    int status = prepare(session);
    if (status)
        return status;
    status = begin(session);
    if (status)
        return status;
    record_until_done(session);
    if (session->progress.status) {
        fail_to_write(session, session->progress.status);
        end_command(session);
        return EXIT_FAILED;
    }
    status = end_command(session);
    if (session->result.format)
        endings_allow_interruption(session->result.trace.path);
    if (result_finish_default(&session->result))
        return EXIT_FAILED;
    if (!session->line.options.quiet)
        print_summary(session);
    return status;
}

int cli_record(int argc, char **argv)
{
    struct session session = {.output_fd = -1, .target = TARGET_NONE};
    record_line_parse(&session.line, argc, argv);
    session.endings.has_command = has_command(&session);
    result_init(&session.result, session.line.settings.output);
    session.result.options.arguments = session.line.arguments;
    int status = run(&session);
    session_deinit(&session);
    /* A shell ends its loop or script at Ctrl-C only if its child died of that, not for a 130. */
    if (command_fatal_signal(&session.command) == SIGINT)
        relay_die_of(SIGINT);
    return status;
}
