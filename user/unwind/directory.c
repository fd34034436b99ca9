#include "unwind/directory.h"

#include <errno.h>

#include "base/cleanup.h"
#include "elf/plt.h"
#include "unwind/stubs.h"

/* A usual function's entry, and its place in the list. */
#define FUNCTION_SIZE 64
/* No compiler's output makes a piece this much larger than was planned. */
#define MAX_EXCESS (4u << 20)

static void find_debug_frame(struct cfi_directory *directory, const struct elf_file *file,
                             const struct elf_origin *origin)
{
    struct elf_span *span = &directory->debug_frame.span;
    if (elf_find_span(file, ".debug_frame", span) != -ENOENT)
        return;
    AUTO_CLOSE int fd = elf_open_debug_file(file, origin);
    CLEANUP(elf_file_close) struct elf_file debug = {0};
    if (fd < 0 || elf_file_open(&debug, fd) || elf_find_span(&debug, ".debug_frame", span))
        return;
    directory->debug_file = kept_file_make(TAKE_FD(fd), false);
    if (directory->debug_file.fd < 0)
        *span = (struct elf_span){0};
}

int cfi_directory_init(struct cfi_directory *directory, const struct elf_origin *origin)
{
    *directory =
        (struct cfi_directory){.debug_frame.source = CFI_DEBUG_FRAME, .debug_file = NO_KEPT_FILE};
    CLEANUP(elf_file_close) struct elf_file file = {0};
    int status = elf_file_open(&file, origin->fd);
    if (status || !(elf_file_is_native(&file) || elf_file_is_compat(&file)))
        return status;
    directory->is_usable = true;
    frame_section_find_eh(&directory->eh_frame, &file);
    /* Even with an .eh_frame: the C runtime's start files bring one to every program. */
    find_debug_frame(directory, &file, origin);
    return extra_table_init(&directory->extra, origin->formats, &file);
}

void cfi_directory_deinit(struct cfi_directory *directory)
{
    frame_section_deinit(&directory->eh_frame);
    frame_section_deinit(&directory->debug_frame);
    kept_file_close(&directory->debug_file);
    extra_table_deinit(&directory->extra);
    splits_deinit(&directory->splits);
}

size_t cfi_directory_bytes(const struct cfi_directory *directory)
{
    return array_bytes(&directory->eh_frame.runs) + array_bytes(&directory->debug_frame.runs) +
           array_bytes(&directory->splits.list) + extra_table_bytes(&directory->extra);
}

size_t cfi_directory_whole_size(const struct cfi_directory *directory)
{
    return (directory->eh_frame.span.size + directory->debug_frame.span.size) / 2 * 3 +
           directory->extra.function_count * FUNCTION_SIZE;
}

static int debug_frame_fd(const struct cfi_directory *directory, int fd)
{
    return directory->debug_file.fd >= 0 ? directory->debug_file.fd : fd;
}

/* Stubs before the last function that precedes the range cannot change an answer. */
static int add_plt(struct cfi *cfi, const struct elf_file *file)
{
    uint64_t from = 0;
    array_for_each(function, &cfi->functions)
        if (function->start <= cfi->range.start && function->source == CFI_EH_FRAME)
            from = MAX(from, function->start);
    CLEANUP(plt_deinit) struct plt plt = {0};
    if (plt_init(&plt, file, from, cfi->range.end))
        return -ENOMEM;
    array_for_each(piece, &plt.pieces)
        if (piece->start <= cfi->range.start && piece->start < piece->end)
            from = MAX(from, piece->start);
    array_for_each(piece, &plt.pieces) {
        if (piece->start < from || piece->start > cfi->range.end || piece->start >= piece->end)
            continue;
        struct cfi_function stub = {piece->start, (uint32_t)(piece->end - piece->start),
                                    CFI_PLT_STUB, piece->depth};
        if (array_push(&cfi->functions, stub))
            return -ENOMEM;
    }
    return 0;
}

/* Lists the functions of the cfi's range whose unwind data is not DWARF's. */
static int add_other_sources(const struct cfi_directory *directory, int fd, struct cfi *cfi)
{
    CLEANUP(elf_file_close) struct elf_file file = {0};
    int status = elf_file_open(&file, fd);
    if (status)
        return status;
    cfi->is_compat = elf_file_is_compat(&file);
    cfi->extra_format = directory->extra.format;
    if (cfi->extra_format && cfi->extra_format->add_rows(&directory->extra, &file, cfi))
        return -ENOMEM;
    if (cfi_add_vdso(cfi, &file))
        return -ENOMEM;
    return add_plt(cfi, &file);
}

int cfi_directory_load_whole(struct cfi_directory *directory, int fd, struct cfi *cfi)
{
    *cfi = (struct cfi){.range = ALL_ADDRESSES};
    if (!directory->is_usable)
        return 0;
    elf_read_span(fd, &directory->eh_frame.span, &cfi->sections[CFI_EH_FRAME]);
    elf_read_span(debug_frame_fd(directory, fd), &directory->debug_frame.span,
                  &cfi->sections[CFI_DEBUG_FRAME]);
    kept_file_close(&directory->debug_file);
    int status = add_other_sources(directory, fd, cfi);
    if (status)
        return status;
    return cfi_index(cfi);
}

int cfi_init(struct cfi *cfi, const struct elf_origin *origin)
{
    *cfi = (struct cfi){.range = ALL_ADDRESSES};
    CLEANUP(cfi_directory_deinit) struct cfi_directory directory;
    int status = cfi_directory_init(&directory, origin);
    if (status)
        return status;
    return cfi_directory_load_whole(&directory, origin->fd, cfi);
}

int cfi_directory_split(struct cfi_directory *directory, int fd, size_t piece_size)
{
    struct splits *splits = &directory->splits;
    if (frame_section_index(&directory->eh_frame, fd, splits) ||
        frame_section_index(&directory->debug_frame, debug_frame_fd(directory, fd), splits) ||
        extra_table_note_starts(&directory->extra, fd, splits))
        return -ENOMEM;
    splits_choose(splits, piece_size / FUNCTION_SIZE);
    directory->piece_size = piece_size;
    return 0;
}

int cfi_directory_load_piece(const struct cfi_directory *directory, int fd, uint64_t address,
                             struct cfi *cfi)
{
    *cfi = (struct cfi){.range = splits_range(&directory->splits, address), .is_piece = true};
    if (!directory->is_usable)
        return 0;
    size_t most = 4 * directory->piece_size + MAX_EXCESS;
    if (frame_section_copy(&directory->eh_frame, fd, most, cfi) ||
        frame_section_copy(&directory->debug_frame, debug_frame_fd(directory, fd), most, cfi))
        return -ENOMEM;
    int status = add_other_sources(directory, fd, cfi);
    cfi_sort(cfi);
    return kept_file_has_changed(&directory->debug_file) ? -ESTALE : status;
}
