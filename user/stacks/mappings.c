/* Finds the mapping that an address was in at the time of a stack, with its file open. */
#include "stacks/finishing.h"

/* The file was left closed because nobody recorded the process then, or it could not be had. */
static struct module *open_again(const struct finishing *state, struct mapping *mapping,
                                 const struct procfs_mapping *range)
{
    struct module_cache *cache = state->context->modules;
    if (mapping->module->opening)
        return module_hold(module_cache_settle(cache, mapping->module));
    mapping->retried = true;
    return module_cache_get(cache, &(struct module_request){(pid_t)state->event->header.tid,
                                                            mapping->since, range, true});
}

static void retry_opening(const struct finishing *state, struct mapping *mapping)
{
    struct module *unopened = mapping->module;
    struct procfs_mapping range = {mapping->start,   mapping->end,    mapping->offset,
                                   unopened->device, unopened->inode, unopened->path};
    struct module *module = open_again(state, mapping, &range);
    if (!module)
        return;
    if (module != unopened) {
        mapping->bias = module_bias(module, &range);
        mapping->module = module;
        state->process->searched_for_runtimes = false;
    }
    module_release(unopened);
}

static bool may_retry(const struct finishing *state, const struct mapping *mapping)
{
    /* An opening that is overdue may still come. */
    if (mapping->module->kind != MODULE_UNOPENED || (!mapping->module->opening && mapping->retried))
        return false;
    /* A retry may free the module, so it must not come once a frame has borrowed that. */
    for (size_t i = 0; i < state->stack->count; i++)
        if (state->stack->frames[i].module == mapping->module)
            return false;
    return true;
}

enum rs_stop finishing_change_mapping(struct finishing *state, uint64_t address)
{
    if (!process_knows_mappings(state->process, state->event->mappings_version))
        return RS_STOP_MAPPINGS_LOST;
    struct mapping *mapping = process_find_mapping(state->process, address);
    if (!mapping)
        return RS_STOP_NOT_CODE;
    if (mapping->known_from > state->event->header.time)
        return RS_STOP_MAPPINGS_LOST;
    if (may_retry(state, mapping))
        retry_opening(state, mapping);
    binary_attach(state->context->binaries, mapping->module, state->event->header.time);
    state->last = mapping;
    return RS_STOP_NONE;
}
