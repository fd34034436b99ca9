#include "suspend/confirm.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "kernel/switches.h"
#include "kernel/threads.h"
#include "os/procfs.h"

static bool were_at_rest(const struct confirm_subject *subject, const struct buffer *listing,
                         const struct map *switches)
{
    map_for_each(entry, switches) {
        const struct roster_thread *known = roster_find(subject->roster, (uint32_t)entry->key);
        if (known && !known->held && entry->value != RS_SWITCH_IN)
            return false;
    }
    const struct rs_thread *thread;
    for_each_listed(thread, listing) {
        const struct roster_thread *known = roster_find(subject->roster, thread->tid);
        if (known && !known->held && thread->image == subject->image &&
            !sleeper_is_undisturbed(known->copy, thread) && !map_get(switches, thread->tid))
            return false;
    }
    return true;
}

struct confirmation confirm_instant(struct kernel *kernel, const struct confirm_subject *subject)
{
    CLEANUP(buffer_deinit) struct buffer listing = {0};
    CLEANUP(map_deinit) struct map switches = {0};
    /* In this order, so that the switches cover every change that the listing shows. */
    if (kernel_list_threads(kernel, subject->pid, (struct rs_listing){0}, &listing) ||
        kernel_take_switches(kernel, &switches))
        return (struct confirmation){0};
    map_for_each(entry, subject->switches)
        if (map_put(&switches, entry->key, entry->value))
            return (struct confirmation){0};
    uint64_t code_pages = 0;
    const struct rs_thread *thread;
    for_each_listed(thread, &listing)
        if (thread->image == subject->image && thread->code_pages)
            code_pages = thread->code_pages;
    return (struct confirmation){.were_at_rest = were_at_rest(subject, &listing, &switches),
                                 .has_ended = code_pages == 0,
                                 .has_unmapped_code = code_pages < subject->code_pages ||
                                                      kernel_saw_code_replaced(kernel)};
}

/* 0 unless the line is of a file's executable mapping. */
static uint64_t key_of_file(char *line)
{
    struct procfs_mapping mapping;
    if (!procfs_next_mapping(&line, &mapping) || !mapping.inode)
        return 0;
    uint64_t identity[] = {mapping.start, mapping.offset, mapping.device, mapping.inode};
    return XXH3_64bits(identity, sizeof(identity)) | 1;
}

int confirm_keep_common_files(struct buffer *maps, struct buffer *earlier)
{
    CLEANUP(map_deinit) struct map files = {0};
    AUTO_FREE char *before = strdup(buffer_text(earlier));
    AUTO_FREE char *now = strdup(buffer_text(maps));
    if (!before || !now)
        return -ENOMEM;
    for (char *rest = before, *line; (line = strsep(&rest, "\n"));)
        if (map_put(&files, key_of_file(line), true))
            return -ENOMEM;
    maps->size = 0;
    for (char *rest = now, *line; (line = strsep(&rest, "\n"));) {
        uint64_t key = key_of_file(line);
        if (!key || map_get(&files, key))
            buffer_printf(maps, "%s\n", line);
    }
    return maps->failed ? -ENOMEM : 0;
}
