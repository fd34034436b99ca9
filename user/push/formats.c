#include "push/formats.h"

#include <ctype.h>
#include <errno.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "export/gzip.h"
#include "export/otlp.h"
#include "export/pprof.h"
#include "export/store_limits.h"

/* Bytes in pprof: of a sample's heading and values, a frame, a label, and a mapping. */
#define SAMPLE_SIZE 16
#define FRAME_SIZE 2
#define LABEL_SIZE 8
#define MAPPING_SIZE 32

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

static void put_series_label(struct buffer *out, const char **separator, const char *key,
                             const char *value)
{
    buffer_put_text(out, *separator);
    put_series_part(out, key, "");
    buffer_put_text(out, "%3D");
    put_series_part(out, value, NULL);
    *separator = "%2C";
}

/* SERVICE{KEY=VALUE,...} */
static void put_series(struct buffer *out, const struct samples *samples, uint32_t group)
{
    const struct export_job *job = samples->job;
    const struct locations *locations = &job->stream->locations;
    put_series_part(out, locations_text(locations, samples->owners.all.items[group].service),
                    "-./");
    buffer_put_text(out, "%7B");
    const char *separator = "";
    for (size_t i = 0; i < job->options.label_count; i++) {
        const struct export_label *label = &job->options.labels[i];
        if (!export_is_same_key(label->key, "service_name"))
            put_series_label(out, &separator, label->key, label->value);
    }
    if (samples->owners.host && !export_label_value(job, "host"))
        put_series_label(out, &separator, "host", locations_text(locations, samples->owners.host));
    buffer_put_text(out, "%7D");
}

/* A store counts a profile's age from its start, and some time must be left for an outage. */
uint64_t push_profile_length(uint64_t asked)
{
    return asked > STORE_MAX_AGE / 2 ? asked / 2 : asked;
}

bool push_has_measure(enum push_format format, const struct measure *measure)
{
    return format == PUSH_OTLP || !measure_has_running(measure);
}

size_t push_sample_size(const struct samples *samples, const struct sample *sample)
{
    return SAMPLE_SIZE +
           FRAME_SIZE * locations_depth(&samples->job->stream->locations, sample->key.path) +
           LABEL_SIZE * (size_t)samples->owners.all.items[sample->key.owner].count;
}

/* Pyroscope counts OTLP as the pprof that it makes of it, where each sample adds its mappings. */
static size_t size_once_converted(const struct samples *samples, const struct sample *sample)
{
    const struct locations *locations = &samples->job->stream->locations;
    uint64_t modules = 1;
    for (uint32_t path = sample->key.path; path; path = locations->paths.items[path].parent)
        modules |= 1ull << locations->all.items[locations->paths.items[path].location].module % 64;
    return push_sample_size(samples, sample) + MAPPING_SIZE * (size_t)__builtin_popcountll(modules);
}

static ssize_t make_pyroscope(struct push_exchange *exchange, const char *url,
                              const struct samples *samples, struct samples_range range, FILE *body)
{
    exchange->content_type = "application/octet-stream";
    bool has_query = put_endpoint(&exchange->url, url, "/ingest", "/ingest");
    buffer_printf(&exchange->url, "%cformat=pprof&spyName=ringside&from=%llu&until=%llu&name=",
                  has_query ? '&' : '?', range.span.utc / NS_PER_SECOND,
                  (range.span.utc + range.span.duration + NS_PER_SECOND - 1) / NS_PER_SECOND);
    put_series(&exchange->url, samples, samples_group(samples, range.items));
    ssize_t size = pprof_write(samples, range, body);
    /* The series' labels count too, and are shorter than the URL. */
    return size < 0 ? size : size + (ssize_t)exchange->url.size;
}

static ssize_t make_otlp(struct push_exchange *exchange, const char *url,
                         const struct samples *samples, struct samples_range range, FILE *body)
{
    exchange->content_type = "application/x-protobuf";
    exchange->gzip_encoded = true;
    put_endpoint(&exchange->url, url, "/v1development/profiles", "/profiles");
    CLEANUP(gzip_deinit) struct gzip gzip = {.out = body};
    if (otlp_write(samples, range, &gzip.pending) || gzip_finish(&gzip))
        return -ENOMEM;
    size_t size = gzip.size;
    array_for_each(sample, &range)
        size += samples_is_written(samples, sample) ? size_once_converted(samples, sample) : 0;
    return (ssize_t)size;
}

ssize_t push_make_request(struct push_exchange *exchange, const struct push_options *options,
                          const struct samples *samples, struct samples_range range)
{
    push_exchange_deinit(exchange);
    AUTO_FCLOSE FILE *body = service_open_buffer(&exchange->body);
    if (!body)
        return -ENOMEM;
    ssize_t size = options->format == PUSH_OTLP
                       ? make_otlp(exchange, options->url, samples, range, body)
                       : make_pyroscope(exchange, options->url, samples, range, body);
    return fflush(body) || exchange->body.failed || exchange->url.failed ? -ENOMEM : size;
}
