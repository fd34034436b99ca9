/* What a recording does with its outputs. Private to this folder. */
#pragma once

#include "recording/output.h"
#include "recording/rundown_job.h"

/* What they share, which the recording keeps up to date. */
struct outputs {
    struct slot slot;
    const char *name;
    uint64_t pause; /* the number of the one that it is in, or 0 */
    uint64_t open;  /* those that have not been closed */
    ARRAY(struct output *) all;
};

/* Returns -EBUSY if the engine has no place for one, or else the error of writing. */
int outputs_add(struct outputs *outputs, const struct output_options *options,
                struct output **result);
/* Waits for it to be done. */
void outputs_remove(struct outputs *outputs, struct output *output);

/* Returns when to call it again. */
uint64_t outputs_service(struct outputs *outputs, bool may_cut);
void outputs_run_down(struct outputs *outputs, enum rundown_reason reason);
/* A first rundown that lacks only its end does not count. */
bool outputs_are_in_rundown(const struct outputs *outputs);
/* Ends the first rundowns. Readers take that for the moment when sampling starts. */
void outputs_mark_start(struct outputs *outputs);
/* Tells the traces of the slot's present settings and measures. */
void outputs_send_settings(const struct outputs *outputs);
/* Ends every trace, with no stop record. */
void outputs_close(struct outputs *outputs);
