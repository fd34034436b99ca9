/*
 * V8 exports most of what is needed as constants whose names start with v8dbg_. The rest is in the
 * table of releases here, from V8's source.
 */
#include "runtimes/node/layout.h"

#include <errno.h>
#include <string.h>

#include "abi/hash.h"
#include "base/cleanup.h"
#include "base/map.h"
#include "base/text.h"
#include "elf/reader.h"

#define PREFIX "v8dbg_"
#define MAX_NAME 200
#define PADDING_SAMPLE 256
#define LEAST_BUILTINS (512u << 10)

struct release {
    uint8_t major;
    uint8_t minor;
    struct rs_node layout; /* only what no constant gives */
};

/* Each is named after the first release of V8 that has it. */
#define CODE_10 .code_data = 16, .data_literals = 2, .data_optimization = 5
#define CODE_11 .code_data = 16, .code_start = 40, .code_flags = 48, .code_size = 56
#define CODE_11_8 .code_data = 8, .code_start = 32, .code_flags = 40, .code_size = 44
#define FUNCTIONS_10 .bytecode_positions = 32
#define FUNCTIONS_12 .bytecode_positions = 24
#define FUNCTIONS_13 .bytecode_positions = 24, .scope_start = 32
#define TABLES_10 .position_flag_bits = 1
#define TABLES_12 .position_flag_bits = 1, .bare_maglev = 12
#define TABLES_13 .position_flag_bits = 1, .safepoint_count = 4, .bare_maglev = 13
#define TABLES_14 .position_flag_bits = 2, .safepoint_count = 4

static const struct release releases[] = {
    {10, 2, {CODE_10, FUNCTIONS_10, TABLES_10, .regexp_kind = 3}},        /* Node.js 18 */
    {10, 7, {CODE_10, FUNCTIONS_10, TABLES_10, .regexp_kind = 3}},        /* 19.0 */
    {10, 8, {CODE_10, FUNCTIONS_10, TABLES_10, .regexp_kind = 3}},        /* 19.2 */
    {11, 3, {CODE_11, FUNCTIONS_10, TABLES_10, .regexp_kind = 3}},        /* 20 */
    {11, 8, {CODE_11_8, FUNCTIONS_10, TABLES_10, .regexp_kind = 3}},      /* 21 */
    {12, 4, {.code_data = 8, FUNCTIONS_12, TABLES_10, .regexp_kind = 3}}, /* 22 */
    {12, 9, {.code_data = 8, FUNCTIONS_13, TABLES_12, .regexp_kind = 3}}, /* 23 */
    {13, 6, {.code_data = 8, FUNCTIONS_13, TABLES_13, .regexp_kind = 3}}, /* 24 */
    {14, 1, {.code_data = 8, FUNCTIONS_13, TABLES_14, .regexp_kind = 3}}, /* 25 */
    {14, 6, {.code_data = 8, FUNCTIONS_13, TABLES_14, .regexp_kind = 4}}, /* 26 */
};

struct constants {
    const struct elf_file *elf;
    struct map addresses; /* by a hash of each name, without the type that some end in */
    const char *missing;  /* one that is needed, and absent or out of range */
};

static void constants_deinit(struct constants *constants)
{
    map_deinit(&constants->addresses);
}

static uint64_t hash_name(const char *name, size_t length)
{
    /* They are type_CLASS__ENUMERATOR and class_CLASS__FIELD__TYPE. */
    const char *end = name + length;
    const char *cut = memmem(name, length, "__", 2);
    if (cut && name[0] == 'c')
        cut = memmem(cut + 2, (size_t)(end - cut - 2), "__", 2);
    uint64_t hash = 1;
    for (const char *at = name; at < (cut ? cut : end); at++)
        hash = hash_mix(hash, (uint8_t)*at);
    return hash;
}

/* Maps the offset of each constant's name in the string table to its hash. */
static void find_names(const struct elf_exports *exports, struct map *names)
{
    CLEANUP(elf_reader_deinit)
    struct elf_reader reader = elf_reader_over(exports->fd, &exports->names, ELF_READER_STREAM);
    size_t size = strlen(PREFIX);
    for (uint64_t at = 0; names->count < 4096; at++) {
        struct cursor in = elf_reader_at(&reader, at, size);
        if (cursor_left(&in) < size)
            return;
        const uint8_t *found = memmem(in.at, cursor_left(&in), PREFIX, size);
        at += found ? (size_t)(found - in.at) : cursor_left(&in) - size;
        if (!found)
            continue;
        in = elf_reader_text(&reader, at + size, MAX_NAME);
        if (map_put(names, at, hash_name((const char *)in.at, cursor_left(&in))))
            return;
    }
}

/* A variable that the file has no bytes for is 0. */
static uint32_t read_number(const struct elf_file *elf, uint64_t address)
{
    CLEANUP(elf_data_deinit) struct elf_data data = {0};
    if (address)
        elf_read_loaded(elf, address, sizeof(uint32_t), &data);
    struct cursor in = elf_data_from(&data, 0);
    return (uint32_t)cursor_fixed(&in, sizeof(uint32_t));
}

static void find_constants(const struct file_scan *scan, struct map *addresses)
{
    const struct elf_exports *exports = &scan->exports;
    CLEANUP(map_deinit) struct map names = {0};
    find_names(exports, &names);
    CLEANUP(elf_reader_deinit)
    struct elf_reader reader = elf_reader_over(exports->fd, &exports->symbols, ELF_READER_STREAM);
    Elf64_Sym symbol;
    for (uint64_t at = 0; names.count && elf_reader_copy(&reader, at, &symbol, sizeof(symbol));
         at += sizeof(symbol)) {
        uint64_t hash = symbol.st_shndx == SHN_UNDEF ? 0 : map_get(&names, symbol.st_name);
        if (hash && map_put(addresses, hash, symbol.st_value))
            return;
    }
}

static uint32_t optional(const struct constants *constants, const char *name, uint32_t otherwise)
{
    uint64_t address = map_get(&constants->addresses, hash_name(name, strlen(name)));
    return address ? read_number(constants->elf, address) : otherwise;
}

/* `otherwise` is 0 if the release has no value of its own. */
static uint32_t needed(struct constants *constants, const char *name, uint32_t otherwise,
                       uint32_t most)
{
    uint32_t value = optional(constants, name, otherwise);
    if (value == 0 || value > most)
        constants->missing = name;
    return value;
}

static uint8_t offset_of(struct constants *constants, const char *name, uint32_t otherwise)
{
    return (uint8_t)needed(constants, name, otherwise, 128);
}

static uint16_t type_of(struct constants *constants, const char *name, uint32_t otherwise)
{
    return (uint16_t)needed(constants, name, otherwise, UINT16_MAX);
}

static uint64_t set_of_frames(const struct constants *constants, const char *const *names)
{
    uint64_t set = 0;
    for (; *names; names++) {
        uint32_t type = optional(constants, *names, UINT32_MAX);
        set |= type < 64 ? 1ull << type : 0;
    }
    return set;
}

static void look_up_frames(struct constants *constants, struct rs_node *node)
{
    node->stub_frames =
        set_of_frames(constants, (const char *[]){"frametype_StubFrame", "frametype_InternalFrame",
                                                  "frametype_ConstructFrame",
                                                  "frametype_FastConstructFrame", NULL});
    node->exit_frames = set_of_frames(
        constants,
        (const char *[]){"frametype_ExitFrame", "frametype_BuiltinExitFrame",
                         "frametype_ApiCallbackExitFrame", "frametype_ApiAccessorExitFrame",
                         "frametype_ApiConstructExitFrame", "frametype_ApiNamedAccessorExitFrame",
                         "frametype_ApiIndexedAccessorExitFrame", NULL});
    node->entry_frame = offset_of(constants, "frametype_EntryFrame", 0);
    node->construct_entry_frame = offset_of(constants, "frametype_ConstructEntryFrame", 0);
    node->regexp_frame = (uint8_t)optional(constants, "frametype_IrregexpFrame", 0);
}

static void look_up_functions(struct constants *constants, struct rs_node *node)
{
    node->shared_type = type_of(constants, "type_SharedFunctionInfo", 0);
    node->scope_type = type_of(constants, "type_ScopeInfo", 0);
    node->script_type = type_of(constants, "type_Script", 0);
    node->function_shared = offset_of(constants, "class_JSFunction__shared", 0);
    node->shared_name = offset_of(constants, "class_SharedFunctionInfo__name_or_scope_info", 0);
    uint32_t either = optional(constants, "class_SharedFunctionInfo__script_or_debug_info", 0);
    node->debug_info_type = either ? type_of(constants, "type_DebugInfo", 0) : 0;
    node->shared_script = offset_of(constants, "class_SharedFunctionInfo__script", either);
    node->shared_literal_id = offset_of(constants, "class_SharedFunctionInfo__flags", 0) + 4;
    node->scope_variables = (uint8_t)(8 + 8 * needed(constants, "scopeinfo_idx_first_vars", 0, 8));
    node->bytecode_type = type_of(constants, "type_BytecodeArray", 0);
    node->bytecode_data = offset_of(constants, "class_BytecodeArray__data", 0);
}

static void look_up_code(struct constants *constants, struct rs_node *node)
{
    node->code_type = type_of(constants, "type_Code", 0);
    node->plain_bytes_type = (uint16_t)optional(constants, "type_ByteArray", 0);
    node->bytes_type = type_of(constants, "type_TrustedByteArray", node->plain_bytes_type);
    if (!node->plain_bytes_type)
        node->plain_bytes_type = node->bytes_type;
    node->baseline_kind = offset_of(constants, "CodeKindBaseline", 0);
    node->code_flags = offset_of(constants, "class_Code__flags", node->code_flags);
    node->code_size = offset_of(constants, "class_Code__instruction_size", node->code_size);
    node->code_start = offset_of(constants, "class_Code__instruction_start", node->code_start);
    node->header_size =
        (uint8_t)optional(constants, "class_InstructionStream__instruction_start", 0);
    if (!node->header_size) {
        node->header_size = node->code_start;
        node->code_start = 0;
    }
    uint32_t literals =
        needed(constants, "DeoptimizationDataLiteralArrayIndex", node->data_literals, 16);
    uint32_t optimization =
        needed(constants, "DeoptimizationDataOptimizationIdIndex", node->data_optimization, 16);
    if (optional(constants, "DeoptimizationDataInliningPositionsIndex", optimization + 2) !=
        optimization + 2)
        constants->missing = "DeoptimizationDataInliningPositionsIndex";
    node->data_literals = (uint8_t)(RS_NODE_ARRAY_DATA + 8 * literals);
    node->data_optimization = (uint8_t)(RS_NODE_ARRAY_DATA + 8 * optimization);
    node->is_shared_wrapped = optional(constants, "type_SharedFunctionInfoWrapper", 0) != 0;
}

/* Node.js's own builds have up to 2 MiB of it, before the code that maps the rest in huge pages. */
static bool is_padding(const struct elf_file *elf, uint64_t end, uint64_t size)
{
    if (end % (2 * MIB))
        return false;
    CLEANUP(elf_data_deinit) struct elf_data data = {0};
    elf_read_loaded(elf, end - size / 2, PADDING_SAMPLE, &data);
    struct cursor in = elf_data_from(&data, 0);
    return cursor_left(&in) < PADDING_SAMPLE || memcmp(in.at, in.at + 4, PADDING_SAMPLE - 4) == 0;
}

/*
 * No exported symbol says where the builtins are. They have no unwind data, so they are the widest
 * gap, apart from padding, between the functions of .eh_frame_hdr's table.
 */
static bool find_builtins(const struct elf_file *elf, struct rs_node *node)
{
    /* The version and three encodings, which every linker gives these values. */
    const uint32_t usual_header = 0x3b031b01;
    GElf_Phdr segment;
    struct elf_span span;
    if (!elf_find_segment(elf, PT_GNU_EH_FRAME, &segment) ||
        read_number(elf, segment.p_vaddr) != usual_header ||
        elf_loaded_span(elf, segment.p_vaddr + 12, 8ull * read_number(elf, segment.p_vaddr + 8),
                        &span))
        return false;
    CLEANUP(elf_reader_deinit)
    struct elf_reader reader = elf_reader_over(elf->fd, &span, ELF_READER_STREAM);
    struct {
        int32_t start;
        int32_t entry;
    } first = {0}, last = {0}, next, before = {0};
    int64_t widest = 0;
    for (uint64_t at = 0; elf_reader_copy(&reader, at, &next, sizeof(next)); at += sizeof(next)) {
        if (at == 0)
            first = last = next;
        int64_t gap = (int64_t)next.start - last.start;
        if (gap > widest &&
            !is_padding(elf, segment.p_vaddr + (uint64_t)next.start, (uint64_t)gap)) {
            widest = gap;
            before = last;
        }
        last = next;
    }
    /* An entry has its length, its common entry, its function's start and then that one's size. */
    uint32_t size = read_number(elf, segment.p_vaddr + (uint64_t)before.entry + 12);
    node->text = segment.p_vaddr + (uint64_t)first.start;
    node->text_size = (uint32_t)last.start - (uint32_t)first.start;
    node->builtins = segment.p_vaddr + (uint64_t)before.start + size;
    node->builtins_size = (uint32_t)(widest - size);
    return widest - size >= LEAST_BUILTINS;
}

static int read_layout(const struct file_scan *scan, struct rs_node *node, struct error *problem)
{
    uint32_t major =
        read_number(&scan->elf, file_scan_find(scan, "_ZN2v88internal7Version6major_E").address);
    uint32_t minor =
        read_number(&scan->elf, file_scan_find(scan, "_ZN2v88internal7Version6minor_E").address);
    const struct release *release = NULL;
    for (size_t i = 0; i < COUNT_OF(releases); i++)
        release = releases[i].major == major && releases[i].minor == minor ? &releases[i] : release;
    if (!release && major)
        return error_set(problem, -ENOTSUP,
                         "%s has V8 %u.%u, so its JavaScript has no names; Ringside reads "
                         "Node.js 18 to 26",
                         scan->path, major, minor);
    CLEANUP(constants_deinit) struct constants constants = {.elf = &scan->elf};
    find_constants(scan, &constants.addresses);
    if (!release || optional(&constants, "TaggedSize", 0) != sizeof(uint64_t))
        return error_set(problem, -ENOTSUP,
                         "%s has a V8 that is not built as Node.js's is, as Electron's is not, so "
                         "its JavaScript has no names",
                         scan->path);
    *node = release->layout;
    node->names_builtins = scan->full.symbols.size == 0;
    look_up_frames(&constants, node);
    look_up_functions(&constants, node);
    look_up_code(&constants, node);
    if (constants.missing)
        return error_set(problem, -ENOTSUP,
                         "%s has no usable " PREFIX "%s, so its JavaScript has no names",
                         scan->path, constants.missing);
    if (!find_builtins(&scan->elf, node))
        return error_set(problem, -ENOTSUP,
                         "%s does not show where V8's builtins are, so its JavaScript has no names",
                         scan->path);
    struct elf_export sizes =
        file_scan_find(scan, "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
    node->sizes = sizes.address;
    node->sizes_size = sizes.size <= UINT16_MAX ? (uint16_t)sizes.size : 0;
    return 0;
}

bool node_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    /* Other runtimes export Node.js's interface for add-ons too. */
    if (!file_scan_find(scan, "_ZN2v87Isolate3NewERKNS0_12CreateParamsE").address)
        return false;
    struct rs_node *node = finding->facts;
    if (read_layout(scan, node, &finding->problem) == 0) {
        finding->loop_start = node->builtins;
        finding->loop_end = node->builtins + node->builtins_size;
    }
    return true;
}

struct rs_node node_layout(struct runtime_file file)
{
    struct rs_node node = *(const struct rs_node *)file.finding->facts;
    node.text += file.bias;
    node.builtins += file.bias;
    node.sizes += file.bias;
    return node;
}
