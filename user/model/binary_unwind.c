/* A binary's unwind data: whole if it is small, and else a directory with pieces below it. */
#include <errno.h>

#include "base/cleanup.h"
#include "model/binary_store.h"
#include "unwind/directory.h"

#define MAX_WHOLE_SHARES 4

struct unwind_part {
    struct part part;
    struct cfi cfi;
    struct cfi_directory *directory; /* if not NULL, `cfi` is empty and the children are pieces */
    struct workers *workers;         /* held, to close the directory's debug file */
};

static void drop_directory(struct unwind_part *unwind)
{
    if (!unwind->directory)
        return;
    binary_close_kept_file(unwind->workers, &unwind->directory->debug_file);
    cfi_directory_deinit(unwind->directory);
    free(TAKE(unwind->directory));
}

static void destroy(struct part *part)
{
    struct unwind_part *unwind = (struct unwind_part *)part;
    drop_directory(unwind);
    workers_release(unwind->workers);
    cfi_deinit(&unwind->cfi);
    free(unwind);
}

static struct unwind_part *create(struct part **result)
{
    struct unwind_part *unwind = calloc(1, sizeof(*unwind));
    if (!unwind)
        return NULL;
    unwind->part.destroy = destroy;
    *result = &unwind->part;
    return unwind;
}

static void finish(struct unwind_part *unwind, const struct module *module)
{
    unwind->cfi.file = binary_of(module)->identity;
    unwind->part.bytes = sizeof(*unwind) + cfi_bytes(&unwind->cfi);
    if (unwind->directory)
        unwind->part.bytes += sizeof(*unwind->directory) + cfi_directory_bytes(unwind->directory);
}

static int load_top(const struct part_request *request, struct part **result)
{
    const struct module *module = request->module;
    struct unwind_part *top = create(result);
    if (!top)
        return -ENOMEM;
    top->directory = malloc(sizeof(*top->directory));
    if (!top->directory)
        return -ENOMEM;
    struct elf_origin origin = binary_origin(module);
    int status = cfi_directory_init(top->directory, &origin);
    if (status)
        return status;
    size_t share = binary_of(module)->store->share;
    if (cfi_directory_whole_size(top->directory) <= MAX_WHOLE_SHARES * share) {
        status = cfi_directory_load_whole(top->directory, origin.fd, &top->cfi);
        drop_directory(top);
    } else {
        status = cfi_directory_split(top->directory, origin.fd, share);
        top->workers = module->workers ? workers_hold(module->workers) : NULL;
    }
    finish(top, module);
    return status;
}

/* The key is where the piece's range starts. */
static int load_piece(const struct part_request *request, struct part **result)
{
    const struct unwind_part *top = (const struct unwind_part *)request->parent;
    struct unwind_part *piece = create(result);
    if (!piece)
        return -ENOMEM;
    int status = cfi_directory_load_piece(top->directory, module_content(request->module),
                                          request->key, &piece->cfi);
    finish(piece, request->module);
    return status;
}

static struct unwind_part *get_top(struct module *module)
{
    struct binary *binary = binary_of(module);
    if (!binary)
        return NULL;
    return (struct unwind_part *)binary_get_part(&(struct part_request){
        module, &binary->root, BINARY_KEY_UNWIND, load_top, MAX_WHOLE_SHARES + 2});
}

const struct cfi *binary_get_cfi(struct module *module, uint64_t address, struct part **held)
{
    struct unwind_part *top = get_top(module);
    *held = (struct part *)top;
    if (top && top->directory) {
        uint64_t start = splits_range(&top->directory->splits, address).start;
        *held = binary_get_part(&(struct part_request){module, &top->part, start, load_piece, 3});
        parts_release(&binary_of(module)->store->parts, &top->part);
    }
    return *held ? &((struct unwind_part *)*held)->cfi : NULL;
}

const struct cfi *binary_cfi(struct module *module, uint64_t address)
{
    struct binary *binary = module->binary;
    if (!binary)
        return NULL;
    if (binary->last_cfi && address_range_has(binary->last_cfi->range, address))
        return binary->last_cfi;
    struct part *held;
    const struct cfi *cfi = binary_get_cfi(module, address, &held);
    if (!cfi || binary_store_lend(binary, held))
        return NULL;
    binary->last_cfi = cfi;
    return cfi;
}

int binary_compile_rows(struct module *module, uint64_t address, struct rows *rows,
                        struct address_range *range)
{
    *rows = (struct rows){0};
    struct part *held;
    const struct cfi *cfi = binary_get_cfi(module, address, &held);
    if (!cfi)
        return -EIO;
    *range = cfi->range;
    int status = rows_init(rows, cfi);
    parts_release(&module->binary->store->parts, held);
    return status;
}

uint64_t binary_split_functions(struct module *module)
{
    struct unwind_part *top = get_top(module);
    if (!top)
        return 0;
    uint64_t count = top->directory ? top->directory->splits.count : 0;
    parts_release(&module->binary->store->parts, &top->part);
    return count;
}
