#include "runtimes/file.h"

#include <string.h>

#include "base/cleanup.h"

int file_scan_init(struct file_scan *scan, const struct module *module)
{
    *scan = (struct file_scan){.path = module->path};
    int status = elf_file_open(&scan->elf, module_content(module));
    if (status)
        return status;
    elf_exports_init(&scan->exports, &scan->elf);
    return 0;
}

void file_scan_deinit(struct file_scan *scan)
{
    elf_exports_deinit(&scan->exports);
    elf_file_close(&scan->elf);
}

void file_scan_find_loop(const struct file_scan *scan, const char *name,
                         struct runtime_finding *finding)
{
    uint64_t start = elf_exports_find(&scan->exports, name);
    CLEANUP(elf_data_deinit) struct elf_data symbols = {0};
    if (!start || elf_read_span(scan->exports.fd, &scan->exports.symbols, &symbols))
        return;
    for (size_t at = 0; at + sizeof(Elf64_Sym) <= symbols.size; at += sizeof(Elf64_Sym)) {
        Elf64_Sym symbol;
        memcpy(&symbol, symbols.bytes + at, sizeof(symbol));
        if (symbol.st_value != start || symbol.st_size == 0)
            continue;
        finding->loop_start = start;
        finding->loop_end = start + symbol.st_size;
        return;
    }
}
