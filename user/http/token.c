#include "http/token.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <sys/random.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/file.h"

#define RANDOM_BYTES 24

static void note(struct http_token *token, int status, const struct error *error)
{
    if (status && status != token->fault)
        log_warning("%s; only the health and metrics routes answer", error->text);
    else if (!status && token->fault)
        log_notice("%s now holds a token", token->path);
    token->fault = status;
}

static int make_token(struct http_token *token, const char *socket_path, struct error *error)
{
    uint8_t bytes[RANDOM_BYTES];
    if (getrandom(bytes, sizeof(bytes), 0) != sizeof(bytes))
        return error_system(error, -errno, "make a token");
    CLEANUP(buffer_deinit) struct buffer line = {0};
    text_put_hex(&line, bytes, sizeof(bytes));
    buffer_put_text(&line, "\n");
    char *name;
    if (line.failed || asprintf(&name, "%s.token", socket_path) < 0)
        return error_system(error, -ENOMEM, "make a token");
    AUTO_FREE char *path = name;
    /* Always a new file: an earlier one could be a link, or be open in another user's process. */
    unlink(path);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int status = fd < 0 ? -errno : file_write_all(fd, line.data, line.size);
    if (status)
        return error_set(error, status, "cannot write a token to %s: %s; give --token-file", path,
                         strerror(-status));
    log_notice("no token was given, so HTTP takes the one in %s", path);
    token->made_path = TAKE(path);
    return service_secret_set(&token->secret, buffer_text(&line), "the token", error);
}

static void reload(struct http_token *token)
{
    struct error error;
    note(token, service_secret_load(&token->secret, token->path, &error), &error);
}

void http_token_init(struct http_token *token, const char *socket_path)
{
    struct error error;
    if (token->path)
        reload(token);
    else if (token->given)
        note(token, service_secret_set(&token->secret, token->given, "RINGSIDE_TOKEN", &error),
             &error);
    else if (!token->open)
        note(token, make_token(token, socket_path, &error), &error);
}

void http_token_deinit(struct http_token *token)
{
    /* The next daemon may already have the socket, and its own token there. */
    struct service_secret found;
    struct error error;
    if (token->made_path && service_secret_load(&found, token->made_path, &error) == 0 &&
        strcmp(found.text, token->secret.text) == 0)
        unlink(token->made_path);
    free(TAKE(token->made_path));
}

static bool decode_base64(const char *text, struct buffer *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = 0;
    unsigned count = 0;
    for (; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);
        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - digits);
        count += 6;
        if (count >= 8) {
            count -= 8;
            buffer_put_fixed(out, bits >> count, 1);
        }
    }
    return !text[strspn(text, "=")] && out->size && !out->failed;
}

/* The secret is padded with zeroes, so every guess is compared with as many bytes. */
static bool matches(const struct service_secret *secret, const void *guess, size_t size)
{
    char padded[sizeof(secret->text)] = {0};
    if (size >= sizeof(padded) || memchr(guess, 0, size))
        return false;
    memcpy(padded, guess, size);
    volatile uint8_t difference = 0;
    for (size_t i = 0; i < sizeof(padded); i++)
        difference |= (uint8_t)(padded[i] ^ secret->text[i]);
    return difference == 0;
}

static const char *after_scheme(const char *authorization, const char *scheme)
{
    size_t length = strlen(scheme);
    if (!authorization || strncasecmp(authorization, scheme, length) != 0)
        return NULL;
    return authorization + length + strspn(authorization + length, " ");
}

static bool is_offered(const struct service_secret *secret, const char *authorization)
{
    const char *bearer = after_scheme(authorization, "Bearer ");
    if (bearer)
        return matches(secret, bearer, strlen(bearer));
    const char *basic = after_scheme(authorization, "Basic ");
    CLEANUP(buffer_deinit) struct buffer pair = {0};
    const uint8_t *colon =
        basic && decode_base64(basic, &pair) ? memchr(pair.data, ':', pair.size) : NULL;
    return colon && matches(secret, colon + 1, pair.size - (size_t)(colon + 1 - pair.data));
}

enum http_verdict http_token_check(struct http_token *token, const char *authorization)
{
    if (token->open)
        return HTTP_TOKEN_ACCEPTED;
    if (token->path)
        reload(token);
    if (token->fault)
        return HTTP_TOKEN_UNSET;
    return is_offered(&token->secret, authorization) ? HTTP_TOKEN_ACCEPTED : HTTP_TOKEN_WRONG;
}
