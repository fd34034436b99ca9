/*
 * A table that a language's own linker puts in an ELF file, beside or instead of symbols and DWARF:
 * another source of functions, names, unwind rows, lines and identity. A runtime provides the
 * format, and whoever loads a file hands in the list of formats. A file has one table at most.
 *
 * Formats are constant. A located table never changes, and any thread may read through it, with any
 * descriptor for the same content. A call that takes a file or a descriptor reads from it.
 */
#pragma once

#include "base/splits.h"
#include "elf/elf_file.h"
#include "elf/extra_lines.h"

struct cfi;
struct cfi_function;
struct cfi_row;

/*
 * Where a file's table is. It holds none of the contents. Zeroed, it is that of a file with none.
 */
struct extra_table {
    const struct extra_format *format;
    void *state; /* owned; the format's, of its `state_size` */
    uint64_t function_count;
    struct address_range code; /* from its first function to the end of its last */
    struct elf_span names;     /* texts that each end with a NUL */
};

struct extra_function {
    uint64_t start;
    uint64_t size;
    uint32_t name; /* an offset in the table's `names` */
};

typedef int extra_function_visitor(void *context, const struct extra_function *function);

/* Every member is needed. */
struct extra_format {
    const char *language; /* as in a trace's frames */
    const char *producer; /* how DW_AT_producer starts, in DWARF from the same compiler */

    /* Whether the file should have the table. False for a separate debug file. */
    bool (*is_in)(const struct elf_file *file);
    /* The text that tells builds apart, if this note has it; else empty. */
    struct cursor (*parse_id)(struct cursor note);

    size_t state_size;
    size_t longest_name;
    /* Fills in a table that has its format and state. False if it is damaged or too new. */
    bool (*locate)(struct extra_table *table, const struct elf_file *file);
    int (*note_starts)(const struct extra_table *table, int fd, struct splits *splits);
    /* Visits the named functions that may overlap the range, until `visit` returns an error. */
    int (*visit_functions)(const struct extra_table *table, int fd, struct address_range range,
                           extra_function_visitor *visit, void *context);

    /* Fills the CFI_EXTRA section, and lists the functions that the cfi's range needs. */
    int (*add_rows)(const struct extra_table *table, const struct elf_file *file, struct cfi *cfi);
    /* As cfi_visit_rows, for such a function. `row` has the function's start, and no rules. */
    void (*visit_rows)(const struct cfi *cfi, const struct cfi_function *function,
                       struct cfi_row *row, bool (*visit)(void *context, const struct cfi_row *row),
                       void *context);

    /* Completes a located table for `read_lines`. False if it has no lines that can be read. */
    bool (*locate_lines)(struct extra_table *table, const struct elf_file *file);
    /* Fills zeroed lines for the function at an address, if there is one. Deinit is always safe. */
    int (*read_lines)(const struct extra_table *table, int fd, uint64_t address,
                      struct extra_lines *lines);
};

/* A list of formats: gives the one at an index, or NULL past the end. A NULL list is empty. */
typedef const struct extra_format *extra_format_list(size_t index);

/* The format of the table that the file should have, or NULL. */
const struct extra_format *extra_format_of(extra_format_list *formats, const struct elf_file *file);
/* The id that some format finds in a file's notes, and that lies in them; else empty. */
struct cursor extra_find_id(extra_format_list *formats, const struct elf_notes *notes);
/* Whether this DW_AT_producer is the compiler of some format. */
bool extra_is_producer(extra_format_list *formats, const char *producer);

/* Fails only without memory: a table that cannot be used is left zeroed. */
int extra_table_init(struct extra_table *table, extra_format_list *formats,
                     const struct elf_file *file);
/* As extra_table_init, for a caller of the format's `read_lines`. */
int extra_table_init_for_lines(struct extra_table *table, extra_format_list *formats,
                               const struct elf_file *file);
void extra_table_deinit(struct extra_table *table);
size_t extra_table_bytes(const struct extra_table *table);
/* Notes where its functions start. */
int extra_table_note_starts(const struct extra_table *table, int fd, struct splits *splits);
