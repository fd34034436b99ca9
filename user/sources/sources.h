/* The sources of the registry, as a list. No state. */
#pragma once

#include "sources/source.h"

#define SOURCE_INDEX(name) SOURCE_##name,

/* Also the place of its plug-in in the engine. */
enum source_index {
    EACH_SOURCE(SOURCE_INDEX) SOURCE_COUNT
};

extern const struct source *const all_sources[SOURCE_COUNT];

struct engine_options;

/* Gives an engine the plug-ins, with only the programs that `settings` need; all if it is NULL. */
void sources_equip(struct engine_options *engine, const struct source_settings *settings);
struct declared_measures sources_measures(const struct source_settings *settings);
