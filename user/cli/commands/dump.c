/* ringside dump */
#include <errno.h>

#include "analysis/labels.h"
#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/text.h"
#include "cli/commands/watchdog.h"
#include "cli/options/selection.h"

static error_t parse_option(int key, char *argument __attribute__((unused)),
                            struct argp_state *state)
{
    if (key != ARGP_KEY_INIT)
        return ARGP_ERR_UNKNOWN;
    state->child_inputs[0] = state->input;
    return 0;
}

static const struct argp parser = {
    .parser = parse_option,
    .doc = "Print each record of a trace as a line of JSON, in file order. " SELECTION_FILE_HELP
           "\vExample:\n  ringside dump | jq 'select(.type == "
           "\"lost\")'",
    .children = (const struct argp_child[]){{.argp = &selection_file_parser}, {0}},
};

static json_t *labels_value(const struct trace_bytes *text)
{
    json_t *labels = json_object();
    struct cursor in = cursor_over(text->data, text->size);
    for (struct label label; labels_next(&in, &label);) {
        CLEANUP(buffer_deinit) struct buffer key = {0};
        CLEANUP(buffer_deinit) struct buffer value = {0};
        text_put_escaped(&key, label.key.data, label.key.size);
        text_put_escaped(&value, label.value.data, label.value.size);
        json_object_set_new(labels, buffer_text(&key), json_string(buffer_text(&value)));
    }
    return labels;
}

static json_t *field_value(const struct trace_record *record, const struct trace_field *field)
{
    if (field->kind == TRACE_KIND_FLAG)
        return json_boolean(*trace_number_field(record, field));
    if (field->kind == TRACE_KIND_UINT)
        return cli_json_number(*trace_number_field(record, field));

    const struct trace_bytes *bytes = trace_bytes_field(record, field);
    if (strcmp(field->name, "labels") == 0)
        return labels_value(bytes);
    if (field->kind == TRACE_KIND_UINTS) {
        json_t *numbers = json_array();
        for (struct cursor in = cursor_over(bytes->data, bytes->size); cursor_left(&in);)
            json_array_append_new(numbers, cli_json_number(cursor_uleb(&in)));
        return numbers;
    }
    CLEANUP(buffer_deinit) struct buffer text = {0};
    (field->kind == TRACE_KIND_TEXT ? text_put_escaped : text_put_hex)(&text, bytes->data,
                                                                       bytes->size);
    return json_string(buffer_text(&text));
}

static json_t *defined_text(const struct trace_definitions *definitions, size_t offset)
{
    return json_string(trace_definitions_text(definitions, offset));
}

static json_t *stack_names(const struct trace_definitions *definitions, uint64_t stack)
{
    uint32_t frames[TRACE_MAX_DEPTH];
    size_t count = trace_stack_frames(definitions, stack, frames);
    CLEANUP(buffer_deinit) struct buffer label = {0};
    json_t *names = json_array();
    for (size_t i = 0; i < count; i++) {
        label.size = 0;
        trace_frame_label(definitions, frames[i], &label);
        if (json_array_append_new(names, json_string(buffer_text(&label))))
            break;
    }
    return names;
}

/* Gives definitions their ids, and puts what an id stands for where it is used. */
static void resolve_ids(const struct trace_definitions *definitions, json_t *object,
                        const struct trace_record *record)
{
    if (trace_is_definition(record->type))
        json_object_set_new(
            object, "id", cli_json_number(trace_definitions_count(definitions, record->type) - 1));
    struct trace_references uses = trace_references_of(record);
    if (uses.stack)
        json_object_set_new(object, "stack", stack_names(definitions, *uses.stack));
    if (uses.kind)
        json_object_set_new(object, record->type == TRACE_SAMPLE ? "task_kind" : "kind",
                            defined_text(definitions, definitions->strings.items[*uses.kind]));
    if (record->type == TRACE_MAPPING) {
        const struct trace_module_entry *module =
            &definitions->modules.items[record->mapping.module];
        json_object_set_new(object, "path", defined_text(definitions, module->path));
        json_object_set_new(object, "build_id", defined_text(definitions, module->build_id));
    }
}

static void print_record(const struct trace_definitions *definitions,
                         const struct trace_record *record, FILE *out)
{
    const struct trace_schema *schema = trace_schema(record->type);
    json_t *object = json_pack("{s:s}", "type", schema->name);
    if (record->time)
        json_object_set_new(object, "time", cli_json_number(record->time));
    if (record->late)
        json_object_set_new(object, "late", cli_json_number(record->late));
    for (size_t i = 0; i < schema->field_count; i++)
        json_object_set_new(object, schema->fields[i].name,
                            field_value(record, &schema->fields[i]));
    resolve_ids(definitions, object, record);
    json_dumpf(object, out, JSON_COMPACT);
    putc('\n', out);
    json_decref(object);
}

/* A failure of standard output itself is left for the caller to find. */
static int print_records(struct series *series, struct read_limits *limits, struct error *error)
{
    struct limited_output output = {stdout, limits};
    AUTO_FCLOSE FILE *out = watchdog_limit_output(&output);
    if (!out)
        return error_system(error, -ENOMEM, "write the records");
    /* A terminal shows each record of a live trace as it comes. */
    if (isatty(STDOUT_FILENO))
        setlinebuf(out);
    while (!ferror(out)) {
        struct trace_record record;
        int status = series_next(series, &record, error);
        if (status < 0)
            return status;
        if (status == 0)
            break;
        print_record(trace_reader_definitions(series->reader), &record, out);
    }
    fflush(out);
    return limits && limits->is_passed ? error_system(error, -EFBIG, "write the records") : 0;
}

int cli_dump(int argc, char **argv)
{
    struct trace_paths paths = {0};
    cli_parse(&parser, argc, argv, &paths);
    CLEANUP(summary_deinit) struct summary summary = {0};
    CLEANUP(series_deinit) struct series series;
    struct error error;
    if (series_init(&series, paths, &(struct series_options){.verbatim = true}, &summary, &error) ||
        print_records(&series, paths.limits, &error))
        return selection_fail(paths, &error);
    return selection_finish(&summary, stdout, "the records");
}
