/* The command line of `report`. It points into itself and into `argv`. The main thread's. */
#pragma once

#include "analysis/grouping.h"
#include "analysis/tree.h"
#include "cli/options/selection.h"

#define REPORT_MAX_TREES 16

/* The tables that --by names. */
enum report_table {
    BY_FUNCTION,
    BY_MODULE,
    BY_THREAD,
    BY_PROCESS,
    BY_COMMAND,
    BY_CONTAINER,
    BY_POD,
    BY_LINE,
    BY_WAKER,
    BY_LABEL,
    BY_COUNT,
};

extern const char *const report_table_names[BY_COUNT];

/* What one --callers or --callees asks for. */
struct function_tree {
    enum tree_kind kind;
    const char *name;
};

struct report_options {
    struct selection selection;
    size_t limit;
    bool by[BY_COUNT];
    struct grouping_keys grouping;
    bool is_first_report; /* no table or tree was asked for */
    bool tree;
    bool tasks;
    bool processes;
    bool json;
    bool self_only;
    char label[512]; /* the key that BY_LABEL is by */
    struct function_tree trees[REPORT_MAX_TREES];
    size_t tree_count;
    double min_percent;
    uint32_t depth;
};

/* Exits on wrong usage. */
void report_options_parse(struct report_options *options, int argc, char **argv);
