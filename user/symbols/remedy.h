/* Where the debug info of a stripped file can be had. It asks no server. No state. */
#pragma once

#include "symbols/lines.h"
#include "symbols/packages.h"

struct remedy_query {
    const char *path;
    const char *build_id; /* hexadecimal, and not empty */
    const char *os;       /* of the recording host, as in os/release.h; may be NULL */
    bool in_container;
};

enum remedy_kind {
    REMEDY_INSTALLED, /* symbols are on this machine, for --lines to find */
    REMEDY_DISTRIBUTION,
    REMEDY_OWN_BUILD,
};

struct remedy {
    enum remedy_kind kind;
    /* The rest is of REMEDY_DISTRIBUTION. */
    const struct distribution *distribution; /* NULL if it is unknown */
    const char *server;                      /* NULL if there is none */
    char package[192]; /* a word for the distribution's tool, quoted for a shell; "" if unknown */
};

/* Unless it `wants_lines`, a file with only symbols counts as installed. */
struct remedy remedy_find(const struct remedy_query *query, bool wants_lines);
