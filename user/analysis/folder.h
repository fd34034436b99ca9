/* The entries of a folder of traces, sorted by what their names and kinds say. No state. */
#pragma once

#include "base/array.h"
#include "base/error.h"

#define FOLDER_UNFINISHED_ENDING ".part"

enum folder_entry_kind {
    FOLDER_TRACE,      /* it is named as one, so anything else in it is a fault */
    FOLDER_UNKNOWN,    /* a file that is read if it turns out to be a trace */
    FOLDER_ASIDE,      /* a file that is not read, but is reported if it turns out to be a trace */
    FOLDER_UNFINISHED, /* one set aside that a daemon is writing, or was until it crashed */
    FOLDER_SKIPPED,    /* not a file, but named as a trace, or a folder with traces */
};

struct folder_entry {
    char *path;
    enum folder_entry_kind kind;
    const char *reason; /* why it is not read */
};

struct folder {
    ARRAY(struct folder_entry) entries; /* in the order of their names */
};

/* `folder` is zeroed. Call folder_deinit after a failure too. */
int folder_list(struct folder *folder, const char *path, struct error *error);
void folder_deinit(struct folder *folder);
