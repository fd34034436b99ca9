#include "cli/options/report_options.h"

#include "base/text.h"

#define DEFAULT_MIN_PERCENT 1

const char *const report_table_names[BY_COUNT] = {"function", "module",    "thread", "process",
                                                  "command",  "container", "pod",    "line",
                                                  "waker",    "label"};

/* perf's names for the keys of its one table. */
static const struct {
    const char *name;
    enum grouping_key key;
} perf_keys[] = {{"comm", GROUPING_THREAD_NAME}, {"pid", GROUPING_PID},
                 {"tid", GROUPING_TID},          {"dso", GROUPING_MODULE},
                 {"sym", GROUPING_FUNCTION},     {"symbol", GROUPING_FUNCTION}};

enum {
    OPTION_TREE = 0x100,
    OPTION_CALLERS,
    OPTION_CALLEES,
    OPTION_MIN_PERCENT,
    OPTION_DEPTH,
    OPTION_TASKS,
    OPTION_PROCESSES,
    OPTION_JSON,
    OPTION_CHILDREN,
    OPTION_NO_CHILDREN,
    OPTION_STDIO,
};

static const struct argp_option option_list[] = {
    {NULL, 0, NULL, 0, "What to show (functions, unless one of these is given):", 1},
    {"by", 's', "KEY[,KEY...]", 0,
     "A table by function, module, thread, process, command, container, pod, line (implies "
     "--lines), waker (who woke whom), label or label:NAME. perf's keys comm, pid, tid, dso and "
     "sym make one table together",
     1},
    {"sort", 0, NULL, OPTION_ALIAS, NULL, 1},
    {"tree", OPTION_TREE, NULL, 0, "The call tree", 1},
    {"processes", OPTION_PROCESSES, NULL, 0,
     "Who started whom, as in a build: each step's arguments, wall time and CPU", 1},
    {"tasks", OPTION_TASKS, NULL, 0,
     "After `record --async`: the count and times of each kind of task", 1},
    {"callers", OPTION_CALLERS, "FUNCTION", 0,
     "Who calls a function; other tables are then of its stacks too. May be repeated", 1},
    {"callees", OPTION_CALLEES, "FUNCTION", 0, "What a function calls; may be repeated", 1},
    {NULL, 0, NULL, 0, "How much, and how:", 2},
    {"limit", 'n', "COUNT", 0, "Rows in each table (25); 0 shows all", 2},
    {"min-percent", OPTION_MIN_PERCENT, "PERCENT", 0, "Leave out smaller branches of a tree (1)",
     2},
    {"depth", OPTION_DEPTH, "COUNT", 0, "Levels of a tree (all)", 2},
    {"no-children", OPTION_NO_CHILDREN, NULL, 0, "Leave out the tables by total time", 2},
    {"children", OPTION_CHILDREN, NULL, 0, "Keep them (default)", 2},
    {"json", OPTION_JSON, NULL, 0, "The same tables as one JSON object, with all rows unless -n",
     2},
    {"stdio", OPTION_STDIO, NULL, 0, "Has no effect; perf needs it", 2},
    {0},
};

static bool add_perf_key(struct grouping_keys *keys, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(perf_keys); i++) {
        if (strcmp(name, perf_keys[i].name) != 0)
            continue;
        for (size_t known = 0; known < keys->count; known++)
            if (keys->keys[known] == perf_keys[i].key)
                return true;
        keys->keys[keys->count++] = perf_keys[i].key;
        return true;
    }
    return false;
}

static enum report_table find_table(const char *name)
{
    if (strncmp(name, "label:", strlen("label:")) == 0 && name[strlen("label:")])
        return BY_LABEL;
    if (strcmp(name, "srcline") == 0)
        return BY_LINE;
    for (enum report_table table = 0; table < BY_COUNT; table++)
        if (strcmp(name, report_table_names[table]) == 0)
            return table;
    cli_usage_error("--by takes function, module, thread, process, command, container, pod, line, "
                    "waker or label, not '%s'",
                    name);
}

static void add_tables(struct report_options *options, char *list)
{
    while (list) {
        const char *name = text_trim(strsep(&list, ","));
        /* perf's order by weight, which every table has. */
        if (strcmp(name, "overhead") == 0 || add_perf_key(&options->grouping, name))
            continue;
        enum report_table table = find_table(name);
        if (table == BY_LABEL && options->by[table])
            cli_usage_error("--by takes one label, or `label` for all of them");
        if (table == BY_LABEL && strchr(name, ':'))
            snprintf(options->label, sizeof(options->label), "%s", strchr(name, ':') + 1);
        options->by[table] = true;
    }
}

static void add_tree(struct report_options *options, enum tree_kind kind, char *name)
{
    if (options->tree_count == REPORT_MAX_TREES)
        cli_usage_error("give --callers and --callees at most %d times", REPORT_MAX_TREES);
    options->trees[options->tree_count++] = (struct function_tree){kind, text_trim(name)};
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct report_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->selection;
        return 0;
    case 's':
        add_tables(options, argument);
        return 0;
    case OPTION_TREE:
    case OPTION_TASKS:
    case OPTION_PROCESSES:
        options->tree |= key == OPTION_TREE;
        options->tasks |= key == OPTION_TASKS;
        options->processes |= key == OPTION_PROCESSES;
        return 0;
    case OPTION_CALLERS:
    case OPTION_CALLEES:
        add_tree(options, key == OPTION_CALLERS ? TREE_CALLERS : TREE_CALLEES, argument);
        return 0;
    case 'n':
        options->limit = selection_parse_limit(argument);
        return 0;
    case OPTION_MIN_PERCENT:
        options->min_percent = selection_parse_percent("--min-percent", argument);
        return 0;
    case OPTION_DEPTH:
        options->depth = (uint32_t)cli_count("--depth", argument, 1, TRACE_MAX_DEPTH);
        return 0;
    case OPTION_JSON:
        options->json = true;
        return 0;
    case OPTION_CHILDREN:
    case OPTION_NO_CHILDREN:
        options->self_only = key == OPTION_NO_CHILDREN;
        return 0;
    case OPTION_STDIO:
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .doc = "Show where a trace's time went. " SELECTION_FILE_HELP
           "\vExamples:\n  ringside report --thread 'worker-*' --from 02:31:10\n"
           "  ringside report --processes\n  ringside report --callers malloc --lines",
    .children = (const struct argp_child[]){{&selection_parser, 0, "Of which part:", 3}, {0}},
};

void report_options_parse(struct report_options *options, int argc, char **argv)
{
    *options = (struct report_options){.min_percent = DEFAULT_MIN_PERCENT};
    cli_parse(&parser, argc, argv, options);
    bool has_table = options->grouping.count;
    for (enum report_table by = 0; by < BY_COUNT; by++)
        has_table |= options->by[by];
    options->is_first_report = !has_table && !options->tree && !options->tasks &&
                               !options->processes && !options->tree_count;
    if (!options->limit)
        options->limit = options->json ? SIZE_MAX : SELECTION_DEFAULT_LIMIT;
}
