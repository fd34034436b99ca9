/* ringside annotate */
#include <errno.h>

#include "analysis/unnamed.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/options/function_choice.h"
#include "cli/options/selection.h"
#include "cli/ui/annotate_view.h"
#include "cli/ui/report_tables.h"
#include "cli/ui/unnamed_advice.h"

#define DEFAULT_LIMIT 5
/* Without --all: how many functions of one name are shown, and how many symbols with their code. */
#define USUAL_COUNT 3

enum {
    OPTION_SOURCE_DIR = 0x100,
    OPTION_ALL,
    OPTION_NO_INSTRUCTIONS,
    OPTION_OBJDUMP,
    OPTION_JSON,
    OPTION_STDIO,
};

struct annotate_options {
    struct selection selection;
    const char *function;
    struct disassembly_options disassembly;
    size_t limit;
    bool all;
    bool no_instructions;
    bool json;
};

static const struct argp_option option_list[] = {
    {"source-dir", OPTION_SOURCE_DIR, "DIR", 0,
     "Look for source files under this folder too, by the ends of their paths; may be repeated", 1},
    {"all", OPTION_ALL, NULL, 0, "Fold nothing away, and show every function of that name", 1},
    {"limit", 'n', "N", 0, "How many of the hottest lines come first (default 5; 0 for all)", 1},
    {"no-instructions", OPTION_NO_INSTRUCTIONS, NULL, 0, "Show only the source", 1},
    {"json", OPTION_JSON, NULL, 0, "Print all of it as JSON", 1},
    {"objdump", OPTION_OBJDUMP, "PROGRAM", 0, "The objdump to run", 2},
    {"disassembler-style", 'M', "STYLE", 0, "For objdump's -M, such as intel", 2},
    {"symbol", 's', "FUNCTION", 0, "The function, as perf names it", 2},
    {"stdio", OPTION_STDIO, NULL, 0, "Accepted, as for perf; the output is always text", 2},
    {0},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct annotate_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->selection;
        return 0;
    case OPTION_SOURCE_DIR:
        selection_add_source_folder(&options->selection, argument);
        return 0;
    case OPTION_ALL:
        options->all = true;
        return 0;
    case 'n':
        options->limit = selection_parse_limit(argument);
        return 0;
    case OPTION_NO_INSTRUCTIONS:
        options->no_instructions = true;
        return 0;
    case OPTION_JSON:
        options->json = true;
        return 0;
    case OPTION_OBJDUMP:
        options->disassembly.program = argument;
        return 0;
    case 'M':
        options->disassembly.style = argument;
        return 0;
    case OPTION_STDIO:
        return 0;
    case 's':
        if (options->function)
            cli_usage_error("name one function, not both '%s' and '%s'", options->function,
                            argument);
        options->function = text_trim(argument);
        return 0;
    case ARGP_KEY_ARG:
        if (options->function)
            return ARGP_ERR_UNKNOWN;
        options->function = text_trim(argument);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .args_doc = "FUNCTION",
    .doc = "Show a function's source and instructions, with the share of each. " SELECTION_FILE_HELP
           "\vExamples:\n  ringside annotate deflate_slow\n  ringside annotate handle_request "
           "--measure off-cpu\n  ringside annotate xz+0x41f0 --source-dir ~/src/xz",
    .children = (const struct argp_child[]){{&selection_parser, 0, "Of which part:", 3}, {0}},
};

/* What one run has in hand. */
struct run {
    const struct annotate_options *options;
    struct terminal terminal;
    struct stream *stream;
    struct profile profile;
    struct annotation annotation;
    struct excerpt_files files;
    json_t *warnings; /* each is said once, after the results */
};

static void run_deinit(struct run *run)
{
    json_decref(run->warnings);
    excerpt_files_deinit(&run->files);
    annotation_deinit(&run->annotation);
    profile_deinit(&run->profile);
    stream_close(run->stream);
}

static int read_all(struct run *run, struct error *error)
{
    struct profile_builder *builder;
    if (profile_builder_create(&run->profile, run->stream, &builder))
        return error_system(error, -ENOMEM, "read the trace");
    struct stream_event event;
    int status;
    while ((status = stream_next(run->stream, &event, error)) == 1)
        if (profile_builder_add(builder, &event))
            break;
    if (status == 1 || (status == 0 && profile_builder_finish(builder)))
        status = error_system(error, -ENOMEM, "read the trace");
    profile_builder_destroy(builder);
    return status;
}

/* The stream stays open, for its locations and its debug info. */
static int load(struct run *run, struct error *error)
{
    const struct selection *selection = &run->options->selection;
    int status = stream_open(selection->paths, &selection->filter, &run->stream, error);
    if (status)
        return status;
    run->profile.number_stack = annotation_number_stack;
    run->profile.number_context = &run->stream->locations;
    status = read_all(run, error);
    if (status)
        return status;
    *error = run->profile.measure_error;
    if (run->profile.measure_status)
        return run->profile.measure_status;
    profile_warn_of_omissions(&run->profile);
    if (run->profile.measure.total == 0)
        return error_set(error, -ENODATA, "%s",
                         profile_explain_empty(&run->profile, &run->profile.measure));
    return 0;
}

static int choose(struct run *run, struct error *error)
{
    struct locations *locations = &run->stream->locations;
    if (annotation_init(&run->annotation, &run->profile, locations, run->options->function))
        return error_system(error, -ENOMEM, "add up the lines");
    if (run->annotation.functions.count)
        return 0;
    struct function_choice choice;
    int status =
        function_choose(&run->profile, &run->terminal, run->options->function, &choice, error);
    if (status)
        return status;
    const char *label = profile_text(&run->profile, choice.label);
    if (annotation_init(&run->annotation, &run->profile, locations, label))
        return error_system(error, -ENOMEM, "add up the lines");
    if (run->annotation.functions.count == 0)
        return error_set(error, -EINVAL, "%.200s is a state, and has no code", label);
    return 0;
}

static void add_warning(struct run *run, json_t *warning)
{
    for (size_t i = 0; i < json_array_size(run->warnings); i++) {
        if (json_equal(json_array_get(run->warnings, i), warning)) {
            json_decref(warning);
            return;
        }
    }
    json_array_append_new(run->warnings, warning);
}

static void warn_of_no_lines(struct run *run, const struct annotate_view *view)
{
    const struct location_module *module = annotate_module(view);
    const char *path = annotate_text(view, module->path);
    if (view->function->kind == TRACE_FRAME_INTERPRETED || view->function->kind == TRACE_FRAME_JIT)
        add_warning(run, json_string("no lines: the runtime gave none for this function"));
    if (view->function->kind != TRACE_FRAME_NATIVE || *path != '/')
        return;
    if (!module->build_id) {
        add_warning(run, json_sprintf("no lines: %s has no build id; build it with -g "
                                      "-Wl,--build-id, and record again",
                                      path));
        return;
    }
    struct remedy_query query = {path, annotate_text(view, module->build_id),
                                 run->profile.summary.os, profile_has_containers(&run->profile)};
    struct remedy remedy = remedy_find(&query, true);
    CLEANUP(advice_deinit) struct advice advice = {0};
    advice_init(&advice, &remedy, remedy.package, true);
    add_warning(run,
                json_sprintf("no lines: there is no debug info for this function of %s. To "
                             "get it:\n     %s%s%s",
                             path, buffer_text(&advice.first), advice.second.size ? "\n  or " : "",
                             buffer_text(&advice.second)));
}

static void collect_warnings(struct run *run, const struct annotate_view *view)
{
    if (view->excerpts->of.count == 0)
        warn_of_no_lines(run, view);
    array_for_each(excerpt, &view->excerpts->of)
        if (excerpt->text->fault)
            add_warning(run, json_sprintf("no source: %s %s", annotate_text(view, excerpt->file),
                                          source_text_explain(excerpt->text)));
    if (*view->listing->missing.text)
        add_warning(run, json_sprintf("no instructions: %s", view->listing->missing.text));
}

/* Prints it, or adds it to a JSON `list`. */
static int show_function(struct run *run, const struct annotated *function, json_t *list)
{
    const struct annotate_options *options = run->options;
    CLEANUP(excerpts_deinit) struct excerpts excerpts = {0};
    CLEANUP(listing_deinit) struct listing listing = {0};
    if (excerpts_init(&excerpts, &run->files, function))
        return -ENOMEM;
    if (!options->no_instructions &&
        listing_init(&listing, function, &run->stream->locations, &options->disassembly,
                     options->all || options->json ? SIZE_MAX : USUAL_COUNT))
        return -ENOMEM;
    struct annotate_view view = {&run->profile, &run->terminal, &run->files,    function,
                                 &excerpts,     &listing,       options->limit, !options->all};
    collect_warnings(run, &view);
    if (!list)
        return annotate_print(&view);
    return json_array_append_new(list, annotate_json(&view)) ? -ENOMEM : 0;
}

static int show_text(struct run *run)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    report_put_samples(&run->profile, &text);
    report_put_losses(&run->profile, &text);
    terminal_printf(&run->terminal, "%s", buffer_text(&text));
    if (measure_has_waits(&run->profile.measure))
        terminal_printf(&run->terminal, "%.3f s of %s time",
                        (double)run->profile.measure.total / NS_PER_SECOND,
                        run->profile.measure.name);
    size_t count = run->annotation.functions.count;
    size_t shown = run->options->all ? count : MIN(count, USUAL_COUNT);
    if (count > 1)
        terminal_printf(&run->terminal, "%zu functions have this name%s", count,
                        shown < count ? "; --all shows the lighter ones too" : "");
    for (size_t i = 0; i < shown; i++)
        if (show_function(run, &run->annotation.functions.items[i], NULL))
            return -ENOMEM;
    return 0;
}

static int show_json(struct run *run)
{
    const struct measure *measure = &run->profile.measure;
    json_t *list = json_array();
    json_t *whole =
        json_pack("{ss ss so so sO}", "measure", measure->name, "unit", measure->unit, "total",
                  cli_json_number(measure->total), "functions", list, "warnings", run->warnings);
    array_for_each(function, &run->annotation.functions) {
        if (!whole || show_function(run, function, list)) {
            json_decref(whole);
            return -ENOMEM;
        }
    }
    cli_print_json(whole, false);
    return 0;
}

static int annotate(struct run *run, struct error *error)
{
    int status = load(run, error);
    if (status == 0)
        status = choose(run, error);
    if (status)
        return status;
    const struct summary *summary = &run->profile.summary;
    run->files.locations = &run->stream->locations;
    run->files.options =
        (struct source_text_options){.folders = run->options->selection.source_folders,
                                     .folder_count = run->options->selection.source_folder_count,
                                     .in_container = profile_has_containers(&run->profile),
                                     .lines = run->stream->locations.lines,
                                     .recorded_at = summary_utc(summary, summary->first_time)};
    status = run->options->json ? show_json(run) : show_text(run);
    if (status || run->stream->locations.failed)
        return error_system(error, -ENOMEM, "annotate the function");
    fflush(stdout);
    /* log_warning would join the lines of a remedy, and cut a long command. */
    for (size_t i = 0; i < json_array_size(run->warnings); i++)
        fprintf(stderr, "ringside: warning: %s\n",
                json_string_value(json_array_get(run->warnings, i)));
    return 0;
}

int cli_annotate(int argc, char **argv)
{
    struct annotate_options options = {.limit = DEFAULT_LIMIT};
    cli_parse(&parser, argc, argv, &options);
    if (!options.function || !*options.function)
        cli_usage_error("name a function, as in `ringside annotate main`; `ringside report` lists "
                        "the hottest");
    selection_want_lines(&options.selection);
    selection_allow_skipping(&options.selection);
    options.selection.lines.is_quiet = true;
    CLEANUP(run_deinit)
    struct run run = {.options = &options, .terminal = terminal_open(), .warnings = json_array()};
    struct error error;
    int status = annotate(&run, &error);
    if (status)
        return selection_fail_with(options.selection.paths, status, &error);
    return selection_finish(&run.profile.summary, stdout, "the annotation");
}
