#include "stacks/tables.h"

#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "unwind/rows.h"

/* Far longer than any walk, even on a virtual CPU that is descheduled in the middle of one. */
#define RETIRE_NS NS_PER_SECOND
#define RETRY_NS (10 * NS_PER_SECOND)

int tables_init(struct tables *tables, struct kernel *kernel, const struct kernel_options *sizes)
{
    *tables = (struct tables){.kernel = kernel};
    return extents_init(&tables->rows, sizes->rows) ||
                   extents_init(&tables->mappings, sizes->mappings)
               ? -ENOMEM
               : 0;
}

void tables_deinit(struct tables *tables)
{
    extents_deinit(&tables->rows);
    extents_deinit(&tables->mappings);
    array_free(&tables->retired);
}

static void retire(struct tables *tables, struct extents *from, struct extent extent)
{
    if (extent.count)
        (void)array_push(&tables->retired, (struct retired_extent){from, extent, clock_now()});
}

static bool load_rows(struct tables *tables, struct module *module, uint64_t now)
{
    struct binary_rows *place = &module->binary->rows;
    if (place->extent.count || now < place->retry_at)
        return place->extent.count > 0;
    place->retry_at = now + RETRY_NS;
    const struct cfi *cfi = binary_cfi(module, 0);
    CLEANUP(rows_deinit) struct rows rows = {0};
    if (!cfi || rows_init(&rows, cfi))
        return false;
    struct extent extent;
    if (rows.list.count > UINT32_MAX ||
        extents_take(&tables->rows, (uint32_t)rows.list.count, &extent)) {
        if (!tables->warned)
            log_warning("no room in the kernel for the unwind table of %s, so its samples cost "
                        "more; raise --memory",
                        module->path);
        tables->warned = true;
        return false;
    }
    if (kernel_write_rows(tables->kernel, extent.start, rows.list.items, rows.list.count)) {
        extents_return(&tables->rows, extent);
        return false;
    }
    *place = (struct binary_rows){.extent = extent, .base = rows.base};
    return true;
}

void tables_note_frame(struct tables *tables, struct process *process, struct mapping *mapping,
                       uint64_t address, uint64_t now)
{
    (void)address;
    struct module *module = mapping->module;
    mapping->sampled =
        module->kind == MODULE_GENERATED || (module->binary && load_rows(tables, module, now));
    process->table.outdated |= mapping->sampled;
}

void tables_remove(struct tables *tables, struct process *process)
{
    if (process->table.extent.count)
        kernel_remove_table(tables->kernel, process->pid);
    retire(tables, &tables->mappings, process->table.extent);
    process->table.extent = (struct extent){0};
}

static int publish(struct tables *tables, struct process *process, const struct rs_mapping *entries,
                   uint32_t count)
{
    struct extent extent;
    int status = extents_take(&tables->mappings, count, &extent);
    if (status)
        return status;
    tables->last_id = tables->last_id == UINT32_MAX ? 1 : tables->last_id + 1;
    struct rs_table table = {.image = process->image,
                             .time = process->table.time,
                             .id = tables->last_id,
                             .first_mapping = extent.start,
                             .mapping_count = count};
    status = kernel_write_mappings(tables->kernel, extent.start, entries, count);
    status = status ? status : kernel_set_table(tables->kernel, process->pid, &table);
    retire(tables, &tables->mappings, status ? extent : process->table.extent);
    if (status == 0)
        process->table.extent = extent;
    return status;
}

void tables_update(struct tables *tables, struct process *process)
{
    if (!process->table.outdated)
        return;
    AUTO_FREE struct rs_mapping *entries = calloc(process->mappings.count + 1, sizeof(*entries));
    uint32_t count = 0;
    array_for_each(mapping, &process->mappings) {
        if (!entries || !mapping->sampled)
            continue;
        const struct binary *binary = mapping->module->binary;
        struct binary_rows rows = binary ? binary->rows : (struct binary_rows){0};
        if (!binary)
            rows.extent.start =
                process->table.generated_needs_copy ? RS_RULE_COMPLEX : RS_RULE_FRAME_POINTER;
        entries[count++] =
            (struct rs_mapping){mapping->start, mapping->end, mapping->bias + rows.base,
                                rows.extent.start, rows.extent.count};
    }
    /* After a failure it stays outdated, so that the next sample tries again. */
    process->table.outdated = count && publish(tables, process, entries, count) != 0;
    if (count == 0 || process->table.outdated)
        tables_remove(tables, process);
}

static void retire_rows(void *context, struct extent rows)
{
    struct tables *tables = context;
    retire(tables, &tables->rows, rows);
}

void tables_sweep(struct tables *tables, struct binary_cache *binaries)
{
    binary_cache_sweep(binaries, retire_rows, tables);
    uint64_t now = clock_now();
    size_t kept = 0;
    array_for_each(retired, &tables->retired) {
        if (now - retired->at > RETIRE_NS)
            extents_return(retired->from, retired->extent);
        else
            tables->retired.items[kept++] = *retired;
    }
    tables->retired.count = kept;
}
