#include "cli/ui/annotate_view.h"

#include "base/cleanup.h"
#include "cli/cli.h"

static const char *text_or_null(const struct annotate_view *view, size_t offset)
{
    return offset ? annotate_text(view, offset) : NULL;
}

static json_t *with_weight(json_t *object, const struct annotation_weight *weight)
{
    json_object_set_new(object, "self", cli_json_number(weight->self));
    json_object_set_new(object, "total", cli_json_number(weight->total));
    json_object_set_new(object, "samples", cli_json_number(weight->samples));
    return object;
}

static json_t *line_json(const struct annotate_view *view, const struct annotation_line *line)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    const struct source_text *source = excerpt_read_line(view->files, line);
    bool has_text = line->line && line->line <= source_text_count(source);
    source_text_put_line(source, line->line, &text);
    return with_weight(json_pack("{ss? sI ss?}", "file", text_or_null(view, line->file), "line",
                                 (json_int_t)line->line, "text",
                                 has_text ? buffer_text(&text) : NULL),
                       &line->weight);
}

static json_t *hottest_json(const struct annotate_view *view, const struct annotation_lines *lines)
{
    json_t *list = json_array();
    array_for_each(line, &lines->heaviest_first) {
        json_t *object = line_json(view, line);
        if (lines == &view->function->inlined_lines)
            json_object_set_new(object, "function",
                                json_string(annotate_text(view, line->function)));
        json_array_append_new(list, object);
    }
    return list;
}

static json_t *excerpt_json(const struct annotate_view *view, const struct excerpt *excerpt)
{
    const struct source_text *text = excerpt->text;
    json_t *lines = json_array();
    array_for_each(line, &excerpt->lines) {
        json_t *object = line_json(view, line);
        json_object_del(object, "file");
        json_array_append_new(lines, object);
    }
    json_t *found_at = text->fault
                           ? json_null()
                           : json_stringn((const char *)text->found_at.data, text->found_at.size);
    return json_pack("{ss so ss? so}", "file", annotate_text(view, excerpt->file), "found_at",
                     found_at, "warning", source_text_explain(text), "lines", lines);
}

static json_t *part_json(const struct annotate_view *view, const struct listing_part *part)
{
    json_t *rows = json_array();
    array_for_each(row, &part->rows) {
        json_t *object =
            json_pack("{so ss? ss? sI ss? ss?}", "address", cli_json_number(row->start), "text",
                      text_or_null(view, row->text), "file", text_or_null(view, row->file), "line",
                      (json_int_t)row->line, "inlined", text_or_null(view, row->inlined), "callee",
                      text_or_null(view, row->callee));
        json_array_append_new(rows, with_weight(object, &row->weight));
    }
    json_t *object = with_weight(
        json_pack("{ss sb}", "symbol", annotate_text(view, part->name), "inlined", part->is_host),
        &part->weight);
    json_object_set_new(object, "instructions", rows);
    return object;
}

json_t *annotate_json(const struct annotate_view *view)
{
    const struct annotated *function = view->function;
    const struct location_module *module = annotate_module(view);
    json_t *source = json_array();
    json_t *code = json_array();
    array_for_each(excerpt, &view->excerpts->of)
        json_array_append_new(source, excerpt_json(view, excerpt));
    array_for_each(part, &view->listing->parts)
        json_array_append_new(code, part_json(view, part));
    json_t *object =
        with_weight(json_pack("{ss ss ss}", "name", annotate_text(view, function->name), "module",
                              annotate_text(view, module->path), "build_id",
                              annotate_text(view, module->build_id)),
                    &function->weight);
    json_object_set_new(object, "lines", hottest_json(view, &function->lines));
    json_object_set_new(object, "inlined_lines", hottest_json(view, &function->inlined_lines));
    json_object_set_new(object, "source", source);
    json_object_set_new(object, "code", code);
    return object;
}
