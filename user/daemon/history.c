#include "daemon/history.h"

#include <errno.h>

#include "base/cleanup.h"
#include "daemon/background_task.h"
#include "daemon/kept_files.h"
#include "daemon/service.h"
#include "os/clock.h"

#define MAX_HISTORIES 4
/* Each may use this part of the daemon's budget, or as much as the recording that wrote the files.
 */
#define PARTS_OF_BUDGET 16

enum history_stage {
    HISTORY_FLUSHING,
    HISTORY_LISTING,
    HISTORY_WRITING,
};

struct history {
    enum history_stage stage;
    struct background_task task;
    /* The task's while it runs. */
    char *recording;
    char *output;
    struct kept_files_options options;
    struct kept_files files;
    struct storage *socket;
    int status;
    struct error error;
};

void history_destroy(struct history *history)
{
    if (!history)
        return;
    if (history->socket)
        history->socket->abandoned = true;
    /* A thread that is stuck in a file system keeps its memory, and ends with the process. */
    uint64_t deadline = clock_now() + READER_PATIENCE_NS;
    while (!background_task_is_idle(&history->task) && !background_task_collect(&history->task)) {
        if (clock_now() > deadline)
            return;
        clock_sleep(NS_PER_MS);
    }
    kept_files_deinit(&history->files);
    storage_destroy(history->socket);
    free(history->recording);
    free(history->output);
    free(history);
}

static void list_files(void *context)
{
    struct history *history = context;
    history->status = kept_files_init(&history->files, &history->options, &history->error);
}

static void write_files(void *context)
{
    struct history *history = context;
    int status = kept_files_write(&history->files, history->socket);
    if (status == -E2BIG)
        log_warning("a save of '%s' was cut short, since a file has more stacks than fit in "
                    "memory; raise --memory, or read the files themselves",
                    history->recording);
    else if (status)
        log_warning("a save of '%s' was cut short: %s", history->recording, strerror(-status));
}

static bool is_save(const struct request *request)
{
    return request->from || request->to;
}

static uint64_t first_utc(const struct clock_map *map)
{
    uint64_t first = UINT64_MAX;
    array_for_each(span, &map->spans)
        if (span->utc_offset)
            first = MIN(first, clock_span_first_utc(span));
    return first;
}

/* Puts the protocol's code in front. */
static int refuse_range(struct request *request, int status)
{
    struct error cause = request->error;
    return error_set(&request->error, status, "%s: %s", service_code_of_range(status), cause.text);
}

static int save_from_memory(struct request *request, struct job *job, const struct clock_map *held)
{
    struct wanted_range range = wanted_range_between(request->from, request->to);
    struct summary_range found;
    int status = wanted_range_resolve(&range, held, &found, &request->error);
    if (status)
        return refuse_range(request, status);
    status = flight_saver_check_room(job->flight_saver, &request->error);
    if (status)
        return status;
    uint64_t origin = held->spans.items[0].start;
    struct flight_times times = {.from = origin + found.from,
                                 .to = request->to ? origin + found.to : 0};
    int socket = connection_hand_over(TAKE(request->connection));
    if (socket >= 0)
        flight_saver_save(job->flight_saver, times, socket);
    return 0;
}

static int save_from_files(struct daemon *daemon, struct request *request)
{
    struct history *history = request->history;
    struct wanted_range range = wanted_range_between(request->from, request->to);
    int status = kept_files_choose(&history->files, &range, &request->error);
    if (status)
        return refuse_range(request, status);
    int socket = connection_hand_over(TAKE(request->connection));
    history->socket = socket < 0 ? NULL : storage_for_fd(socket, false);
    if (!history->socket)
        return 0;
    history->stage = HISTORY_WRITING;
    background_task_start(&history->task, "rs-save", daemon->wakeup, write_files, history);
    return VERB_WAITS;
}

static int compare_spans(const void *left, const void *right)
{
    return COMPARE(((const struct clock_span *)left)->start,
                   ((const struct clock_span *)right)->start);
}

static int give_times(struct request *request, const struct clock_map *maps[2])
{
    CLEANUP(clock_map_deinit) struct clock_map all = {0};
    CLEANUP(clock_map_deinit) struct clock_map joined = {0};
    bool failed = false;
    for (size_t i = 0; i < 2; i++)
        array_for_each(span, &maps[i]->spans)
            if (span->utc_offset)
                failed |= array_push(&all.spans, (struct clock_span){clock_span_first_utc(span),
                                                                     clock_span_last_utc(span), 0});
    array_sort(&all.spans, compare_spans);
    array_for_each(span, &all.spans)
        failed |= clock_map_add(&joined, *span);
    json_t *stretches = json_array();
    array_for_each(span, &joined.spans)
        failed |= json_array_append_new(
            stretches,
            json_pack("{s:I, s:I}", "from", (json_int_t)span->start, "to", (json_int_t)span->end));
    failed |= json_object_set_new(request->reply, "stretches", stretches);
    return failed ? error_system(&request->error, -ENOMEM, "list the times") : 0;
}

static int map_memory(struct request *request, const struct job *job, struct clock_map *held)
{
    if (job && job->flight_saver && flight_saver_map_clocks(job->flight_saver, held))
        return error_system(&request->error, -ENOMEM, "list the times");
    return 0;
}

/* A save is of whichever of the two reaches further back. */
static int conclude(struct daemon *daemon, struct request *request, struct job *job,
                    const struct clock_map *in_files)
{
    CLEANUP(clock_map_deinit) struct clock_map held = {0};
    if (map_memory(request, daemon->phase == PHASE_ACTIVE ? job : NULL, &held))
        return -ENOMEM;
    if (!clock_map_has_clock(&held) && !clock_map_has_clock(in_files))
        return error_set(&request->error, -ENODATA,
                         "not-kept: recording '%s' has nothing in memory or in files; start it "
                         "with --keep or --rotate",
                         request->name);
    if (!is_save(request))
        return give_times(request, (const struct clock_map *[]){in_files, &held});
    if (held.spans.count && first_utc(&held) <= first_utc(in_files))
        return save_from_memory(request, job, &held);
    return save_from_files(daemon, request);
}

static int create(struct daemon *daemon, struct request *request, const struct job *job)
{
    size_t count = 0;
    array_for_each(other, &daemon->requests)
        count += *other && (*other)->history;
    if (count >= MAX_HISTORIES)
        return error_set(&request->error, -EBUSY,
                         "too-many: %d requests are reading recordings' files; try again",
                         MAX_HISTORIES);
    struct history *history = request->history = calloc(1, sizeof(*history));
    if (!history)
        return error_system(&request->error, -ENOMEM, "read the files");
    history->recording = strdup(job->name);
    history->output = strdup(job->settings.recording.output);
    if (!history->recording || !history->output)
        return error_system(&request->error, -ENOMEM, "read the files");
    history->options = (struct kept_files_options){
        history->recording, history->output, job_settings_rotate(&job->settings),
        MAX(engine_budget(daemon->engine)->limit / PARTS_OF_BUDGET,
            job->settings.recording.memory)};
    return 0;
}

int history_begin(struct daemon *daemon, struct request *request, struct job *job)
{
    if (!job->settings.recording.output)
        return conclude(daemon, request, job, &(struct clock_map){0});
    CLEANUP(clock_map_deinit) struct clock_map held = {0};
    if (map_memory(request, job, &held))
        return -ENOMEM;
    if (held.spans.count && first_utc(&held) <= request->from)
        return save_from_memory(request, job, &held);
    int status = create(daemon, request, job);
    if (status)
        return status;
    job_catch_up(job);
    request->ticket = job_flush(job, false);
    return VERB_WAITS;
}

static int await_listing(struct daemon *daemon, struct request *request, struct job *job, bool late)
{
    struct history *history = request->history;
    if (!background_task_collect(&history->task)) {
        if (late && request->connection) {
            error_format(&request->error, "timeout: the files of '%s' could not be listed in time",
                         history->recording);
            connection_answer(TAKE(request->connection), control_failure(&request->error));
        }
        return VERB_WAITS;
    }
    if (!request->connection)
        return 0;
    request->error = history->error;
    return history->status ? history->status
                           : conclude(daemon, request, job, &history->files.clocks);
}

int history_resume(struct daemon *daemon, struct request *request, struct job *job, bool late)
{
    struct history *history = request->history;
    if (history->stage == HISTORY_LISTING)
        return await_listing(daemon, request, job, late);
    if (history->stage == HISTORY_WRITING) {
        storage_abandon_if_stalled(history->socket, 0, SAVE_PATIENCE_NS);
        return background_task_collect(&history->task) ? 0 : VERB_WAITS;
    }
    /* What a full disk holds already can still be read. */
    if (job && !job_has_reached(job, request->ticket) && !job_is_stalled(job) && !late)
        return VERB_WAITS;
    history->stage = HISTORY_LISTING;
    background_task_start(&history->task, "rs-list", daemon->wakeup, list_files, history);
    return VERB_WAITS;
}
