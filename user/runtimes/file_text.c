#include "runtimes/file_text.h"

#include <string.h>

#include "base/cleanup.h"
#include "elf/reader.h"

bool file_scan_has_text(const struct file_scan *scan, const char *text)
{
    struct elf_span span;
    if (elf_find_span(&scan->elf, ".rodata", &span))
        return false;
    CLEANUP(elf_reader_deinit)
    struct elf_reader data = elf_reader_over(scan->elf.fd, &span, ELF_READER_STREAM);
    size_t size = strlen(text);
    for (uint64_t at = 0;;) {
        struct cursor in = elf_reader_at(&data, at, size);
        if (cursor_left(&in) < size)
            return false;
        if (memmem(in.at, cursor_left(&in), text, size))
            return true;
        at += cursor_left(&in) - size + 1;
    }
}
