/* What a recording does with its outlets. Private to record. */
#pragma once

#include "record/outlet.h"
#include "record/survey.h"

/* What they share, which the recording keeps up to date. */
struct outlets {
    struct capture capture;
    const char *name;
    uint64_t pause; /* the number of the one that it is in, or 0 */
    uint64_t open;  /* those that have not been closed */
    ARRAY(struct outlet *) all;
};

/* Returns -EBUSY if the engine has no place for one, or else the error of writing. */
int outlets_add(struct outlets *outlets, const struct outlet_options *options,
                struct outlet **result);
/* Waits for it to be done. */
void outlets_remove(struct outlets *outlets, struct outlet *outlet);

/* Returns when to call it again. */
uint64_t outlets_service(struct outlets *outlets, bool may_cut);
void outlets_survey(struct outlets *outlets, enum survey_reason reason);
bool outlets_are_surveying(const struct outlets *outlets);
/* With no stop record. */
void outlets_close(struct outlets *outlets);
