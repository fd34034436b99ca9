/* Who may use the routes that show stacks. One thread at a time. */
#pragma once

#include "daemon/service.h"

/* The caller sets at most one of the first three members, and zeroes the rest. */
struct http_token {
    bool open;         /* to everyone */
    const char *path;  /* read at each request, so that it can be replaced; borrowed */
    const char *given; /* borrowed */
    char *made_path;
    struct service_secret secret;
    int fault; /* why there is no secret, or 0; each new reason is logged */
};

enum http_verdict {
    HTTP_TOKEN_ACCEPTED,
    HTTP_TOKEN_WRONG,
    HTTP_TOKEN_UNSET, /* nobody can be let in, and the log says why */
};

/*
 * With none of the three, makes a random token and writes it to SOCKET.token, for its owner only.
 */
void http_token_init(struct http_token *token, const char *socket_path);
/* Removes that file. */
void http_token_deinit(struct http_token *token);

/*
 * `authorization` is the value of that header, or NULL. The time taken tells nothing of the token.
 */
enum http_verdict http_token_check(struct http_token *token, const char *authorization);
