/* The daemon's list of jobs. */
#include <errno.h>
#include <sys/stat.h>

#include "daemon/crash_notes.h"
#include "daemon/state.h"

#define MAX_ENDED 64

struct job *jobs_find(const struct daemon *daemon, const char *name)
{
    struct job *found = NULL;
    /* A job that is about to be swept may share its name with a later job, which wins. */
    array_for_each(job, &daemon->jobs)
        found = strcmp((*job)->name, name) == 0 ? *job : found;
    return found;
}

static bool same_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static int check_output_is_free(const struct daemon *daemon, const json_t *options,
                                struct error *error)
{
    const char *output = json_string_value(json_object_get(options, "output"));
    array_for_each(job, &daemon->jobs)
        if (output && (*job)->file && same_file(output, (*job)->settings.recording.output))
            return error_set(error, -EBUSY,
                             "recording '%s' is writing %s; choose another file with -o",
                             (*job)->name, output);
    return 0;
}

int jobs_start(struct daemon *daemon, const char *name, json_t *options, pid_t peer,
               struct job **result, struct error *error)
{
    struct job *earlier = jobs_find(daemon, name);
    if (earlier && earlier->recording)
        return error_set(
            error, -EEXIST,
            "name-taken: there is already a recording '%s'; stop it, or choose another name", name);
    if (array_reserve(&daemon->jobs, 1))
        return error_system(error, -ENOMEM, "start recording");
    struct job *job = NULL;
    struct job_context context = {daemon->engine, daemon->poller, daemon->wakeup, &daemon->kept};
    int status = check_output_is_free(daemon, options, error);
    if (status)
        return status;
    status = job_create(&context, name, options, peer, &job, error);
    if (!job)
        return status;
    if (earlier)
        earlier->unwanted = true;
    job->serial = ++daemon->last_serial;
    daemon->jobs.items[daemon->jobs.count++] = *result = job;
    crash_notes_add(&daemon->listener, daemon->notes, job);
    return status;
}

uint64_t jobs_service(struct daemon *daemon)
{
    if (daemon->engine)
        engine_acknowledge(daemon->engine);
    uint64_t due = UINT64_MAX;
    size_t ended = 0;
    size_t ended_bytes = 0;
    for (size_t i = daemon->jobs.count; i-- > 0;) {
        struct job *job = daemon->jobs.items[i];
        uint64_t wanted = job_service(job);
        due = MIN(due, wanted);
        if (job->recording || job->unwanted)
            continue;
        /* What ended recordings keep would otherwise pile up, at the cost of those that run. */
        size_t bytes = flight_saver_bytes(job->flight_saver);
        bool too_much = bytes && ended_bytes && ended_bytes + bytes > daemon->kept.limit / 2;
        ended++;
        job->unwanted = ended > MAX_ENDED || too_much;
        ended_bytes += job->unwanted ? 0 : bytes;
    }
    return due;
}

bool jobs_sweep(struct daemon *daemon)
{
    size_t kept = 0;
    size_t count = daemon->jobs.count;
    array_for_each(entry, &daemon->jobs) {
        struct job *job = *entry;
        if (!job->unwanted || !job_has_settled(job)) {
            daemon->jobs.items[kept++] = job;
            continue;
        }
        struct error error;
        int status = job_check_output(job, &error);
        if (status == 0)
            crash_notes_remove(&daemon->listener, daemon->notes, job);
        if (status && daemon->quit_by && job->ended_at >= daemon->quit_since) {
            daemon->status = status;
            daemon->error = error;
        }
        job_destroy(job);
    }
    daemon->jobs.count = kept;
    return kept != count;
}
