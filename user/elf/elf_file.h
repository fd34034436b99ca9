/*
 * An ELF file that nobody vouches for. It is read with pread, never mapped: a mapped file that
 * shrinks raises SIGBUS. One thread at a time, though several may open the same descriptor.
 */
#pragma once

#include <gelf.h>
#include <stdbool.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/cursor.h"

#define ELF_MAX_BUILD_ID 64

struct elf_file {
    int fd;         /* borrowed */
    uint64_t start; /* 0 unless it is an image inside another file */
    uint64_t size;  /* where it ends */
    Elf *elf;
    struct buffer image_headers; /* all that libelf sees of an image inside another file */
    GElf_Ehdr header;
    size_t section_names;
};

/* Owns its bytes. */
struct elf_data {
    uint8_t *bytes;
    size_t size;
    uint64_t address;
    bool is_32_bit;
};

enum elf_packing {
    ELF_PLAIN,
    ELF_ZLIB,
    ELF_ZSTD,
};

/* Where some data lies in a file, for reading later. Zeroed is empty. */
struct elf_span {
    uint64_t offset;
    uint64_t stored; /* its bytes in the file */
    uint64_t size;   /* its bytes when unpacked */
    uint64_t address;
    enum elf_packing packing;
    bool is_32_bit;
};

struct elf_segment {
    uint64_t address;
    uint64_t offset;
    uint64_t size;
};

struct elf_build_id {
    uint8_t size;
    uint8_t bytes[ELF_MAX_BUILD_ID];
};

/* A file's small sections of notes, other than GNU's. Some linkers put an id of their own there. */
struct elf_notes {
    ARRAY(struct elf_data) sections;
};

/* What placing a mapping and telling files apart take: a few small reads. */
struct elf_summary {
    bool fixed_address;
    bool native; /* built for the architecture that we unwind */
    struct elf_build_id build_id;
    struct elf_notes notes;
    ARRAY(struct elf_segment) code;
    uint64_t code_end;      /* the offset after the last executable section; 0 without sections */
    uint64_t loaded_end;    /* the offset after the last loadable segment */
    ARRAY(uint64_t) shifts; /* what loadable segments add to an offset to give an address */
};

/*
 * How many reads have failed on this thread for a reason that may pass, such as an I/O error. Most
 * readers treat such data as damaged, so a caller that keeps a result compares this first.
 */
unsigned elf_failure_count(void);
/* Counts one, and returns `status`. */
int elf_note_failure(int status);
/* file_read_at, with failures counted. */
int elf_read_at(int fd, void *data, size_t size, uint64_t offset);

/*
 * Returns -ENOEXEC if it is not ELF. Closing is safe after a failure, and on a zeroed struct.
 *
 * If the descriptor's position is the start of a later page of the file, this opens the image there
 * (image.h). Its segments and sections then have the outer file's offsets, so whoever reads them
 * from the descriptor need not know. libelf and libdw cannot read the contents of such sections.
 */
int elf_file_open(struct elf_file *file, int fd);
void elf_file_close(struct elf_file *file);

bool elf_file_is_native(const struct elf_file *file);
/* Whether it has the 32-bit code that we can unwind. */
bool elf_file_is_compat(const struct elf_file *file);
const char *elf_section_name(const struct elf_file *file, const GElf_Shdr *header);
/* Finds only a section that has contents. */
Elf_Scn *elf_find_section(const struct elf_file *file, const char *name, GElf_Shdr *header);
/* On failure the span is empty. elf_find_span returns -ENOENT if there is no such section. */
int elf_find_span(const struct elf_file *file, const char *name, struct elf_span *span);
int elf_section_span(const struct elf_file *file, const GElf_Shdr *header, struct elf_span *span);
/* From an address to the end of the loadable segment that holds it, or `limit` bytes. */
int elf_loaded_span(const struct elf_file *file, uint64_t address, uint64_t limit,
                    struct elf_span *span);
/* Reads all of it, decompressed. */
int elf_read_span(int fd, const struct elf_span *span, struct elf_data *data);
/* Reads a section, decompressed. Returns -ENOENT if there is none. */
int elf_read_section(const struct elf_file *file, const char *name, struct elf_data *data);
int elf_read_range(const struct elf_file *file, uint64_t offset, uint64_t size,
                   struct elf_data *data);
void elf_data_deinit(struct elf_data *data);

static inline struct cursor elf_data_from(const struct elf_data *data, uint64_t offset)
{
    struct cursor in = cursor_over(data->bytes, data->size);
    cursor_take(&in, offset);
    return in;
}

/* The most that packed data is believed to hold, so that a small file cannot take much memory. */
static inline uint64_t elf_unpacked_limit(uint64_t packed_size)
{
    return (16ull << 20) + 64 * packed_size;
}

bool elf_find_segment(const struct elf_file *file, uint32_t type, GElf_Phdr *header);
/* Reads what elf_loaded_span finds. */
int elf_read_loaded(const struct elf_file *file, uint64_t address, uint64_t limit,
                    struct elf_data *data);

void elf_read_build_id(const struct elf_file *file, struct elf_build_id *id);
bool elf_same_build_id(const struct elf_build_id *a, const struct elf_build_id *b);

/* Deinit is safe after a failure. */
int elf_notes_init(struct elf_notes *notes, const struct elf_file *file);
void elf_notes_deinit(struct elf_notes *notes);

int elf_summary_init(struct elf_summary *summary, int fd);
void elf_summary_deinit(struct elf_summary *summary);
/* What to subtract from an address in this mapping of the file to get the file's own address. */
uint64_t elf_summary_bias(const struct elf_summary *summary, uint64_t start, uint64_t end,
                          uint64_t offset);
