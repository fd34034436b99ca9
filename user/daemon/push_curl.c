#include "daemon/push_curl.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <strings.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/library.h"

#define MAX_RETRY_AFTER 3600
#define POLL_MS 200

/* clang-format off */
#define FUNCTIONS(F) \
    F(global_init) F(global_cleanup) F(easy_init) F(easy_cleanup) F(easy_reset) F(easy_setopt) \
    F(easy_getinfo) F(easy_strerror) F(multi_init) F(multi_cleanup) F(multi_add_handle) \
    F(multi_remove_handle) F(multi_perform) F(multi_poll) F(multi_info_read) F(slist_append) \
    F(slist_free_all)
/* clang-format on */
#define DECLARE(name) __typeof__(curl_##name) *(name);
#define LOAD(name) complete &= (curl->name = dlsym(library, "curl_" #name)) != NULL;
#define SET(option, value) (refused |= curl->easy_setopt(curl->easy, CURLOPT_##option, value) != 0)

struct push_curl {
    FUNCTIONS(DECLARE)
    const struct push_options *options;
    const _Atomic uint64_t *give_up;
    CURL *easy;
    CURLM *multi; /* keeps the connection from one request to the next */
    struct curl_slist *headers;
    char reason[CURL_ERROR_SIZE];
};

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
    curl->easy = curl->easy_init();
    curl->multi = curl->multi_init();
    if (!curl->easy || !curl->multi) {
        push_curl_destroy(TAKE(curl));
        return error_system(error, -ENOMEM, "start libcurl");
    }
    *result = TAKE(curl);
    return 0;
}

void push_curl_destroy(struct push_curl *curl)
{
    if (!curl)
        return;
    curl->easy_cleanup(curl->easy);
    curl->multi_cleanup(curl->multi);
    curl->slist_free_all(curl->headers);
    curl->global_cleanup();
    free(curl);
}

static size_t keep_start(char *data, size_t size, size_t count, void *argument)
{
    struct push_response *response = argument;
    size_t kept = MIN(size * count, sizeof(response->body) - 1 - response->size);
    memcpy(response->body + response->size, data, kept);
    response->size += kept;
    return size * count;
}

/* Returns whether it failed. */
static bool add_header(struct push_curl *curl, const char *start, const char *value)
{
    CLEANUP(buffer_deinit) struct buffer line = {0};
    buffer_printf(&line, "%s%s", start, value);
    const char *text = buffer_text(&line);
    struct curl_slist *longer = line.failed ? NULL : curl->slist_append(curl->headers, text);
    curl->headers = longer ? longer : curl->headers;
    return !longer;
}

static bool add_credentials(struct push_curl *curl, const char *text)
{
    bool refused = false;
    if (strncasecmp(text, "Bearer ", 7) == 0 || strncasecmp(text, "Basic ", 6) == 0)
        return add_header(curl, "Authorization: ", text);
    if (strchr(text, ':'))
        return SET(USERPWD, text);
    return add_header(curl, "Authorization: Bearer ", text);
}

static int prepare(struct push_curl *curl, struct push_request *request,
                   struct push_response *response, struct error *error)
{
    const struct push_options *options = curl->options;
    struct service_secret secret;
    int status = options->credentials_path
                     ? service_secret_load(&secret, options->credentials_path, error)
                     : 0;
    if (status)
        return status;
    curl->easy_reset(curl->easy);
    curl->slist_free_all(TAKE(curl->headers));
    curl->reason[0] = 0;
    bool refused = add_header(curl, "Content-Type: ", request->content_type);
    refused |= add_header(curl, "Expect:", "");
    refused |= request->gzip_encoded && add_header(curl, "Content-Encoding: ", "gzip");
    refused |= options->tenant && add_header(curl, "X-Scope-OrgID: ", options->tenant);
    refused |= options->credentials_path && add_credentials(curl, secret.text);
    SET(HTTPHEADER, curl->headers);
    SET(URL, buffer_text(&request->url));
    SET(USERAGENT, "ringside/" RINGSIDE_VERSION);
    SET(POSTFIELDS, request->body.data);
    SET(POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
    SET(WRITEFUNCTION, keep_start);
    SET(WRITEDATA, response);
    SET(ERRORBUFFER, curl->reason);
    SET(NOSIGNAL, 1L);
    SET(TIMEOUT_MS, (long)MAX(options->timeout / NS_PER_MS, 1));
    SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    if (options->ca_path) {
        SET(CAINFO, options->ca_path);
        curl->easy_setopt(curl->easy, CURLOPT_CAPATH, NULL);
    }
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* The first sees a replaced file of certificates. The second abandons a hung DNS look-up. */
    curl->easy_setopt(curl->easy, CURLOPT_CA_CACHE_TIMEOUT, 0L);
    curl->easy_setopt(curl->easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    return refused ? error_set(error, -EINVAL, "libcurl refused the request's settings") : 0;
}

static CURLcode transfer(struct push_curl *curl)
{
    for (int running; curl->multi_perform(curl->multi, &running) == CURLM_OK;) {
        const CURLMsg *message = curl->multi_info_read(curl->multi, &running);
        if (message)
            return message->data.result;
        uint64_t give_up = atomic_load(curl->give_up);
        if (give_up && clock_now() >= give_up)
            return CURLE_OPERATION_TIMEDOUT;
        if (curl->multi_poll(curl->multi, NULL, 0, POLL_MS, NULL))
            break;
    }
    return CURLE_OUT_OF_MEMORY;
}

int push_curl_post(struct push_curl *curl, struct push_request *request,
                   struct push_response *response, struct error *error)
{
    *response = (struct push_response){0};
    int status = prepare(curl, request, response, error);
    if (status)
        return status;
    CURLcode result =
        curl->multi_add_handle(curl->multi, curl->easy) ? CURLE_OUT_OF_MEMORY : transfer(curl);
    curl_off_t seconds = 0;
    curl->easy_getinfo(curl->easy, CURLINFO_RESPONSE_CODE, &response->code);
    curl->easy_getinfo(curl->easy, CURLINFO_RETRY_AFTER, &seconds);
    response->retry_after =
        seconds > 0 ? (uint64_t)MIN(seconds, MAX_RETRY_AFTER) * NS_PER_SECOND : 0;
    curl->multi_remove_handle(curl->multi, curl->easy);
    /* A server may answer and hang up before it has the whole body, as with 413. */
    if (response->code >= 200)
        return 0;
    return error_set(error, -EIO, "%s%s",
                     curl->reason[0] ? curl->reason : curl->easy_strerror(result),
                     result == CURLE_PEER_FAILED_VERIFICATION
                         ? "; check the host's name, or give its authority with --push-ca"
                         : "");
}
