/*
 * A program's file, as the recorder reads it: ELF headers, notes, compressed sections, symbols,
 * labels, folded functions, exports, PLT stubs, MiniDebugInfo, Go's table and the unwind data; or a
 * PE file. One part.
 */
#include "elf/exports.h"
#include "elf/image.h"
#include "elf/plt.h"
#include "fuzz.h"
#include "runtimes/dotnet/method_rules.h"
#include "runtimes/dotnet/pe_file.h"
#include "runtimes/extra_formats.h"
#include "runtimes/go/lines.h"
#include "symbols/demangle.h"
#include "symbols/elf_symbols.h"
#include "unwind/directory.h"
#include "unwind/rows.h"

/* The file's first bytes stand for the method's unwind data and for the code round the frame. */
static void make_lesson(int fd, const struct pe_function *function, uint32_t address)
{
    struct dotnet_method method = {.start = function->start,
                                   .size = function->end - function->start,
                                   .is_precompiled = address & 16};
    struct code_lesson lesson = {.code = {.start = address & -RS_BLOCK_SIZE, .size = LESSON_SIZE}};
    if (pread(fd, lesson.code.bytes, LESSON_SIZE, 0) <= 0 ||
        pread(fd, method.unwind, sizeof(method.unwind), function->unwind % 0x1000 + 0x140) <= 0 ||
        !windows_unwind_size(method.unwind))
        return;
    dotnet_method_fill_lesson(&method, address, true, &lesson);
}

static void read_pe(int fd)
{
    for (uint64_t offset = 0; offset < 0x800; offset += 0x50) {
        struct pe_file file;
        if (pe_file_open(&file, fd, 0, offset))
            continue;
        uint32_t address = pe_file_address(&file, offset);
        struct pe_function function;
        uint32_t header;
        if (pe_file_find_function(&file, address, &function)) {
            require(function.start <= address && address < function.end);
            pe_file_read(&file, function.unwind, &header, sizeof(header));
            make_lesson(fd, &function, address);
        }
    }
}

static void read_symbols(const struct elf_origin *origin)
{
    CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
    CLEANUP(buffer_deinit) struct buffer name = {0};
    elf_symbols_load(&table, origin);
    array_for_each(symbol, &table.symbols) {
        require(symbol == table.symbols.items || symbol[-1].start <= symbol->start);
        const struct symbol *found = symbol_table_find(&table, symbol->start + 1);
        require(!found || symbol->start + 1 - found->start < found->size);
        name.size = 0;
        symbol_put_name(&table, symbol, &name);
        require(name.size > 0 && name.size <= 2 * DEMANGLE_MAX_SHOWN + 32);
        require(!(symbol->flags & SYMBOL_DOUBTFUL) || *symbol_name(&table, symbol) != '.');
    }
    array_for_each(twin, &table.twins)
        require(twin == table.twins.items || twin[-1].start <= twin->start);
}

static void read_go_lines(const struct elf_file *file)
{
    struct go_table table;
    if (go_table_locate(&table, file) || !go_lines_locate(&table, file))
        return;
    for (uint64_t offset = 0; offset < 64; offset += 3) {
        CLEANUP(extra_lines_deinit) struct extra_lines lines = {0};
        if (go_lines_read(&table, file->fd, table.text + offset, &lines))
            return;
        struct extra_scope scopes[EXTRA_MAX_SCOPES];
        for (size_t i = extra_lines_find(&lines, table.text + offset, scopes); i-- > 0;)
            require(strlen(scopes[i].name) < file->size && strlen(scopes[i].file) < file->size);
    }
}

static void read_unwind_data(const struct elf_origin *origin)
{
    CLEANUP(cfi_deinit) struct cfi cfi;
    CLEANUP(rows_deinit) struct rows rows = {0};
    if (cfi_init(&cfi, origin) || rows_init(&rows, &cfi))
        return;
    for (size_t i = 1; i < rows.list.count; i++)
        require(rows.list.items[i - 1].start < rows.list.items[i].start);
}

#define MAX_PIECES 4

static void read_unwind_pieces(const struct elf_origin *origin)
{
    CLEANUP(cfi_directory_deinit) struct cfi_directory directory;
    if (cfi_directory_init(&directory, origin) || cfi_directory_split(&directory, origin->fd, 1))
        return;
    for (uint64_t start = 0, count = 0; start != UINT64_MAX && count < MAX_PIECES; count++) {
        CLEANUP(cfi_deinit) struct cfi cfi;
        CLEANUP(rows_deinit) struct rows rows = {0};
        if (cfi_directory_load_piece(&directory, origin->fd, start, &cfi) || rows_init(&rows, &cfi))
            return;
        for (size_t i = 1; i < rows.list.count; i++)
            require(rows.list.items[i - 1].start < rows.list.items[i].start);
        require(cfi.range.start == start && cfi.range.end > start);
        start = cfi.range.end;
    }
}

static void read_symbol_pieces(const struct elf_origin *origin)
{
    CLEANUP(symbol_sources_deinit) struct symbol_sources sources;
    if (symbol_sources_init(&sources, origin))
        return;
    symbol_sources_split(&sources, 1);
    for (uint64_t start = 0, count = 0; start != UINT64_MAX && count < MAX_PIECES; count++) {
        CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
        elf_symbols_load_piece(&table, &sources, origin->fd, start);
        array_for_each(symbol, &table.symbols) {
            char name[64];
            require(symbol_sources_read_strings(&sources, origin->fd, symbol->name, name,
                                                sizeof(name)) > 0);
        }
        start = splits_range(&sources.splits, start).end;
    }
}

/* The input as an image inside another file. */
static void read_as_image(struct cursor in)
{
    const off_t start = ELF_IMAGE_ALIGNMENT;
    struct elf_origin origin = {.fd = fuzz_file(cursor_over("", 0)), .root = -1, .path = ""};
    origin.formats = runtime_extra_formats;
    require(pwrite(origin.fd, in.at, cursor_left(&in), start) >= 0);
    struct elf_image_place place;
    if (!elf_image_find(origin.fd, (uint64_t)start, cursor_left(&in), &place, &(uint64_t){0}))
        return;
    require(place.code_end <= (uint64_t)start + cursor_left(&in));
    lseek(origin.fd, start, SEEK_SET);
    CLEANUP(elf_summary_deinit) struct elf_summary summary;
    if (elf_summary_init(&summary, origin.fd) == 0)
        read_symbols(&origin);
}

void fuzz_one(struct cursor in)
{
    struct elf_origin origin = {
        .fd = fuzz_file(in), .root = -1, .path = "", .formats = runtime_extra_formats};
    read_pe(origin.fd);
    read_as_image(in);
    CLEANUP(elf_summary_deinit) struct elf_summary summary;
    CLEANUP(elf_file_close) struct elf_file file = {0};
    if (elf_summary_init(&summary, origin.fd) || elf_file_open(&file, origin.fd))
        return;
    struct cursor id = extra_find_id(origin.formats, &summary.notes);
    require(!memchr(id.at, 0, cursor_left(&id)));
    elf_summary_bias(&summary, 0x401000, 0x402000, 0);
    CLEANUP(elf_exports_deinit) struct elf_exports exports;
    elf_exports_init(&exports, &file);
    elf_exports_find(&exports, "exported");
    plt_jump_target(in.end - MIN(cursor_left(&in), 9), MIN(cursor_left(&in), 9), 0x1000);
    read_symbols(&origin);
    read_go_lines(&file);
    read_unwind_data(&origin);
    read_unwind_pieces(&origin);
    read_symbol_pieces(&origin);
}
