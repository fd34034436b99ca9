/*
 * The framing of .eh_frame and .debug_frame: CIEs, FDEs and encoded pointers. Private to unwind. An
 * entry points into its section. No state.
 */
#pragma once

#include "base/cursor.h"
#include "unwind/cfi.h"

struct cfi_common {
    uint64_t offset; /* in the section; it keeps the last one parsed for the next FDE */
    bool valid;
    bool has_augmentation_data;
    bool signal_frame;
    uint8_t pointer_encoding;
    uint64_t code_alignment;
    int64_t data_alignment;
    uint64_t return_register;
    struct cursor instructions;
};

struct cfi_entry {
    struct cfi_common common;
    uint64_t start;
    uint64_t size;
    struct cursor instructions;
};

/* What the first CFI_FRAMING_SIZE bytes of an entry say. */
#define CFI_FRAMING_SIZE 20

struct cfi_framing {
    uint64_t size; /* of the whole entry */
    uint8_t id_at; /* where it has the field that leads to its CIE */
    uint8_t id_size;
    bool is_common;
    uint64_t common_offset;
};

/* `in` starts at `offset` in the section. Returns false at the section's end, or at damage. */
bool cfi_read_framing(struct cursor in, enum cfi_source source, uint64_t offset,
                      struct cfi_framing *framing);

enum cfi_entry_result {
    CFI_ENTRY_END,
    CFI_ENTRY_OTHER, /* a CIE, or a damaged FDE */
    CFI_ENTRY_FUNCTION,
};

/* Parses the entry at `*offset` and moves that to the next. Zero `entry` before the first call. */
enum cfi_entry_result cfi_parse_entry(const struct elf_data *section, enum cfi_source source,
                                      uint64_t *offset, struct cfi_entry *entry);

/* Reads a DW_EH_PE pointer; `in` must lie in `section`. */
uint64_t cfi_read_pointer(struct cursor *in, uint8_t encoding, const struct elf_data *section);
