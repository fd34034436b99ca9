/*
 * Finds code that a program has copied from its file to other memory at the same address, as MySQL,
 * HHVM, Node.js and libhugetlbfs do to get it onto huge pages. /proc shows anonymous memory there,
 * or a memfd or hugetlbfs file. What is left of the file's mappings next to it says which file it
 * may be from, and memory is then compared with that file, since a JIT could be there as well.
 *
 *     struct moved_text search = {0};
 *     moved_text_note(&search, &range, access);     for each line of a maps file, in order
 *     moved_text_restore(&search, modules, tid, facts);
 *     moved_text_deinit(&search);
 *
 * The ranges' paths are borrowed. One thread at a time, which may wait for a stuck process.
 */
#pragma once

#include "model/process.h"

#define MOVED_TEXT_WAITING 8

/* An executable range, and a mapping of the file that it may be a copy of. */
struct moved_text_lead {
    uint64_t start;
    uint64_t end;
    struct procfs_mapping neighbour;
};

struct moved_text {
    struct procfs_mapping previous; /* the last line, if that was a file's private code */
    /* Executable ranges that no other file has followed yet. */
    struct procfs_mapping waiting[MOVED_TEXT_WAITING];
    size_t waiting_count;
    ARRAY(struct moved_text_lead) leads;
    bool has_fileless_code;
};

void moved_text_deinit(struct moved_text *search);
void moved_text_note(struct moved_text *search, const struct procfs_mapping *range,
                     struct procfs_access access);
/*
 * In the facts' mappings, puts the file in the place of each copy that matches it, and sets
 * `is_moved_text`; one that does not match gets `displaced`. Only where there is a lead does it
 * wait for a file system, until that is overdue.
 */
void moved_text_restore(const struct moved_text *search, struct module_cache *modules, pid_t tid,
                        struct process_facts *facts);
