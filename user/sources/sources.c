#include "sources/sources.h"

#include "engine/engine.h"

#define SOURCE_ADDRESS(name) &name##_source,
#define PLUGIN_ADDRESS(name) &name##_source.plugin,

const struct source *const all_sources[SOURCE_COUNT] = {EACH_SOURCE(SOURCE_ADDRESS)};
static const struct plugin *const plugins[SOURCE_COUNT] = {EACH_SOURCE(PLUGIN_ADDRESS)};

_Static_assert(SOURCE_COUNT <= ENGINE_MAX_PLUGINS, "an engine has no room for more");

void sources_equip(struct engine_options *engine, const struct source_settings *settings)
{
    engine->plugins = plugins;
    engine->plugin_count = SOURCE_COUNT;
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        if (settings && all_sources[i]->needs_programs && !all_sources[i]->needs_programs(settings))
            engine->unloaded_plugins |= 1u << i;
        else if (plugins[i]->bpf && plugins[i]->bpf->map)
            engine->has_thread_maps = true;
    }
}

struct declared_measures sources_measures(const struct source_settings *settings)
{
    struct declared_measures list = {0};
    for (size_t i = 0; i < SOURCE_COUNT; i++)
        if (all_sources[i]->declare_measures)
            all_sources[i]->declare_measures(settings, &list);
    return list;
}
