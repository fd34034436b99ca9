#include "elf/image.h"

#include <errno.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "base/text.h"
#include "os/file.h"

/* lld puts all read-only data before the code, and the largest libraries have tens of MiB of it. */
#define MAX_DISTANCE (128 * MIB)
#define MAX_SEGMENTS 64
#define MAX_SECTIONS 4096
#define MAX_NAMES_SIZE (256 * KIB)
#define MAX_COPY_SIZE (4ull << 30)

struct outline {
    Elf64_Ehdr header;
    Elf64_Phdr segments[MAX_SEGMENTS];
};

static bool read_outline(int fd, uint64_t start, struct outline *outline)
{
    const Elf64_Ehdr *header = &outline->header;
    if (elf_read_at(fd, &outline->header, sizeof(*header), start) ||
        memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB ||
        (header->e_type != ET_DYN && header->e_type != ET_EXEC))
        return false;
    if (header->e_phentsize != sizeof(Elf64_Phdr) || header->e_phnum > MAX_SEGMENTS ||
        header->e_phoff > INT64_MAX - start)
        return false;
    return elf_read_at(fd, outline->segments, header->e_phnum * sizeof(Elf64_Phdr),
                       start + header->e_phoff) == 0;
}

/* `offset` counts from the image's start. */
static const Elf64_Phdr *find_code(const struct outline *outline, uint64_t offset, uint64_t size)
{
    for (size_t i = 0; i < outline->header.e_phnum; i++) {
        const Elf64_Phdr *segment = &outline->segments[i];
        bool overlaps = segment->p_offset <= offset ? offset - segment->p_offset < segment->p_filesz
                                                    : segment->p_offset - offset < size;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && overlaps)
            return segment;
    }
    return NULL;
}

bool elf_image_find(int fd, uint64_t offset, uint64_t size, struct elf_image_place *place,
                    uint64_t *pages_read)
{
    struct stat status;
    if (fstat(fd, &status) || offset >= (uint64_t)status.st_size)
        return false;
    unsigned failures = elf_failure_count();
    for (uint64_t start = offset - offset % ELF_IMAGE_ALIGNMENT;
         start > 0 && offset - start <= MAX_DISTANCE && elf_failure_count() == failures;
         start -= ELF_IMAGE_ALIGNMENT) {
        ++*pages_read;
        struct outline outline;
        if (!read_outline(fd, start, &outline))
            continue;
        const Elf64_Phdr *code = find_code(&outline, offset - start, size);
        uint64_t room = (uint64_t)status.st_size - start;
        if (!code || code->p_offset > room || code->p_filesz > room - code->p_offset)
            continue;
        *place = (struct elf_image_place){start, start + code->p_offset,
                                          start + code->p_offset + code->p_filesz};
        return true;
    }
    return false;
}

/* The part of the outer file that an image is known to take. */
struct extent_so_far {
    uint64_t start;
    uint64_t room; /* to the end of the outer file */
    uint64_t size;
};

static bool fits(const struct extent_so_far *extent, uint64_t offset, uint64_t size)
{
    return offset <= extent->room && size <= extent->room - offset;
}

/* Returns the offset in the outer file; for what does not fit in that, one that no file has. */
static uint64_t take_in(struct extent_so_far *extent, uint64_t offset, uint64_t size)
{
    if (!fits(extent, offset, size))
        return INT64_MAX;
    extent->size = MAX(extent->size, offset + size);
    return extent->start + offset;
}

/* False if the image has none: sstrip cuts them off, and something else may lie there. */
static bool read_section_names_header(int fd, const Elf64_Ehdr *header,
                                      const struct extent_so_far *extent, Elf64_Shdr *names)
{
    if (header->e_shentsize != sizeof(*names) || header->e_shnum > MAX_SECTIONS ||
        header->e_shstrndx >= header->e_shnum ||
        !fits(extent, header->e_shoff, header->e_shnum * sizeof(*names)))
        return false;
    uint64_t at = extent->start + header->e_shoff + header->e_shstrndx * sizeof(*names);
    return elf_read_at(fd, names, sizeof(*names), at) == 0 && names->sh_type == SHT_STRTAB &&
           names->sh_size <= MAX_NAMES_SIZE && fits(extent, names->sh_offset, names->sh_size);
}

/* The names become one more section, the only one whose contents are in `out`. */
static int put_sections(int fd, Elf64_Ehdr *header, struct extent_so_far *extent,
                        struct buffer *out)
{
    Elf64_Shdr names;
    if (!read_section_names_header(fd, header, extent, &names)) {
        header->e_shoff = header->e_shnum = header->e_shstrndx = 0;
        return 0;
    }
    size_t count = header->e_shnum;
    size_t table_size = count * sizeof(names);
    uint64_t table_at = take_in(extent, header->e_shoff, table_size);
    header->e_shoff = out->size;
    header->e_shstrndx = header->e_shnum++;
    Elf64_Shdr *sections = buffer_extend(out, table_size + sizeof(names) + names.sh_size);
    if (!sections)
        return shortage_note();
    if (elf_read_at(fd, sections, table_size, table_at) ||
        elf_read_at(fd, sections + count + 1, names.sh_size, extent->start + names.sh_offset))
        return -ENOEXEC;
    for (Elf64_Shdr *section = sections + 1; section < sections + count; section++)
        if (section->sh_type != SHT_NOBITS)
            section->sh_offset = take_in(extent, section->sh_offset, section->sh_size);
    sections[count] = (Elf64_Shdr){
        .sh_type = SHT_STRTAB, .sh_offset = out->size - names.sh_size, .sh_size = names.sh_size};
    return 0;
}

int elf_image_load_headers(int fd, uint64_t start, uint64_t file_size, struct buffer *headers,
                           uint64_t *end)
{
    struct outline outline;
    if (start >= file_size || !read_outline(fd, start, &outline))
        return -ENOEXEC;
    Elf64_Ehdr *header = &outline.header;
    struct extent_so_far extent = {.start = start, .room = file_size - start};
    for (Elf64_Phdr *segment = outline.segments; segment < outline.segments + header->e_phnum;
         segment++)
        segment->p_offset = take_in(&extent, segment->p_offset, segment->p_filesz);
    header->e_phoff = sizeof(*header);
    buffer_put(headers, &outline, sizeof(*header) + header->e_phnum * sizeof(Elf64_Phdr));
    int status = headers->failed ? shortage_note() : put_sections(fd, header, &extent, headers);
    if (status)
        return status;
    memcpy(headers->data, header, sizeof(*header));
    *end = start + extent.size;
    return 0;
}

static int copy_image(int fd, uint64_t start)
{
    CLEANUP(buffer_deinit) struct buffer headers = {0};
    struct stat status;
    uint64_t end;
    if (fstat(fd, &status) ||
        elf_image_load_headers(fd, start, (uint64_t)status.st_size, &headers, &end) ||
        end - start > MAX_COPY_SIZE)
        return -ENOEXEC;
    AUTO_CLOSE int copy = file_from_memory(NULL, 0);
    if (copy < 0)
        return copy;
    for (off_t at = (off_t)start; (uint64_t)at < end;)
        if (sendfile(copy, fd, &at, end - (uint64_t)at) <= 0)
            return -EIO;
    lseek(copy, 0, SEEK_SET);
    return TAKE_FD(copy);
}

int elf_image_open_path(const char *path)
{
    int fd = file_open_regular(-1, path);
    const char *mark = strrchr(path, ELF_IMAGE_MARK[0]);
    if (fd != -ENOENT || !mark || strncmp(mark, ELF_IMAGE_MARK, strlen(ELF_IMAGE_MARK)) != 0)
        return fd;
    char *rest;
    uint64_t start = strtoull(mark + strlen(ELF_IMAGE_MARK), &rest, 16);
    AUTO_FREE char *outer_path = strndup(path, (size_t)(mark - path));
    if (*rest || !outer_path)
        return -ENOENT;
    AUTO_CLOSE int outer = file_open_regular(-1, outer_path);
    return outer < 0 ? outer : copy_image(outer, start);
}
