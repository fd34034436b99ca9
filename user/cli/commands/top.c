/* ringside top */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/commands/top_source.h"
#include "cli/options/filter_options.h"
#include "cli/options/record_options.h"
#include "cli/ui/top_screen.h"

#define DEFAULT_WINDOW (5 * NS_PER_SECOND)
#define MAX_ARGUMENTS 256
/* A recording that outruns us must not keep the keys waiting. */
#define MAX_EVENTS_AT_ONCE 200000
#define GROUP_TARGET 1

enum {
    OPTION_UNWIND = 0x100,
    OPTION_MEMORY,
    OPTION_RING_SIZE,
    OPTION_NO_RUNTIMES,
    OPTION_WINDOW,
};

struct top_options {
    char *arguments[MAX_ARGUMENTS]; /* for record, which checks them */
    char flags[MAX_ARGUMENTS][16];
    size_t count;
    bool has_target;
    struct profile_filter filter;
    uint64_t window;
};

struct top {
    struct top_source source;
    struct stream *stream;
    struct window window;
    struct top_screen *screen;
    int signals;
    bool paused;
    bool behind; /* more events are ready */
    bool ended;  /* the recording did */
    bool quits;
};

static const struct argp_option option_list[] = {
    {NULL, 0, NULL, 0, "What to watch:", GROUP_TARGET},
    RECORD_TARGET_OPTIONS(GROUP_TARGET),
    {NULL, 0, NULL, 0, "What to show:", 2},
    {"window", OPTION_WINDOW, "DURATION", 0, "How far back the numbers go (5s)", 2},
    {NULL, 0, NULL, 0, "As for `ringside record`:", 3},
    {"freq", 'F', "HZ", 0, "Samples a second on each CPU", 3},
    {"event", 'e', "EVENT", 0, "What to sample", 3},
    {"duration", 'd', "DURATION", 0, "End after this long", 3},
    {"unwind", OPTION_UNWIND, "MODE", 0, "auto, user or fp", 3},
    {"memory", OPTION_MEMORY, "SIZE", 0, "The recorder's memory budget", 3},
    {"ring-size", OPTION_RING_SIZE, "SIZE", 0, "Each CPU's ring", 3},
    {"no-runtimes", OPTION_NO_RUNTIMES, NULL, 0, "Ask no interpreter or JIT for its frames", 3},
    {0},
};

static error_t pass_on(struct top_options *options, int key, char *argument)
{
    const struct argp_option *option = option_list;
    while (option->doc && (!option->name || option->key != key))
        option++;
    if (!option->name)
        return ARGP_ERR_UNKNOWN;
    if (options->count + 3 > MAX_ARGUMENTS)
        cli_usage_error("too many options; -p takes a list, such as 12,34");
    char *flag = options->flags[options->count];
    snprintf(flag, sizeof(options->flags[0]), "--%s", option->name);
    options->arguments[options->count++] = flag;
    if (argument)
        options->arguments[options->count++] = argument;
    options->has_target |= option->group == GROUP_TARGET && key != OPTION_NO_INHERIT;
    return 0;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct top_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->filter;
        return 0;
    case 'p':
        for (; argument; argument = filter_next_id(state))
            pass_on(options, key, argument);
        return 0;
    case OPTION_WINDOW:
        options->window = cli_duration("--window", argument);
        return 0;
    case ARGP_KEY_END:
        if (!options->has_target)
            cli_usage_error("nothing to watch; give -p PID, --cgroup PATH or -a");
        if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
            cli_usage_error("top needs a terminal; in a script, use `ringside record -d 5s` and "
                            "`ringside report`");
        return 0;
    default:
        return pass_on(options, key, argument);
    }
}

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .args_doc = "-p PID[,PID...]\n--cgroup PATH\n-a",
    .doc = "Watch the hottest functions live. Enter shows a function's callers, and q quits."
           "\vExample:\n  sudo ringside top -p 1234",
    .children = (const struct argp_child[]){{&filter_parser, 0, "Of which part:", 2}, {0}},
};

/* Takes in what the recorder has written. */
static int read_samples(struct top *top, struct error *error)
{
    struct stream_event event;
    int status = 1;
    bool failed = false;
    for (size_t count = 0; status == 1 && !failed && count < MAX_EVENTS_AT_ONCE; count++) {
        status = stream_next(top->stream, &event, error);
        failed = status == 1 && !top->paused && window_add(&top->window, &event);
    }
    top->behind = status == 1;
    top->ended = status == 0;
    if (!top->paused) {
        failed = failed || window_advance(&top->window, top->stream->summary.last_time);
        top_screen_invalidate(top->screen);
    }
    if (failed)
        return error_system(error, -ENOMEM, "keep the samples");
    return status == -EAGAIN ? 0 : MIN(status, 0);
}

static int read_keys(struct top *top, struct error *error)
{
    for (enum top_request request; (request = top_screen_read_keys(top->screen, &top->window));) {
        top->quits |= request == TOP_QUIT;
        top->paused ^= request == TOP_PAUSE;
        /* After a pause the window would have a hole. */
        if (request == TOP_CLEAR || (request == TOP_PAUSE && !top->paused)) {
            if (window_clear(&top->window, top->stream->summary.last_time))
                return error_system(error, -ENOMEM, "keep the samples");
            top_screen_invalidate(top->screen);
        }
    }
    return 0;
}

static void read_signals(struct top *top)
{
    for (struct signalfd_siginfo signal;
         read(top->signals, &signal, sizeof(signal)) == sizeof(signal);) {
        if (signal.ssi_signo == SIGWINCH)
            top_screen_resize(top->screen);
        else
            top->quits = true;
    }
}

static int watch(struct top *top, struct error *error)
{
    int status = 0;
    while (status == 0 && !top->quits && !top->ended) {
        if (top_screen_draw(top->screen, &top->window, &top->stream->summary, top->paused))
            return error_system(error, -ENOMEM, "draw the screen");
        struct pollfd sources[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                                   {.fd = top->source.trace, .events = POLLIN},
                                   {.fd = top->signals, .events = POLLIN}};
        poll(sources, COUNT_OF(sources), top->behind ? 0 : -1);
        top->quits = sources[0].revents & (POLLHUP | POLLERR | POLLNVAL);
        read_signals(top);
        /* Keys first: they are about the rows that the user has seen. */
        status = read_keys(top, error);
        if (status == 0 && (sources[1].revents || top->behind))
            status = read_samples(top, error);
    }
    return status;
}

static int open_screen(struct top *top, const struct top_options *options, struct error *error)
{
    sigset_t caught;
    sigemptyset(&caught);
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&caught, numbers[i]);
    sigprocmask(SIG_BLOCK, &caught, NULL);
    top->signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    int status =
        top->signals < 0 ? -errno : window_init(&top->window, top->stream, options->window);
    if (status == 0)
        status = top_screen_create(&top->screen);
    if (status == -ENOTSUP)
        return error_set(error, status, "cannot draw on this terminal; set TERM, such as to xterm");
    return status ? error_system(error, status, "open the screen") : 0;
}

int cli_top(int argc, char **argv)
{
    struct top_options options = {
        .arguments = {"record", "--quiet", "--output=-"}, .count = 3, .window = DEFAULT_WINDOW};
    cli_parse(&parser, argc, argv, &options);
    struct top top = {.signals = -1};
    struct error error;
    if (top_source_start(&top.source, options.arguments, &error))
        return cli_fail(&error);
    int status = stream_follow(fcntl(top.source.trace, F_DUPFD_CLOEXEC, 0), &options.filter,
                               &top.stream, &error);
    if (status == 0)
        status = open_screen(&top, &options, &error);
    if (status == 0)
        status = watch(&top, &error);
    top_screen_destroy(top.screen);
    /* If the recorder failed, its reason is the one that matters. */
    int recorder = top_source_finish(&top.source);
    if (!recorder && !status && top.ended && !top.quits && top.stream->summary.stop_reason)
        fprintf(stderr, "ringside: %s, after %s samples\n", top.stream->summary.stop_reason,
                text_count(top.stream->summary.totals.samples).text);
    window_deinit(&top.window);
    stream_close(top.stream);
    cleanup_close(&top.signals);
    return recorder ? recorder : status ? cli_fail(&error) : EXIT_DONE;
}
