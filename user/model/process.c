#include "model/process.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

struct process *process_create(pid_t pid)
{
    struct process *process = calloc(1, sizeof(*process));
    if (process)
        process->pid = pid;
    return process;
}

void process_clear_mappings(struct process *process)
{
    array_for_each(mapping, &process->mappings)
        module_release(mapping->module);
    process->mappings.count = 0;
    process->known_version = 0;
    memset(&process->copies, 0, sizeof(process->copies));
    process->table.generated_rule = 0;
    process->table.outdated = true;
}

static void free_mappings(struct process *process)
{
    if (process->mappings.items)
        free(process->mappings.items - process->room_before);
}

/* The `since` for the file that a copy displaced. No older table will do once one had the copy. */
static uint64_t displaced_since(const struct mapping *copy)
{
    return copy->sampled ? UINT64_MAX : copy->displaced.since;
}

void process_note_unmapping(struct process *process, uint64_t time)
{
    if (time <= process->unmapped_at)
        return;
    process->unmapped_at = time;
    process->may_have_moved_code = true;
    process->table.outdated = true;
    array_for_each(mapping, &process->mappings) {
        if (mapping->displaced.inode)
            mapping->displaced.since = displaced_since(mapping);
        mapping->sampled = false;
    }
}

static bool is_known_version(const struct process *process, uint32_t version)
{
    return version && process->known_version && (int32_t)(version - process->known_version) <= 0;
}

void process_note_version(struct process *process, uint32_t version)
{
    if (version && !process->uncertain && !is_known_version(process, version))
        process->known_version = version;
}

bool process_knows_mappings(const struct process *process, uint32_t version)
{
    return !process->uncertain || is_known_version(process, version);
}

void process_link_table(struct process *process, struct process **first)
{
    if (process->table.link)
        return;
    process->table.next = *first;
    process->table.link = first;
    if (*first)
        (*first)->table.link = &process->table.next;
    *first = process;
}

void process_unlink_table(struct process *process)
{
    if (!process->table.link)
        return;
    *process->table.link = process->table.next;
    if (process->table.next)
        process->table.next->table.link = process->table.link;
    process->table.link = NULL;
}

void process_destroy(struct process *process)
{
    if (!process)
        return;
    process_unlink_table(process);
    process_clear_mappings(process);
    free_mappings(process);
    map_deinit(&process->threads);
    free(process->command);
    free(process->cgroup);
    free(process);
}

void process_facts_destroy(struct process_facts *facts)
{
    if (!facts)
        return;
    array_for_each(mapping, &facts->mappings)
        module_release(mapping->module);
    array_free(&facts->mappings);
    array_free(&facts->threads);
    free(facts->command);
    free(facts->cgroup);
    free(facts);
}

struct mapping mapping_make(const struct procfs_mapping *range, struct module *module)
{
    bool is_anonymous = module->kind == MODULE_GENERATED && !module->inode;
    return (struct mapping){.start = range->start,
                            .end = range->end,
                            .offset = range->offset,
                            .bias = module_bias(module, range),
                            .module = module,
                            .shared_inode = is_anonymous ? range->inode : 0};
}

struct mapping *process_find_mapping(const struct process *process, uint64_t address)
{
    size_t rank = array_rank(&process->mappings, address);
    return rank && address < process->mappings.items[rank - 1].end
               ? &process->mappings.items[rank - 1]
               : NULL;
}

static bool is_same_code(const struct mapping *a, const struct mapping *b)
{
    return a->module == b->module && a->bias == b->bias;
}

struct mapping mapping_part(const struct mapping *whole, uint64_t start, uint64_t end)
{
    struct mapping part = *whole;
    part.offset += start - whole->start;
    part.start = start;
    part.end = end;
    module_hold(part.module);
    return part;
}

/* Leaves room on both sides. */
static int reserve_mappings(struct process *process, size_t before, size_t after)
{
    size_t count = process->mappings.count;
    if (process->room_before >= before && process->mappings.capacity - count >= after)
        return 0;
    before += count / 4 + 2;
    after += count / 4 + 2;
    struct mapping *block = calloc(before + count + after, sizeof(*block));
    if (!block)
        return -ENOMEM;
    if (count)
        memcpy(block + before, process->mappings.items, count * sizeof(*block));
    free_mappings(process);
    process->mappings.items = block + before;
    process->mappings.capacity = count + after;
    process->room_before = before;
    return 0;
}

/* Moves the shorter side: mmap goes downwards, so most new mappings come near the front. */
static void replace_mappings(struct process *process, size_t first, size_t last,
                             const struct mapping *pieces, size_t count)
{
    struct mapping *all = process->mappings.items;
    ptrdiff_t growth = (ptrdiff_t)count - (ptrdiff_t)(last - first);
    size_t after = process->mappings.count - last;
    if (growth && first < after) {
        process->mappings.items = memmove(all - growth, all, first * sizeof(*all));
        process->mappings.capacity += (size_t)growth;
        process->room_before -= (size_t)growth;
    } else if (growth) {
        memmove(all + first + count, all + last, after * sizeof(*all));
    }
    memcpy(process->mappings.items + first, pieces, count * sizeof(*all));
    process->mappings.count += (size_t)growth;
}

static void note_displaced(struct mapping *added, const struct mapping *old)
{
    if (added->is_moved_text || !module_may_be_copy(added->module))
        return;
    bool is_loaded_file = old->module->kind != MODULE_GENERATED && old->module->inode &&
                          old->module->inode != added->module->inode;
    if (old->displaced.inode) {
        added->displaced.inode = old->displaced.inode;
        added->displaced.since = MAX(added->displaced.since, displaced_since(old));
    } else if (is_loaded_file) {
        added->displaced.inode = old->module->inode;
        added->displaced.since = MAX(added->displaced.since, old->since);
    }
}

int process_map(struct process *process, const struct mapping *mapping, uint64_t time)
{
    if (mapping->start >= mapping->end)
        return -EINVAL;
    if (reserve_mappings(process, 2, 2))
        return -ENOMEM;
    process->searched_for_runtimes &= mapping->module->inode == 0;
    struct mapping *all = process->mappings.items;
    size_t first = array_rank(&process->mappings, mapping->start);
    first -= first > 0 && all[first - 1].end > mapping->start;
    size_t last = array_rank(&process->mappings, mapping->end - 1);

    /* mprotect reports code again that was already there, which outdates nothing. */
    struct mapping added = mapping_part(mapping, mapping->start, mapping->end);
    added.noted_at = time;
    added.gone_at = 0;
    added.since = first == last && added.module->kind != MODULE_GENERATED ? time : 0;
    for (const struct mapping *old = all + first; old < all + last; old++) {
        bool same = is_same_code(old, &added);
        added.since = MAX(added.since, same ? old->since : time);
        added.sampled |= same && old->sampled;
        added.rows_version = same && old->sampled ? old->rows_version : added.rows_version;
        added.is_program |= same && old->is_program;
        note_displaced(&added, old);
        process->table.outdated |=
            old->sampled && (!same || added.start < old->start || added.end > old->end);
    }

    if (added.displaced.inode) {
        process->copies.may_exist = true;
        process->copies.tries = 0;
        process->copies.retry_at = 0;
    }

    struct mapping pieces[3];
    size_t count = 0;
    if (first < last && all[first].start < added.start)
        pieces[count++] = mapping_part(&all[first], all[first].start, added.start);
    pieces[count++] = added;
    if (first < last && all[last - 1].end > added.end)
        pieces[count++] = mapping_part(&all[last - 1], added.end, all[last - 1].end);
    for (size_t i = first; i < last; i++)
        module_release(all[i].module);
    replace_mappings(process, first, last, pieces, count);
    return 0;
}

static bool replace_text(char **kept, const char *text)
{
    if (*kept == text || (*kept && text && strcmp(*kept, text) == 0))
        return false;
    free(*kept);
    *kept = text ? strdup(text) : NULL;
    return true;
}

bool process_describe(struct process *process, const char *command, const char *cgroup)
{
    bool changed = replace_text(&process->command, command);
    return replace_text(&process->cgroup, cgroup) || changed;
}

void process_name_thread(struct process *process, pid_t tid, const char *name)
{
    if (tid == process->pid)
        snprintf(process->name, sizeof(process->name), "%s", name);
}

int process_inherit(struct process *child, const struct process *parent)
{
    process_describe(child, parent->command, parent->cgroup);
    if (reserve_mappings(child, 0, parent->mappings.count))
        return -ENOMEM;
    /* `sampled` is not passed on: the parent may have unmapped that code unseen. */
    array_for_each(mapping, &parent->mappings) {
        struct mapping *copy = &child->mappings.items[child->mappings.count++];
        *copy = mapping_part(mapping, mapping->start, mapping->end);
        copy->sampled = false;
        /* The parent may have unmapped it only after the fork. */
        copy->gone_at = 0;
    }
    child->uncertain = parent->uncertain;
    child->has_arguments = parent->has_arguments;
    child->copies.may_exist = parent->copies.may_exist;
    return 0;
}

static bool is_confirmed(const struct mapping *mapping, const struct process_facts *facts)
{
    size_t rank = array_rank(&facts->mappings, mapping->start);
    const struct mapping *seen = rank ? &facts->mappings.items[rank - 1] : NULL;
    return seen && mapping->end <= seen->end && is_same_code(mapping, seen);
}

static void keep_confirmed(struct process *process, const struct process_facts *facts)
{
    size_t kept = 0;
    array_for_each(mapping, &process->mappings) {
        if (is_confirmed(mapping, facts))
            process->mappings.items[kept++] = *mapping;
        else
            module_release(mapping->module);
    }
    process->table.outdated |= kept != process->mappings.count;
    process->mappings.count = kept;
}

static int fill_gaps(struct process *process, const struct mapping *seen, uint64_t read_at,
                     uint64_t time)
{
    for (uint64_t at = seen->start; at < seen->end;) {
        const struct mapping *known = process_find_mapping(process, at);
        if (known) {
            at = known->end;
            continue;
        }
        size_t next = array_rank(&process->mappings, at);
        uint64_t end = next < process->mappings.count
                           ? MIN(seen->end, process->mappings.items[next].start)
                           : seen->end;
        struct mapping gap = mapping_part(seen, at, end);
        gap.known_from = read_at;
        int status = process_map(process, &gap, time);
        module_release(gap.module);
        if (status)
            return status;
        at = end;
    }
    return 0;
}

static int add_facts(struct process *process, const struct process_facts *facts, uint64_t time)
{
    array_for_each(mapping, &facts->mappings) {
        int status = fill_gaps(process, mapping, facts->read_at, time);
        if (status)
            return status;
    }
    array_for_each(thread, &facts->threads)
        if (map_put(&process->threads, (uint64_t)thread->tid, true))
            return -ENOMEM;
    return 0;
}

int process_apply_facts(struct process *process, const struct process_facts *facts, uint64_t time)
{
    if (process->uncertain) {
        keep_confirmed(process, facts);
        map_deinit(&process->threads);
    }
    int status = add_facts(process, facts, time);
    array_for_each(thread, &facts->threads)
        process_name_thread(process, thread->tid, thread->name);
    process->parent = facts->parent;
    process_describe(process, facts->command, facts->cgroup);
    process->uncertain = status != 0;
    process->refreshed_at = facts->read_at;
    return status;
}

static uint64_t part_key(const struct mapping *mapping)
{
    return mapping->module->serial ^ mapping->offset * 0x9e3779b97f4a7c15ull;
}

bool process_follow_moves(struct process *process, const struct process_facts *facts, uint64_t time)
{
    CLEANUP(map_deinit) struct map gone = {0};
    bool has_lost_generated = false;
    array_for_each(mapping, &process->mappings) {
        if (is_confirmed(mapping, facts))
            continue;
        if (mapping->module->kind == MODULE_ELF)
            process->uncertain |= map_put(&gone, part_key(mapping), true) != 0;
        has_lost_generated |= mapping->module->kind == MODULE_GENERATED;
    }
    bool moved = false;
    array_for_each(seen, &facts->mappings) {
        const struct mapping *here = process_find_mapping(process, seen->start);
        bool is_over_file =
            seen->module->kind == MODULE_GENERATED && here && here->module->kind == MODULE_ELF;
        bool has_come = map_get(&gone, part_key(seen)) || (has_lost_generated && is_over_file);
        if (!has_come || (here && is_same_code(here, seen)))
            continue;
        struct mapping arrived = *seen;
        arrived.known_from = facts->read_at;
        process->uncertain |= process_map(process, &arrived, time) != 0;
        moved = true;
    }
    return moved;
}

/* Restores the part of `text` that `copy` covers. Returns where that part ends. */
static uint64_t restore(struct process *process, const struct mapping *text,
                        const struct mapping *copy, uint64_t time)
{
    struct mapping part =
        mapping_part(text, MAX(text->start, copy->start), MIN(text->end, copy->end));
    uint64_t since = MIN(displaced_since(copy), time);
    part.known_from = copy->known_from;
    if (process_map(process, &part, time) == 0)
        process_find_mapping(process, part.start)->since = since;
    module_release(part.module);
    return part.end;
}

void process_restore_moved_text(struct process *process, const struct process_facts *facts,
                                uint64_t time,
                                void (*restored)(void *context, const struct mapping *mapping),
                                void *context)
{
    array_for_each(text, &facts->mappings) {
        for (uint64_t at = text->start; text->is_moved_text && at < text->end;) {
            const struct mapping *copy = process_find_mapping(process, at);
            if (!copy) {
                size_t next = array_rank(&process->mappings, at);
                at = next < process->mappings.count ? process->mappings.items[next].start
                                                    : text->end;
            } else if (copy->displaced.inode != text->module->inode) {
                at = copy->end;
            } else {
                at = restore(process, text, copy, time);
                restored(context, process_find_mapping(process, at - 1));
            }
        }
    }
    process->copies.may_exist = false;
    array_for_each(mapping, &process->mappings)
        process->copies.may_exist |= mapping->displaced.inode != 0;
}

/* Any part will do, since mprotect may have split the mapping. */
static bool is_still_mapped(const struct mapping *mapping, const struct process_facts *facts)
{
    for (size_t i = array_rank(&facts->mappings, mapping->end - 1);
         i > 0 && facts->mappings.items[i - 1].end > mapping->start; i--)
        if (facts->mappings.items[i - 1].module->inode == mapping->module->inode)
            return true;
    return false;
}

void process_note_gone_mappings(struct process *process, const struct process_facts *facts)
{
    array_for_each(mapping, &process->mappings) {
        if (!mapping->module->inode || mapping->gone_at || mapping->noted_at > facts->asked_at ||
            is_still_mapped(mapping, facts))
            continue;
        mapping->gone_at = facts->read_at;
        process->has_gone_mappings = true;
    }
}

void process_drop_gone_mappings(struct process *process, uint64_t time,
                                void (*dropping)(void *context, const struct mapping *mapping),
                                void *context)
{
    size_t kept = 0;
    process->has_gone_mappings = false;
    array_for_each(mapping, &process->mappings) {
        if (!mapping->gone_at || mapping->gone_at >= time) {
            process->has_gone_mappings |= mapping->gone_at != 0;
            process->mappings.items[kept++] = *mapping;
            continue;
        }
        dropping(context, mapping);
        process->table.outdated |= mapping->sampled;
        module_release(mapping->module);
    }
    process->mappings.count = kept;
}
