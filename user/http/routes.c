#include "http/routes.h"

#include <errno.h>
#include <event2/http.h>
#include <stdarg.h>
#include <strings.h>
#include <sys/queue.h>

#include "analysis/focus.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "control/client.h"
#include "export/store_limits.h"
#include "http/metrics.h"
#include "os/procfs.h"
#include "os/thread_group.h"

#define MAX_SECONDS 600
/* As in Go's own handler, whose clients count on it. */
#define PPROF_SECONDS 30
#define PAGE_SECONDS 10
#define MAX_LISTED 500
#define MAX_TIME_SIZE 128
#define SCRAPERS_LABELS_SIZE (STORE_MAX_LABELS * STORE_MAX_LABEL_VALUE)

#define PLAIN_TEXT "text/plain; charset=utf-8"
#define HTML "text/html; charset=utf-8"
#define BINARY "application/octet-stream"

void http_say(struct http_answer *answer, int code, const char *format, ...)
{
    struct error line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof(line.text), format, arguments);
    va_end(arguments);
    buffer_deinit(&answer->body);
    *answer = (struct http_answer){.code = code, .type = PLAIN_TEXT};
    text_put_escaped(&answer->body, line.text, strlen(line.text));
    buffer_put_text(&answer->body, "\n");
}

static void say_error(struct http_answer *answer, const struct error *error)
{
    static const struct {
        const char *name;
        int code;
    } codes[] = {
        {"bad-request", 400},
        {"no-such-recording", 404},
        {"no-such-process", 404},
        {"not-kept", 409},
        {"ended", 409},
        {"already-traced", 409},
        {"too-many", 503},
        {"initializing", 503},
        {"already-detaching", 503},
        {"detached", 503},
        {"no-daemon", 503},
        {"not-recording", 503},
        {"timeout", 504},
        {"too-large", 507},
    };
    int code = 500;
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (service_error_is(error, codes[i].name))
            code = codes[i].code;
    http_say(answer, code, "%s", error->text);
}

/* An empty value, as from a form's empty field, counts as none. */
static const char *parameter(const struct http_question *question, const char *name)
{
    const char *value = evhttp_find_header(&question->query, name);
    return value && *value ? value : NULL;
}

static int read_time(const struct http_question *question, const char *name, uint64_t *time,
                     struct error *error)
{
    const char *text = parameter(question, name);
    if (!text)
        return 0;
    struct text_amount amount = text_read_duration(text);
    if (amount.fault || !amount.value)
        return error_set(error, -EINVAL,
                         "bad-request: %s takes a time such as 0.5, 30 or 2m, not '%s': %s", name,
                         text, amount.fault ? amount.fault : "it must be more than 0");
    *time = amount.value;
    return 0;
}

/* A range, and the texts that it borrows. */
struct asked_range {
    struct wanted_range wanted;
    char texts[2][MAX_TIME_SIZE];
};

/* The `+` of a zone's offset arrives as a space, unless the client has escaped it. */
static int read_edge(const struct http_question *question, enum range_edge edge,
                     struct asked_range *range, struct error *error)
{
    const char *name = edge == RANGE_FROM ? "from" : "to";
    const char *given = parameter(question, name);
    const char *fault = given ? wanted_range_set(&range->wanted, edge, given) : NULL;
    if (!fault)
        return 0;
    char *text = range->texts[edge];
    for (size_t at = strlen(given) < MAX_TIME_SIZE ? strlen(given) : 0; at-- > 0;) {
        snprintf(text, MAX_TIME_SIZE, "%.*s+%s", (int)at, given, given + at + 1);
        if (given[at] == ' ' && !wanted_range_set(&range->wanted, edge, text))
            return 0;
    }
    return error_set(error, -EINVAL,
                     "bad-request: %s takes a time such as 02:31:10 or -5m, not '%.96s': %s", name,
                     given, fault);
}

static int read_range(const struct http_question *question, struct asked_range *range,
                      struct error *error)
{
    if (read_edge(question, RANGE_FROM, range, error) ||
        read_edge(question, RANGE_TO, range, error))
        return -EINVAL;
    if (wanted_range_is_backwards(&range->wanted))
        return error_set(error, -EINVAL, "bad-request: to must be later than from");
    return 0;
}

/* The filter borrows `text`. */
static int read_pattern(const struct http_question *question, const char *name, const char **text,
                        struct filter_names *patterns, struct error *error)
{
    *text = parameter(question, name);
    struct error cause;
    if (*text && focus_check(name, *text, &cause))
        return error_set(error, -EINVAL, "bad-request: %s", cause.text);
    *patterns = (struct filter_names){.names = {.items = text, .count = *text != NULL}};
    return 0;
}

static int read_frames(const struct http_question *question, enum frames_shown *frames,
                       struct error *error)
{
    const char *name = parameter(question, "frames");
    *frames = name ? frames_by_name(name) : FRAMES_ALL;
    if (*frames == FRAMES_COUNT)
        return error_set(error, -EINVAL, "bad-request: frames takes " FRAMES_CHOICES ", not '%s'",
                         name);
    return 0;
}

static int read_pids(const struct http_question *question, struct pid_list *pids,
                     struct error *error)
{
    const char *text = parameter(question, "pid");
    int status = text ? pid_list_parse(pids, text) : 0;
    if (status == -ENOMEM)
        return error_system(error, status, "read the PIDs");
    if (status)
        return error_set(error, -EINVAL, "bad-request: pid takes processes' ids, not '%s'", text);
    return 0;
}

static int read_measure(const struct http_question *question, const char **name,
                        struct error *error)
{
    *name = parameter(question, "measure");
    if (*name && !measure_is_name(*name))
        return error_set(error, -EINVAL, "bad-request: measure " MEASURE_CHOICES ", not '%s'",
                         *name);
    return 0;
}

/*
 * Without a time in the question: the next `seconds`, or with 0 the past if it is kept. Notes in
 * `export` whether the trace is still to come.
 */
static int open_trace(struct http_question *question, uint64_t seconds,
                      struct service_export *export, struct error *error)
{
    uint64_t next = 0;
    uint64_t last = 0;
    if (read_time(question, "seconds", &next, error) || read_time(question, "last", &last, error))
        return -EINVAL;
    if (next && last)
        return error_set(error, -EINVAL, "bad-request: give seconds or last, not both");
    struct asked_range range = {0};
    if (read_range(question, &range, error))
        return -EINVAL;
    bool has_range = wanted_range_was_typed(&range.wanted);
    if (has_range && (next || last))
        return error_set(error, -EINVAL, "bad-request: give %s or a range, not both",
                         next ? "seconds" : "last");
    if (next > MAX_SECONDS * NS_PER_SECOND)
        return error_set(error, -EINVAL, "bad-request: seconds can be at most %d", MAX_SECONDS);

    AUTO_JSON json_t *recording = NULL;
    int status = service_find_recording(question->service, parameter(question, "recording"),
                                        &recording, error);
    if (status)
        return status;
    const char *name = service_text(recording, "name");
    struct measure measure = measure_by_name(export->filter.measure);
    if (measure_has_waits(&measure) && !json_is_true(json_object_get(recording, "off_cpu")))
        return error_set(
            error, -EINVAL,
            "bad-request: measure=%s needs a recording with --off-cpu, and '%s' has none",
            measure.name, name);
    if (!next && !last && !has_range &&
        (seconds || !json_is_object(json_object_get(recording, "kept"))))
        next = (seconds ? seconds : PAGE_SECONDS) * NS_PER_SECOND;

    export->options.needs_measure_at_once = next != 0;
    AUTO_JSON json_t *request = json_pack("{ssss}", "verb", next ? "stream" : "save", "name", name);
    if (next || last)
        json_object_set_new(request, next ? "duration" : "last",
                            json_integer((json_int_t)(next ? next : last)));
    if (has_range &&
        (status = service_put_range(question->service->socket_path, request, &range.wanted, error)))
        return status;
    return service_line_open(question->line, question->service, TAKE(request), error);
}

static void answer_export(struct http_question *question, const char *format,
                          struct export_options options, uint64_t seconds,
                          struct http_answer *answer)
{
    struct error error;
    CLEANUP(pid_list_deinit) struct pid_list pids = {0};
    if (read_pids(question, &pids, &error)) {
        say_error(answer, &error);
        return;
    }
    const char *thread = parameter(question, "thread");
    struct service_export export = {
        .filter = {.pids = pids, .threads.names = {.items = &thread, .count = thread != NULL}},
        .options = options};
    const char *focus;
    const char *ignore;
    if (read_measure(question, &export.filter.measure, &error) ||
        read_pattern(question, "focus", &focus, &export.filter.focus, &error) ||
        read_pattern(question, "ignore", &ignore, &export.filter.ignore, &error) ||
        read_frames(question, &export.filter.frames, &error) ||
        open_trace(question, seconds, &export, &error) ||
        service_export(question->service, question->line->fd, format, &export, &answer->body,
                       &error))
        say_error(answer, &error);
}

static void answer_pprof(struct http_question *question, struct http_answer *answer)
{
    *answer = (struct http_answer){.code = 200, .type = BINARY, .file_name = "profile.pb.gz"};
    struct export_options options = {.audience = EXPORT_SERVED};
    if (question->is_from_alloy)
        options = (struct export_options){.audience = EXPORT_SCRAPED,
                                          .max_depth = STORE_MAX_DEPTH,
                                          .max_samples = STORE_MAX_SAMPLES,
                                          .max_size = STORE_MAX_SIZE - SCRAPERS_LABELS_SIZE};
    answer_export(question, "pprof", options, PPROF_SECONDS, answer);
}

static void answer_flamegraph(struct http_question *question, struct http_answer *answer)
{
    *answer = (struct http_answer){.code = 200, .type = HTML};
    answer_export(question, "html", (struct export_options){0}, 0, answer);
}

static void answer_trace(struct http_question *question, struct http_answer *answer)
{
    struct error error;
    *answer = (struct http_answer){
        .code = 200, .type = BINARY, .file_name = "ringside.trace", .from_line = true};
    if (open_trace(question, 0, &(struct service_export){0}, &error))
        say_error(answer, &error);
}

/* From outside a pod, nothing else tells which PIDs the daemon sees. */
static void ask_for_pid(struct http_answer *answer)
{
    struct error error;
    http_say(answer, 400, "bad-request: give pid=PID, one of these");
    AUTO_CLOSE int procfs = procfs_open(&error);
    CLEANUP(pid_list_deinit) struct pid_list list = {0};
    CLEANUP(buffer_deinit) struct buffer name = {0};
    if (procfs < 0 || procfs_list_processes(procfs, &list))
        return;
    size_t listed = 0;
    array_for_each(pid, &list.pids) {
        if (*pid == getpid() || thread_group_is_ours(procfs, *pid) ||
            procfs_is_kernel_thread(procfs, *pid) || procfs_load(procfs, *pid, "comm", &name) ||
            !name.size)
            continue;
        if (listed++ == MAX_LISTED) {
            buffer_put_text(&answer->body, "and more\n");
            break;
        }
        buffer_printf(&answer->body, "%8d  ", *pid);
        text_put_escaped(&answer->body, name.data, name.size - 1);
        buffer_put_text(&answer->body, "\n");
    }
}

static int take_snapshot(struct http_question *question, struct http_answer *answer,
                         struct error *error)
{
    CLEANUP(pid_list_deinit) struct pid_list pids = {0};
    if (read_pids(question, &pids, error))
        return -EINVAL;
    if (pids.pids.count != 1)
        return error_set(error, -EINVAL, "bad-request: pid takes one process's id here");
    const char *format = parameter(question, "format");
    bool as_json = format && strcmp(format, "json") == 0;
    if (format && !as_json && strcmp(format, "text") != 0)
        return error_set(error, -EINVAL, "bad-request: format takes text or json, not '%s'",
                         format);
    const char *tasks = parameter(question, "tasks");
    bool lists_tasks = tasks && strcmp(tasks, "1") == 0;
    if (tasks && !lists_tasks && strcmp(tasks, "0") != 0)
        return error_set(error, -EINVAL, "bad-request: tasks takes 1 or 0, not '%s'", tasks);
    AUTO_JSON json_t *reply = NULL;
    AUTO_CLOSE int fd =
        control_call(question->service->socket_path,
                     json_pack("{sssIsb}", "verb", "snapshot", "pid",
                               (json_int_t)pids.pids.items[0], "tasks", lists_tasks),
                     &reply, error);
    if (fd < 0)
        return fd;
    *answer = (struct http_answer){.code = 200, .type = as_json ? "application/json" : PLAIN_TEXT};
    if (!as_json) {
        buffer_put_text(&answer->body, service_text(reply, "text"));
        return 0;
    }
    AUTO_FREE char *text = json_dumps(json_object_get(reply, "snapshot"), JSON_COMPACT);
    if (!text)
        return error_system(error, -ENOMEM, "write the snapshot");
    buffer_printf(&answer->body, "%s\n", text);
    return 0;
}

static void answer_snapshot(struct http_question *question, struct http_answer *answer)
{
    struct error error;
    if (!parameter(question, "pid"))
        ask_for_pid(answer);
    else if (take_snapshot(question, answer, &error))
        say_error(answer, &error);
}

static void answer_metrics(struct http_question *question, struct http_answer *answer)
{
    *answer = (struct http_answer){.code = 200, .type = METRICS_CONTENT_TYPE};
    metrics_put_status(&answer->body, question->status);
    if (question->push) {
        struct push_counts counts = push_count(question->push);
        metrics_put_push(&answer->body, &counts);
    }
}

/* A worker's stall harms no other recording, and a restart would not mend it. */
static void answer_health(struct http_question *question, struct http_answer *answer)
{
    const json_t *stalls = json_object_get(question->status, "stalls");
    if (json_is_true(json_object_get(json_array_get(stalls, 0), "pipeline")))
        http_say(answer, 503, "nothing is being recorded");
    else
        http_say(answer, 200, "ok");
    size_t at;
    const json_t *stall;
    json_array_foreach(stalls, at, stall) {
        uint64_t duration = (uint64_t)json_integer_value(json_object_get(stall, "duration_ns"));
        buffer_printf(&answer->body, "stalled for %llu s: %s\n", duration / NS_PER_SECOND,
                      service_text(stall, "what"));
    }
}

static void answer_readiness(struct http_question *question, struct http_answer *answer)
{
    const char *fault = service_text(question->status, "fault");
    const char *state = service_text(question->status, "state");
    if (metrics_is_recording(question->status, parameter(question, "recording")))
        http_say(answer, 200, "ok");
    else if (*fault)
        http_say(answer, 503, "not recording: %s", fault);
    else
        http_say(answer, 503, "not recording; the daemon is %s", state);
}

/* The links are relative, so that they also work behind a proxy's prefix. */
static void answer_index(struct http_question *question __attribute__((unused)),
                         struct http_answer *answer)
{
    *answer = (struct http_answer){.code = 200, .type = HTML};
    buffer_put_text(
        &answer->body,
        "<!doctype html><html lang=en><title>Ringside</title>\n"
        "<meta name=viewport content='width=device-width'>\n"
        "<meta name=color-scheme content='light dark'><link rel=icon href=data:,>\n"
        "<style>body{font:16px/1.6 system-ui;max-width:44em;margin:2em auto;padding:0 "
        "1em}</style>\n"
        "<h1>Ringside " RINGSIDE_VERSION "</h1><ul>\n"
        "<li>Flame graph of <a href='flamegraph?seconds=10'>the next 10 seconds</a> or "
        "<a href='flamegraph?last=60'>the last minute</a>\n"
        "<li><form action=flamegraph>Flame graph from "
        "<input name=from aria-label=From placeholder=02:31 size=18 required> to "
        "<input name=to aria-label=To placeholder=02:36 size=18> <button>Show</button></form>\n"
        "<li>pprof profile of <a href='debug/pprof/profile?seconds=10'>the next 10 seconds</a> or "
        "<a href='debug/pprof/profile?last=60'>the last minute</a>\n"
        "<li>Trace of <a href='trace?seconds=10'>the next 10 seconds</a> or "
        "<a href='trace?last=60'>the last minute</a>\n"
        "<li><form action=snapshot>All threads of <a href=snapshot>a process</a> now: "
        "<input name=pid aria-label=PID placeholder=PID size=8> "
        "<label><input type=checkbox name=tasks value=1> with parked tasks</label> "
        "<button>Snapshot</button></form>\n"
        "<li><a href=metrics>Metrics</a>, <a href=healthz>health</a> and "
        "<a href=readyz>readiness</a></ul>\n"
        "<p>The last minute needs a recording with <code>--keep</code>; clock times are also found "
        "in its files, and are in the daemon's time zone unless they have one. "
        "<code>recording=NAME</code> picks one of several.\n");
}

/* Alloy logs the answer, and so tells its user what to change. */
static void answer_other_pprof(struct http_question *question __attribute__((unused)),
                               struct http_answer *answer)
{
    http_say(answer, 404,
             "bad-request: of Go's routes there is only /debug/pprof/profile; turn off the "
             "scraper's memory, block, goroutine and mutex profiles");
}

#define PARAMETERS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define OF_A_TRACE "seconds", "last", "from", "to", "recording"
#define OF_AN_EXPORT OF_A_TRACE, "measure", "pid", "thread", "focus", "ignore", "frames"
/* Scrapers send these to all of Go's profiles, and Go's own CPU profile takes no notice of them. */
#define OF_GO "debug", "gc"

static const struct http_route routes[] = {
    {"/", HTTP_KIND_PAGE, answer_index, NULL},
    {"/debug/pprof/profile", HTTP_KIND_WORK, answer_pprof, PARAMETERS(OF_AN_EXPORT, OF_GO)},
    {"/debug/pprof/allocs", HTTP_KIND_PAGE, answer_other_pprof, PARAMETERS("seconds", OF_GO)},
    {"/debug/pprof/block", HTTP_KIND_PAGE, answer_other_pprof, PARAMETERS("seconds", OF_GO)},
    {"/debug/pprof/goroutine", HTTP_KIND_PAGE, answer_other_pprof, PARAMETERS("seconds", OF_GO)},
    {"/debug/pprof/mutex", HTTP_KIND_PAGE, answer_other_pprof, PARAMETERS("seconds", OF_GO)},
    {"/flamegraph", HTTP_KIND_WORK, answer_flamegraph, PARAMETERS(OF_AN_EXPORT)},
    {"/trace", HTTP_KIND_WORK, answer_trace, PARAMETERS(OF_A_TRACE)},
    {"/snapshot", HTTP_KIND_WORK, answer_snapshot, PARAMETERS("pid", "format", "tasks")},
    {"/metrics", HTTP_KIND_STATUS, answer_metrics, NULL},
    {"/healthz", HTTP_KIND_STATUS, answer_health, NULL},
    {"/readyz", HTTP_KIND_STATUS, answer_readiness, PARAMETERS("recording")},
};

const struct http_route *http_find_route(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (strcmp(path, routes[i].path) == 0)
            return &routes[i];
    return NULL;
}

static int check_name(const struct http_route *route, const char *name, struct error *error)
{
    CLEANUP(buffer_deinit) struct buffer known = {0};
    for (const char *const *at = route->parameters; at && *at; at++) {
        /* libevent finds a parameter in either case. */
        if (strcasecmp(name, *at) == 0)
            return 0;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", *at);
    }
    return error_set(error, -EINVAL, "bad-request: %s has no parameter '%.64s'; it takes %s",
                     route->path, name, known.size ? buffer_text(&known) : "none");
}

int http_check_parameters(const struct http_route *route, const struct evkeyvalq *query,
                          struct error *error)
{
    const struct evkeyval *given;
    TAILQ_FOREACH(given, query, next) {
        if (check_name(route, given->key, error))
            return -EINVAL;
        const char *first = evhttp_find_header(query, given->key);
        if (strcmp(first, given->value) != 0)
            return error_set(error, -EINVAL,
                             "bad-request: %s takes one value, and was given '%.64s' and '%.64s'",
                             given->key, first, given->value);
    }
    return 0;
}
