/*
 * An .eh_frame or a .debug_frame that stays in its file, and from which the entries for a range of
 * addresses are copied. Private to unwind. One thread indexes it, and then any may copy from it.
 */
#pragma once

#include "unwind/cfi.h"

/* Entries that follow each other in the section, and the span of their functions' starts. */
struct frame_run {
    uint64_t offset;
    uint64_t end;
    uint64_t lowest;
    uint64_t highest;
};

struct frame_section {
    enum cfi_source source;
    struct elf_span span;
    struct elf_span table; /* the sorted table in .eh_frame_hdr; empty if there is none to use */
    uint64_t table_base;   /* what the table's addresses count from */
    ARRAY(struct frame_run) runs; /* made only if there is no table */
};

/* Sets up `section` as the file's .eh_frame, which may be empty. */
void frame_section_find_eh(struct frame_section *section, const struct elf_file *file);
void frame_section_deinit(struct frame_section *section);

/* Prepares for copying, and notes where the functions start. */
int frame_section_index(struct frame_section *section, int fd, struct splits *splits);
/*
 * Gives a piece the entries that start in its range or at its end, and the last one before those.
 * Past `most` bytes, which only a forged file reaches, functions are left out.
 */
int frame_section_copy(const struct frame_section *section, int fd, size_t most, struct cfi *piece);
