#include "push/curl.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <strings.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/library.h"

#define MAX_RETRY_AFTER 3600
#define POLL_MS 200
/* Pyroscope quotes all of a profile's labels before it says what is wrong. */
#define MAX_ANSWER_SIZE (128 * KIB)

/* clang-format off */
#define FUNCTIONS(F) \
    F(global_init) F(global_cleanup) F(easy_init) F(easy_cleanup) F(easy_reset) F(easy_setopt) \
    F(easy_getinfo) F(easy_strerror) F(multi_init) F(multi_cleanup) F(multi_add_handle) \
    F(multi_remove_handle) F(multi_perform) F(multi_poll) F(multi_info_read) F(slist_append) \
    F(slist_free_all) F(multi_setopt)
/* clang-format on */
#define DECLARE(name) __typeof__(curl_##name) *(name);
#define LOAD(name) complete &= (curl->name = dlsym(library, "curl_" #name)) != NULL;
#define SET(option, value) \
    (refused |= curl->easy_setopt(transfer->easy, CURLOPT_##option, value) != 0)

struct transfer {
    CURL *easy; /* NULL until it is first needed */
    struct curl_slist *headers;
    CURLcode result;
    char reason[CURL_ERROR_SIZE];
};

struct push_curl {
    FUNCTIONS(DECLARE)
    const struct push_options *options;
    const _Atomic uint64_t *give_up;
    CURLM *multi; /* keeps the connections from one request to the next */
    struct transfer transfers[PUSH_MAX_AT_ONCE];
};

void push_exchange_deinit(struct push_exchange *exchange)
{
    buffer_deinit(&exchange->url);
    buffer_deinit(&exchange->body);
    buffer_deinit(&exchange->answer);
    *exchange = (struct push_exchange){0};
}

static int load(struct push_curl *curl, struct error *error)
{
    void *library = library_open("libcurl.so.4");
    library = library ? library : library_open("libcurl-gnutls.so.4");
    bool complete = library;
    if (library) {
        FUNCTIONS(LOAD)
    }
    if (!complete)
        return error_set(error, -ELIBACC, "--push needs libcurl 7.66 or later; %s",
                         library_remedy("install libcurl4"));
    return curl->global_init(CURL_GLOBAL_DEFAULT) ? error_system(error, -EIO, "start libcurl") : 0;
}

int push_curl_create(const struct push_options *options, const _Atomic uint64_t *give_up,
                     struct push_curl **result, struct error *error)
{
    AUTO_FREE struct push_curl *curl = calloc(1, sizeof(*curl));
    if (!curl)
        return error_system(error, -ENOMEM, "start libcurl");
    int status = load(curl, error);
    if (status)
        return status;
    curl->options = options;
    curl->give_up = give_up;
    curl->multi = curl->multi_init();
    if (!curl->multi) {
        push_curl_destroy(TAKE(curl));
        return error_system(error, -ENOMEM, "start libcurl");
    }
    curl->multi_setopt(curl->multi, CURLMOPT_MAXCONNECTS, (long)PUSH_MAX_AT_ONCE);
    *result = TAKE(curl);
    return 0;
}

void push_curl_destroy(struct push_curl *curl)
{
    if (!curl)
        return;
    for (size_t i = 0; i < PUSH_MAX_AT_ONCE; i++) {
        curl->easy_cleanup(curl->transfers[i].easy);
        curl->slist_free_all(curl->transfers[i].headers);
    }
    curl->multi_cleanup(curl->multi);
    curl->global_cleanup();
    free(curl);
}

static size_t keep_start(char *data, size_t size, size_t count, void *argument)
{
    struct buffer *answer = argument;
    buffer_put(answer, data, MIN(size * count, MAX_ANSWER_SIZE - answer->size));
    return size * count;
}

/* Returns whether it failed. */
static bool add_header(struct push_curl *curl, struct transfer *transfer, const char *start,
                       const char *value)
{
    CLEANUP(buffer_deinit) struct buffer line = {0};
    buffer_printf(&line, "%s%s", start, value);
    const char *text = buffer_text(&line);
    struct curl_slist *longer = line.failed ? NULL : curl->slist_append(transfer->headers, text);
    transfer->headers = longer ? longer : transfer->headers;
    return !longer;
}

static bool add_credentials(struct push_curl *curl, struct transfer *transfer, const char *text)
{
    bool refused = false;
    if (strncasecmp(text, "Bearer ", 7) == 0 || strncasecmp(text, "Basic ", 6) == 0)
        return add_header(curl, transfer, "Authorization: ", text);
    if (strchr(text, ':'))
        return SET(USERPWD, text);
    return add_header(curl, transfer, "Authorization: Bearer ", text);
}

static int start(struct push_curl *curl, struct transfer *transfer, struct push_exchange *exchange)
{
    const struct push_options *options = curl->options;
    struct service_secret secret;
    if (options->credentials_path &&
        service_secret_load(&secret, options->credentials_path, &exchange->fault))
        return -EINVAL;
    transfer->easy = transfer->easy ? transfer->easy : curl->easy_init();
    if (!transfer->easy)
        return error_system(&exchange->fault, -ENOMEM, "start libcurl");
    curl->easy_reset(transfer->easy);
    curl->slist_free_all(TAKE(transfer->headers));
    transfer->reason[0] = 0;
    transfer->result = CURLE_OPERATION_TIMEDOUT;
    bool refused = add_header(curl, transfer, "Content-Type: ", exchange->content_type);
    refused |= add_header(curl, transfer, "Expect:", "");
    refused |= exchange->gzip_encoded && add_header(curl, transfer, "Content-Encoding: ", "gzip");
    refused |= options->tenant && add_header(curl, transfer, "X-Scope-OrgID: ", options->tenant);
    refused |= options->credentials_path && add_credentials(curl, transfer, secret.text);
    SET(HTTPHEADER, transfer->headers);
    SET(URL, buffer_text(&exchange->url));
    SET(USERAGENT, "ringside/" RINGSIDE_VERSION);
    SET(POSTFIELDS, exchange->body.data);
    SET(POSTFIELDSIZE_LARGE, (curl_off_t)exchange->body.size);
    SET(WRITEFUNCTION, keep_start);
    SET(WRITEDATA, &exchange->answer);
    SET(ERRORBUFFER, transfer->reason);
    SET(NOSIGNAL, 1L);
    SET(TIMEOUT_MS, (long)MAX(options->timeout / NS_PER_MS, 1));
    SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    /* With HTTP/2, which TLS agrees on, the requests then share one connection. */
    SET(PIPEWAIT, (long)(strncasecmp(options->url, "https:", 6) == 0));
    if (options->ca_path) {
        SET(CAINFO, options->ca_path);
        curl->easy_setopt(transfer->easy, CURLOPT_CAPATH, NULL);
    }
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Connections that open together share the authorities, and a replaced file is soon seen. */
    curl->easy_setopt(transfer->easy, CURLOPT_CA_CACHE_TIMEOUT, 1L);
    /* A DNS look-up that hangs is abandoned. */
    curl->easy_setopt(transfer->easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    if (refused || curl->multi_add_handle(curl->multi, transfer->easy))
        return error_set(&exchange->fault, -EINVAL, "libcurl refused the request's settings");
    return 0;
}

static void await_answers(struct push_curl *curl, const atomic_bool *yield)
{
    uint64_t yield_from = clock_now() + PUSH_PATIENCE;
    for (int running; curl->multi_perform(curl->multi, &running) == CURLM_OK && running;) {
        uint64_t give_up = atomic_load(curl->give_up);
        uint64_t now = clock_now();
        if ((give_up && now >= give_up) || (yield && now >= yield_from && atomic_load(yield)))
            break;
        if (curl->multi_poll(curl->multi, NULL, 0, POLL_MS, NULL))
            break;
    }
    int left;
    for (const CURLMsg *message; (message = curl->multi_info_read(curl->multi, &left));)
        for (size_t i = 0; i < PUSH_MAX_AT_ONCE; i++)
            if (curl->transfers[i].easy == message->easy_handle)
                curl->transfers[i].result = message->data.result;
}

static void finish(struct push_curl *curl, struct transfer *transfer,
                   struct push_exchange *exchange)
{
    curl_off_t seconds = 0;
    curl->easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &exchange->code);
    curl->easy_getinfo(transfer->easy, CURLINFO_RETRY_AFTER, &seconds);
    exchange->retry_after =
        seconds > 0 ? (uint64_t)MIN(seconds, MAX_RETRY_AFTER) * NS_PER_SECOND : 0;
    curl->multi_remove_handle(curl->multi, transfer->easy);
    /* A server may answer and hang up before it has the whole body, as with 413. */
    if (exchange->code >= 200)
        return;
    exchange->code = 0;
    error_format(&exchange->fault, "%s%s",
                 transfer->reason[0] ? transfer->reason : curl->easy_strerror(transfer->result),
                 transfer->result == CURLE_PEER_FAILED_VERIFICATION
                     ? "; check the host's name, or give its authority with --push-ca"
                     : "");
}

void push_curl_post(struct push_curl *curl, struct push_exchange *exchanges, size_t count,
                    const atomic_bool *yield)
{
    bool started[PUSH_MAX_AT_ONCE] = {0};
    for (size_t i = 0; i < count; i++)
        started[i] = start(curl, &curl->transfers[i], &exchanges[i]) == 0;
    await_answers(curl, yield);
    for (size_t i = 0; i < count; i++)
        if (started[i])
            finish(curl, &curl->transfers[i], &exchanges[i]);
}
