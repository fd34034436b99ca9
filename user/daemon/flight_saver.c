#include "daemon/flight_saver.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>

#include "base/cleanup.h"
#include "daemon/background_task.h"
#include "daemon/readers.h"
#include "os/clock.h"
#include "output/rotation.h"

#define MAX_ASKED_SAVES 4
#define MAX_TIDY_NS (60 * NS_PER_SECOND)

struct save {
    struct flight_saver *saver;
    bool wanted; /* the save waits for the output to reach `ticket` */
    uint64_t ticket;
    struct flight_times times;
    char reason[96];
    struct storage *socket; /* NULL for a save that a trigger made */
    struct flight_range range;
    struct background_task writer;
    /* The writer's results. */
    int status;
    struct error outcome; /* the file's path, or what went wrong */
};

struct flight_saver {
    struct flight_saver_options options;
    struct rotation_options folder;
    struct flight_buffer *flight;
    struct output *output;
    struct save asked[MAX_ASKED_SAVES];
    struct save triggered;
    struct background_task tidying;
    uint64_t tidy_due;
    uint64_t cool_until;
    uint64_t saves;
    struct error last_save;  /* the path of the last triggered save, or empty */
    struct error last_error; /* why the last triggered save failed, or empty */
};

int flight_saver_create(const struct flight_saver_options *options, struct recording *recording,
                        struct output_options output, struct flight_saver **result,
                        struct error *error)
{
    const struct job_settings *settings = options->settings;
    AUTO_FREE struct flight_saver *saver = calloc(1, sizeof(*saver));
    if (!saver)
        return error_system(error, -ENOMEM, "start the flight recorder");
    struct flight_buffer_options buffer = {settings->keep, settings->recording.memory / 2,
                                           options->budget, options->kept};
    struct flight_buffer *flight = flight_buffer_create(&buffer);
    if (!flight)
        return error_system(error, -ENOMEM, "start the flight recorder");
    saver->options = *options;
    saver->folder = (struct rotation_options){settings->save_dir, options->name, true,
                                              settings->retention, settings->owner};
    saver->flight = flight;
    saver->tidy_due = settings->save_dir ? 0 : UINT64_MAX;
    output.storage = flight_buffer_storage(flight);
    output.cut_every = flight_buffer_cut_every(flight);
    output.cut_size = flight_buffer_cut_size(flight);
    int status = recording_add_output(recording, &output, &saver->output);
    if (status) {
        flight_buffer_destroy(flight);
        return error_system(error, status, "start the flight recorder");
    }
    *result = TAKE(saver);
    return 0;
}

void flight_saver_destroy(struct flight_saver *saver)
{
    if (saver)
        flight_buffer_destroy(saver->flight);
    free(saver);
}

struct output *flight_saver_output(const struct flight_saver *saver)
{
    return saver ? saver->output : NULL;
}

void flight_saver_recording_ended(struct flight_saver *saver)
{
    saver->output = NULL;
}

static void write_save(void *context)
{
    struct save *save = context;
    const struct rotation_options *folder = &save->saver->folder;
    struct storage *storage = save->socket;
    if (!storage)
        save->status = rotation_create(folder, &storage, &save->outcome);
    if (save->status)
        return;
    const char *name;
    save->status = flight_range_write(&save->range, storage, save->reason, &name);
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
    return save->wanted || !background_task_is_idle(&save->writer);
}

static void finish(struct flight_saver *saver, struct save *save)
{
    if (save == &saver->triggered && save->status) {
        saver->last_error = save->outcome;
        log_warning("%s, but %s", save->reason, save->outcome.text);
    } else if (save == &saver->triggered) {
        saver->saves++;
        saver->last_save = save->outcome;
        saver->last_error = (struct error){0};
        log_warning("%s; saved %s", save->reason, save->outcome.text);
    }
    flight_range_deinit(&save->range);
    storage_destroy(save->socket);
    *save = (struct save){0};
}

static void advance(struct flight_saver *saver, struct save *save)
{
    bool may_start = save->socket || background_task_is_idle(&saver->tidying);
    if (save->wanted && may_start &&
        (!saver->output || output_has_reached(saver->output, save->ticket))) {
        save->wanted = false;
        save->status = flight_buffer_take(saver->flight, save->times, &save->range);
        if (save->status) {
            error_system(&save->outcome, save->status, "save");
            finish(saver, save);
        } else {
            background_task_start(&save->writer, "rs-save", saver->options.wakeup, write_save,
                                  save);
        }
    }
    if (background_task_collect(&save->writer))
        finish(saver, save);
}

static void tidy(void *context)
{
    rotation_tidy(&((const struct flight_saver *)context)->folder);
}

uint64_t flight_saver_service(struct flight_saver *saver, uint64_t closing_since)
{
    background_task_collect(&saver->tidying);
    advance(saver, &saver->triggered);
    uint64_t now = clock_now();
    uint64_t due = UINT64_MAX;
    for (struct save *save = saver->asked; save < saver->asked + MAX_ASKED_SAVES; save++) {
        advance(saver, save);
        if (!save->socket)
            continue;
        storage_abandon_if_stalled(save->socket, closing_since,
                                   closing_since ? READER_PATIENCE_NS : SAVE_PATIENCE_NS);
        due = now + READER_CHECK_NS;
    }
    if (closing_since || is_in_use(&saver->triggered) || !background_task_is_idle(&saver->tidying))
        return due;
    if (now >= saver->tidy_due) {
        uint64_t age = saver->folder.retention.age;
        saver->tidy_due = age ? now + MIN(MAX(age / 4, NS_PER_SECOND), MAX_TIDY_NS) : UINT64_MAX;
        background_task_start(&saver->tidying, "rs-tidy", saver->options.wakeup, tidy, saver);
    }
    return MIN(due, saver->tidy_due);
}

bool flight_saver_is_busy(const struct flight_saver *saver)
{
    for (size_t i = 0; i < MAX_ASKED_SAVES; i++)
        if (is_in_use(&saver->asked[i]))
            return true;
    return is_in_use(&saver->triggered) || !background_task_is_idle(&saver->tidying);
}

void flight_saver_abandon(struct flight_saver *saver)
{
    for (size_t i = 0; i < MAX_ASKED_SAVES; i++)
        if (saver->asked[i].socket)
            saver->asked[i].socket->abandoned = true;
}

int flight_saver_check_room(const struct flight_saver *saver, struct error *error)
{
    for (size_t i = 0; i < MAX_ASKED_SAVES; i++)
        if (!is_in_use(&saver->asked[i]))
            return 0;
    return error_set(error, -EBUSY, "too-many: %d saves of '%s' are under way; try again",
                     MAX_ASKED_SAVES, saver->options.name);
}

static void want(struct flight_saver *saver, struct save *save)
{
    save->saver = saver;
    save->wanted = true;
    save->ticket = saver->output ? output_cut(saver->output) : 0;
}

void flight_saver_save(struct flight_saver *saver, struct flight_times times, int socket)
{
    struct save *save = saver->asked;
    while (is_in_use(save))
        save++;
    *save =
        (struct save){.times = times, .reason = "saved", .socket = storage_for_fd(socket, false)};
    if (save->socket)
        want(saver, save);
}

/* Child processes and pipelines are ended with these signals all day long. */
static bool is_routine(int signal)
{
    return signal == SIGHUP || signal == SIGINT || signal == SIGPIPE || signal == SIGTERM;
}

void flight_saver_trigger(struct flight_saver *saver, const struct trigger *trigger, bool named)
{
    const struct job_settings *settings = saver->options.settings;
    struct save *save = &saver->triggered;
    if (clock_now() < saver->cool_until || is_in_use(save) ||
        (!named && is_routine(trigger->signal)))
        return;
    saver->cool_until = clock_now() + settings->cool_down;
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
    want(saver, save);
}

static json_t *text_if_any(const struct error *text)
{
    return control_text(*text->text ? text->text : NULL);
}

int flight_saver_map_clocks(const struct flight_saver *saver, struct clock_map *map)
{
    return flight_buffer_map_clocks(saver->flight, saver->output ? clock_now() : 0, map);
}

size_t flight_saver_bytes(const struct flight_saver *saver)
{
    return saver ? flight_buffer_contents(saver->flight, 0).bytes : 0;
}

json_t *flight_saver_status(struct flight_saver *saver)
{
    struct flight_buffer_contents held =
        flight_buffer_contents(saver->flight, saver->output ? clock_now() : 0);
    return json_pack("{s:I, s:I, s:I, s:I, s:o, s:o}", "limit_ns",
                     (json_int_t)saver->options.settings->keep, "span_ns", (json_int_t)held.span,
                     "bytes", (json_int_t)held.bytes, "saves", (json_int_t)saver->saves,
                     "last_save", text_if_any(&saver->last_save), "save_error",
                     text_if_any(&saver->last_error));
}
