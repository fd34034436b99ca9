#include "analysis/passing.h"

#include <errno.h>

#include "base/cleanup.h"

#define NEARLY_ALL 0.9
#define TRUNK 0.99

/* The calls of one function by another. The caller of a root is function 0. */
struct edge {
    uint32_t caller;
    uint32_t callee;
    uint32_t counted_for; /* the last leaf that was added */
    uint64_t weight;
};

struct flow {
    uint64_t total;
    uint64_t most_out; /* to any one callee */
    uint64_t most_in;  /* from any one caller */
    uint64_t handed; /* by callers that give it nearly all of theirs, or as the start of a thread */
    uint32_t caller; /* the one of `most_in` */
};

struct graph {
    ARRAY(struct edge) edges;
    uint32_t *edge_of_node;
    struct flow *flows; /* by function */
    uint64_t whole;
};

static void graph_deinit(struct graph *graph)
{
    array_free(&graph->edges);
    free(graph->edge_of_node);
    free(graph->flows);
}

static int weigh_edges(struct graph *graph, const struct profile *profile)
{
    CLEANUP(map_deinit) struct map index = {0};
    AUTO_FREE struct profile_amount *own = profile_sum_by_node(profile);
    const struct profile_node *nodes = profile->nodes.items;
    bool failed = !own;
    for (uint32_t leaf = 1; leaf < profile->nodes.count && !failed; leaf++) {
        struct edge new = {.caller = nodes[nodes[leaf].parent].function,
                           .callee = nodes[leaf].function};
        uint64_t key = names_pair(new.caller, new.callee);
        graph->edge_of_node[leaf] = INTERN(failed, &index, key, &graph->edges, new);
        graph->whole += own[leaf].value;
        for (uint32_t node = own[leaf].value && !failed ? leaf : 0; node;
             node = nodes[node].parent) {
            struct edge *edge = &graph->edges.items[graph->edge_of_node[node]];
            edge->weight += edge->counted_for == leaf ? 0 : own[leaf].value;
            edge->counted_for = leaf;
        }
    }
    return failed ? -ENOMEM : 0;
}

static bool is_nearly_all(uint64_t part, uint64_t whole)
{
    return (double)part >= NEARLY_ALL * (double)whole;
}

/* Any other root, such as a callback of an event loop, is the first after a branch. */
static bool starts_every_stack(const struct profile *profile, uint32_t index)
{
    const struct profile_function *function = &profile->functions.items[index];
    return function->is_library || function->is_unnamed ||
           strcmp(profile_text(profile, function->label), "_start") == 0;
}

static void find_flows(struct graph *graph, const struct profile *profile,
                       const struct ranking *ranking)
{
    array_for_each(row, &ranking->functions)
        graph->flows[row->function].total = row->total;
    array_for_each(edge, &graph->edges) {
        if (edge->caller == edge->callee)
            continue;
        struct flow *caller = &graph->flows[edge->caller];
        struct flow *callee = &graph->flows[edge->callee];
        caller->most_out = MAX(caller->most_out, edge->weight);
        if (edge->caller ? is_nearly_all(edge->weight, caller->total)
                         : starts_every_stack(profile, edge->callee))
            callee->handed += edge->weight;
        callee->caller = edge->weight > callee->most_in ? edge->caller : callee->caller;
        callee->most_in = MAX(callee->most_in, edge->weight);
    }
}

/* Such as a request's handler, however much of the time it has. */
static bool is_called_by_a_library(const struct profile *profile, uint32_t function,
                                   uint32_t caller)
{
    const struct profile_function *own = &profile->functions.items[function];
    const struct profile_function *other = &profile->functions.items[caller];
    const char *dot = strrchr(profile_text(profile, own->label), '.');
    return own->language && !own->is_library && other->language == own->language &&
           other->is_library && !(dot && strcmp(dot, ".main") == 0);
}

static bool only_passes_on(const struct graph *graph, const struct profile *profile,
                           const struct ranked_function *row)
{
    const struct flow *flow = &graph->flows[row->function];
    const struct profile_function *function = &profile->functions.items[row->function];
    if (!is_nearly_all(row->total - row->self, row->total) ||
        function->kind == TRACE_FRAME_INCOMPLETE ||
        is_called_by_a_library(profile, row->function, flow->caller))
        return false;
    if ((double)(row->total - row->self) >= TRUNK * (double)graph->whole)
        return true;
    /* The C library branches into the `main` of each program. */
    bool follows_no_branch = is_nearly_all(flow->handed, row->total) ||
                             strcmp(profile_text(profile, function->label), "main") == 0;
    return follows_no_branch && (is_nearly_all(flow->most_out, row->total) || function->is_library);
}

ssize_t passing_drop(struct ranking *ranking, const struct profile *profile)
{
    CLEANUP(graph_deinit)
    struct graph graph = {.edge_of_node = calloc(profile->nodes.count, sizeof(uint32_t)),
                          .flows = calloc(profile->functions.count, sizeof(struct flow))};
    if (!graph.edge_of_node || !graph.flows || weigh_edges(&graph, profile))
        return -ENOMEM;
    find_flows(&graph, profile, ranking);
    size_t count = ranking->functions.count;
    ranking->functions.count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct ranked_function *row = &ranking->functions.items[i];
        if (!row->total || !only_passes_on(&graph, profile, row))
            ranking->functions.items[ranking->functions.count++] = *row;
    }
    return (ssize_t)(count - ranking->functions.count);
}
