/*
 * One file's call frame information (DWARF 5, section 6.4; the LSB for .eh_frame): for each
 * address, how to find the caller's registers. Addresses are the file's own.
 *
 * It owns copies of the sections, or of their entries for one range of addresses (see
 * unwind/directory.h). It never changes after loading, so any thread may read it.
 */
#pragma once

#include "abi/registers.h"
#include "base/splits.h"
#include "elf/debug_file.h"

enum cfi_rule_kind {
    CFI_SAME,
    CFI_UNDEFINED,
    CFI_AT_OFFSET,   /* saved at CFA + offset */
    CFI_IS_OFFSET,   /* is CFA + offset */
    CFI_IS_REGISTER, /* is that register + offset */
    CFI_AT_EXPRESSION,
    CFI_IS_EXPRESSION,
    CFI_IS_STORED, /* is the word at that register + offset, plus the addend */
};

struct cfi_rule {
    uint8_t kind;
    uint8_t number; /* of a register; RS_REG_COUNT for one that we do not track */
    union {
        uint32_t expression_size;
        int32_t addend;
    };
    int64_t offset;
    const uint8_t *expression;
};

struct cfi_row {
    uint64_t start;
    uint64_t end;
    bool signal_frame;
    uint8_t return_register;
    uint32_t kernel_rule; /* if not 0: a surer compact rule, which reads more than the stack */
    struct cfi_rule cfa;
    struct cfi_rule registers[RS_REG_COUNT];
};

/* In order of preference. */
enum cfi_source {
    CFI_EH_FRAME,
    CFI_EXTRA, /* see elf/extra_table.h */
    CFI_DEBUG_FRAME,
    CFI_PLT_STUB,
};

struct cfi_function {
    uint64_t start;
    uint32_t size;
    uint32_t source : 2;
    uint32_t entry : 30; /* its offset in its section; for a stub, what cfi_stub_row takes */
};

struct cfi {
    struct elf_data sections[CFI_PLT_STUB];
    const struct extra_format *extra_format; /* which reads the CFI_EXTRA section */
    ARRAY(struct cfi_function) functions;    /* sorted, and none overlap */
    /* Every search for an address in this range, or for its end, is as in the whole file. */
    struct address_range range;
    uint64_t file;  /* for its holder to set: equal in all pieces of one file */
    bool is_piece;  /* each FDE is then a copy, after 4 bytes with its offset in the real section */
    bool is_compat; /* of 32-bit code, so its rows have that architecture's register numbers */
};

/*
 * Loads a whole file. Damaged data costs only the functions that it touches. Deinit is safe after a
 * failure.
 */
int cfi_init(struct cfi *cfi, const struct elf_origin *origin);
/* Builds the list of functions for a zeroed `cfi` whose sections the caller has filled in. */
int cfi_index(struct cfi *cfi);
/* Sorts the list of functions, and settles their overlaps. */
void cfi_sort(struct cfi *cfi);
void cfi_deinit(struct cfi *cfi);
size_t cfi_bytes(const struct cfi *cfi);

const struct cfi_function *cfi_find_function(const struct cfi *cfi, uint64_t address);
/* Whether any function starts in (after, up_to]. */
bool cfi_function_starts_between(const struct cfi *cfi, uint64_t after, uint64_t up_to);

/*
 * Calls `visit` for each row in order, until it returns false. Returns -EBADMSG at a damaged one.
 */
int cfi_visit_rows(const struct cfi *cfi, const struct cfi_function *function,
                   bool (*visit)(void *context, const struct cfi_row *row), void *context);

enum cfi_trust {
    CFI_EXACT,
    /*
     * The rows never show a frame being undone, so they may hold only at calls, as clang 14 writes
     * them for arm64. Or they show no frame at all, which is true of a leaf, and false of assembly
     * whose data only marks where it begins and ends.
     */
    CFI_DOUBTED,
    /* It installs an exception's handler, and for that overwrites the registers that it saved. */
    CFI_INSTALLS_HANDLER,
};

/* Zeroed before a function's first row. */
struct cfi_survey {
    size_t rows;
    bool starts_at_entry;
    bool undoes_frame;
    bool installs_handler;
};

void cfi_survey_row(struct cfi_survey *survey, const struct cfi_row *row);
enum cfi_trust cfi_survey_result(const struct cfi_survey *survey,
                                 const struct cfi_function *function);
enum cfi_trust cfi_trust(const struct cfi *cfi, const struct cfi_function *function);
/* Whether a row that holds at a call may be one of a function that is not CFI_EXACT there. */
bool cfi_call_needs_trust(const struct cfi_row *row);

bool cfi_find_row(const struct cfi *cfi, uint64_t address, struct cfi_row *row);
