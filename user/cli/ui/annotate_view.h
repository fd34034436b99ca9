/* What `annotate` shows of one function, as text or as JSON. The main thread's. */
#pragma once

#include <jansson.h>

#include "analysis/excerpt.h"
#include "analysis/listing.h"
#include "cli/ui/terminal.h"

/* All borrowed. */
struct annotate_view {
    const struct profile *profile;
    const struct terminal *terminal;
    struct excerpt_files *files;
    const struct annotated *function;
    const struct excerpts *excerpts;
    const struct listing *listing;
    size_t limit; /* of the hottest lines */
    bool folds;   /* cold stretches */
};

static inline const char *annotate_text(const struct annotate_view *view, size_t offset)
{
    return locations_text(view->files->locations, offset);
}

static inline const struct location_module *annotate_module(const struct annotate_view *view)
{
    return &view->files->locations->modules.items[view->function->module];
}

/* Returns 0 or -ENOMEM. */
int annotate_print(const struct annotate_view *view);
/* A new object, with nothing folded. */
json_t *annotate_json(const struct annotate_view *view);
