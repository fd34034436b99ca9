/* Where the HTTP server listens. No state. */
#pragma once

#include <netdb.h>
#include <stdbool.h>

#include "base/error.h"

struct http_address {
    char host[256]; /* "" for every address of both families */
    char port[8];
};

/* Takes PORT (on loopback), HOST:PORT, [IPV6]:PORT or :PORT, also as an http:// URL. */
int http_address_parse(const char *text, struct http_address *address);

struct http_bound {
    char text[NI_MAXHOST + 16]; /* as in a URL, with the port that the kernel chose for 0 */
    bool loopback;
};

/* Returns a listening socket that does not block. */
int http_address_listen(const struct http_address *address, struct http_bound *bound,
                        struct error *error);
