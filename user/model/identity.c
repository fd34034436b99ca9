#include "model/identity.h"

#include <xxhash.h>

#include "base/cleanup.h"

/* 0 if the file cannot be read. */
static uint64_t hash_range(const struct elf_file *file, uint64_t start, uint64_t size,
                           uint64_t hash)
{
    uint8_t block[32768];
    size = start <= file->size ? MIN(size, file->size - start) : 0;
    for (uint64_t at = 0; hash && at < size; at += sizeof(block)) {
        size_t length = MIN(sizeof(block), size - at);
        if (elf_read_at(file->fd, block, length, start + at))
            return 0;
        hash = XXH3_64bits_withSeed(block, length, hash);
    }
    return hash;
}

/*
 * A build id covers the code but not the names: it survives stripping, and GNU ld gives the same
 * one to builds that differ only in what their functions are called.
 */
uint64_t file_identity(int fd)
{
    CLEANUP(elf_file_close) struct elf_file file = {0};
    if (elf_file_open(&file, fd))
        return 0;
    struct elf_build_id id;
    elf_read_build_id(&file, &id);
    if (id.size == 0)
        return hash_range(&file, file.start, file.size, file.size);

    uint64_t hash = XXH3_64bits_withSeed(id.bytes, id.size, file.size);
    /* Offsets that were learned from one file are used in any other of the same identity. */
    if (file.start)
        hash = XXH3_64bits_withSeed(file.image_headers.data, file.image_headers.size, hash);
    else
        hash = hash_range(&file, file.header.e_shoff,
                          (uint64_t)file.header.e_shnum * file.header.e_shentsize, hash);
    static const char *const sections[] = {".strtab", ".gnu_debuglink", ".gnu_debugdata"};
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        GElf_Shdr header;
        if (elf_find_section(&file, sections[i], &header))
            hash = hash_range(&file, header.sh_offset, header.sh_size, hash);
    }
    return hash;
}

/* Deleting or renaming a file touches it too. `cp -p` can hide from all but the build id. */
bool module_is_as_opened(const struct module *module)
{
    if (module->copy >= 0)
        return true;
    struct stat status;
    if (fstat(module->fd, &status))
        return elf_note_failure(0);
    if (module_is_untouched(module))
        return true;
    CLEANUP(elf_summary_deinit) struct elf_summary now = {0};
    return module_is_unchanged(module) && elf_summary_init(&now, module->fd) == 0 &&
           (now.build_id.size == 0 || elf_same_build_id(&now.build_id, &module->elf.build_id));
}
