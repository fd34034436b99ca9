/*
 * A binary's lines, if it has an extra table. One part says where the table is, and below it is one
 * for each function that has been asked about, by the function's start.
 */
#include <errno.h>

#include "base/cleanup.h"
#include "model/binary_store.h"

struct table_part {
    struct part part;
    struct extra_table table; /* zeroed if the file has none that gives lines */
};

struct lines_part {
    struct part part;
    struct extra_lines lines;
};

static void destroy_table(struct part *part)
{
    extra_table_deinit(&((struct table_part *)part)->table);
    free(part);
}

static int load_table(const struct part_request *request, struct part **result)
{
    struct table_part *top = calloc(1, sizeof(*top));
    if (!top)
        return -ENOMEM;
    top->part = (struct part){.bytes = sizeof(*top), .destroy = destroy_table};
    *result = &top->part;
    struct elf_origin origin = binary_origin(request->module);
    CLEANUP(elf_file_close) struct elf_file file = {0};
    if (elf_file_open(&file, origin.fd))
        return 0;
    int status = extra_table_init_for_lines(&top->table, origin.formats, &file);
    top->part.bytes += extra_table_bytes(&top->table);
    return status;
}

static void destroy_lines(struct part *part)
{
    extra_lines_deinit(&((struct lines_part *)part)->lines);
    free(part);
}

static int load_lines(const struct part_request *request, struct part **result)
{
    const struct extra_table *table = &((const struct table_part *)request->parent)->table;
    struct lines_part *function = calloc(1, sizeof(*function));
    if (!function)
        return -ENOMEM;
    function->part.destroy = destroy_lines;
    *result = &function->part;
    int status = table->format->read_lines(table, module_content(request->module), request->key,
                                           &function->lines);
    function->part.bytes = sizeof(*function) + extra_lines_bytes(&function->lines);
    return status;
}

bool binary_scopes_init(struct binary_scopes *scopes, struct module *module, uint64_t function,
                        uint64_t address)
{
    struct binary *binary = binary_of(module);
    scopes->count = 0;
    scopes->held = NULL;
    scopes->parts = binary ? &binary->store->parts : NULL;
    if (!binary)
        return false;
    struct part *top = binary_get_part(
        &(struct part_request){module, &binary->root, BINARY_KEY_LINES, load_table, 0});
    if (!top)
        return false;
    bool has_table = ((const struct table_part *)top)->table.format;
    if (has_table)
        scopes->held =
            binary_get_part(&(struct part_request){module, top, function, load_lines, 0});
    parts_release(scopes->parts, top);
    if (scopes->held)
        scopes->count =
            extra_lines_find(&((struct lines_part *)scopes->held)->lines, address, scopes->items);
    return scopes->held || !has_table;
}

void binary_scopes_deinit(struct binary_scopes *scopes)
{
    parts_release(scopes->parts, TAKE(scopes->held));
    scopes->count = 0;
}
