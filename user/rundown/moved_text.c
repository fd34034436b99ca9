#include "rundown/moved_text.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "base/text.h"
#include "os/clock.h"
#include "os/process_handle.h"

#define MAX_LEADS 64
/* How much further apart two segments may be in memory than in their file, for alignment. */
#define MAX_PADDING (8 * MIB)
/* Up to 1 MiB is compared whole. Of more, blocks are taken evenly from the first to the last. */
#define BLOCK_SIZE (16 * KIB)
#define MAX_BLOCKS 64
/* Breakpoints and probes change a few bytes. */
#define BYTES_FOR_ONE_CHANGE 1024
#define START_CODE_FIELD 26

void moved_text_deinit(struct moved_text *search)
{
    array_free(&search->leads);
}

static void add_lead(struct moved_text *search, const struct procfs_mapping *code,
                     const struct procfs_mapping *neighbour)
{
    struct moved_text_lead lead = {code->start, code->end, *neighbour};
    if (search->leads.count < MAX_LEADS)
        (void)array_push(&search->leads, lead);
}

static bool is_of_same_file(const struct procfs_mapping *a, const struct procfs_mapping *b)
{
    return a->inode == b->inode && a->device == b->device;
}

/* A file's mapping that starts in the middle of it has lost what came before. */
static void follow_with_file(struct moved_text *search, const struct procfs_mapping *file,
                             struct procfs_access access)
{
    bool may_be_copy = access.executes && procfs_is_deleted(file);
    size_t kept = 0;
    for (size_t i = 0; i < search->waiting_count; i++) {
        const struct procfs_mapping *code = &search->waiting[i];
        bool is_same = is_of_same_file(code, file);
        if (!is_same && file->offset && file->start - code->end < file->offset + MAX_PADDING)
            add_lead(search, code, file);
        if (is_same ? access.executes : may_be_copy)
            search->waiting[kept++] = *code;
    }
    search->waiting_count = kept;
}

static void add_code(struct moved_text *search, const struct procfs_mapping *code)
{
    if (search->previous.end == code->start && !is_of_same_file(&search->previous, code))
        add_lead(search, code, &search->previous);
    if (search->waiting_count == MOVED_TEXT_WAITING)
        memmove(search->waiting, search->waiting + 1, --search->waiting_count * sizeof(*code));
    search->waiting[search->waiting_count++] = *code;
    search->has_fileless_code |= procfs_is_anonymous(code) || procfs_is_deleted(code);
}

void moved_text_note(struct moved_text *search, const struct procfs_mapping *range,
                     struct procfs_access access)
{
    bool is_loaded_file = !procfs_is_anonymous(range) && !access.is_shared;
    if (is_loaded_file)
        follow_with_file(search, range, access);
    if (access.executes && strcmp(range->path, "[vdso]") != 0)
        add_code(search, range);
    search->previous = is_loaded_file && access.executes ? *range : (struct procfs_mapping){0};
}

struct restoring {
    struct module_cache *modules;
    pid_t tid;
    struct process_facts *facts;
    struct process_handle process;
};

static bool block_matches(const struct restoring *state, const struct mapping *text, uint64_t at,
                          size_t size)
{
    uint8_t in_memory[BLOCK_SIZE];
    uint8_t in_file[BLOCK_SIZE];
    if (!process_handle_read(&state->process, text->start + at, in_memory, size) ||
        !module_read(text->module, text->offset + at, in_file, size))
        return false;
    size_t changes = 0;
    for (size_t i = 0; i < size; i++)
        changes += in_memory[i] != in_file[i];
    return changes <= size / BYTES_FOR_ONE_CHANGE;
}

static bool matches(const struct restoring *state, const struct mapping *text)
{
    uint64_t size = text->end - text->start;
    if (size <= BLOCK_SIZE)
        return block_matches(state, text, 0, size);
    uint64_t steps = MIN((size - 1) / BLOCK_SIZE, MAX_BLOCKS - 1);
    for (uint64_t i = 0; i <= steps; i++)
        if (!block_matches(state, text, (size - BLOCK_SIZE) * i / steps, BLOCK_SIZE))
            return false;
    return true;
}

/* `text` lies within the mapping at `index`, whose ends may be left over. */
static void replace(struct process_facts *facts, size_t index, struct mapping text)
{
    if (array_reserve(&facts->mappings, 2))
        return;
    struct mapping *place = &facts->mappings.items[index];
    struct mapping copy = *place;
    struct mapping pieces[3];
    size_t count = 0;
    if (copy.start < text.start)
        pieces[count++] = mapping_part(&copy, copy.start, text.start);
    pieces[count++] = mapping_part(&text, text.start, text.end);
    if (text.end < copy.end)
        pieces[count++] = mapping_part(&copy, text.end, copy.end);
    memmove(place + count, place + 1, (facts->mappings.count - index - 1) * sizeof(*place));
    memcpy(place, pieces, count * sizeof(*place));
    facts->mappings.count += count - 1;
    module_release(copy.module);
}

static bool may_be_copy(const struct restoring *state, const struct mapping *mapping)
{
    return !mapping->is_moved_text &&
           module_may_be_copy(module_cache_settle(state->modules, mapping->module));
}

/* Restores the part of a file's code, loaded with `bias`, that the mapping at `index` has. */
static void try_segment(struct restoring *state, size_t index, struct module *file, uint64_t bias,
                        const struct elf_segment *segment)
{
    struct mapping *copy = &state->facts->mappings.items[index];
    uint64_t address = segment->address + bias;
    struct mapping text = {.start = MAX(copy->start, address),
                           .end = MIN(copy->end, address + segment->size),
                           .bias = bias,
                           .module = file,
                           .is_moved_text = true};
    text.offset = segment->offset + (text.start - address);
    if (text.start >= text.end || !may_be_copy(state, copy))
        return;
    if (!matches(state, &text)) {
        /* The process may be in the middle of copying. */
        copy->displaced.inode = file->inode;
        copy->displaced.since = UINT64_MAX;
        return;
    }
    uint64_t page = (uint64_t)getpagesize();
    text.offset -= text.start % page;
    text.start -= text.start % page;
    text.end = MIN(roundup(text.end, page), copy->end);
    replace(state->facts, index, text);
}

/* Tries the mappings that start from `start` up to `end`, which each success splits further. */
static void try_bias(struct restoring *state, uint64_t start, uint64_t end, struct module *file,
                     uint64_t bias)
{
    if (file->elf.fixed_address && bias != 0)
        return;
    const struct process_facts *facts = state->facts;
    array_for_each(segment, &file->elf.code) {
        size_t rank = array_rank(&facts->mappings, MAX(start, segment->address + bias));
        uint64_t stop = MIN(end, segment->address + bias + segment->size);
        for (size_t i = rank - (rank > 0);
             i < facts->mappings.count && facts->mappings.items[i].start < stop; i++)
            try_segment(state, i, file, bias, segment);
    }
}

static void release_module(struct module **module)
{
    module_release(*module);
}

/* Returns a reference, or NULL unless it is an ELF file that can be read. */
static struct module *open_file(const struct restoring *state, struct procfs_mapping range)
{
    /* The file itself, and not an image that its data may hold. */
    range.offset = 0;
    struct module *file = module_cache_get(
        state->modules, &(struct module_request){state->tid, clock_now(), &range, true});
    if (file && file->kind == MODULE_ELF && file->elf.code.count)
        return file;
    module_release(file);
    return NULL;
}

static bool open_memory(struct restoring *state)
{
    if (state->process.root >= 0)
        return true;
    process_handle_deinit(&state->process);
    return !process_handle_init(&state->process, module_cache_procfs(state->modules), state->tid) &&
           !process_handle_open(&state->process, state->tid);
}

static bool has_copy_at(const struct restoring *state, uint64_t address)
{
    size_t rank = array_rank(&state->facts->mappings, address);
    const struct mapping *mapping = rank ? &state->facts->mappings.items[rank - 1] : NULL;
    return mapping && address < mapping->end && may_be_copy(state, mapping);
}

static void follow_lead(struct restoring *state, const struct moved_text_lead *lead)
{
    if (!has_copy_at(state, lead->start) && !has_copy_at(state, lead->end - 1))
        return;
    CLEANUP(release_module) struct module *file = open_file(state, lead->neighbour);
    if (!file || !open_memory(state))
        return;
    /* Segments share pages of their file, so an offset does not say which one the neighbour is. */
    array_for_each(shift, &file->elf.shifts)
        try_bias(state, lead->start, lead->end, file,
                 lead->neighbour.start - lead->neighbour.offset - *shift);
}

/* Where the kernel put the program's first executable segment; 0 if that is unknown. */
static uint64_t read_start_of_code(const struct restoring *state)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (procfs_load(module_cache_procfs(state->modules), state->tid, "stat", &text))
        return 0;
    const char *field = strrchr(buffer_text(&text), ')');
    for (int number = 2; field && number < START_CODE_FIELD; number++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

/* libhugetlbfs can move a program's data too, which leaves no mapping of its file at all. */
static void follow_program(struct restoring *state)
{
    uint64_t start = read_start_of_code(state);
    size_t rank = array_rank(&state->facts->mappings, start);
    const struct mapping *there = rank ? &state->facts->mappings.items[rank - 1] : NULL;
    if (!there || start >= there->end || there->is_moved_text)
        return;
    char link[32];
    char path[PATH_MAX] = {0};
    snprintf(link, sizeof(link), "%d/exe", state->tid);
    int procfs = module_cache_procfs(state->modules);
    struct statx status;
    if (readlinkat(procfs, link, path, sizeof(path) - 1) <= 0 ||
        module_has_path(there->module, path) || !may_be_copy(state, there) ||
        statx(procfs, link, AT_STATX_DONT_SYNC, STATX_INO, &status))
        return;
    struct procfs_mapping range = {.device = makedev(status.stx_dev_major, status.stx_dev_minor),
                                   .inode = status.stx_ino,
                                   .path = path};
    CLEANUP(release_module) struct module *file = open_file(state, range);
    if (file && open_memory(state))
        try_bias(state, 0, UINT64_MAX, file, start - file->elf.code.items[0].address);
}

void moved_text_restore(const struct moved_text *search, struct module_cache *modules, pid_t tid,
                        struct process_facts *facts)
{
    struct restoring state = {modules, tid, facts, PROCESS_HANDLE_EMPTY};
    array_for_each(lead, &search->leads)
        follow_lead(&state, lead);
    if (search->has_fileless_code)
        follow_program(&state);
    process_handle_deinit(&state.process);
}
