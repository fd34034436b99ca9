#include "elf/debug_file.h"

#include <errno.h>
#include <lzma.h>
#include <zlib.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/shortage.h"
#include "base/text.h"
#include "os/clock.h"
#include "os/file.h"

#define DEBUG_FOLDER "/usr/lib/debug"
#define MAX_MINI_DEBUG_INFO (256 * MIB)
#define MAX_DECODER_SIZE (80 * MIB) /* `xz -9` needs 65 */

struct wanted {
    struct elf_build_id build_id;
    const char *link;
    uint32_t checksum;
};

static bool has_checksum(int fd, uint64_t size, uint32_t checksum)
{
    uLong sum = 0;
    uint8_t block[32768];
    for (uint64_t at = 0; at < size; at += sizeof(block)) {
        size_t length = MIN(sizeof(block), size - at);
        if (elf_read_at(fd, block, length, at))
            return false;
        sum = crc32(sum, block, (uInt)length);
    }
    return sum == checksum;
}

static int open_if_wanted(int root, struct buffer *path, const struct wanted *wanted)
{
    AUTO_CLOSE int fd = file_open_regular(root, buffer_text(path));
    path->size = 0;
    if (fd < 0 && shortage_explains(fd))
        elf_note_failure(fd);
    CLEANUP(elf_file_close) struct elf_file file = {0};
    if (fd < 0 || elf_file_open(&file, fd))
        return -ENOENT;
    /* A link often has the file's own name, so the first candidate is the stripped file itself. */
    GElf_Shdr header;
    if (!elf_find_section(&file, ".symtab", &header) &&
        !elf_find_section(&file, ".debug_frame", &header))
        return -ENOENT;
    struct elf_build_id id;
    elf_read_build_id(&file, &id);
    bool right = id.size && wanted->build_id.size
                     ? elf_same_build_id(&id, &wanted->build_id)
                     : *wanted->link && has_checksum(fd, file.size, wanted->checksum);
    return right ? TAKE_FD(fd) : -ENOENT;
}

static int search_root(int root, const char *original, const struct wanted *wanted)
{
    CLEANUP(buffer_deinit) struct buffer path = {0};
    int fd = -ENOENT;
    if (wanted->build_id.size > 1) {
        buffer_printf(&path, DEBUG_FOLDER "/.build-id/%02x/", wanted->build_id.bytes[0]);
        text_put_hex(&path, wanted->build_id.bytes + 1, wanted->build_id.size - 1u);
        buffer_put_text(&path, ".debug");
        fd = open_if_wanted(root, &path, wanted);
    }
    static const char *const places[][2] = {{"", ""}, {"", "/.debug"}, {DEBUG_FOLDER, ""}};
    const char *slash = strrchr(original, '/');
    for (size_t i = 0; i < COUNT_OF(places) && fd < 0 && slash && *wanted->link; i++) {
        buffer_printf(&path, "%s%.*s%s/%s", places[i][0], (int)(slash - original), original,
                      places[i][1], wanted->link);
        fd = open_if_wanted(root, &path, wanted);
    }
    return fd;
}

int elf_open_debug_file(const struct elf_file *file, const struct elf_origin *origin)
{
    CLEANUP(elf_data_deinit) struct elf_data link = {0};
    elf_read_section(file, ".gnu_debuglink", &link);
    struct cursor in = cursor_over(link.bytes, link.size);
    struct wanted wanted = {.link = cursor_string(&in)};
    cursor_take(&in, 3 - strlen(wanted.link) % 4);
    wanted.checksum = (uint32_t)cursor_fixed(&in, 4);
    if (in.failed || strchr(wanted.link, '/'))
        wanted.link = "";
    elf_read_build_id(file, &wanted.build_id);

    int fd = origin->root >= 0 ? search_root(origin->root, origin->path, &wanted) : -ENOENT;
    return fd >= 0 ? fd : search_root(-1, origin->path, &wanted);
}

int elf_open_mini_debug_info(const struct elf_file *file)
{
    CLEANUP(elf_data_deinit) struct elf_data packed = {0};
    int status = elf_read_section(file, ".gnu_debugdata", &packed);
    if (status)
        return status;
    CLEANUP(lzma_end) lzma_stream stream = LZMA_STREAM_INIT;
    AUTO_CLOSE int fd = file_from_memory(NULL, 0);
    if (fd < 0 || lzma_stream_decoder(&stream, MAX_DECODER_SIZE, 0) != LZMA_OK)
        return elf_note_failure(-ENOMEM);
    stream.next_in = packed.bytes;
    stream.avail_in = packed.size;
    lzma_ret result = LZMA_OK;
    uint64_t limit = MIN(MAX_MINI_DEBUG_INFO, elf_unpacked_limit(packed.size));
    while (result == LZMA_OK && status == 0 && stream.total_out < limit) {
        uint8_t block[32768];
        stream.next_out = block;
        stream.avail_out = sizeof(block);
        result = lzma_code(&stream, LZMA_FINISH);
        status = file_write_all(fd, block, sizeof(block) - stream.avail_out);
    }
    return result == LZMA_STREAM_END && status == 0 ? TAKE_FD(fd) : -EBADMSG;
}

struct kept_file kept_file_make(int descriptor, bool in_memory)
{
    struct kept_file file = {.fd = MAX(descriptor, -1), .in_memory = in_memory};
    if (file.fd >= 0 && fstat(file.fd, &file.status))
        kept_file_close(&file);
    return file;
}

void kept_file_close(struct kept_file *file)
{
    cleanup_close(&file->fd);
    file->fd = -1;
}

bool kept_file_has_changed(const struct kept_file *file)
{
    if (file->fd < 0 || file->in_memory)
        return false;
    struct stat now;
    if (fstat(file->fd, &now) || now.st_size != file->status.st_size ||
        clock_nanoseconds(now.st_mtim) != clock_nanoseconds(file->status.st_mtim))
        return true;
    /* Deleting a file moves its change time too, and leaves its content. */
    return now.st_nlink > 0 &&
           clock_nanoseconds(now.st_ctim) != clock_nanoseconds(file->status.st_ctim);
}
