/*
 * The table of functions that Go's linker puts in every program (the pclntab), as laid out since Go
 * 1.18. The runtime needs it, so it survives stripping. One thread at a time.
 */
#pragma once

#include "base/cursor.h"
#include "base/splits.h"
#include "elf/reader.h"

#define GO_LATER_WORDS 8

struct go_table {
    uint64_t text; /* what the functions' offsets count from */
    uint64_t function_count;
    bool has_start_lines; /* the layout of Go 1.20 */
    uint64_t depths_address;
    uint64_t depths_size;
    uint64_t units_address;
    uint64_t units_size;
    uint64_t files_address;
    uint64_t files_size;
    uint64_t later_words[GO_LATER_WORDS]; /* of `moduledata`, from where Go 1.18 has `gofunc` */
    struct elf_span names_span;
    struct elf_span functions_span;
    struct elf_span depths_span;
    /* Set by go_lines_locate. */
    struct elf_span units_span;
    struct elf_span files_span;
    struct elf_span trees_span; /* of inlined calls */
    uint8_t wrapper_kind;       /* the `funcID` of wrappers */
};

#define GO_MAX_NAME 4096

struct go_function {
    uint64_t start;
    uint64_t size;
    const char *name; /* cut to GO_MAX_NAME */
    uint32_t name_offset;
    uint32_t depths; /* where its stack depths are, from `depths_address`; 0 if it has none */
    bool is_root;
    bool sets_sp; /* in a way that its depths do not describe */
    bool is_assembly;
    struct cursor rest; /* its record, after `depths` */
};

bool go_file_is_go(const struct elf_file *file);
/* Some linkers leave the pointers of position-independent code as zeros in the file. */
void go_relocate(const struct elf_file *file, struct elf_data *data);

/*
 * Reads where things are, for a go_reader. Returns -ENOENT if the file is not Go, and -ENOTSUP if
 * its table is of an unknown version. It needs no deinit.
 */
int go_table_locate(struct go_table *table, const struct elf_file *file);

/* Reads a table a little at a time. It borrows the table and the descriptor. */
struct go_reader {
    const struct go_table *table;
    struct elf_reader index;
    struct elf_reader records;
    struct elf_reader names;
    struct elf_reader depths;
    char name[GO_MAX_NAME + 1];
};

void go_reader_init(struct go_reader *reader, const struct go_table *table, int fd);
void go_reader_deinit(struct go_reader *reader);
/* How many functions start at or before the address. */
uint64_t go_reader_rank(struct go_reader *reader, uint64_t address);
/* Returns false for a damaged one. Its name and its `rest` are valid until the next call. */
bool go_reader_function(struct go_reader *reader, uint64_t index, struct go_function *function);
/* Notes where the functions start. */
int go_reader_note_starts(struct go_reader *reader, struct splits *splits);

/* How far the stack pointer is below where it was on entry, for the next `size` bytes of code. */
struct go_depth {
    struct cursor in;
    int64_t depth;
    uint64_t size;
};

static inline struct go_depth go_depth_over(struct cursor in)
{
    return (struct go_depth){.in = in, .depth = -1};
}

/* Returns false at the end. */
bool go_depth_next(struct go_depth *run);
