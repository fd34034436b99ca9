/*
 * What the HTTP server and push share. Both are plain clients of the control socket. Calls block,
 * and any thread may make them. An error's text starts with a code, as the daemon's own do.
 */
#pragma once

#include <jansson.h>
#include <pthread.h>

#include "control/protocol.h"
#include "export/export.h"

/* Constant while either runs. */
struct service {
    const char *socket_path;
    const char *own_recording; /* the name of the daemon's own, whether or not it has one */
    const struct export_label *labels;
    size_t label_count;
    bool arguments;        /* as in export_options */
    struct budget *budget; /* of all exports together */
};

bool service_error_is(const struct error *error, const char *code);
/* "" if the member is not text. */
const char *service_text(const json_t *object, const char *member);

/* NULL on failure. The caller frees it. */
json_t *service_status(const struct service *service, struct error *error);
/* A recording's status. Without a name: the daemon's own, or else the only one. The caller frees
 * it. */
int service_find_recording(const struct service *service, const char *name, json_t **result,
                           struct error *error);

/* The protocol's code for an error of wanted_range_resolve. */
const char *service_code_of_range(int status);
/*
 * Gives a `save` request the `from` and `to` that a range stands for, in what its recording has
 * kept. So a time with no zone is in the caller's.
 */
int service_put_range(const char *socket_path, json_t *request, const struct wanted_range *range,
                      struct error *error);

/* A connection that carries traces. One thread opens, reads and closes it; another may cut it. */
struct service_line {
    pthread_mutex_t lock;
    int fd;
    bool cut;
};

#define SERVICE_LINE_INIT {.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1}

/* Takes over the request. */
int service_line_open(struct service_line *line, const struct service *service, json_t *request,
                      struct error *error);
/* For good: reads come to an end, and so does the daemon's stream. */
void service_line_cut(struct service_line *line);
void service_line_close(struct service_line *line);

struct service_export {
    struct profile_filter filter;
    struct export_options options;
};

/*
 * A job that reads the one whole trace that `fd` gives, within the service's budget: begin; read
 * it; end, with the status so far; deinit. service_job_end returns the final status, which is
 * -E2BIG if the budget was too small. The job keeps `error`.
 */
int service_job_begin(struct export_job *job, const struct service *service, int fd,
                      const struct service_export *export, struct error *error);
int service_job_end(struct export_job *job, int status);
void service_job_deinit(struct export_job *job);

/* A stream that replaces the contents of `out`, or NULL. */
FILE *service_open_buffer(struct buffer *out);
/* Runs such a job in a format, and replaces the contents of `out`. */
int service_export(const struct service *service, int fd, const char *format,
                   const struct service_export *export, struct buffer *out, struct error *error);

/* One line of text, padded with zeroes. */
struct service_secret {
    char text[8192];
};

/* Both trim the text, as text_trim does. No error quotes the text; `name` stands for it. */
int service_secret_set(struct service_secret *secret, const char *text, const char *name,
                       struct error *error);
int service_secret_load(struct service_secret *secret, const char *path, struct error *error);
