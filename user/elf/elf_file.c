#include "elf/elf_file.h"

#include <errno.h>
#include <pthread.h>
#include <sys/stat.h>
#include <zlib.h>
#include <zstd.h>

#include "abi/registers.h"
#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/shortage.h"
#include "base/trim.h"
#include "elf/image.h"
#include "os/file.h"

#define MAX_SECTION_SIZE (1ull << 30)
#define MAX_NOTES_SIZE 65536
#define MAX_KEPT_NOTE_SIZE 256
#define MAX_KEPT_NOTES 16
#define MAX_SEGMENTS 4096
#define MAX_SHIFTS 16
#define COMPRESSED_WITH_ZSTD 2

static _Thread_local unsigned failures;

unsigned elf_failure_count(void)
{
    return failures;
}

int elf_note_failure(int status)
{
    failures++;
    return status;
}

int elf_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    int status = file_read_at(fd, data, size, offset);
    failures += status && status != -ENODATA;
    return status;
}

/* libelf reads headers at their first use, and then a failed read looks like a missing header. */
static void load_headers(struct elf_file *file)
{
    GElf_Phdr segment;
    errno = 0;
    if (elf_getshdrstrndx(file->elf, &file->section_names))
        file->section_names = 0;
    if (!elf_strptr(file->elf, file->section_names, 0) || !gelf_getphdr(file->elf, 0, &segment))
        failures += errno && errno != EINVAL;
}

static void start_libelf(void)
{
    elf_version(EV_CURRENT);
}

/* NULL if there is no ELF file or image at the descriptor's position. */
static Elf *begin(struct elf_file *file)
{
    off_t position = lseek(file->fd, 0, SEEK_CUR);
    errno = 0;
    if (position <= 0 || position % ELF_IMAGE_ALIGNMENT || (uint64_t)position >= file->size)
        return elf_begin(file->fd, ELF_C_READ, NULL);
    file->start = (uint64_t)position;
    struct buffer *headers = &file->image_headers;
    if (elf_image_load_headers(file->fd, file->start, file->size, headers, &file->size))
        return NULL;
    return elf_memory((char *)headers->data, headers->size);
}

int elf_file_open(struct elf_file *file, int fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libelf);
    *file = (struct elf_file){.fd = fd};
    struct stat status;
    if (fstat(fd, &status))
        return elf_note_failure(-errno);
    file->size = (uint64_t)status.st_size;
    file->elf = begin(file);
    if (!file->elf || elf_kind(file->elf) != ELF_K_ELF || !gelf_getehdr(file->elf, &file->header) ||
        file->header.e_ident[EI_DATA] != ELFDATA2LSB) {
        failures += errno && errno != EINVAL;
        elf_file_close(file);
        return -ENOEXEC;
    }
    load_headers(file);
    return 0;
}

void elf_file_close(struct elf_file *file)
{
    elf_end(file->elf);
    file->elf = NULL;
    buffer_deinit(&file->image_headers);
}

bool elf_file_is_native(const struct elf_file *file)
{
    return file->header.e_machine == RS_ELF_MACHINE && file->header.e_ident[EI_CLASS] == ELFCLASS64;
}

static bool is_32_bit(const struct elf_file *file)
{
    return file->header.e_ident[EI_CLASS] == ELFCLASS32;
}

bool elf_file_is_compat(const struct elf_file *file)
{
#ifdef RS_COMPAT_ELF_MACHINE
    return file->header.e_machine == RS_COMPAT_ELF_MACHINE && is_32_bit(file);
#else
    (void)file;
    return false;
#endif
}

const char *elf_section_name(const struct elf_file *file, const GElf_Shdr *header)
{
    const char *name = elf_strptr(file->elf, file->section_names, header->sh_name);
    return name ? name : "";
}

/* Older tools mark a compressed section by renaming .debug_X to .zdebug_X. */
static bool goes_by(const char *actual, const char *name)
{
    return strcmp(actual, name) == 0 ||
           (strncmp(actual, ".zdebug_", 8) == 0 && strcmp(actual + 2, name + 1) == 0);
}

Elf_Scn *elf_find_section(const struct elf_file *file, const char *name, GElf_Shdr *header)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type != SHT_NOBITS &&
            goes_by(elf_section_name(file, header), name))
            return section;
    return NULL;
}

void elf_data_deinit(struct elf_data *data)
{
    free(data->bytes);
    *data = (struct elf_data){0};
}

static int range_span(const struct elf_file *file, uint64_t offset, uint64_t size,
                      struct elf_span *span)
{
    *span = (struct elf_span){0};
    if (offset > file->size || size > file->size - offset || size > MAX_SECTION_SIZE)
        return -ENODATA;
    *span = (struct elf_span){offset, size, size, .is_32_bit = is_32_bit(file)};
    return 0;
}

/* Moves the span past the header that says how it is compressed. */
static int read_packing(int fd, struct elf_span *span, bool gnu_style)
{
    uint8_t header[sizeof(Elf64_Chdr)];
    size_t size = MIN(sizeof(header), span->stored);
    int status = elf_read_at(fd, header, size, span->offset);
    if (status)
        return status;
    struct cursor in = cursor_over(header, size);
    uint32_t method = 0;
    if (!gnu_style) {
        size_t word = span->is_32_bit ? 4 : 8;
        method = (uint32_t)cursor_fixed(&in, word);
        span->size = cursor_fixed(&in, word);
        cursor_take(&in, word);
    } else if (cursor_match_literal(&in, "ZLIB")) {
        method = ELFCOMPRESS_ZLIB;
        span->size = __builtin_bswap64(cursor_fixed(&in, 8));
    }
    if (in.failed || (method != ELFCOMPRESS_ZLIB && method != COMPRESSED_WITH_ZSTD) ||
        span->size > MIN(MAX_SECTION_SIZE, elf_unpacked_limit(span->stored)))
        return -EBADMSG;
    span->packing = method == ELFCOMPRESS_ZLIB ? ELF_ZLIB : ELF_ZSTD;
    span->offset += size - cursor_left(&in);
    span->stored -= size - cursor_left(&in);
    return 0;
}

int elf_section_span(const struct elf_file *file, const GElf_Shdr *header, struct elf_span *span)
{
    int status = range_span(file, header->sh_offset, header->sh_size, span);
    bool gnu_style = strncmp(elf_section_name(file, header), ".zdebug_", 8) == 0;
    if (status == 0 && (gnu_style || header->sh_flags & SHF_COMPRESSED))
        status = read_packing(file->fd, span, gnu_style);
    span->address = header->sh_addr;
    if (status)
        *span = (struct elf_span){0};
    return status;
}

int elf_find_span(const struct elf_file *file, const char *name, struct elf_span *span)
{
    *span = (struct elf_span){0};
    GElf_Shdr header;
    return elf_find_section(file, name, &header) ? elf_section_span(file, &header, span) : -ENOENT;
}

/* By hand, because libelf before 0.189 knows no zstd. */
static int decompress(struct elf_data *data, const struct elf_span *span)
{
    CLEANUP(elf_data_deinit) struct elf_data packed = *data;
    *data = (struct elf_data){0};
    uLongf size = span->size;
    AUTO_FREE uint8_t *bytes = malloc(size + 1);
    if (!bytes)
        return shortage_note();
    bool good = span->packing == ELF_ZLIB
                    ? uncompress(bytes, &size, packed.bytes, packed.size) == Z_OK
                    : ZSTD_decompress(bytes, size, packed.bytes, packed.size) == size;
    if (!good)
        return -EBADMSG;
    *data = (struct elf_data){TAKE(bytes), size, span->address, span->is_32_bit};
    return 0;
}

int elf_read_span(int fd, const struct elf_span *span, struct elf_data *data)
{
    *data = (struct elf_data){0};
    AUTO_FREE uint8_t *bytes = malloc(span->stored + 1);
    if (!bytes)
        return shortage_note();
    int status = elf_read_at(fd, bytes, span->stored, span->offset);
    if (status)
        return status;
    *data = (struct elf_data){TAKE(bytes), span->stored, span->address, span->is_32_bit};
    return span->packing == ELF_PLAIN ? 0 : decompress(data, span);
}

int elf_read_range(const struct elf_file *file, uint64_t offset, uint64_t size,
                   struct elf_data *data)
{
    *data = (struct elf_data){0};
    struct elf_span span;
    int status = range_span(file, offset, size, &span);
    if (status)
        return status;
    return elf_read_span(file->fd, &span, data);
}

int elf_read_section(const struct elf_file *file, const char *name, struct elf_data *data)
{
    *data = (struct elf_data){0};
    struct elf_span span;
    int status = elf_find_span(file, name, &span);
    if (status)
        return status;
    return elf_read_span(file->fd, &span, data);
}

static bool segment_at(const struct elf_file *file, int index, GElf_Phdr *header)
{
    return index < MAX_SEGMENTS && gelf_getphdr(file->elf, index, header);
}

bool elf_find_segment(const struct elf_file *file, uint32_t type, GElf_Phdr *header)
{
    for (int i = 0; segment_at(file, i, header); i++)
        if (header->p_type == type)
            return true;
    return false;
}

int elf_loaded_span(const struct elf_file *file, uint64_t address, uint64_t limit,
                    struct elf_span *span)
{
    *span = (struct elf_span){0};
    GElf_Phdr segment;
    for (int i = 0; segment_at(file, i, &segment); i++) {
        uint64_t inside = address - segment.p_vaddr;
        if (segment.p_type != PT_LOAD || inside >= segment.p_filesz)
            continue;
        int status = range_span(file, segment.p_offset + inside,
                                MIN(limit, segment.p_filesz - inside), span);
        span->address = address;
        return status;
    }
    return -ENOENT;
}

int elf_read_loaded(const struct elf_file *file, uint64_t address, uint64_t limit,
                    struct elf_data *data)
{
    *data = (struct elf_data){0};
    struct elf_span span;
    int status = elf_loaded_span(file, address, limit, &span);
    if (status)
        return status;
    return elf_read_span(file->fd, &span, data);
}

static bool find_build_id(const struct elf_file *file, uint64_t offset, uint64_t size,
                          uint64_t alignment, struct elf_build_id *id)
{
    CLEANUP(elf_data_deinit) struct elf_data notes = {0};
    if (size > MAX_NOTES_SIZE || elf_read_range(file, offset, size, &notes))
        return false;
    uint64_t step = alignment == 8 ? 8 : 4;
    for (struct cursor in = cursor_over(notes.bytes, notes.size); cursor_left(&in);) {
        uint64_t name_size = cursor_fixed(&in, 4);
        uint64_t id_size = cursor_fixed(&in, 4);
        uint64_t type = cursor_fixed(&in, 4);
        const uint8_t *name = cursor_take(&in, roundup(name_size + 12, step) - 12);
        const uint8_t *bytes = cursor_take(&in, id_size);
        if (!in.failed && type == NT_GNU_BUILD_ID && name_size == 4 &&
            memcmp(name, "GNU", 4) == 0 && id_size <= ELF_MAX_BUILD_ID) {
            id->size = (uint8_t)id_size;
            memcpy(id->bytes, bytes, id_size);
            return true;
        }
        cursor_take(&in, roundup(id_size, step) - id_size);
    }
    return false;
}

void elf_read_build_id(const struct elf_file *file, struct elf_build_id *id)
{
    *id = (struct elf_build_id){0};
    /* Sections first: the segments of a separate debug file describe the original. */
    GElf_Shdr section;
    if (elf_find_section(file, ".note.gnu.build-id", &section) &&
        find_build_id(file, section.sh_offset, section.sh_size, section.sh_addralign, id))
        return;
    GElf_Phdr segment;
    for (int i = 0; segment_at(file, i, &segment); i++)
        if (segment.p_type == PT_NOTE &&
            find_build_id(file, segment.p_offset, segment.p_filesz, segment.p_align, id))
            return;
}

static bool is_kept_note(const struct elf_file *file, const GElf_Shdr *header)
{
    if (header->sh_type != SHT_NOTE || header->sh_size > MAX_KEPT_NOTE_SIZE)
        return false;
    const char *name = elf_section_name(file, header);
    return strncmp(name, ".note.gnu.", 10) != 0 && strcmp(name, ".note.ABI-tag") != 0;
}

int elf_notes_init(struct elf_notes *notes, const struct elf_file *file)
{
    *notes = (struct elf_notes){0};
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        struct elf_data note;
        if (!gelf_getshdr(section, &header) || !is_kept_note(file, &header) ||
            elf_read_range(file, header.sh_offset, header.sh_size, &note))
            continue;
        if (array_push(&notes->sections, note)) {
            elf_data_deinit(&note);
            return -ENOMEM;
        }
        if (notes->sections.count == MAX_KEPT_NOTES)
            break;
    }
    array_trim(&notes->sections);
    return 0;
}

void elf_notes_deinit(struct elf_notes *notes)
{
    array_for_each(note, &notes->sections)
        elf_data_deinit(note);
    array_free(&notes->sections);
}

bool elf_same_build_id(const struct elf_build_id *a, const struct elf_build_id *b)
{
    return a->size && a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

static uint64_t find_code_end(const struct elf_file *file)
{
    uint64_t end = 0;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == SHT_PROGBITS &&
            header.sh_flags & SHF_EXECINSTR)
            end = MAX(end, header.sh_offset + header.sh_size);
    return end;
}

static int add_loadable(struct elf_summary *summary, const GElf_Phdr *segment)
{
    struct elf_segment place = {segment->p_vaddr, segment->p_offset, segment->p_filesz};
    if (segment->p_flags & PF_X && array_push(&summary->code, place))
        return -ENOMEM;
    summary->loaded_end = MAX(summary->loaded_end, place.offset + place.size);
    size_t count = summary->shifts.count;
    uint64_t shift = place.address - place.offset;
    if (count == MAX_SHIFTS || (count && summary->shifts.items[count - 1] == shift))
        return 0;
    return array_push(&summary->shifts, shift);
}

int elf_summary_init(struct elf_summary *summary, int fd)
{
    *summary = (struct elf_summary){0};
    CLEANUP(elf_file_close) struct elf_file file = {0};
    int status = elf_file_open(&file, fd);
    if (status)
        return status;
    summary->fixed_address = file.header.e_type == ET_EXEC;
    summary->native = elf_file_is_native(&file);
    elf_read_build_id(&file, &summary->build_id);
    status = elf_notes_init(&summary->notes, &file);
    GElf_Phdr segment;
    for (int i = 0; status == 0 && segment_at(&file, i, &segment); i++)
        if (segment.p_type == PT_LOAD)
            status = add_loadable(summary, &segment);
    summary->code_end = find_code_end(&file);
    return status;
}

void elf_summary_deinit(struct elf_summary *summary)
{
    array_free(&summary->code);
    array_free(&summary->shifts);
    elf_notes_deinit(&summary->notes);
}

uint64_t elf_summary_bias(const struct elf_summary *summary, uint64_t start, uint64_t end,
                          uint64_t offset)
{
    /* Segments may share a page of the file (lld's do), so go by how much of each is mapped. */
    uint64_t best_bias = start - offset;
    uint64_t best_overlap = 0;
    array_for_each(segment, &summary->code) {
        uint64_t from = MAX(offset, segment->offset);
        uint64_t to = MIN(offset + (end - start), segment->offset + segment->size);
        uint64_t bias = start - offset + segment->offset - segment->address;
        if (from >= to)
            continue;
        if (summary->fixed_address && bias == 0)
            return 0;
        if (to - from > best_overlap) {
            best_overlap = to - from;
            best_bias = bias;
        }
    }
    return best_bias;
}
