#include "elf/plt.h"

#include <errno.h>

#include "base/cleanup.h"

int plt_decode(struct plt *plt, const struct elf_data *section)
{
    struct cursor in = cursor_over(section->bytes, section->size);
    int status = 1;
    while (status == 1 && cursor_left(&in))
        status = plt_decode_stub(plt, section, &in);
    return MIN(status, 0);
}

int plt_init(struct plt *plt, const struct elf_file *file, uint64_t first, uint64_t last)
{
    static const char *const sections[] = {".plt", ".plt.sec", ".plt.got", ".iplt"};
    *plt = (struct plt){0};
    for (size_t i = 0; i < COUNT_OF(sections) && elf_file_is_native(file); i++) {
        struct elf_span span;
        if (elf_find_span(file, sections[i], &span) || span.address > last ||
            span.address + span.size < first)
            continue;
        CLEANUP(elf_data_deinit) struct elf_data section = {0};
        if (elf_read_span(file->fd, &span, &section) == 0 && plt_decode(plt, &section))
            return -ENOMEM;
    }
    return 0;
}

void plt_deinit(struct plt *plt)
{
    array_free(&plt->pieces);
}
