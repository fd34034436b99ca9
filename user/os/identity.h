/* Whom a command runs as. It borrows the C library's user entry until the next look-up of one. */
#pragma once

#include <pwd.h>
#include <stdbool.h>

#include "base/error.h"

struct identity {
    uid_t uid;
    gid_t gid;
    const struct passwd *entry; /* NULL for a number that no user has */
    bool has_chosen_group;
};

/* Takes USER or USER:GROUP, each a name or a number. A number needs no entry. */
int identity_find(struct identity *identity, const char *text, struct error *error);
/* Takes USER alone. */
int identity_find_user(struct identity *identity, const char *name, struct error *error);
/* Changes this process's ids, groups and variables for good. */
int identity_assume(const struct identity *identity);
