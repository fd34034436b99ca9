#include "daemon/crash_notes.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>

#include "base/cleanup.h"
#include "output/recovery.h"
#include "output/rotation.h"

#define MAX_NOTES 256

static json_t *note_of(const struct job *job)
{
    return json_pack("{s:s, s:s*, s:s*, s:I}", "name", job->name,
                     job_settings_rotate(&job->settings) ? "folder" : "file",
                     job->settings.recording.output, "saves", job->settings.save_dir, "serial",
                     (json_int_t)job->serial);
}

static void write_notes(const struct listener *listener, const json_t *notes)
{
    int status = listener_write_notes(listener, notes);
    if (status)
        log_warning("cannot write %s, so a crash would leave files unfinished: %s",
                    listener->lock_path, strerror(-status));
}

void crash_notes_add(const struct listener *listener, json_t *notes, const struct job *job)
{
    if (json_array_size(notes) == MAX_NOTES)
        json_array_remove(notes, 0);
    json_array_append_new(notes, note_of(job));
    write_notes(listener, notes);
}

void crash_notes_remove(const struct listener *listener, json_t *notes, const struct job *job)
{
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const json_t *serial = json_object_get(json_array_get(notes, i), "serial");
        if ((uint64_t)json_integer_value(serial) == job->serial) {
            json_array_remove(notes, i);
            write_notes(listener, notes);
            return;
        }
    }
}

static void recover_file(const char *path, const char *name)
{
    AUTO_FREE char *copy = strdup(path);
    const char *slash = strrchr(path, '/');
    if (!copy || !slash)
        return;
    AUTO_CLOSE int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    int status = recovery_finish(folder, slash + 1, slash + 1, &(struct trace_origin){name, ""});
    if (status && status != -ENOENT)
        log_warning("cannot close %s, which can still be read: %s", path, strerror(-status));
}

void crash_notes_recover(const struct listener *listener, json_t *notes)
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
    json_array_clear(notes);
    listener_write_notes(listener, notes);
}
