/* ringside dump */
#include <errno.h>

#include "analysis/labels.h"
#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/text.h"
#include "cli/options/selection.h"

#define WORK_FOR_A_VALUE 12
#define MEMORY_FOR_A_VALUE 64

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

struct dump {
    const struct trace_definitions *definitions;
    struct allowance *allowance;
    uint64_t line;   /* about the memory that the line in hand takes */
    uint64_t memory; /* the most that any did */
};

/* Each value is an object of its own, so even an empty one has a cost. */
static bool pay(struct dump *dump, uint64_t values, uint64_t text)
{
    dump->line += values * MEMORY_FOR_A_VALUE + 2 * text;
    return allowance_spend(dump->allowance, ALLOWANCE_WORK, values * WORK_FOR_A_VALUE + text) &&
           allowance_reach(dump->allowance, &dump->memory, dump->line);
}

static json_t *text_value(struct dump *dump, const char *text)
{
    return pay(dump, 1, strlen(text)) ? json_string(text) : NULL;
}

static json_t *defined_text(struct dump *dump, size_t offset)
{
    return text_value(dump, trace_definitions_text(dump->definitions, offset));
}

static json_t *stack_names(struct dump *dump, uint64_t stack)
{
    uint32_t frames[TRACE_MAX_DEPTH];
    size_t count = trace_stack_frames(dump->definitions, stack, frames);
    CLEANUP(buffer_deinit) struct buffer label = {0};
    json_t *names = json_array();
    for (size_t i = 0; i < count; i++) {
        label.size = 0;
        trace_frame_label(dump->definitions, frames[i], &label);
        if (json_array_append_new(names, text_value(dump, buffer_text(&label))))
            break;
    }
    return names;
}

/* Gives definitions their ids, and puts what an id stands for where it is used. */
static void resolve_ids(struct dump *dump, json_t *object, const struct trace_record *record)
{
    const struct trace_definitions *definitions = dump->definitions;
    if (trace_is_definition(record->type))
        json_object_set_new(
            object, "id", cli_json_number(trace_definitions_count(definitions, record->type) - 1));
    struct trace_references uses = trace_references_of(record);
    if (uses.stack)
        json_object_set_new(object, "stack", stack_names(dump, *uses.stack));
    if (uses.kind)
        json_object_set_new(object, record->type == TRACE_SAMPLE ? "task_kind" : "kind",
                            defined_text(dump, definitions->strings.items[*uses.kind]));
    if (record->type == TRACE_MAPPING) {
        const struct trace_module_entry *module =
            &definitions->modules.items[record->mapping.module];
        json_object_set_new(object, "path", defined_text(dump, module->path));
        json_object_set_new(object, "build_id", defined_text(dump, module->build_id));
    }
}

/* Returns false if it would cost too much. */
static bool print_record(struct dump *dump, const struct trace_record *record)
{
    const struct trace_schema *schema = trace_schema(record->type);
    json_t *object = json_pack("{s:s}", "type", schema->name);
    if (record->time)
        json_object_set_new(object, "time", cli_json_number(record->time));
    if (record->late)
        json_object_set_new(object, "late", cli_json_number(record->late));
    uint64_t values = dump->line = 0;
    for (size_t i = 0; i < schema->field_count; i++) {
        json_t *value = field_value(record, &schema->fields[i]);
        values += 2 + json_array_size(value) + 2 * json_object_size(value);
        json_object_set_new(object, schema->fields[i].name, value);
    }
    resolve_ids(dump, object, record);
    if (!pay(dump, values, 0)) {
        json_decref(object);
        return false;
    }
    cli_print_json(object, false);
    return true;
}

int cli_dump(int argc, char **argv)
{
    struct trace_paths paths = {0};
    cli_parse(&parser, argc, argv, &paths);
    CLEANUP(summary_deinit) struct summary summary = {0};
    CLEANUP(series_deinit) struct series series;
    struct error error;
    if (series_init(&series, paths, &(struct series_options){.verbatim = true}, &summary, &error))
        return selection_fail(paths, &error);
    struct dump dump = {.definitions = trace_reader_definitions(series.reader),
                        .allowance = paths.allowance};
    struct trace_record record;
    int status = 0;
    while (status >= 0 && !ferror(stdout) && (status = series_next(&series, &record, &error)) == 1)
        status = print_record(&dump, &record) ? 1 : -E2BIG;
    return status < 0 ? selection_fail(paths, &error)
                      : selection_finish(&summary, stdout, "the records");
}
