#include "daemon/flight_saver.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>

#include "base/cleanup.h"
#include "daemon/background_task.h"
#include "daemon/readers.h"
#include "os/clock.h"
#include "output/flight_buffer.h"
#include "output/rotation.h"

/* A save keeps its part of the past alive, so a stalled one must end some time. */
#define SAVE_PATIENCE_NS (30 * NS_PER_SECOND)
#define MAX_ASKED_SAVES 4
#define MAX_TIDY_NS (60 * NS_PER_SECOND)

struct save {
    struct flight_saver *flight_saver;
    bool wanted; /* and waits for its ticket */
    uint64_t ticket;
    uint64_t last;
    char reason[96];
    struct storage *socket; /* NULL for one of our own */
    struct flight_range flight_range;
    struct background_task background_task;
    /* The background task's results. */
    int status;
    struct error outcome; /* the file's path, or what went wrong */
};

struct flight_saver {
    struct flight_saver_options options;
    struct rotation_options folder;
    struct flight *flight;
    struct output *output;
    struct save asked[MAX_ASKED_SAVES];
    struct save own;
    struct background_task tidying;
    uint64_t tidy_due;
    uint64_t cool_until;
    uint64_t saves;
    struct error last_save; /* empty if there is none, as is the next */
    struct error last_error;
};

int flight_saver_create(const struct flight_saver_options *options, struct recording *recording,
                        struct output_options output, struct flight_saver **result,
                        struct error *error)
{
    const struct job_settings *settings = options->settings;
    AUTO_FREE struct flight_saver *flight_saver = calloc(1, sizeof(*flight_saver));
    struct flight *flight =
        flight_saver
            ? flight_create(&(struct flight_options){settings->keep, settings->recording.memory / 2,
                                                     options->budget, options->kept})
            : NULL;
    if (!flight)
        return error_system(error, -ENOMEM, "start the flight recorder");
    flight_saver->options = *options;
    flight_saver->folder = (struct rotation_options){settings->save_dir, options->name, true,
                                                     settings->retention, settings->owner};
    flight_saver->flight = flight;
    flight_saver->tidy_due = settings->save_dir ? 0 : UINT64_MAX;
    output.storage = flight_storage(flight);
    output.cut_every = flight_cut_every(flight);
    output.cut_size = flight_cut_size(flight);
    int status = recording_add_output(recording, &output, &flight_saver->output);
    if (status) {
        flight_destroy(flight);
        return error_system(error, status, "start the flight recorder");
    }
    *result = TAKE(flight_saver);
    return 0;
}

void flight_saver_destroy(struct flight_saver *flight_saver)
{
    if (flight_saver)
        flight_destroy(flight_saver->flight);
    free(flight_saver);
}

struct output *flight_saver_output(const struct flight_saver *flight_saver)
{
    return flight_saver ? flight_saver->output : NULL;
}

void flight_saver_recording_ended(struct flight_saver *flight_saver)
{
    flight_saver->output = NULL;
}

static void write_save(void *context)
{
    struct save *save = context;
    const struct rotation_options *folder = &save->flight_saver->folder;
    struct storage *storage = save->socket;
    save->status = storage ? 0 : rotation_create(folder, &storage, &save->outcome);
    if (save->status)
        return;
    const char *name;
    save->status = flight_range_write(&save->flight_range, storage, save->reason, &name);
    if (save->socket)
        return;
    if (save->status)
        error_format(&save->outcome, "cannot save in %s: %s", folder->folder,
                     strerror(-save->status));
    else
        error_format(&save->outcome, "%s/%s", folder->folder, name);
    storage_destroy(storage);
}

static bool is_in_use(const struct save *save)
{
    return save->wanted || !background_task_is_idle(&save->background_task);
}

static void finish(struct flight_saver *flight_saver, struct save *save)
{
    if (save == &flight_saver->own && save->status) {
        flight_saver->last_error = save->outcome;
        log_warning("%s, but %s", save->reason, save->outcome.text);
    } else if (save == &flight_saver->own) {
        flight_saver->saves++;
        flight_saver->last_save = save->outcome;
        flight_saver->last_error = (struct error){0};
        log_warning("%s; saved %s", save->reason, save->outcome.text);
    }
    flight_range_deinit(&save->flight_range);
    storage_destroy(save->socket);
    *save = (struct save){0};
}

static void advance(struct flight_saver *flight_saver, struct save *save)
{
    bool may_start = save->socket || background_task_is_idle(&flight_saver->tidying);
    if (save->wanted && may_start &&
        (!flight_saver->output || output_has_reached(flight_saver->output, save->ticket))) {
        save->wanted = false;
        save->status = flight_take(flight_saver->flight, save->last, &save->flight_range);
        if (save->status) {
            error_system(&save->outcome, save->status, "save");
            finish(flight_saver, save);
        } else {
            background_task_start(&save->background_task, "rs-save", flight_saver->options.wakeup,
                                  write_save, save);
        }
    }
    if (background_task_collect(&save->background_task))
        finish(flight_saver, save);
}

static void tidy(void *context)
{
    rotation_tidy(&((const struct flight_saver *)context)->folder);
}

uint64_t flight_saver_service(struct flight_saver *flight_saver, uint64_t closing_since)
{
    background_task_collect(&flight_saver->tidying);
    advance(flight_saver, &flight_saver->own);
    uint64_t now = clock_now();
    uint64_t due = UINT64_MAX;
    for (struct save *save = flight_saver->asked; save < flight_saver->asked + MAX_ASKED_SAVES;
         save++) {
        advance(flight_saver, save);
        if (!save->socket)
            continue;
        storage_abandon_if_stalled(save->socket, closing_since,
                                   closing_since ? READER_PATIENCE_NS : SAVE_PATIENCE_NS);
        due = now + READER_CHECK_NS;
    }
    if (closing_since || is_in_use(&flight_saver->own) ||
        !background_task_is_idle(&flight_saver->tidying))
        return due;
    if (now >= flight_saver->tidy_due) {
        uint64_t age = flight_saver->folder.retention.age;
        flight_saver->tidy_due =
            age ? now + MIN(MAX(age / 4, NS_PER_SECOND), MAX_TIDY_NS) : UINT64_MAX;
        background_task_start(&flight_saver->tidying, "rs-tidy", flight_saver->options.wakeup, tidy,
                              flight_saver);
    }
    return MIN(due, flight_saver->tidy_due);
}

bool flight_saver_is_busy(const struct flight_saver *flight_saver)
{
    for (size_t i = 0; i < MAX_ASKED_SAVES; i++)
        if (is_in_use(&flight_saver->asked[i]))
            return true;
    return is_in_use(&flight_saver->own) || !background_task_is_idle(&flight_saver->tidying);
}

void flight_saver_abandon(struct flight_saver *flight_saver)
{
    for (size_t i = 0; i < MAX_ASKED_SAVES; i++)
        if (flight_saver->asked[i].socket)
            flight_saver->asked[i].socket->abandoned = true;
}

int flight_saver_check_room(const struct flight_saver *flight_saver, struct error *error)
{
    for (size_t i = 0; i < MAX_ASKED_SAVES; i++)
        if (!is_in_use(&flight_saver->asked[i]))
            return 0;
    return error_set(error, -EBUSY, "too-many: %d saves of '%s' are under way; try again",
                     MAX_ASKED_SAVES, flight_saver->options.name);
}

static void want(struct flight_saver *flight_saver, struct save *save)
{
    save->flight_saver = flight_saver;
    save->wanted = true;
    save->ticket = flight_saver->output ? output_cut(flight_saver->output) : 0;
}

void flight_saver_save(struct flight_saver *flight_saver, uint64_t last, int socket)
{
    struct save *save = flight_saver->asked;
    while (is_in_use(save))
        save++;
    *save = (struct save){.last = last, .reason = "saved", .socket = storage_for_fd(socket, false)};
    if (save->socket)
        want(flight_saver, save);
}

/* These are how helpers and pipelines are told to end, all day long. */
static bool is_routine(int signal)
{
    return signal == SIGHUP || signal == SIGINT || signal == SIGPIPE || signal == SIGTERM;
}

void flight_saver_trigger(struct flight_saver *flight_saver, const struct trigger *trigger,
                          bool named)
{
    const struct job_settings *settings = flight_saver->options.settings;
    struct save *save = &flight_saver->own;
    if (clock_now() < flight_saver->cool_until || is_in_use(save) ||
        (!named && is_routine(trigger->signal)))
        return;
    flight_saver->cool_until = clock_now() + settings->cool_down;
    const char *name = sigabbrev_np(trigger->signal);
    if (!trigger->signal)
        snprintf(save->reason, sizeof(save->reason),
                 "process %d stayed above %" PRIu64 "%% of a CPU", trigger->pid,
                 settings->triggers.busy_percent);
    else if (name)
        snprintf(save->reason, sizeof(save->reason), "process %d died of SIG%s", trigger->pid,
                 name);
    else
        snprintf(save->reason, sizeof(save->reason), "process %d died of signal %d", trigger->pid,
                 trigger->signal);
    want(flight_saver, save);
}

static json_t *text_if_any(const struct error *text)
{
    return control_text(*text->text ? text->text : NULL);
}

size_t flight_saver_bytes(const struct flight_saver *flight_saver)
{
    return flight_saver ? flight_contents(flight_saver->flight, 0).bytes : 0;
}

json_t *flight_saver_status(struct flight_saver *flight_saver)
{
    struct flight_contents held =
        flight_contents(flight_saver->flight, flight_saver->output ? clock_now() : 0);
    return json_pack("{s:I, s:I, s:I, s:I, s:o, s:o}", "limit_ns",
                     (json_int_t)flight_saver->options.settings->keep, "span_ns",
                     (json_int_t)held.span, "bytes", (json_int_t)held.bytes, "saves",
                     (json_int_t)flight_saver->saves, "last_save",
                     text_if_any(&flight_saver->last_save), "save_error",
                     text_if_any(&flight_saver->last_error));
}
