#include "runtimes/file.h"

#include "abi/runtimes/variable.h"

int file_scan_init(struct file_scan *scan, const struct module *module)
{
    *scan = (struct file_scan){.path = module->path};
    int status = elf_file_open(&scan->elf, module_content(module));
    if (status)
        return status;
    elf_exports_init(&scan->dynamic, &scan->elf);
    elf_exports_init_full(&scan->full, &scan->elf);
    scan->exports = scan->dynamic;
    return 0;
}

void file_scan_deinit(struct file_scan *scan)
{
    elf_exports_deinit(&scan->dynamic);
    elf_exports_deinit(&scan->full);
    elf_file_close(&scan->elf);
}

struct elf_export file_scan_find(const struct file_scan *scan, const char *name)
{
    struct elf_export symbol = elf_exports_look_up(&scan->dynamic, name);
    if (!symbol.address)
        return elf_exports_look_up(&scan->full, name);
    /* Only a program can have copies, and a large library's relocations take long to read. */
    GElf_Phdr loader;
    if (elf_find_segment(&scan->elf, PT_INTERP, &loader) &&
        elf_exports_binding(&scan->dynamic, symbol).is_copy)
        return (struct elf_export){0};
    return symbol;
}

uint64_t file_scan_find_variable(const struct file_scan *scan, const char *name)
{
    struct elf_export symbol = elf_exports_look_up(&scan->dynamic, name);
    uint64_t slot = elf_exports_binding(&scan->dynamic, symbol).slot;
    return slot ? slot | RS_VARIABLE_IN_SLOT : file_scan_find(scan, name).address;
}

void file_scan_find_loop(const struct file_scan *scan, const char *name,
                         struct runtime_finding *finding)
{
    struct elf_export loop = file_scan_find(scan, name);
    if (!loop.size)
        return;
    finding->loop_start = loop.address;
    finding->loop_end = loop.address + loop.size;
}
