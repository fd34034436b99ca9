#include "runtimes/kind.h"

#include "base/cleanup.h"
#include "elf/exports.h"
#include "elf/go_table.h"
#include "runtimes/perf_map.h"

#define LOOKED_INTO (1u << RUNTIME_COUNT)

#define RUNTIME_ADDRESS(id, kind) &(kind),
const struct runtime_kind *const runtime_kinds[RUNTIME_COUNT] = {EACH_RUNTIME(RUNTIME_ADDRESS)};

static unsigned runtimes_in(struct module *module)
{
    if (module->runtimes || module->kind != MODULE_ELF)
        return module->runtimes;
    CLEANUP(elf_file_close) struct elf_file file = {0};
    CLEANUP(elf_exports_deinit) struct elf_exports exports = {0};
    unsigned found = LOOKED_INTO;
    if (elf_file_open(&file, module_content(module)) == 0) {
        elf_exports_init(&exports, &file);
        found |= go_file_is_go(&file) ? 1u << RUNTIME_GO : 0;
    }
    for (unsigned id = 0; id < RUNTIME_COUNT; id++)
        if (runtime_kinds[id]->export && elf_exports_find(&exports, runtime_kinds[id]->export))
            found |= 1u << id;
    module->runtimes = found;
    return found;
}

struct libraries libraries_find(const struct mapping *mappings, size_t count)
{
    struct libraries found = {0};
    /* Backwards, so that the lowest wins: a program's own symbols come before its libraries'. */
    for (size_t i = count; i-- > 0;) {
        struct library library = {mappings[i].module, mappings[i].bias};
        unsigned runtimes = runtimes_in(library.module);
        for (unsigned id = 0; id < RUNTIME_COUNT; id++)
            if (runtimes >> id & 1)
                found.of[id] = library;
        if (library.module->kind == MODULE_GENERATED && jitdump_is_path(library.module->path))
            found.jitdump = library;
    }
    return found;
}

void library_find_exports(struct library library, const char *const *names, uint64_t *addresses,
                          size_t count)
{
    CLEANUP(elf_file_close) struct elf_file file = {0};
    CLEANUP(elf_exports_deinit) struct elf_exports exports = {0};
    if (elf_file_open(&file, module_content(library.module)) == 0)
        elf_exports_init(&exports, &file);
    for (size_t i = 0; i < count; i++) {
        uint64_t address = elf_exports_find(&exports, names[i]);
        addresses[i] = address ? address + library.bias : 0;
    }
}
