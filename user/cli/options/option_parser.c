#include "cli/options/option_parser.h"

#include <string.h>

#include "base/cleanup.h"
#include "cli/cli.h"
#include "control/option_words.h"

/* An option without a letter has its index added to one of these, as its key for argp. */
#define KEY_LONG 0x1000
#define KEY_NEGATION 0x2000
#define KEY_CALL_GRAPH 0x3000

static const struct argp_option headings[] = {
    [OPTION_SECTION_TARGET] = {.doc = "What to record:", .group = 1},
    [OPTION_SECTION_HOW] = {.doc = "How:", .group = HELP_GROUP_HOW},
    [OPTION_SECTION_ROTATION] = {.doc = "Rotation, with -o as a folder:", .group = 3},
    [OPTION_SECTION_FLIGHT] = {.doc = "The flight recorder:", .group = 4},
};

static int key_of(struct option_ref option)
{
    return option.spec->letter ? option.spec->letter : KEY_LONG + (int)option.index;
}

static void take(struct option_parser *parser, struct option_ref option, const char *word)
{
    struct error error;
    cli_check_usage(option_take_word(parser->table, option, word, parser->given, &error), &error);
}

void option_parser_give(struct option_parser *parser, const char *key, const char *word)
{
    take(parser, option_find(parser->table, key), word);
}

bool option_parser_continues_pids(const struct option_parser *parser, const char *argument,
                                  const struct argp_state *state)
{
    return parser->after_pids && parser->after_pids == state->next - 1 && *argument &&
           !argument[strspn(argument, "0123456789,")];
}

/* NOLINTNEXTLINE(readability-non-const-parameter): argp's type */
static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct option_parser *parser = state->input;
    if (key == 'g' || key == KEY_CALL_GRAPH)
        return 0;
    if (key == ARGP_KEY_ARG && option_parser_continues_pids(parser, argument, state))
        key = key_of(option_at(parser->table, parser->pids_option));
    for (EACH_OPTION(option, parser->table)) {
        if (key == KEY_NEGATION + (int)option.index) {
            struct error error;
            cli_check_usage(option_take_negation(option, parser->given, &error), &error);
            return 0;
        }
        if (key != key_of(option))
            continue;
        take(parser, option, argument);
        if (option.spec->type == OPTION_TYPE_PIDS) {
            parser->pids_option = option.index;
            parser->after_pids = state->next;
        }
        return 0;
    }
    return ARGP_ERR_UNKNOWN;
}

static void add_row(struct option_parser *parser, struct argp_option row)
{
    if (array_push(&parser->rows, row))
        cli_out_of_memory();
}

static void add_negation(struct option_parser *parser, struct option_ref option)
{
    char *name;
    if (asprintf(&name, "no-%s", option.spec->name) < 0 || array_push(&parser->negations, name))
        cli_out_of_memory();
    add_row(parser, (struct argp_option){.name = name,
                                         .key = KEY_NEGATION + (int)option.index,
                                         .doc = option.spec->negation_help,
                                         .group = headings[option.spec->section].group});
}

static void add_section(struct option_parser *parser, enum option_section section,
                        enum option_scope scope)
{
    size_t first = parser->rows.count;
    for (EACH_OPTION(option, parser->table)) {
        const struct option_spec *spec = option.spec;
        if (!spec->name || spec->section != section || !option_is_in(spec, scope))
            continue;
        if (parser->rows.count == first)
            add_row(parser, headings[section]);
        add_row(parser, (struct argp_option){.name = spec->name,
                                             .key = key_of(option),
                                             .arg = spec->argument,
                                             .doc = spec->help,
                                             .group = headings[section].group});
        if (spec->negation_help && scope == OPTIONS_CHANGEABLE)
            add_negation(parser, option);
    }
}

static json_t *new_object(void)
{
    json_t *object = json_object();
    if (!object)
        cli_out_of_memory();
    return object;
}

void option_parser_init(struct option_parser *parser, const struct option_table *table,
                        enum option_scope scope)
{
    *parser = (struct option_parser){.table = table, .given = new_object()};
    for (enum option_section section = 0; section < COUNT_OF(headings); section++)
        add_section(parser, section, scope);
    /* Stacks are always recorded, but perf's users type -g and --call-graph from habit. */
    add_row(parser,
            (struct argp_option){.key = 'g', .flags = OPTION_HIDDEN, .group = HELP_GROUP_HOW});
    add_row(parser, (struct argp_option){"call-graph", KEY_CALL_GRAPH, "ANY", OPTION_HIDDEN,
                                         .group = HELP_GROUP_HOW});
    add_row(parser, (struct argp_option){0});
    parser->argp = (struct argp){.options = parser->rows.items, .parser = parse_option};
}

void option_parser_deinit(struct option_parser *parser)
{
    json_decref(parser->given);
    json_decref(parser->variables);
    array_for_each(name, &parser->negations)
        free(*name);
    array_free(&parser->negations);
    array_free(&parser->rows);
}

void option_parser_end_variables(struct option_parser *parser)
{
    option_parser_add_variables(parser);
    parser->variables = parser->given;
    parser->given = new_object();
}

void option_parser_add_variables(struct option_parser *parser)
{
    struct error error;
    cli_check_usage(options_add_defaults(parser->table, parser->variables, parser->given, &error),
                    &error);
    json_decref(TAKE(parser->variables));
}
