#include "analysis/unnamed.h"

#include <errno.h>

#include "base/cleanup.h"

void unnamed_deinit(struct unnamed *unnamed)
{
    array_free(&unnamed->modules);
}

static bool has_kernel_names(const struct profile *profile)
{
    array_for_each(function, &profile->functions)
        if (function->kind == TRACE_FRAME_KERNEL && !function->is_unnamed &&
            strcmp(profile_text(profile, function->path), "[kernel]") == 0)
            return true;
    return false;
}

static enum unnamed_cause cause_of(const struct profile *profile,
                                   const struct profile_function *function)
{
    const char *path = profile_text(profile, function->path);
    if (function->kind == TRACE_FRAME_KERNEL)
        return has_kernel_names(profile) ? UNNAMED_OTHER : UNNAMED_KERNEL_HIDDEN;
    if (strcmp(path, "[anon]") == 0 || strncmp(path, "[anon:", 6) == 0)
        return UNNAMED_GENERATED;
    if (*path != '/')
        return UNNAMED_OTHER;
    if (function->build_id)
        return UNNAMED_STRIPPED;
    bool is_memory = strncmp(path, "/memfd:", 7) == 0 || strncmp(path, "/dev/", 5) == 0;
    return is_memory ? UNNAMED_GENERATED : UNNAMED_NO_BUILD_ID;
}

static const struct profile_function *function_at(const struct profile *profile, uint32_t node)
{
    return &profile->functions.items[profile->nodes.items[node].function];
}

static const struct profile_function *charged_function(const struct profile *profile,
                                                       const struct profile_entry *entry)
{
    uint32_t node = entry->node;
    if (entry->sums.waited && measure_has_waits(&profile->measure))
        while (node && function_at(profile, node)->kind == TRACE_FRAME_KERNEL &&
               !function_at(profile, node)->is_unnamed)
            node = profile->nodes.items[node].parent;
    return function_at(profile, node);
}

static int compare_modules(const void *left, const void *right)
{
    const struct unnamed_module *a = left;
    const struct unnamed_module *b = right;
    return COMPARE(b->value, a->value) ?: COMPARE(a->function, b->function);
}

int unnamed_init(struct unnamed *unnamed, const struct profile *profile)
{
    CLEANUP(map_deinit) struct map index = {0};
    bool failed = false;
    array_for_each(entry, &profile->entries) {
        const struct profile_function *function = charged_function(profile, entry);
        uint64_t value = profile_value(profile, entry);
        if (!function->is_unnamed || !value)
            continue;
        uint64_t key = names_pair((uint32_t)function->path, (uint32_t)function->build_id);
        uint32_t at = INTERN(failed, &index, key, &unnamed->modules,
                             (struct unnamed_module){.function = function});
        if (failed)
            return -ENOMEM;
        uint32_t process = profile->threads.items[entry->thread].process;
        unnamed->modules.items[at].in_container |=
            profile->processes.items[process].home[HOME_CONTAINER] != 0;
        unnamed->modules.items[at].value += value;
        unnamed->value += value;
    }
    array_for_each(module, &unnamed->modules)
        module->cause = cause_of(profile, module->function);
    array_sort(&unnamed->modules, compare_modules);
    return 0;
}
