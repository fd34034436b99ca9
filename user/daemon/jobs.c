/* The daemon's list of jobs, and its notes of which outputs a crash would leave unfinished. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "daemon/state.h"
#include "output/recovery.h"
#include "output/rotation.h"

#define MAX_ENDED 64
#define MAX_NOTES 256

struct job *jobs_find(const struct daemon *daemon, const char *name)
{
    struct job *found = NULL;
    /* One that is on its way out may share its name with a later one. */
    array_for_each(job, &daemon->jobs)
        found = strcmp((*job)->name, name) == 0 ? *job : found;
    return found;
}

static json_t *note_of(const struct job *job)
{
    return json_pack("{s:s, s:s*, s:s*, s:I}", "name", job->name,
                     job_settings_rotate(&job->settings) ? "folder" : "file",
                     job->settings.recording.output, "saves", job->settings.save_dir, "serial",
                     (json_int_t)job->serial);
}

static void write_notes(const struct daemon *daemon)
{
    int status = listener_write_notes(&daemon->listener, daemon->notes);
    if (status)
        log_warning("cannot write %s, so a crash would leave files unfinished: %s",
                    daemon->listener.lock_path, strerror(-status));
}

static void drop_note(struct daemon *daemon, const struct job *job)
{
    for (size_t i = 0; i < json_array_size(daemon->notes); i++) {
        const json_t *serial = json_object_get(json_array_get(daemon->notes, i), "serial");
        if ((uint64_t)json_integer_value(serial) == job->serial) {
            json_array_remove(daemon->notes, i);
            write_notes(daemon);
            return;
        }
    }
}

static void recover_file(const char *path, const char *name)
{
    AUTO_FREE char *copy = strdup(path);
    const char *slash = strrchr(path, '/');
    AUTO_CLOSE int folder =
        copy && slash ? open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    int status =
        folder < 0 ? 0
                   : recovery_finish(folder, slash + 1, slash + 1, &(struct provenance){name, ""});
    if (status && status != -ENOENT)
        log_warning("cannot close %s, which can still be read: %s", path, strerror(-status));
}

void jobs_recover(const json_t *notes)
{
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const json_t *note = json_array_get(notes, i);
        const char *name = json_string_value(json_object_get(note, "name"));
        const char *file = json_string_value(json_object_get(note, "file"));
        const char *folder = json_string_value(json_object_get(note, "folder"));
        const char *saves = json_string_value(json_object_get(note, "saves"));
        if (name && file)
            recover_file(file, name);
        if (name && folder)
            rotation_tidy(&(struct rotation_options){.folder = folder, .recording = name});
        if (name && saves)
            rotation_tidy(
                &(struct rotation_options){.folder = saves, .recording = name, .saves = true});
    }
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
    status = status ? status : job_create(&context, name, options, peer, &job, error);
    if (!job)
        return status;
    if (earlier)
        earlier->unwanted = true;
    job->serial = ++daemon->last_serial;
    daemon->jobs.items[daemon->jobs.count++] = *result = job;
    if (json_array_size(daemon->notes) == MAX_NOTES)
        json_array_remove(daemon->notes, 0);
    json_array_append_new(daemon->notes, note_of(job));
    write_notes(daemon);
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
        job->unwanted = ++ended > MAX_ENDED || too_much;
        ended_bytes += job->unwanted ? 0 : bytes;
    }
    return due;
}

bool jobs_sweep(struct daemon *daemon)
{
    size_t kept = 0;
    size_t count = daemon->jobs.count;
    array_for_each(place, &daemon->jobs) {
        struct job *job = *place;
        if (!job->unwanted || !job_has_settled(job)) {
            daemon->jobs.items[kept++] = job;
            continue;
        }
        struct error error;
        int status = job_check_output(job, &error);
        if (status == 0)
            drop_note(daemon, job);
        if (status && daemon->quit_by && job->ended_at >= daemon->quit_since) {
            daemon->status = status;
            daemon->error = error;
        }
        job_destroy(job);
    }
    daemon->jobs.count = kept;
    return kept != count;
}
