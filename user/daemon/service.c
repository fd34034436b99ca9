#include "daemon/service.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "control/client.h"
#include "os/file.h"

bool service_error_is(const struct error *error, const char *code)
{
    return strncmp(error->text, code, strlen(code)) == 0 && error->text[strlen(code)] == ':';
}

const char *service_text(const json_t *object, const char *member)
{
    const char *text = json_string_value(json_object_get(object, member));
    return text ? text : "";
}

json_t *service_status(const struct service *service, struct error *error)
{
    AUTO_JSON json_t *reply = NULL;
    AUTO_CLOSE int fd =
        control_call(service->socket_path, json_pack("{ss}", "verb", "status"), &reply, error);
    json_t *status = json_object_get(reply, "status");
    if (fd >= 0 && !status)
        error_format(error, "failed: the daemon's reply has no status");
    return fd < 0 ? NULL : json_incref(status);
}

static bool is_live(const json_t *recording)
{
    const char *state = service_text(recording, "state");
    return strcmp(state, "ended") != 0 && strcmp(state, "failed") != 0;
}

/* The one of this name, or else the only one. The names of all that were considered are listed. */
static json_t *choose(const json_t *recordings, const char *name, bool live_only,
                      struct buffer *names)
{
    size_t at;
    json_t *recording;
    json_t *only = NULL;
    json_array_foreach(recordings, at, recording) {
        if (live_only && !is_live(recording))
            continue;
        if (strcmp(service_text(recording, "name"), name) == 0)
            return recording;
        only = names->size ? NULL : recording;
        buffer_printf(names, "%s%s", names->size ? ", " : "", service_text(recording, "name"));
    }
    return only;
}

int service_find_recording(const struct service *service, const char *name, json_t **result,
                           struct error *error)
{
    AUTO_JSON json_t *status = service_status(service, error);
    if (!status)
        return -EIO;
    const json_t *recordings = json_object_get(status, "recordings");
    CLEANUP(buffer_deinit) struct buffer names = {0};
    json_t *found = name ? NULL : choose(recordings, service->own_recording, true, &names);
    if (!found && !names.size)
        found = choose(recordings, name ? name : service->own_recording, false, &names);
    if (found && (!name || strcmp(service_text(found, "name"), name) == 0)) {
        *result = json_incref(found);
        return 0;
    }
    if (names.size && name)
        return error_set(error, -ENOENT,
                         "no-such-recording: there is no recording '%.64s'; choose from %s", name,
                         buffer_text(&names));
    if (names.size)
        return error_set(error, -EINVAL, "bad-request: give recording=NAME; choose from %s",
                         buffer_text(&names));
    if (*service_text(status, "fault"))
        return error_set(error, -ENOENT, "not-recording: %s", service_text(status, "fault"));
    return error_set(error, -ENOENT, "not-recording: the daemon is %s, and has no recording",
                     service_text(status, "state"));
}

const char *service_code_of_range(int status)
{
    if (status == RANGE_IS_OUTSIDE)
        return "not-kept";
    return status == RANGE_IS_UNCLEAR ? "bad-request" : "failed";
}

/* The map's own clock is UTC less a nanosecond, since an offset of 0 would mean no clock. */
static int ask_for_times(const char *socket_path, const json_t *request, struct clock_map *map,
                         struct error *error)
{
    json_t *question =
        json_pack("{sssOsO*}", "verb", "times", "name", json_object_get(request, "name"), "timeout",
                  json_object_get(request, "timeout"));
    AUTO_JSON json_t *reply = NULL;
    AUTO_CLOSE int fd = control_call(socket_path, question, &reply, error);
    if (fd < 0)
        return fd;
    size_t at;
    const json_t *stretch;
    json_array_foreach(json_object_get(reply, "stretches"), at, stretch) {
        uint64_t from = (uint64_t)json_integer_value(json_object_get(stretch, "from"));
        uint64_t to = (uint64_t)json_integer_value(json_object_get(stretch, "to"));
        if (clock_map_add(map, (struct clock_span){from - 1, to - 1, 1}))
            return error_set(error, -ENOMEM, "failed: there is no memory for the times");
    }
    return map->spans.count ? 0 : error_set(error, -EPROTO, "failed: the daemon gave no times");
}

int service_put_range(const char *socket_path, json_t *request, const struct wanted_range *range,
                      struct error *error)
{
    CLEANUP(clock_map_deinit) struct clock_map map = {0};
    int status = ask_for_times(socket_path, request, &map, error);
    if (status)
        return status;
    struct summary_range found;
    struct error cause;
    status = wanted_range_resolve(range, &map, &found, &cause);
    if (status)
        return error_set(error, status, "%s: %s", service_code_of_range(status), cause.text);
    uint64_t origin = clock_span_first_utc(&map.spans.items[0]);
    control_put_number(request, "from", origin + found.from);
    if (found.to)
        control_put_number(request, "to", origin + found.to);
    return 0;
}

int service_line_open(struct service_line *line, const struct service *service, json_t *request,
                      struct error *error)
{
    int fd = control_call(service->socket_path, request, NULL, error);
    if (fd < 0)
        return fd;
    pthread_mutex_lock(&line->lock);
    line->fd = fd;
    if (line->cut)
        shutdown(fd, SHUT_RDWR);
    pthread_mutex_unlock(&line->lock);
    return 0;
}

void service_line_cut(struct service_line *line)
{
    pthread_mutex_lock(&line->lock);
    line->cut = true;
    if (line->fd >= 0)
        shutdown(line->fd, SHUT_RDWR);
    pthread_mutex_unlock(&line->lock);
}

void service_line_close(struct service_line *line)
{
    pthread_mutex_lock(&line->lock);
    AUTO_CLOSE int fd = TAKE_FD(line->fd);
    pthread_mutex_unlock(&line->lock);
}

int service_job_begin(struct export_job *job, const struct service *service, int fd,
                      const struct service_export *export, struct error *error)
{
    *job =
        (struct export_job){.error = error, .options = export->options, .budget = service->budget};
    job->options.arguments = service->arguments;
    job->options.labels = service->labels;
    job->options.label_count = service->label_count;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return -errno;
    int status = stream_adopt(copy, &export->filter, &job->stream, error);
    job->read_failed = status;
    if (status)
        return status;
    return export_begin(job);
}

int service_job_end(struct export_job *job, int status)
{
    status = export_end(job, status);
    if (status == -E2BIG)
        return error_set(job->error, status,
                         "too-large: the profile has more distinct stacks than fit in memory; "
                         "ask for less time, or raise --memory");
    if (status) {
        struct error cause = *job->error;
        const char *code = status == CHOICE_NO_SUCH_MEASURE ? "bad-request" : "failed";
        return error_set(job->error, status, "%s: %s", code, cause.text);
    }
    if (job->profile.summary.progress.ending != TRACE_CLOSED)
        return error_set(job->error, -EBADMSG, "failed: the daemon cut the trace short");
    return 0;
}

void service_job_deinit(struct export_job *job)
{
    export_job_deinit(job);
    stream_close(job->stream);
    *job = (struct export_job){0};
}

static ssize_t append(void *cookie, const char *data, size_t size)
{
    struct buffer *out = cookie;
    buffer_put(out, data, size);
    return out->failed ? 0 : (ssize_t)size;
}

FILE *service_open_buffer(struct buffer *out)
{
    buffer_deinit(out);
    return fopencookie(out, "w", (cookie_io_functions_t){.write = append});
}

static int write_to_buffer(const struct export_format *format, struct export_job *job,
                           struct buffer *out)
{
    AUTO_FCLOSE FILE *file = service_open_buffer(out);
    int status = file ? format->write(job, file) : -ENOMEM;
    return !status && (fflush(file) || out->failed) ? -ENOMEM : status;
}

int service_export(const struct service *service, int fd, const char *format,
                   const struct service_export *export, struct buffer *out, struct error *error)
{
    const struct export_format *found = export_find_format(format, error);
    if (!found)
        return -EINVAL;
    CLEANUP(service_job_deinit) struct export_job job;
    int status = service_job_begin(&job, service, fd, export, error);
    if (status == 0)
        status = write_to_buffer(found, &job, out);
    return service_job_end(&job, status);
}

static int set_secret(struct service_secret *secret, const char *text, size_t size,
                      const char *name, struct error *error)
{
    memset(secret, 0, sizeof(*secret));
    if (size >= sizeof(secret->text))
        return error_set(error, -EFBIG, "%s has more than %zu bytes", name, sizeof(*secret) - 1);
    char copy[sizeof(secret->text)] = {0};
    memcpy(copy, text, size);
    if (strlen(copy) < size)
        return error_set(error, -EILSEQ, "%s has zero bytes, as UTF-16 does; save it as UTF-8",
                         name);
    const char *line = text_trim(copy);
    for (const char *at = line; *at; at++)
        if (iscntrl((unsigned char)*at))
            return error_set(error, -EINVAL, "%s is not one line of text", name);
    memcpy(secret->text, line, strlen(line));
    return *line ? 0 : error_set(error, -ENODATA, "%s is empty", name);
}

int service_secret_set(struct service_secret *secret, const char *text, const char *name,
                       struct error *error)
{
    return set_secret(secret, text, strlen(text), name, error);
}

int service_secret_load(struct service_secret *secret, const char *path, struct error *error)
{
    char text[sizeof(secret->text)];
    AUTO_CLOSE int fd = file_open_regular(-1, path);
    ssize_t size = fd < 0 ? fd : file_read_all(fd, text, sizeof(text));
    if (size < 0)
        return error_set(error, (int)size, "cannot read %s: %s", path,
                         size == -EINVAL ? "it is not a regular file" : strerror((int)-size));
    return set_secret(secret, text, (size_t)size, path, error);
}
