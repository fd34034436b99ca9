/*
 * Where a file's unwind data is, so that the CFI for one range of addresses can be loaded without
 * the rest. Init it; then either load the whole file, or split it and load pieces. After the split
 * it never changes, and any thread may load pieces, through any descriptor for the same content.
 */
#pragma once

#include "elf/extra_table.h"
#include "unwind/frame_section.h"

struct cfi_directory {
    bool is_usable; /* of an architecture that we unwind */
    struct frame_section eh_frame;
    struct frame_section debug_frame;
    struct kept_file debug_file; /* if .debug_frame is in one */
    struct extra_table extra;
    struct splits splits;
    size_t piece_size;
};

/* Deinit is safe after a failure. */
int cfi_directory_init(struct cfi_directory *directory, const struct elf_origin *origin);
void cfi_directory_deinit(struct cfi_directory *directory);
size_t cfi_directory_bytes(const struct cfi_directory *directory);

/* About how much memory the whole file's CFI takes. */
size_t cfi_directory_whole_size(const struct cfi_directory *directory);
/* Also closes the debug file. cfi_deinit is safe after a failure. */
int cfi_directory_load_whole(struct cfi_directory *directory, int fd, struct cfi *cfi);

/* Chooses ranges whose CFI takes about `piece_size` bytes each. */
int cfi_directory_split(struct cfi_directory *directory, int fd, size_t piece_size);
/*
 * Loads the range that has the address. Returns -ESTALE if the debug file has been written to.
 * cfi_deinit is safe after a failure.
 */
int cfi_directory_load_piece(const struct cfi_directory *directory, int fd, uint64_t address,
                             struct cfi *cfi);
