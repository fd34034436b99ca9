#include "sources/sources.h"

#include "engine/engine.h"

#define SOURCE_ADDRESS(name) &name##_source,
#define PLUGIN_ADDRESS(name) &name##_source.plugin,

const struct source *const all_sources[SOURCE_COUNT] = {EACH_SOURCE(SOURCE_ADDRESS)};
static const struct plugin *const plugins[SOURCE_COUNT] = {EACH_SOURCE(PLUGIN_ADDRESS)};

_Static_assert(SOURCE_COUNT <= ENGINE_MAX_PLUGINS, "an engine has no room for more");

static unsigned needs_of(const struct source *source, const struct source_settings *settings)
{
    return source->needs ? source->needs(settings) : 0;
}

void sources_equip(struct engine_options *engine, const struct source_settings *settings)
{
    engine->plugins = plugins;
    engine->plugin_count = SOURCE_COUNT;
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        if (settings && !(needs_of(all_sources[i], settings) & SOURCE_NEEDS_PROGRAMS))
            engine->unloaded_plugins |= 1u << i;
        else if (plugins[i]->bpf && plugins[i]->bpf->map)
            engine->waits = true;
    }
}

unsigned sources_needs(const struct source_settings *settings)
{
    unsigned needs = 0;
    for (size_t i = 0; i < SOURCE_COUNT; i++)
        needs |= needs_of(all_sources[i], settings);
    return needs;
}

struct declared_measures sources_measures(const struct source_settings *settings)
{
    struct declared_measures list = {0};
    for (size_t i = 0; i < SOURCE_COUNT; i++)
        if (all_sources[i]->declare_measures)
            all_sources[i]->declare_measures(settings, &list);
    return list;
}
