#include "symbols/folding.h"

#include <ctype.h>
#include <errno.h>

#include "base/cleanup.h"

#define MAX_COMMENT 65536
#define RUST_HASH_LENGTH (sizeof("17h0123456789abcdefE") - 1)

static bool was_made_by(const struct elf_file *file, const char *const *tools, size_t count)
{
    GElf_Shdr header;
    CLEANUP(elf_data_deinit) struct elf_data comment = {0};
    if (!elf_find_section(file, ".comment", &header) ||
        elf_read_range(file, header.sh_offset, MIN(header.sh_size, MAX_COMMENT), &comment))
        return false;
    for (size_t i = 0; i < count && comment.size; i++)
        if (memmem(comment.bytes, comment.size, tools[i], strlen(tools[i])))
            return true;
    return false;
}

bool folding_may_drop_symbols(const struct elf_file *file)
{
    return was_made_by(file, &(const char *){"mold "}, 1);
}

bool folding_is_possible(const struct elf_file *file)
{
    /* rustc has LLVM merge functions, whatever the linker. */
    static const char *const tools[] = {"LLD ", "mold ", "rustc "};
    GElf_Shdr header;
    if (elf_find_section(file, ".note.gnu.gold-version", &header) ||
        was_made_by(file, tools, COUNT_OF(tools)))
        return true;
    /* Distributions strip the comment. lld and mold put read-only data before the code. */
    GElf_Shdr code;
    return elf_find_section(file, ".eh_frame", &header) && elf_find_section(file, ".text", &code) &&
           header.sh_addr < code.sh_addr;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_mangled(const char *name)
{
    return starts_with(name, "_Z") || starts_with(name, "_R");
}

/* Libraries that replace one of these export a function of their own under its name. */
static bool is_replaceable(const char *name)
{
    static const char *const functions[] = {
        "aligned_alloc", "calloc",         "free",    "malloc",       "malloc_usable_size",
        "memalign",      "memcmp",         "memcpy",  "memmove",      "memset",
        "pvalloc",       "posix_memalign", "realloc", "reallocarray", "valloc"};
    static const char *const new_and_delete[] = {"_Znw", "_Zna", "_Zdl", "_Zda"};
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (strcmp(name, functions[i]) == 0)
            return true;
    for (size_t i = 0; i < COUNT_OF(new_and_delete); i++)
        if (starts_with(name, new_and_delete[i]))
            return true;
    return false;
}

/* Without a copy's suffix, such as `.isra.0`, or the hash that ends an older Rust name. */
static size_t mangled_stem_length(const char *name)
{
    for (const char *hash = name; (hash = strstr(hash + 1, "17h"));)
        if (strnlen(hash, RUST_HASH_LENGTH) == RUST_HASH_LENGTH &&
            strspn(hash + 3, "0123456789abcdef") == 16 && hash[RUST_HASH_LENGTH - 1] == 'E')
            return (size_t)(hash - name);
    return strcspn(name, ".");
}

/* GCC may add an alias in an older mangling, where a pack of arguments starts with I for J. */
static bool is_same_mangled(const char *a, const char *b)
{
    size_t length = mangled_stem_length(a);
    if (length != mangled_stem_length(b))
        return false;
    size_t identifier_end = 0;
    for (size_t i = 1; i < length; i++) {
        bool may_be_pack = i >= identifier_end && strchr("IJ", a[i]) && strchr("IJ", b[i]);
        if (a[i] != b[i] && !may_be_pack)
            return false;
        if (i < identifier_end || !isdigit((unsigned char)a[i]))
            continue;
        char *text;
        size_t size = strtoul(a + i, &text, 10);
        bool is_reference = *text == '_' && strchr("ST", a[i - 1]);
        identifier_end = (size_t)(text - a) + (is_reference ? 0 : MIN(size, length));
    }
    return true;
}

/* What is left of `open64`, `_open`, `open_impl`, `open_v2` or `open.part.0` is `open`. */
static struct cursor plain_stem(const char *name)
{
    static const char *const endings[] = {"64", "_impl", "_internal"};
    name += strspn(name, "_");
    size_t length = strcspn(name, ".");
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        size_t size = strlen(endings[i]);
        if (length > size && memcmp(name + length - size, endings[i], size) == 0)
            return cursor_over(name, length - size);
    }
    const char *last = memrchr(name, '_', length);
    bool is_version = last && last[1] == 'v' && last + 2 < name + length &&
                      last + 2 + strspn(last + 2, "0123456789") == name + length;
    return cursor_over(name, is_version ? (size_t)(last - name) : length);
}

/* The stems agree and one name is no more than that, so `add64` and `add_v2` are two functions. */
static bool is_same_plain(const char *a, const char *b)
{
    struct cursor stems[] = {plain_stem(a), plain_stem(b)};
    size_t length = cursor_left(&stems[0]);
    if (length != cursor_left(&stems[1]) || memcmp(stems[0].at, stems[1].at, length) != 0)
        return false;
    const char *rest_a = (const char *)stems[0].end;
    const char *rest_b = (const char *)stems[1].end;
    return strchr(".", *rest_a) || strchr(".", *rest_b) ||
           strncmp(rest_a, rest_b, strcspn(rest_a, ".") + 1) == 0;
}

static bool is_same_function(const char *a, const char *b)
{
    if (is_mangled(a) != is_mangled(b))
        return false;
    return is_mangled(a) ? is_same_mangled(a, b) : is_same_plain(a, b);
}

/* The different functions of one group, as far as they have been read. */
struct census {
    struct name_reader *reader;
    bool takes_global; /* the next plain name that is not static may be a function's own */
    size_t count;
    const struct symbol *symbols[SYMBOL_MAX_TWINS + 1];
    struct buffer names[SYMBOL_MAX_TWINS + 1];
    struct buffer name;
};

static void census_deinit(struct census *census)
{
    for (size_t i = 0; i < COUNT_OF(census->names); i++)
        buffer_deinit(&census->names[i]);
    buffer_deinit(&census->name);
}

/* Whether a function may have been defined under this name, which was the last to be read. */
static bool may_be_own_name(const struct census *census, const struct symbol *symbol,
                            const char *name)
{
    if (!*name || census->reader->had_version)
        return false;
    /* Templates and inline functions are weak. In C, aliases are. */
    if (is_mangled(name))
        return true;
    if (symbol->flags & SYMBOL_WEAK)
        return false;
    if (symbol->flags & SYMBOL_STATIC)
        return true;
    /* C libraries give most of their functions several names of the kinds that C reserves. */
    return census->takes_global && !starts_with(name, "__") && !starts_with(name, "_IO_");
}

/*
 * Only GNU ld writes a symbol's version in .symtab. The function behind `stat@V1` is usually local,
 * with a name such as `old_stat`.
 */
static bool is_behind_version(struct census *census, size_t index, const struct symbol *symbol,
                              const char *name)
{
    return census->reader->sources->defines_versions && !(symbol->flags & SYMBOL_GLOBAL) &&
           census->symbols[index]->flags & SYMBOL_GLOBAL &&
           strstr(name, buffer_text(&census->names[index]));
}

static int count_symbol(struct census *census, const struct symbol *symbol, const char *name)
{
    if (census->count == COUNT_OF(census->symbols) || !may_be_own_name(census, symbol, name))
        return 0;
    if (!is_mangled(name) && !(symbol->flags & SYMBOL_STATIC))
        census->takes_global = census->reader->sources->may_fold_globals;
    for (size_t i = 0; i < census->count; i++)
        if (is_same_function(buffer_text(&census->names[i]), name) ||
            is_behind_version(census, i, symbol, name))
            return 0;
    struct buffer *kept = &census->names[census->count];
    census->symbols[census->count++] = symbol;
    buffer_put_text(kept, name);
    return kept->failed ? -ENOMEM : 0;
}

int folding_add_twins(struct symbol_table *table, struct name_reader *reader,
                      const struct symbol *chosen, const struct symbol *group, size_t count)
{
    if (count < 2 || chosen->flags & (SYMBOL_UNSIZED | SYMBOL_PLT))
        return 0;
    CLEANUP(census_deinit)
    struct census census = {.reader = reader, .takes_global = reader->sources->may_fold_globals};
    /* GCC folds a static function into a global one, but never two global ones of C. */
    for (size_t i = 0; i < count; i++)
        census.takes_global |= (group[i].flags & SYMBOL_STATIC) != 0;
    for (const struct symbol *symbol = group; symbol < group + count; symbol++) {
        if (symbol->size != chosen->size || symbol->flags & SYMBOL_UNSIZED)
            continue;
        const char *name = name_reader_copy(reader, symbol, &census.name);
        if (is_replaceable(name))
            return 0;
        if (census.name.failed || count_symbol(&census, symbol, name))
            return -ENOMEM;
    }
    if (census.count < 2)
        return 0;
    const char *name = name_reader_copy(reader, chosen, &census.name);
    for (size_t i = 0; i < census.count; i++)
        if (!is_same_function(name, buffer_text(&census.names[i])) &&
            array_push(&table->twins, *census.symbols[i]))
            return -ENOMEM;
    return census.name.failed ? -ENOMEM : 0;
}
