#include "daemon/push_formats.h"

#include <ctype.h>
#include <errno.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/text.h"
#include "export/gzip.h"
#include "os/file.h"

#define DEFAULT_SERVICE "ringside"

/* What follows the scheme, or NULL. */
static const char *authority_of(const char *url)
{
    if (strncasecmp(url, "http://", 7) == 0)
        return url + 7;
    return strncasecmp(url, "https://", 8) == 0 ? url + 8 : NULL;
}

int push_check_url(const char *url, struct error *error)
{
    const char *authority = authority_of(url);
    size_t length = authority ? strcspn(authority, "/?") : 0;
    bool plain = true;
    for (const char *at = url; *at; at++)
        plain &= (unsigned char)*at > ' ' && *at != '#';
    if (!length || !plain || *authority == ':')
        return error_set(error, -EINVAL,
                         "--push takes a URL such as http://HOST:4040 or https://HOST");
    return 0;
}

/* Adds the API's path, unless the URL already ends in it. Returns whether the URL has a query. */
static bool put_endpoint(struct buffer *out, const char *url, const char *path, const char *ending)
{
    const char *query = url + strcspn(url, "?");
    const char *start = authority_of(url) + strcspn(authority_of(url), "/?");
    const char *end = query;
    while (end > start && end[-1] == '/')
        end--;
    size_t length = strlen(ending);
    bool whole = (size_t)(end - start) >= length && memcmp(end - length, ending, length) == 0;
    buffer_printf(out, "%.*s%s%s", (int)(end - url), url, whole ? "" : path, query);
    return *query;
}

/* The series' name has no escapes, so '_' stands for what it cannot hold. */
static void put_series_part(struct buffer *out, const char *text, const char *punctuation)
{
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if (isalnum(byte))
            buffer_put(out, text, 1);
        else if (punctuation ? strchr(punctuation, byte) != NULL : !strchr("{},", byte))
            buffer_printf(out, "%%%02X", byte);
        else
            buffer_put_text(out, "_");
    }
}

static bool is_service_name(const struct export_label *label)
{
    return strcmp(label->key, "service_name") == 0 || strcmp(label->key, "service.name") == 0;
}

/* SERVICE{KEY=VALUE,...} */
static void put_series(struct buffer *out, const struct service *service)
{
    const struct export_label *end = service->labels + service->label_count;
    const char *name = DEFAULT_SERVICE;
    for (const struct export_label *label = service->labels; label < end; label++)
        name = is_service_name(label) ? label->value : name;
    put_series_part(out, name, "-.");
    buffer_put_text(out, "%7B");
    const char *separator = "";
    for (const struct export_label *label = service->labels; label < end; label++) {
        if (is_service_name(label))
            continue;
        buffer_put_text(out, separator);
        put_series_part(out, label->key, "");
        buffer_put_text(out, "%3D");
        put_series_part(out, label->value, NULL);
        separator = "%2C";
    }
    buffer_put_text(out, "%7D");
}

static int make_pyroscope(struct push_profile *profile, const struct push_options *options, int fd,
                          struct error *error)
{
    struct push_request *request = &profile->request;
    struct service_export *export = &profile->export;
    /* It files a profile under one kind, and refuses a '-' in a type's name. */
    export->format = "pprof";
    export->options.one_measure = true;
    int status = service_export(options->service, fd, export, &request->body, error);
    if (status)
        return status;
    /* gzip ends with the size of its contents. */
    struct cursor trailer = cursor_over(request->body.data + request->body.size - 4, 4);
    profile->size = cursor_fixed(&trailer, 4);
    profile->empty = !export->total;
    profile->has_next = export->has_waits && export->measure == MEASURE_CPU;
    request->content_type = "application/octet-stream";
    bool has_query = put_endpoint(&request->url, options->url, "/ingest", "/ingest");
    buffer_printf(&request->url, "%cformat=pprof&spyName=ringside&from=%llu&until=%llu&name=",
                  has_query ? '&' : '?', export->from / NS_PER_SECOND,
                  (export->until + NS_PER_SECOND - 1) / NS_PER_SECOND);
    put_series(&request->url, options->service);
    return 0;
}

static int make_otlp(struct push_profile *profile, const struct push_options *options, int fd,
                     struct error *error)
{
    const struct service *service = options->service;
    AUTO_FREE struct export_label *labels = calloc(service->label_count + 1, sizeof(*labels));
    struct push_request *request = &profile->request;
    AUTO_FCLOSE FILE *out = service_open_buffer(&request->body);
    if (!labels || !out)
        return error_system(error, -ENOMEM, "export the trace");
    for (size_t i = 0; i < service->label_count; i++) {
        labels[i] = service->labels[i];
        labels[i].key = is_service_name(&labels[i]) ? "service.name" : labels[i].key;
    }
    struct service_export *export = &profile->export;
    export->format = "otlp";
    export->options.labels = labels;
    export->options.label_count = service->label_count;
    CLEANUP(gzip_deinit) struct gzip gzip = {.out = out};
    int status = service_export(options->service, fd, export, &gzip.pending, error);
    export->options.labels = NULL;
    if (status)
        return status;
    profile->size = gzip.pending.size;
    profile->empty = !export->samples && !export->has_waits;
    request->content_type = "application/x-protobuf";
    request->gzip_encoded = true;
    put_endpoint(&request->url, options->url, "/v1development/profiles", "/profiles");
    return gzip_finish(&gzip) || fflush(out) ? error_system(error, -ENOMEM, "export the trace") : 0;
}

int push_profile_make(struct push_profile *profile, const struct push_options *options,
                      const struct push_item *item, size_t max_size, struct error *error)
{
    AUTO_CLOSE int fd = file_from_memory(item->trace.data, item->trace.size);
    if (fd < 0)
        return error_system(error, fd, "export the trace");
    for (size_t most = PUSH_MAX_SAMPLES; most;) {
        push_profile_deinit(profile);
        profile->export = (struct service_export){
            .measure = item->measure,
            .filter = {.from = item->from, .to = item->span ? item->from + item->span : 0},
            .options = {.max_depth = PUSH_MAX_DEPTH, .max_samples = most}};
        lseek(fd, 0, SEEK_SET);
        int status = options->format == PUSH_OTLP ? make_otlp(profile, options, fd, error)
                                                  : make_pyroscope(profile, options, fd, error);
        if (!status && profile->request.url.failed)
            status = error_system(error, -ENOMEM, "export the trace");
        if (status || profile->empty || profile->size <= max_size)
            return status;
        most = MIN(most, profile->export.entries) * max_size / profile->size * 7 / 8;
    }
    return error_set(error, -EFBIG, "it cannot be made to fit in %s", text_size(max_size).text);
}

void push_profile_deinit(struct push_profile *profile)
{
    buffer_deinit(&profile->request.url);
    buffer_deinit(&profile->request.body);
    *profile = (struct push_profile){0};
}

/* The last field of this number: its bytes, or none and its value. */
static struct cursor find_field(struct cursor in, uint64_t field, uint64_t *value)
{
    struct cursor found = cursor_over(NULL, 0);
    while (cursor_left(&in)) {
        uint64_t tag = cursor_uleb(&in);
        uint64_t number = cursor_uleb(&in);
        if ((tag & 7) != 0 && (tag & 7) != 2)
            break;
        struct cursor bytes = cursor_split(&in, tag & 7 ? MIN(number, cursor_left(&in)) : 0);
        if (tag >> 3 == field && tag & 7)
            found = bytes;
        else if (tag >> 3 == field && value)
            *value = number;
    }
    return found;
}

static enum push_verdict verdict_of(enum push_format format, const struct push_response *response)
{
    long code = response->code;
    if (code / 100 == 2)
        return PUSH_TAKEN;
    /* Pyroscope has no status of its own for its limits on a profile, but names them. */
    if (code == 413 || ((code == 400 || code == 422) &&
                        (strstr(response->body, "max_profile_size") ||
                         strstr(response->body, "max_profile_stacktrace_samples"))))
        return PUSH_TRY_SMALLER;
    /* OTLP forbids another try after any other status. */
    if (code == 429 || (code >= 502 && code <= 504))
        return PUSH_TRY_LATER;
    return format == PUSH_PYROSCOPE && (code == 408 || code >= 500) ? PUSH_TRY_LATER : PUSH_REFUSED;
}

enum push_verdict push_judge(enum push_format format, const struct push_response *response,
                             struct error *why)
{
    enum push_verdict verdict = verdict_of(format, response);
    struct cursor text = cursor_over(response->body, response->size);
    uint64_t rejected = 0;
    /*
     * A success has a partial_success first, and a failure is a Status. Both have a message second.
     */
    if (format == PUSH_OTLP && verdict == PUSH_TAKEN) {
        text = find_field(text, 1, NULL);
        find_field(text, 1, &rejected);
    }
    if (format == PUSH_OTLP && (rejected || response->body[0] == 0x08 || response->body[0] == 0x12))
        text = find_field(text, 2, NULL);
    while (cursor_left(&text) && isspace(text.end[-1]))
        text.end--;
    CLEANUP(buffer_deinit) struct buffer escaped = {0};
    text_put_escaped(&escaped, text.at, MIN(cursor_left(&text), 200));
    const char *remedy = response->code == 401 || response->code == 403
                             ? "; check --push-credentials and --push-tenant"
                         : response->code == 404 || response->code / 100 == 3
                             ? "; check --push and --push-format"
                             : "";
    error_format(why, "the server answered %ld%s%s%s", response->code, escaped.size ? ": " : "",
                 buffer_text(&escaped), remedy);
    return rejected ? PUSH_REFUSED : verdict;
}
