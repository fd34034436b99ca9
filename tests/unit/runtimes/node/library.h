/* Builds a file that passes for one with V8 in it, for the unit tests and the fuzz targets. */
#pragma once

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "os/file.h"
#include "runtimes/node/layout.h"

#define LIBRARY_TEXT 0x100000
#define LIBRARY_BUILTINS 0x200000
#define LIBRARY_BUILTINS_SIZE 0x100000
#define LIBRARY_MAJOR "_ZN2v88internal7Version6major_E"
#define LIBRARY_MINOR "_ZN2v88internal7Version6minor_E"
#define LIBRARY_SECTIONS "\0.dynsym\0.dynstr\0.shstrtab"

enum library_release {
    NODE_18,
    NODE_26,
    LIBRARY_RELEASES
};

/* As those releases export them. A value of 0 stands for a symbol that the release lacks. */
static const struct {
    const char *name;
    uint32_t values[LIBRARY_RELEASES];
} library_symbols[] = {
    {"_ZN2v87Isolate3NewERKNS0_12CreateParamsE", {1, 1}},
    {LIBRARY_MAJOR, {10, 14}},
    {LIBRARY_MINOR, {2, 6}},
    {"v8dbg_CodeKindBaseline", {11, 11}},
    {"v8dbg_DeoptimizationDataInliningPositionsIndex", {0, 8}},
    {"v8dbg_DeoptimizationDataLiteralArrayIndex", {0, 3}},
    {"v8dbg_DeoptimizationDataOptimizationIdIndex", {0, 6}},
    {"v8dbg_TaggedSize", {8, 8}},
    {"v8dbg_class_BytecodeArray__data__uintptr_t", {56, 64}},
    {"v8dbg_class_Code__flags__uint32_t", {48, 52}},
    {"v8dbg_class_Code__instruction_size__int", {40, 56}},
    {"v8dbg_class_Code__instruction_start__Address", {128, 40}},
    {"v8dbg_class_InstructionStream__instruction_start__uintptr_t", {0, 32}},
    {"v8dbg_class_JSFunction__shared__SharedFunctionInfo", {24, 32}},
    {"v8dbg_class_SharedFunctionInfo__flags__int", {48, 56}},
    {"v8dbg_class_SharedFunctionInfo__name_or_scope_info__Object", {16, 24}},
    {"v8dbg_class_SharedFunctionInfo__script_or_debug_info__HeapObject", {32, 0}},
    {"v8dbg_class_SharedFunctionInfo__script__Tagged_HeapObject_", {0, 40}},
    {"v8dbg_frametype_ConstructEntryFrame", {2, 2}},
    {"v8dbg_frametype_ConstructFrame", {20, 14}},
    {"v8dbg_frametype_EntryFrame", {1, 1}},
    {"v8dbg_frametype_ExitFrame", {3, 3}},
    {"v8dbg_frametype_IrregexpFrame", {0, 23}},
    {"v8dbg_scopeinfo_idx_first_vars", {3, 5}},
    {"v8dbg_type_ByteArray__BYTE_ARRAY_TYPE", {194, 218}},
    {"v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE", {195, 185}},
    {"v8dbg_type_Code__CODE_TYPE", {240, 186}},
    {"v8dbg_type_DebugInfo__DEBUG_INFO_TYPE", {156, 153}},
    {"v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE", {256, 286}},
    {"v8dbg_type_Script__SCRIPT_TYPE", {170, 166}},
    {"v8dbg_type_SharedFunctionInfoWrapper__SHARED_FUNCTION_INFO_WRAPPER_TYPE", {0, 195}},
    {"v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE", {257, 288}},
    {"v8dbg_type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE", {0, 196}},
};

/* The whole file, which is loaded at address 0. */
struct library {
    Elf64_Ehdr header;
    Elf64_Phdr segments[2];
    Elf64_Shdr sections[4];
    uint32_t values[COUNT_OF(library_symbols)];
    struct library_index {
        uint32_t encodings, frames, count;
        struct {
            int32_t start, entry;
        } functions[4];
        uint32_t entry[4]; /* all functions share it */
    } index;
    Elf64_Sym symbols[COUNT_OF(library_symbols) + 1];
    char section_names[32];
    char names[2048];
};

#define LIBRARY_SECTION(name, type, member)         \
    {.sh_name = (name),                             \
     .sh_type = (type),                             \
     .sh_offset = offsetof(struct library, member), \
     .sh_size = sizeof(((struct library *)0)->member)}

static inline void library_build(struct library *library, enum library_release release)
{
    *library = (struct library){
        .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = ET_DYN,
                   .e_machine = RS_ELF_MACHINE,
                   .e_version = EV_CURRENT,
                   .e_phoff = offsetof(struct library, segments),
                   .e_shoff = offsetof(struct library, sections),
                   .e_ehsize = sizeof(Elf64_Ehdr),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 2,
                   .e_shentsize = sizeof(Elf64_Shdr),
                   .e_shnum = 4,
                   .e_shstrndx = 3},
        .segments = {{.p_type = PT_LOAD, .p_filesz = sizeof(*library)},
                     {.p_type = PT_GNU_EH_FRAME, .p_vaddr = offsetof(struct library, index)}},
        .sections = {{0},
                     LIBRARY_SECTION(1, SHT_DYNSYM, symbols),
                     LIBRARY_SECTION(9, SHT_STRTAB, names),
                     LIBRARY_SECTION(17, SHT_STRTAB, section_names)},
        .index = {0x3b031b01, 0, 4, .entry = {[3] = 0x100}},
        .section_names = LIBRARY_SECTIONS};
    /* The last is aligned for a huge page, after a gap that is wider than the builtins. */
    const int32_t starts[] = {LIBRARY_TEXT, LIBRARY_BUILTINS - 0x100,
                              LIBRARY_BUILTINS + LIBRARY_BUILTINS_SIZE, 0x600000};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        library->index.functions[i].start = starts[i] - (int32_t)offsetof(struct library, index);
        library->index.functions[i].entry = offsetof(struct library_index, entry);
    }
    char *name = library->names + 1;
    for (size_t i = 0; i < COUNT_OF(library_symbols); i++) {
        library->values[i] = library_symbols[i].values[release];
        library->symbols[i + 1] =
            (Elf64_Sym){.st_name = (uint32_t)(name - library->names),
                        .st_shndx = library->values[i] ? 1 : SHN_UNDEF,
                        .st_value = offsetof(struct library, values) + i * sizeof(uint32_t)};
        name = stpcpy(name, library_symbols[i].name) + 1;
    }
}

/* Returns whether V8 was found. If so, either `problem` or `layout` is set. */
static inline bool library_detect(const struct library *library, struct rs_node *layout,
                                  struct error *problem)
{
    AUTO_CLOSE int fd = memfd_create("libnode", MFD_CLOEXEC);
    if (fd < 0 || file_write_all(fd, library, sizeof(*library)))
        abort();
    struct module module = {.references = 1, .path = "libnode", .fd = fd, .copy = -1};
    *layout = (struct rs_node){0};
    struct runtime_finding finding = {.facts = layout};
    CLEANUP(file_scan_deinit) struct file_scan scan;
    bool is_found = file_scan_init(&scan, &module) == 0 && node_detect(&scan, &finding);
    *problem = finding.problem;
    return is_found;
}
