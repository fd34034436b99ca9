#include "daemon/keeper.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>

#include "base/cleanup.h"
#include "daemon/archive.h"
#include "daemon/errand.h"
#include "daemon/flight.h"
#include "daemon/readers.h"
#include "os/clock.h"

/* A save keeps its part of the past alive, so a stalled one must end some time. */
#define SAVE_PATIENCE_NS (30 * NS_PER_SECOND)
#define MAX_ASKED_SAVES 4
#define MAX_TIDY_NS (60 * NS_PER_SECOND)

struct save {
    struct keeper *keeper;
    bool wanted; /* and waits for its ticket */
    uint64_t ticket;
    uint64_t last;
    char reason[96];
    struct destination *socket; /* NULL for one of our own */
    struct reel reel;
    struct errand errand;
    /* The errand's results. */
    int status;
    struct error outcome; /* the file's path, or what went wrong */
};

struct keeper {
    struct keeper_options options;
    struct archive_options folder;
    struct flight *flight;
    struct outlet *outlet;
    struct save asked[MAX_ASKED_SAVES];
    struct save own;
    struct errand tidying;
    uint64_t tidy_due;
    uint64_t cool_until;
    uint64_t saves;
    struct error last_save; /* empty if there is none, as is the next */
    struct error last_error;
};

int keeper_create(const struct keeper_options *options, struct recording *recording,
                  struct outlet_options outlet, struct keeper **result, struct error *error)
{
    const struct plan *plan = options->plan;
    AUTO_FREE struct keeper *keeper = calloc(1, sizeof(*keeper));
    struct flight *flight =
        keeper ? flight_create(&(struct flight_options){plan->keep, plan->memory / 2,
                                                        options->budget, options->kept})
               : NULL;
    if (!flight)
        return error_system(error, -ENOMEM, "start the flight recorder");
    keeper->options = *options;
    keeper->folder =
        (struct archive_options){plan->save_dir, options->name, true, plan->retention, plan->owner};
    keeper->flight = flight;
    keeper->tidy_due = plan->save_dir ? 0 : UINT64_MAX;
    outlet.destination = flight_destination(flight);
    outlet.cut_every = flight_cut_every(flight);
    outlet.cut_size = flight_cut_size(flight);
    int status = recording_add_outlet(recording, &outlet, &keeper->outlet);
    if (status) {
        flight_destroy(flight);
        return error_system(error, status, "start the flight recorder");
    }
    *result = TAKE(keeper);
    return 0;
}

void keeper_destroy(struct keeper *keeper)
{
    if (keeper)
        flight_destroy(keeper->flight);
    free(keeper);
}

struct outlet *keeper_outlet(const struct keeper *keeper)
{
    return keeper ? keeper->outlet : NULL;
}

void keeper_recording_ended(struct keeper *keeper)
{
    keeper->outlet = NULL;
}

static void write_save(void *context)
{
    struct save *save = context;
    const struct archive_options *folder = &save->keeper->folder;
    struct destination *destination = save->socket;
    save->status = destination ? 0 : archive_create(folder, &destination, &save->outcome);
    if (save->status)
        return;
    const char *name;
    save->status = reel_write(&save->reel, destination, save->reason, &name);
    if (save->socket)
        return;
    if (save->status)
        error_format(&save->outcome, "cannot save in %s: %s", folder->folder,
                     strerror(-save->status));
    else
        error_format(&save->outcome, "%s/%s", folder->folder, name);
    destination_destroy(destination);
}

static bool is_in_use(const struct save *save)
{
    return save->wanted || !errand_is_idle(&save->errand);
}

static void finish(struct keeper *keeper, struct save *save)
{
    if (save == &keeper->own && save->status) {
        keeper->last_error = save->outcome;
        log_warning("%s, but %s", save->reason, save->outcome.text);
    } else if (save == &keeper->own) {
        keeper->saves++;
        keeper->last_save = save->outcome;
        keeper->last_error = (struct error){0};
        log_warning("%s; saved %s", save->reason, save->outcome.text);
    }
    reel_deinit(&save->reel);
    destination_destroy(save->socket);
    *save = (struct save){0};
}

static void advance(struct keeper *keeper, struct save *save)
{
    bool may_start = save->socket || errand_is_idle(&keeper->tidying);
    if (save->wanted && may_start &&
        (!keeper->outlet || outlet_has_reached(keeper->outlet, save->ticket))) {
        save->wanted = false;
        save->status = flight_take(keeper->flight, save->last, &save->reel);
        if (save->status) {
            error_system(&save->outcome, save->status, "save");
            finish(keeper, save);
        } else {
            errand_start(&save->errand, "rs-save", keeper->options.bell, write_save, save);
        }
    }
    if (errand_collect(&save->errand))
        finish(keeper, save);
}

static void tidy(void *context)
{
    archive_tidy(&((const struct keeper *)context)->folder);
}

uint64_t keeper_service(struct keeper *keeper, uint64_t closing_since)
{
    errand_collect(&keeper->tidying);
    advance(keeper, &keeper->own);
    uint64_t now = clock_now();
    uint64_t due = UINT64_MAX;
    for (struct save *save = keeper->asked; save < keeper->asked + MAX_ASKED_SAVES; save++) {
        advance(keeper, save);
        if (!save->socket)
            continue;
        destination_abandon_if_stalled(save->socket, closing_since,
                                       closing_since ? READER_PATIENCE_NS : SAVE_PATIENCE_NS);
        due = now + READER_CHECK_NS;
    }
    if (closing_since || is_in_use(&keeper->own) || !errand_is_idle(&keeper->tidying))
        return due;
    if (now >= keeper->tidy_due) {
        uint64_t age = keeper->folder.retention.age;
        keeper->tidy_due = age ? now + MIN(MAX(age / 4, NS_PER_SECOND), MAX_TIDY_NS) : UINT64_MAX;
        errand_start(&keeper->tidying, "rs-tidy", keeper->options.bell, tidy, keeper);
    }
    return MIN(due, keeper->tidy_due);
}

bool keeper_is_busy(const struct keeper *keeper)
{
    for (size_t i = 0; i < MAX_ASKED_SAVES; i++)
        if (is_in_use(&keeper->asked[i]))
            return true;
    return is_in_use(&keeper->own) || !errand_is_idle(&keeper->tidying);
}

void keeper_abandon(struct keeper *keeper)
{
    for (size_t i = 0; i < MAX_ASKED_SAVES; i++)
        if (keeper->asked[i].socket)
            keeper->asked[i].socket->abandoned = true;
}

int keeper_check_room(const struct keeper *keeper, struct error *error)
{
    for (size_t i = 0; i < MAX_ASKED_SAVES; i++)
        if (!is_in_use(&keeper->asked[i]))
            return 0;
    return error_set(error, -EBUSY, "too-many: %d saves of '%s' are under way; try again",
                     MAX_ASKED_SAVES, keeper->options.name);
}

static void want(struct keeper *keeper, struct save *save)
{
    save->keeper = keeper;
    save->wanted = true;
    save->ticket = keeper->outlet ? outlet_cut(keeper->outlet) : 0;
}

void keeper_save(struct keeper *keeper, uint64_t last, int socket)
{
    struct save *save = keeper->asked;
    while (is_in_use(save))
        save++;
    *save =
        (struct save){.last = last, .reason = "saved", .socket = destination_for_fd(socket, false)};
    if (save->socket)
        want(keeper, save);
}

/* These are how helpers and pipelines are told to end, all day long. */
static bool is_routine(int signal)
{
    return signal == SIGHUP || signal == SIGINT || signal == SIGPIPE || signal == SIGTERM;
}

void keeper_alarm(struct keeper *keeper, const struct alarm *alarm, bool named)
{
    const struct plan *plan = keeper->options.plan;
    struct save *save = &keeper->own;
    if (clock_now() < keeper->cool_until || is_in_use(save) ||
        (!named && is_routine(alarm->signal)))
        return;
    keeper->cool_until = clock_now() + plan->cool_down;
    const char *name = sigabbrev_np(alarm->signal);
    if (!alarm->signal)
        snprintf(save->reason, sizeof(save->reason),
                 "process %d stayed above %" PRIu64 "%% of a CPU", alarm->pid,
                 plan->watch.busy_percent);
    else if (name)
        snprintf(save->reason, sizeof(save->reason), "process %d died of SIG%s", alarm->pid, name);
    else
        snprintf(save->reason, sizeof(save->reason), "process %d died of signal %d", alarm->pid,
                 alarm->signal);
    want(keeper, save);
}

static json_t *text_if_any(const struct error *text)
{
    return control_text(*text->text ? text->text : NULL);
}

size_t keeper_bytes(const struct keeper *keeper)
{
    return keeper ? flight_contents(keeper->flight, 0).bytes : 0;
}

json_t *keeper_status(struct keeper *keeper)
{
    struct flight_contents held = flight_contents(keeper->flight, keeper->outlet ? clock_now() : 0);
    return json_pack("{s:I, s:I, s:I, s:I, s:o, s:o}", "limit_ns",
                     (json_int_t)keeper->options.plan->keep, "span_ns", (json_int_t)held.span,
                     "bytes", (json_int_t)held.bytes, "saves", (json_int_t)keeper->saves,
                     "last_save", text_if_any(&keeper->last_save), "save_error",
                     text_if_any(&keeper->last_error));
}
