#include "symbols/sources.h"

#include <errno.h>

#include "base/cleanup.h"
#include "symbols/demangle.h"
#include "symbols/folding.h"

static size_t entry_size(const struct symbol_source *source)
{
    return source->symbols.is_32_bit ? sizeof(Elf32_Sym) : sizeof(Elf64_Sym);
}

static inline Elf64_Sym parse_entry(const uint8_t *bytes, bool is_32_bit)
{
    Elf64_Sym wide;
    if (!is_32_bit)
        return *(Elf64_Sym *)memcpy(&wide, bytes, sizeof(wide));
    Elf32_Sym narrow;
    memcpy(&narrow, bytes, sizeof(narrow));
    return (Elf64_Sym){narrow.st_name,  narrow.st_info,  narrow.st_other,
                       narrow.st_shndx, narrow.st_value, narrow.st_size};
}

/*
 * What the latest STT_FILE entry says of the local symbols after it. GNU ld puts one with no name
 * before the global symbols that it has made local. Other linkers leave those their visibility.
 */
enum file_scope {
    SCOPE_UNKNOWN,
    SCOPE_SOURCE_FILE,
    SCOPE_LINKER,
};

static inline unsigned flags_of(const Elf64_Sym *entry, enum file_scope scope)
{
    unsigned type = GELF_ST_TYPE(entry->st_info);
    unsigned binding = GELF_ST_BIND(entry->st_info);
    unsigned flags = binding == STB_WEAK || type == STT_GNU_IFUNC ? SYMBOL_WEAK : 0;
    if (binding != STB_LOCAL)
        return flags | SYMBOL_GLOBAL;
    if (scope == SCOPE_LINKER || GELF_ST_VISIBILITY(entry->st_other) != STV_DEFAULT)
        return flags;
    flags |= scope == SCOPE_SOURCE_FILE ? SYMBOL_STATIC : 0;
    return flags | (type == STT_NOTYPE && !entry->st_size ? SYMBOL_DOUBTFUL : 0);
}

/* Returns false unless the entry names code. */
static inline bool to_symbol(const struct symbol_source *source, const Elf64_Sym *entry,
                             enum file_scope scope, struct symbol *symbol)
{
    unsigned type = GELF_ST_TYPE(entry->st_info);
    bool function = type == STT_FUNC || type == STT_GNU_IFUNC;
    if (entry->st_shndx == SHN_UNDEF || (!function && type != STT_NOTYPE) || !entry->st_name ||
        entry->st_name >= source->strings.size)
        return false;
    unsigned flags = flags_of(entry, scope);
    uint64_t size = entry->st_size;
    if (!function || !size) {
        /* Assembly often gives neither type nor size. Such a label counts if it is in code. */
        size_t rank = array_rank(&source->code, entry->st_shndx);
        const struct code_section *section = rank ? &source->code.items[rank - 1] : NULL;
        if (!section || section->start != entry->st_shndx ||
            entry->st_value - section->address >= section->size)
            return false;
        flags |= size ? 0 : SYMBOL_UNSIZED;
        size = size ? size : section->address + section->size - entry->st_value;
    }
    *symbol = symbol_make(entry->st_value, size, flags, source->first_name + entry->st_name);
    return true;
}

static int source_fd(const struct symbol_source *source, int fd)
{
    return source->file.fd >= 0 ? source->file.fd : fd;
}

/* Sets `has_locals` if the table names source files. */
static int visit_source(const struct symbol_source *source, int fd, bool *has_locals,
                        int (*visit)(void *context, const struct symbol *symbol), void *context)
{
    CLEANUP(elf_reader_deinit)
    struct elf_reader reader =
        elf_reader_over(source_fd(source, fd), &source->symbols, ELF_READER_STREAM);
    size_t size = entry_size(source);
    enum file_scope scope = SCOPE_UNKNOWN;
    for (uint64_t at = size;;) {
        struct cursor in = elf_reader_at(&reader, at, size);
        if (cursor_left(&in) < size)
            return 0;
        for (; cursor_left(&in) >= size; at += size, in.at += size) {
            Elf64_Sym entry = parse_entry(in.at, source->symbols.is_32_bit);
            /* `strip -x` keeps hidden symbols, which look local, but drops those of file scope. */
            if (entry.st_info == GELF_ST_INFO(STB_LOCAL, STT_FILE)) {
                scope = entry.st_name ? SCOPE_SOURCE_FILE : SCOPE_LINKER;
                *has_locals |= scope == SCOPE_SOURCE_FILE;
            }
            struct symbol symbol;
            int status = to_symbol(source, &entry, scope, &symbol) ? visit(context, &symbol) : 0;
            if (status)
                return status;
        }
    }
}

int symbol_sources_visit(const struct symbol_sources *sources, int fd,
                         int (*visit)(void *context, const struct symbol *symbol), void *context)
{
    for (enum symbol_source_id id = 0; id < SYMBOL_SOURCE_COUNT; id++) {
        if (!sources->of[id].is_listed)
            continue;
        int status = visit_source(&sources->of[id], fd, &(bool){false}, visit, context);
        if (status)
            return status;
    }
    return 0;
}

static int find_code_sections(struct symbol_source *source, const struct elf_file *file)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_EXECINSTR))
            continue;
        struct code_section code = {elf_ndxscn(section), header.sh_addr, header.sh_size};
        if (array_push(&source->code, code))
            return -ENOMEM;
    }
    return 0;
}

/* Returns -ENOENT if the file has no such table. */
static int find_table(struct symbol_source *source, const struct elf_file *file, const char *name)
{
    GElf_Shdr header;
    GElf_Shdr strings;
    if (!elf_find_section(file, name, &header) || elf_section_span(file, &header, &source->symbols))
        return -ENOENT;
    if (gelf_getshdr(elf_getscn(file->elf, header.sh_link), &strings) &&
        strings.sh_type == SHT_STRTAB)
        elf_section_span(file, &strings, &source->strings);
    /* Names are read in no order, which a compressed stream does not allow. */
    if (source->strings.packing != ELF_PLAIN) {
        source->unpacked = kept_file_make(elf_unpack_to_file(file->fd, &source->strings), true);
        uint64_t size = kept_file_bytes(&source->unpacked);
        source->strings = (struct elf_span){.stored = size, .size = size};
    }
    source->has_mapping_symbols = file->header.e_machine == EM_AARCH64;
    return find_code_sections(source, file);
}

/* Takes over the descriptor, which may be an error instead. */
static int find_in_other_file(struct symbol_source *source, int descriptor, bool in_memory)
{
    source->file = kept_file_make(descriptor, in_memory);
    CLEANUP(elf_file_close) struct elf_file file = {0};
    int status = -ENOENT;
    if (source->file.fd >= 0 && elf_file_open(&file, source->file.fd) == 0)
        status = find_table(source, &file, ".symtab");
    if (status)
        kept_file_close(&source->file);
    return status;
}

/*
 * For a file without section headers. Linkers put the strings, or another table, after the symbols.
 */
static void find_by_dynamic_segment(struct symbol_source *source, const struct elf_file *file)
{
    GElf_Phdr segment;
    CLEANUP(elf_data_deinit) struct elf_data dynamic = {0};
    if (!elf_file_is_native(file) || !elf_find_segment(file, PT_DYNAMIC, &segment) ||
        elf_read_range(file, segment.p_offset, MIN(segment.p_filesz, 65536), &dynamic))
        return;
    const Elf64_Dyn *entries = (const void *)dynamic.bytes;
    size_t count = dynamic.size / sizeof(*entries);
    uint64_t value[DT_STRSZ + 1] = {0};
    for (size_t i = 0; i < count; i++)
        if (entries[i].d_tag > 0 && entries[i].d_tag <= DT_STRSZ)
            value[entries[i].d_tag] = entries[i].d_un.d_val;
    uint64_t size = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        int64_t tag = entries[i].d_tag;
        bool is_table =
            tag == DT_STRTAB || tag == DT_HASH || tag == DT_GNU_HASH || tag == DT_VERSYM;
        if (is_table && entries[i].d_un.d_ptr > value[DT_SYMTAB])
            size = MIN(size, entries[i].d_un.d_ptr - value[DT_SYMTAB]);
    }
    if (size != UINT64_MAX && elf_loaded_span(file, value[DT_SYMTAB], size, &source->symbols) == 0)
        elf_loaded_span(file, value[DT_STRTAB], value[DT_STRSZ], &source->strings);
}

static int note_start(void *splits, const struct symbol *symbol)
{
    return splits_note(splits, symbol->start);
}

static int list_source(struct symbol_sources *sources, enum symbol_source_id id, int fd)
{
    sources->of[id].is_listed = true;
    return visit_source(&sources->of[id], fd, &sources->has_locals, note_start, &sources->splits);
}

static int add_own_table(struct symbol_sources *sources, const struct elf_file *file)
{
    int status = find_table(&sources->of[SYMBOLS_OF_FILE], file, ".symtab");
    if (status)
        return status == -ENOENT ? 0 : status;
    return list_source(sources, SYMBOLS_OF_FILE, file->fd);
}

static int add_debug_table(struct symbol_sources *sources, const struct elf_file *file,
                           const struct elf_origin *origin)
{
    struct symbol_source *source = &sources->of[SYMBOLS_OF_DEBUG_FILE];
    int status = find_in_other_file(source, elf_open_debug_file(file, origin), false);
    if (status == -ENOENT)
        status = find_in_other_file(source, elf_open_mini_debug_info(file), true);
    if (status)
        return status == -ENOENT ? 0 : status;
    status = list_source(sources, SYMBOLS_OF_DEBUG_FILE, file->fd);
    /* MiniDebugInfo is always a selection, which leaves the exported names to .dynsym. */
    sources->has_locals &= !source->file.in_memory;
    return status;
}

static int add_dynamic_table(struct symbol_sources *sources, const struct elf_file *file)
{
    struct symbol_source *source = &sources->of[SYMBOLS_DYNAMIC];
    int status = find_table(source, file, ".dynsym");
    if (status == -ENOMEM)
        return status;
    if (sources->has_locals && (status || !folding_may_drop_symbols(file)))
        return 0;
    if (status)
        find_by_dynamic_segment(source, file);
    return list_source(sources, SYMBOLS_DYNAMIC, file->fd);
}

static int add_extra_table(struct symbol_sources *sources, const struct elf_file *file,
                           const struct elf_origin *origin)
{
    if (extra_table_init(&sources->extra, origin->formats, file))
        return -ENOMEM;
    sources->of[SYMBOLS_EXTRA].strings = sources->extra.names;
    return extra_table_note_starts(&sources->extra, file->fd, &sources->splits);
}

static void number_names(struct symbol_sources *sources)
{
    uint64_t next = SYMBOL_SOURCE_ALIGNMENT;
    for (enum symbol_source_id id = 0; id < SYMBOL_SOURCE_COUNT; id++) {
        struct symbol_source *source = &sources->of[id];
        if (next + source->strings.size > UINT32_MAX - 8ull * SYMBOL_SOURCE_ALIGNMENT)
            source->strings = (struct elf_span){0};
        source->first_name = (uint32_t)next;
        /* A gap, so that a last string with no end does not run into the next source. */
        next = roundup(next + source->strings.size + 1, SYMBOL_SOURCE_ALIGNMENT);
    }
}

int symbol_sources_init(struct symbol_sources *sources, const struct elf_origin *origin)
{
    *sources = (struct symbol_sources){0};
    for (enum symbol_source_id id = 0; id < SYMBOL_SOURCE_COUNT; id++)
        sources->of[id].file = sources->of[id].unpacked = NO_KEPT_FILE;
    CLEANUP(elf_file_close) struct elf_file file = {0};
    int status = elf_file_open(&file, origin->fd);
    if (status)
        return status;
    if (add_own_table(sources, &file))
        return -ENOMEM;
    if (!sources->has_locals && add_debug_table(sources, &file, origin))
        return -ENOMEM;
    if (add_dynamic_table(sources, &file) || add_extra_table(sources, &file, origin))
        return -ENOMEM;
    number_names(sources);
    sources->may_fold_globals = folding_is_possible(&file);
    sources->defines_versions = elf_find_section(&file, ".gnu.version_d", &(GElf_Shdr){0}) != NULL;
    return 0;
}

static void source_deinit(struct symbol_source *source)
{
    kept_file_close(&source->file);
    kept_file_close(&source->unpacked);
    array_free(&source->code);
}

void symbol_sources_deinit(struct symbol_sources *sources)
{
    for (enum symbol_source_id id = 0; id < SYMBOL_SOURCE_COUNT; id++)
        source_deinit(&sources->of[id]);
    extra_table_deinit(&sources->extra);
    splits_deinit(&sources->splits);
}

size_t symbol_sources_bytes(const struct symbol_sources *sources)
{
    size_t bytes = array_bytes(&sources->splits.list) + extra_table_bytes(&sources->extra);
    for (enum symbol_source_id id = 0; id < SYMBOL_SOURCE_COUNT; id++) {
        const struct symbol_source *source = &sources->of[id];
        bytes += kept_file_bytes(&source->file) + kept_file_bytes(&source->unpacked) +
                 array_bytes(&source->code);
    }
    return bytes;
}

bool symbol_sources_lack_debug_file(const struct symbol_sources *sources)
{
    const struct kept_file *file = &sources->of[SYMBOLS_OF_DEBUG_FILE].file;
    return !sources->has_locals && (file->fd < 0 || file->in_memory);
}

bool symbol_sources_can_find_debug_file(const struct elf_origin *origin)
{
    CLEANUP(elf_file_close) struct elf_file file = {0};
    if (elf_file_open(&file, origin->fd))
        return false;
    CLEANUP(source_deinit) struct symbol_source source = {.unpacked = NO_KEPT_FILE};
    return find_in_other_file(&source, elf_open_debug_file(&file, origin), false) == 0;
}

bool symbol_sources_are_stale(const struct symbol_sources *sources)
{
    return kept_file_has_changed(&sources->of[SYMBOLS_OF_DEBUG_FILE].file);
}

size_t symbol_sources_whole_size(const struct symbol_sources *sources)
{
    size_t bytes = sources->splits.count * sizeof(struct symbol);
    for (enum symbol_source_id id = 0; id < SYMBOL_SOURCE_COUNT; id++)
        bytes += sources->of[id].strings.size;
    return bytes;
}

void symbol_sources_split(struct symbol_sources *sources, size_t piece_size)
{
    splits_choose(&sources->splits, piece_size / sizeof(struct symbol));
    sources->piece_size = piece_size;
}

enum symbol_source_id symbol_sources_owner(const struct symbol_sources *sources, uint32_t name)
{
    for (enum symbol_source_id id = SYMBOL_SOURCE_COUNT; id > 0; id--)
        if (name >= sources->of[id - 1].first_name)
            return id - 1;
    return SYMBOL_SOURCE_COUNT;
}

struct elf_reader symbol_source_strings(const struct symbol_source *source, int fd, size_t block)
{
    return elf_reader_over(source->unpacked.fd >= 0 ? source->unpacked.fd : source_fd(source, fd),
                           &source->strings, block);
}

size_t symbol_sources_read_strings(const struct symbol_sources *sources, int fd, uint32_t name,
                                   char *to, size_t size)
{
    enum symbol_source_id id = symbol_sources_owner(sources, name);
    if (id == SYMBOL_SOURCE_COUNT) {
        struct cursor own = cursor_over(SYMBOL_OWN_NAMES, sizeof(SYMBOL_OWN_NAMES));
        cursor_take(&own, name);
        memcpy(to, own.at, MIN(size, cursor_left(&own)));
        return MIN(size, cursor_left(&own));
    }
    const struct symbol_source *source = &sources->of[id];
    uint64_t inside = name - source->first_name;
    if (inside >= source->strings.size)
        return 0;
    size = MIN(size, source->strings.size - inside);
    int strings_fd = symbol_source_strings(source, fd, 0).fd;
    return elf_read_at(strings_fd, to, size, source->strings.offset + inside) ? 0 : size;
}

size_t symbol_sources_name_length(const struct symbol_sources *sources, uint32_t name,
                                  const char *text, size_t size)
{
    if (sources->extra.format && symbol_sources_owner(sources, name) == SYMBOLS_EXTRA)
        return strnlen(text, MIN(size, sources->extra.format->longest_name));
    size_t length = strnlen(text, MIN(size, DEMANGLE_MAX_LENGTH));
    const char *version = memchr(text, '@', length);
    return version ? (size_t)(version - text) : length;
}
