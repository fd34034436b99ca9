/*
 * Takes typed members out of a request's object. The first fault is kept, and later calls still
 * work, so a caller checks once, at the end. Results point into the object. One thread at a time.
 */
#pragma once

#include <stdbool.h>

#include "base/text.h"
#include "control/protocol.h"

struct fields {
    json_t *left; /* the members not yet taken */
    struct error *error;
    int status;
};

struct fields fields_over(json_t *object, struct error *error);
/* Returns the first fault, or else one for a member that was not taken. */
int fields_finish(struct fields *fields);

/* Each gives NULL, or `otherwise`, for a member that is absent or wrong. */
json_t *fields_take(struct fields *fields, const char *name, json_type type);
const char *fields_text(struct fields *fields, const char *name);
uint64_t fields_number(struct fields *fields, const char *name, uint64_t lowest, uint64_t highest,
                       uint64_t otherwise);
bool fields_flag(struct fields *fields, const char *name);
/* A duration or a size; 0 if it is absent. */
uint64_t fields_amount(struct fields *fields, const char *name);

void fields_fail(struct fields *fields, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
