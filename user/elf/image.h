/*
 * ELF images that lie inside another file: a library stored in a zip file, or one appended to a
 * program. An image starts on a page of that file, since it could not be mapped otherwise. Only
 * 64-bit images are known. No state. Every call reads the file.
 *
 * A descriptor stands for an image when its position is the image's start; see elf_file_open.
 */
#pragma once

#include "base/buffer.h"
#include "elf/elf_file.h"

#define ELF_IMAGE_ALIGNMENT 4096

/* An image is known by its file's path, this mark, and its start in hexadecimal. */
#define ELF_IMAGE_MARK "@0x"

/* Offsets in the outer file. */
struct elf_image_place {
    uint64_t start;
    uint64_t code_start; /* of one executable segment */
    uint64_t code_end;
};

/*
 * Looks back from `offset` for the nearest image with code in the `size` bytes there. The file's
 * own start does not count. Adds the pages that it has read to `pages_read`.
 */
bool elf_image_find(int fd, uint64_t offset, uint64_t size, struct elf_image_place *place,
                    uint64_t *pages_read);

/*
 * Makes a file of only the image's headers and section names, in which segments and sections have
 * the outer file's offsets. Sets `end` to where the image ends. Returns -ENOEXEC if there is none.
 */
int elf_image_load_headers(int fd, uint64_t start, uint64_t file_size, struct buffer *headers,
                           uint64_t *end);

/*
 * Opens a path from a trace. For an image, that gives an unnamed copy of it, which libdw can read
 * like any file. Returns a descriptor.
 */
int elf_image_open_path(const char *path);
