/* What the files that describe a profile for the page share. No state. */
#pragma once

#include <jansson.h>

#include "base/cleanup.h"

/* A script's numbers are doubles anyway. */
#define NUMBER(value) ((double)(value))

/* jansson takes NULL for a failure and passes it on, so only the outermost value is checked. */
static inline void page_json_append(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item))
        json_decref(TAKE(*list));
}
