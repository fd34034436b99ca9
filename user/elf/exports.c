#include "elf/exports.h"

#include <string.h>

void elf_exports_init(struct elf_exports *exports, const struct elf_file *file)
{
    *exports = (struct elf_exports){0};
    if (elf_file_is_native(file) && elf_read_section(file, ".dynstr", &exports->names) == 0)
        elf_read_section(file, ".dynsym", &exports->symbols);
}

void elf_exports_deinit(struct elf_exports *exports)
{
    elf_data_deinit(&exports->symbols);
    elf_data_deinit(&exports->names);
}

uint64_t elf_exports_find(const struct elf_exports *exports, const char *name)
{
    size_t size = strlen(name) + 1;
    const struct elf_data *names = &exports->names;
    const Elf64_Sym *symbols = (const void *)exports->symbols.bytes;
    for (size_t i = 0; names->size >= size && i < exports->symbols.size / sizeof(*symbols); i++)
        if (symbols[i].st_shndx != SHN_UNDEF && symbols[i].st_name <= names->size - size &&
            memcmp(names->bytes + symbols[i].st_name, name, size) == 0)
            return symbols[i].st_value;
    return 0;
}
