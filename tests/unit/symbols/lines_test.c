/* Every few bytes of real builds, against llvm-symbolizer: names, files, lines and inlining. */
#include <inttypes.h>

#include "base/text.h"
#include "elf/elf_file.h"
#include "support/test.h"
#include "symbols/demangle.h"
#include "symbols/elf_symbols.h"
#include "symbols/lines.h"

#define STRIDE 3

static const char header[] =
    "static inline __attribute__((always_inline)) unsigned mix(unsigned x) {\n"
    "    x ^= x >> 7;\n"
    "    return x * 2654435761u;\n"
    "}\n"
    "static inline __attribute__((always_inline)) unsigned hash(const char *text) {\n"
    "    unsigned sum = 0;\n"
    "    for (int i = 0; text[i]; i++) {\n"
    "        unsigned next = mix(sum + text[i]);\n"
    "        sum = next % 3 ? mix(next) : next;\n"
    "    }\n"
    "    return sum;\n"
    "}\n";

static const char c_main[] = "#include <stdlib.h>\n"
                             "#include \"hash.h\"\n"
                             "unsigned other(const char *text);\n"
                             "unsigned unused(const char *text) { return hash(text) + 1; }\n"
                             "int main(int argc, char **argv) {\n"
                             "    if (hash(argv[0]) == 5)\n"
                             "        abort();\n"
                             "    return other(argv[argc - 1]);\n"
                             "}\n";

static const char c_other[] = "#include \"hash.h\"\n"
                              "unsigned other(const char *text) {\n"
                              "    return hash(text) ^ hash(text + 1);\n"
                              "}\n";

static const char cxx_main[] =
    "#include <vector>\n"
    "#include \"hash.h\"\n"
    "namespace store {\n"
    "template <class T> struct Bag {\n"
    "    std::vector<T> items;\n"
    "    __attribute__((noinline)) void put(T item) { items.push_back(item); }\n"
    "};\n"
    "}\n"
    "int main(int argc, char **argv) {\n"
    "    store::Bag<unsigned> bag;\n"
    "    auto add = [&](int i) __attribute__((noinline)) { bag.put(hash(argv[i])); };\n"
    "    for (int i = 0; i < argc; i++)\n"
    "        add(i);\n"
    "    return bag.items.back();\n"
    "}\n";

#define C_SOURCES "-O2 -Iinclude -Wl,--build-id main.c other.c -o app"
#define CXX_SOURCES "-O2 -Iinclude -Wl,--build-id main.cc -o app"

static void write_sources(void)
{
    scratch_need("llvm-symbolizer", "llvm-symbolizer --version >/dev/null");
    scratch_run("mkdir -p include");
    scratch_write_text("include/hash.h", header);
    scratch_write_text("main.c", c_main);
    scratch_write_text("other.c", c_other);
    scratch_write_text("main.cc", cxx_main);
}

/* The addresses go to a file, and are kept with their functions in the table. */
static void list_addresses(struct symbol_table *symbols, struct buffer *build_id)
{
    AUTO_CLOSE int fd = scratch_open("app");
    CLEANUP(elf_file_close) struct elf_file file = {0};
    require(elf_file_open(&file, fd) == 0);
    struct elf_build_id id;
    elf_read_build_id(&file, &id);
    text_put_hex(build_id, id.bytes, id.size);
    require(elf_symbols_load(symbols, &(struct elf_origin){fd, -1, "", NULL}) == 0);
    CLEANUP(buffer_deinit) struct buffer text = {0};
    array_for_each(symbol, &symbols->symbols)
        for (uint64_t at = 0; at < symbol->size; at += STRIDE)
            buffer_printf(&text, "0x%" PRIx64 "\n", symbol->start + at);
    scratch_write("addresses", text.data, text.size);
}

/* One answer of the symbolizer, leaf first, as `name file:line;`. Empty if it knows no line. */
static void take_expected(char **rest, struct buffer *out)
{
    bool has_line = false;
    for (const char *name; (name = strsep(rest, "\n")) && *name;) {
        char *place = strsep(rest, "\n");
        require(place && strrchr(place, ':'));
        *strrchr(place, ':') = 0;
        has_line |= strcmp(strrchr(place, ':'), ":0") != 0;
        demangle_put(name, out);
        buffer_printf(out, " %s;", place);
    }
    out->size = has_line ? out->size : 0;
}

/* Builds `app`, takes the symbolizer's answers, then runs `afterwards`, and compares. */
static void compare(const char *build, const char *afterwards)
{
    scratch_run("rm -f app* *.dwo && %s", build);
    CLEANUP(symbol_table_deinit) struct symbol_table symbols = {0};
    CLEANUP(buffer_deinit) struct buffer build_id = {0};
    CLEANUP(buffer_deinit) struct buffer answers = {0};
    list_addresses(&symbols, &build_id);
    scratch_run("llvm-symbolizer --no-demangle --inlines --obj=app <addresses >answers && %s",
                afterwards);
    scratch_load("answers", &answers);
    char *rest = (char *)buffer_text(&answers);

    struct lines *lines;
    require(lines_create(&(struct lines_options){0}, &lines) == 0);
    struct path path = scratch_path("app");
    size_t inlined = 0;
    array_for_each(symbol, &symbols.symbols) {
        for (uint64_t at = 0; at < symbol->size; at += STRIDE) {
            CLEANUP(buffer_deinit) struct buffer expected = {0};
            CLEANUP(buffer_deinit) struct buffer found = {0};
            take_expected(&rest, &expected);
            struct lines_query query = {.path = path.text,
                                        .build_id = buffer_text(&build_id),
                                        .address = symbol->start + at,
                                        .wants_name = true};
            const struct source_frame *frames;
            int count = lines_find(lines, &query, &frames);
            require(count > 0);
            bool has_line = false;
            for (int i = count; i-- > 0;) {
                has_line |= frames[i].line != 0;
                buffer_printf(&found, "%s %s:%u;", frames[i].name, frames[i].file, frames[i].line);
            }
            assert_string_equal(has_line ? buffer_text(&found) : "", buffer_text(&expected));
            inlined += count > 2;
        }
    }
    lines_destroy(lines);
    assert_true(inlined > 2);
}

static void compare_versions(const char *compiler, const char *sources)
{
    write_sources();
    for (int version = 4; version <= 5; version++) {
        char command[256];
        snprintf(command, sizeof(command), "%s -gdwarf-%d %s", compiler, version, sources);
        compare(command, "true");
    }
}

static void gcc_builds_agree(void **state __attribute__((unused)))
{
    compare_versions("gcc", C_SOURCES);
    compare_versions("g++", CXX_SOURCES);
}

static void clang_builds_agree(void **state __attribute__((unused)))
{
    compare_versions("clang", C_SOURCES);
    compare_versions("clang++", CXX_SOURCES);
}

static void linker_options_change_nothing(void **state __attribute__((unused)))
{
    compare_versions("gcc -no-pie -ffunction-sections -Wl,--gc-sections", C_SOURCES);
    compare_versions("clang -ffunction-sections -Wl,--gc-sections", C_SOURCES);
}

static void split_units_agree(void **state __attribute__((unused)))
{
    compare_versions("clang -gsplit-dwarf", C_SOURCES);
}

static void compressed_sections_agree(void **state __attribute__((unused)))
{
    write_sources();
    compare("gcc -g " C_SOURCES, "objcopy --compress-debug-sections=zlib app");
    compare("gcc -g " C_SOURCES, "objcopy --compress-debug-sections=zlib-gnu app");
    scratch_need("an objcopy with zstd", "objcopy --help | grep -q zstd");
    compare("gcc -g " C_SOURCES, "objcopy --compress-debug-sections=zstd app");
}

static void info_shared_by_dwz_agrees(void **state __attribute__((unused)))
{
    write_sources();
    scratch_need("dwz", "dwz --version >/dev/null 2>&1");
    compare("gcc -g " C_SOURCES, "cp app app2 && dwz -m app.shared app app2 && test -s app.shared");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gcc_builds_agree),
        cmocka_unit_test(clang_builds_agree),
        cmocka_unit_test(linker_options_change_nothing),
        cmocka_unit_test(split_units_agree),
        cmocka_unit_test(compressed_sections_agree),
        cmocka_unit_test(info_shared_by_dwz_agrees),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
