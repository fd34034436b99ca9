#include "stacks/tables.h"

#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"

/* Far longer than any walk, even on a virtual CPU that is descheduled in the middle of one. */
#define RETIRE_NS NS_PER_SECOND
#define RETRY_NS NS_PER_SECOND
/*
 * Rows that were used more recently than this are not dropped, so that two sets cannot take turns.
 */
#define IDLE_NS (3 * NS_PER_SECOND)
/* Each miss costs a stack copy, so a binary that has had this many is worth all its rows. */
#define MISSES_FOR_WHOLE 3
#define USUAL_ROWS_IN_FUNCTION 8

int tables_init(struct tables *tables, struct kernel *kernel, const struct kernel_options *sizes)
{
    *tables = (struct tables){
        .kernel = kernel, .row_capacity = sizes->rows, .mapping_capacity = sizes->mappings};
    if (extents_init(&tables->rows, sizes->rows))
        return -ENOMEM;
    return extents_init(&tables->mappings, sizes->mappings);
}

void tables_deinit(struct tables *tables)
{
    while (tables->published)
        process_unlink_table(tables->published);
    extents_deinit(&tables->rows);
    extents_deinit(&tables->mappings);
    array_free(&tables->retired);
}

static void retire(struct tables *tables, struct extents *from, struct extent extent)
{
    if (extent.count)
        (void)array_push(&tables->retired, (struct retired_extent){from, extent, clock_now()});
}

static struct row_run *find_run(const struct binary_rows *rows, uint64_t address)
{
    size_t rank = array_rank(&rows->runs, address);
    return rank && address < rows->runs.items[rank - 1].end ? &rows->runs.items[rank - 1] : NULL;
}

bool tables_cover(const struct mapping *mapping, uint64_t address, struct address_range *known)
{
    if (address >= known->start && address < known->end)
        return true;
    /* Loading the rows for an address that is not covered can push out others. */
    *known = (struct address_range){0};
    const struct binary *binary = mapping->module->binary;
    if (!mapping->sampled || !binary)
        return mapping->sampled;
    uint64_t in_binary = address - mapping->bias;
    struct row_run *run = find_run(&binary->rows, in_binary);
    if (!run)
        return false;
    run->used_at = binary->used_at;
    if (mapping->rows_version != binary->rows.version)
        return false;
    known->start = address - MIN(in_binary - run->start, address - mapping->start);
    known->end = address + MIN(run->end - in_binary, mapping->end - address);
    return true;
}

/* Rewrites every table that may name rows which have just been retired. */
static void republish(struct tables *tables)
{
    for (struct process *process = tables->published, *next; process; process = next) {
        next = process->table.next;
        array_for_each(mapping, &process->mappings) {
            const struct binary *binary = mapping->sampled ? mapping->module->binary : NULL;
            process->table.outdated |= binary && mapping->rows_version < binary->rows.dropped_in;
        }
        tables_update(tables, process);
    }
}

/* Call republish before the next sweep. */
static void drop_run(struct tables *tables, struct binary_rows *rows, struct row_run *run)
{
    retire(tables, &tables->rows, run->extent);
    const struct row_run *end = rows->runs.items + --rows->runs.count;
    memmove(run, run + 1, (size_t)(end - run) * sizeof(*run));
    rows->dropped_in = ++rows->version;
}

struct victim {
    uint64_t idle_before;
    struct binary *binary;
    struct row_run *run;
};

/* The idle run that was used longest ago; or else one that was loaded ahead of need. */
static void consider_victims(void *context, struct binary *binary)
{
    struct victim *victim = context;
    array_for_each(run, &binary->rows.runs) {
        bool may_go = run->used_at < victim->idle_before || run->is_whole;
        if (!may_go || (victim->run && victim->run->used_at <= run->used_at))
            continue;
        victim->binary = binary;
        victim->run = run;
    }
}

/* The room comes free once no walk can be reading the dropped rows. */
static void make_room(struct tables *tables, const struct module *module, size_t wanted,
                      uint64_t now)
{
    if (now < tables->make_room_at)
        return;
    tables->make_room_at = now + RETIRE_NS + RETRY_NS;
    size_t dropped = 0;
    while (dropped < wanted + tables->row_capacity / 4) {
        struct victim victim = {.idle_before = now > IDLE_NS ? now - IDLE_NS : 0};
        binary_visit_all(module->binary, consider_victims, &victim);
        if (!victim.run)
            break;
        dropped += victim.run->extent.count;
        drop_run(tables, &victim.binary->rows, victim.run);
    }
    republish(tables);
    if (dropped || tables->warned)
        return;
    tables->warned = true;
    log_warning("no room in the kernel for the unwind table of %s, so its samples cost more; "
                "raise --memory",
                module->path);
}

/* The array must have room. The run is cut to the gap around `address`. */
static void add_run(struct binary_rows *rows, struct row_run run, uint64_t address)
{
    size_t rank = array_rank(&rows->runs, address);
    struct row_run *place = &rows->runs.items[rank];
    if (rank > 0)
        run.start = MAX(run.start, place[-1].end);
    if (rank < rows->runs.count)
        run.end = MIN(run.end, place->start);
    memmove(place + 1, place, (rows->runs.count++ - rank) * sizeof(*place));
    *place = run;
    rows->version++;
}

static int load_piece(struct tables *tables, struct module *module, uint64_t address, uint64_t now)
{
    CLEANUP(rows_deinit) struct rows rows;
    struct address_range range;
    int status = binary_compile_rows(module, address, &rows, &range);
    if (status)
        return status;
    /* A binary that keeps missing, and cannot have all its rows, needs many pieces to fit. */
    if (module->binary->rows.misses > 2 * MISSES_FOR_WHOLE &&
        binary_split_functions(module) * USUAL_ROWS_IN_FUNCTION > tables->row_capacity / 2)
        rows_coarsen(&rows);
    struct row_run run = {range.start, range.end, rows.base, .used_at = now};
    if (rows.list.count > UINT32_MAX ||
        extents_take(&tables->rows, (uint32_t)rows.list.count, &run.extent)) {
        make_room(tables, module, rows.list.count, now);
        return -ENOSPC;
    }
    status = kernel_write_rows(tables->kernel, run.extent.start, rows.list.items, rows.list.count);
    if (status) {
        extents_return(&tables->rows, run.extent);
        return status;
    }
    add_run(&module->binary->rows, run, address);
    return 0;
}

/* Writes the rows of the piece that starts at run->end, after those that the run has. */
static int extend_run(struct tables *tables, struct module *module, struct row_run *run,
                      uint32_t room)
{
    CLEANUP(rows_deinit) struct rows rows;
    struct address_range range;
    int status = binary_compile_rows(module, run->end, &rows, &range);
    if (status)
        return status;
    if (run->end == 0)
        run->base = rows.base;
    uint64_t shift = rows.base - run->base;
    if (range.start != run->end || rows.list.count > room - run->extent.count ||
        shift > UINT32_MAX - rows.list.items[rows.list.count - 1].start)
        return -ENOSPC;
    /* A piece's last row may start where the next one's first does. The search finds the later. */
    array_for_each(row, &rows.list)
        row->start += (uint32_t)shift;
    status = kernel_write_rows(tables->kernel, run->extent.start + run->extent.count,
                               rows.list.items, rows.list.count);
    if (status)
        return status;
    run->extent.count += (uint32_t)rows.list.count;
    run->end = range.end;
    return 0;
}

/* Replaces a binary's runs by one for the whole file, if that leaves plenty of room. */
static int load_whole(struct tables *tables, struct module *module, uint64_t now)
{
    uint32_t longest = extents_longest(&tables->rows);
    uint64_t functions = binary_split_functions(module);
    struct extent room;
    if (functions == 0 || functions * USUAL_ROWS_IN_FUNCTION + tables->row_capacity / 4 > longest ||
        extents_take(&tables->rows, longest, &room))
        return -ENOSPC;
    struct row_run run = {.extent.start = room.start, .used_at = now, .is_whole = true};
    int status = 0;
    while (status == 0 && run.end != UINT64_MAX)
        status = extend_run(tables, module, &run, room.count);
    uint32_t kept = status ? 0 : run.extent.count;
    extents_return(&tables->rows, (struct extent){room.start + kept, room.count - kept});
    if (status)
        return status;
    struct binary_rows *rows = &module->binary->rows;
    while (rows->runs.count)
        drop_run(tables, rows, &rows->runs.items[rows->runs.count - 1]);
    add_run(rows, run, 0);
    republish(tables);
    return 0;
}

static void load_rows(struct tables *tables, struct module *module, uint64_t address, uint64_t now)
{
    struct binary_rows *rows = &module->binary->rows;
    if (now < rows->retry_at || array_reserve(&rows->runs, 1))
        return;
    bool is_new_miss = now != rows->missed_at;
    rows->missed_at = now;
    rows->misses += is_new_miss;
    if (is_new_miss && rows->misses == MISSES_FOR_WHOLE && load_whole(tables, module, now) == 0)
        return;
    if (load_piece(tables, module, address, now))
        rows->retry_at = now + RETRY_NS;
}

void tables_note_frame(struct tables *tables, struct process *process, struct mapping *mapping,
                       uint64_t address, uint64_t now)
{
    struct module *module = mapping->module;
    if (module->kind == MODULE_GENERATED) {
        mapping->sampled = process->table.outdated = true;
        return;
    }
    if (!module->binary)
        return;
    struct binary_rows *rows = &module->binary->rows;
    struct row_run *run = find_run(rows, address - mapping->bias);
    if (run)
        run->used_at = now;
    else
        load_rows(tables, module, address - mapping->bias, now);
    if (rows->runs.count == 0 || (mapping->sampled && mapping->rows_version == rows->version))
        return;
    process->table.lacks_rows = true;
    process->table.outdated |= !mapping->sampled;
    mapping->sampled = true;
}

void tables_remove(struct tables *tables, struct process *process)
{
    if (process->table.extent.count)
        kernel_remove_table(tables->kernel, process->pid);
    retire(tables, &tables->mappings, process->table.extent);
    process->table.extent = (struct extent){0};
    process_unlink_table(process);
}

struct entries {
    ARRAY(struct rs_mapping) list;
};

static void entries_deinit(struct entries *entries)
{
    array_free(&entries->list);
}

/* One entry for each of the binary's runs that the mapping has some of. */
static int list_runs(struct entries *entries, struct mapping *mapping)
{
    const struct binary_rows *rows = &mapping->module->binary->rows;
    mapping->rows_version = rows->version;
    array_for_each(run, &rows->runs) {
        uint64_t start = MAX(run->start, mapping->start - mapping->bias);
        uint64_t end = MIN(run->end, mapping->end - mapping->bias);
        struct rs_mapping entry = {.start = start + mapping->bias,
                                   .end = end + mapping->bias,
                                   .row_base = run->base + mapping->bias,
                                   .to_place = tables_to_place(mapping),
                                   .first_row = run->extent.start,
                                   .row_count = run->extent.count};
        if (start < end && array_push(&entries->list, entry))
            return -ENOMEM;
    }
    return 0;
}

static int list_entries(struct entries *entries, struct process *process)
{
    array_for_each(mapping, &process->mappings) {
        if (!mapping->sampled)
            continue;
        struct rs_mapping generated = {.start = mapping->start,
                                       .end = mapping->end,
                                       .first_row = process->table.generated_rule};
        if (mapping->module->binary) {
            if (list_runs(entries, mapping))
                return -ENOMEM;
        } else if (array_push(&entries->list, generated)) {
            return -ENOMEM;
        }
    }
    return 0;
}

static int write_table(struct tables *tables, const struct process *process,
                       const struct entries *entries, struct extent extent)
{
    int status =
        kernel_write_mappings(tables->kernel, extent.start, entries->list.items, extent.count);
    if (status)
        return status;
    tables->last_id = tables->last_id == UINT32_MAX ? 1 : tables->last_id + 1;
    struct rs_table table = {.image = process->image,
                             .time = process->table.time,
                             .id = tables->last_id,
                             .first_mapping = extent.start,
                             .mapping_count = extent.count,
                             .has_framed_code = process->table.generated_rule == RS_RULE_FRAMED};
    return kernel_set_table(tables->kernel, process->pid, &table);
}

static int publish(struct tables *tables, struct process *process)
{
    CLEANUP(entries_deinit) struct entries entries = {0};
    int status = list_entries(&entries, process);
    if (status)
        return status;
    if (entries.list.count == 0) {
        tables_remove(tables, process);
        return 0;
    }
    struct extent extent;
    status = extents_take(&tables->mappings, (uint32_t)entries.list.count, &extent);
    if (status)
        return status;
    status = write_table(tables, process, &entries, extent);
    retire(tables, &tables->mappings, status ? extent : process->table.extent);
    if (status)
        return status;
    process->table.extent = extent;
    process_link_table(process, &tables->published);
    return 0;
}

/*
 * Each new table retires the last. One that would only add rows waits while room is short, so that
 * a burst of them cannot leave a process with no table at all.
 */
static bool may_grow(const struct tables *tables, const struct process *process)
{
    return process->table.lacks_rows &&
           extents_room(&tables->mappings) > tables->mapping_capacity / 4;
}

void tables_update(struct tables *tables, struct process *process)
{
    if (!process->table.outdated && !may_grow(tables, process))
        return;
    process->table.lacks_rows = false;
    /* After a failure it stays outdated, so that the next sample tries again. */
    process->table.outdated = publish(tables, process) != 0;
    if (process->table.outdated)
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
