/*
 * Gives each ELF image inside another file a module of its own, once some of its code is mapped.
 * The outer file's module remembers where images were found, so that later mappings of them need
 * no worker.
 *
 * Code of another format may be appended to an ELF file too. All of that shares one module, the
 * file's *appendix*, which is treated like any file that is not ELF.
 */
#include <fcntl.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "model/module_parts.h"
#include "os/file.h"

#define MAX_PLACES 1024
/* A JIT maps thousands of pieces of one file, so searches that find nothing must come to an end. */
#define MAX_WASTED_PAGES 65536
#define LEAST_WASTED_PAGES 4096

static bool overlaps(const struct procfs_mapping *mapping, uint64_t start, uint64_t end)
{
    return mapping->offset < end && start < mapping->offset + (mapping->end - mapping->start);
}

static bool may_be_of_image(const struct module *file, const struct procfs_mapping *mapping)
{
    if (file->kind == MODULE_UNOPENED || mapping->offset == 0)
        return false;
    /* Some linkers put read-only data, where an image may be, at the end of the code's segment. */
    if (file->elf.code_end && mapping->offset >= file->elf.code_end)
        return true;
    array_for_each(segment, &file->elf.code)
        if (overlaps(mapping, segment->offset, segment->offset + segment->size))
            return false;
    return true;
}

static uint64_t image_key(const struct module *file, uint64_t start)
{
    return file->serial * 0xc2b2ae3d27d4eb4full ^ start;
}

/* Call with the cache's lock. */
static struct elf_image_place *find_place(const struct module *file,
                                          const struct procfs_mapping *mapping)
{
    array_for_each(place, &file->images.places)
        if (overlaps(mapping, place->code_start, place->code_end))
            return place;
    return NULL;
}

/* Returns a reference, or NULL. */
static struct module *find_open(struct module_cache *cache, const struct module *file,
                                uint64_t start, bool may_wait)
{
    struct module *image = module_cache_look_up(cache, image_key(file, start));
    if (image && image->outer == file && module_seems_untouched(image, may_wait))
        return image;
    module_release(image);
    return NULL;
}

/* The last loadable segment may share its last page with what follows. */
static bool is_in_appendix(const struct module *file, const struct procfs_mapping *mapping)
{
    uint64_t page = (uint64_t)getpagesize();
    uint64_t end = mapping->offset + (mapping->end - mapping->start);
    return file->kind == MODULE_ELF && mapping->offset + page > file->elf.loaded_end &&
           end >= file->elf.loaded_end + page;
}

/* No image starts there, since the offset is odd. */
static uint64_t appendix_start(const struct module *file)
{
    return file->elf.loaded_end | 1;
}

static bool is_hopeless(struct module_cache *cache, const struct module *file)
{
    pthread_mutex_lock(&cache->lock);
    bool has_wasted_all = file->images.wasted_pages >= MAX_WASTED_PAGES;
    pthread_mutex_unlock(&cache->lock);
    return has_wasted_all;
}

/* 0 if no image is known to be there. */
static uint64_t known_start(struct module_cache *cache, const struct module *file,
                            const struct procfs_mapping *mapping)
{
    pthread_mutex_lock(&cache->lock);
    const struct elf_image_place *place = find_place(file, mapping);
    uint64_t start = place ? place->start : 0;
    pthread_mutex_unlock(&cache->lock);
    return start;
}

struct module *module_images_find(struct module_cache *cache, struct module *file,
                                  const struct procfs_mapping *mapping, bool may_wait)
{
    if (!may_be_of_image(file, mapping))
        return module_hold(file);
    uint64_t start = known_start(cache, file, mapping);
    if (start)
        return find_open(cache, file, start, may_wait);
    if (!is_hopeless(cache, file))
        return NULL;
    return is_in_appendix(file, mapping) ? find_open(cache, file, appendix_start(file), may_wait)
                                         : module_hold(file);
}

/* Looks in the file, and replaces what was known of the mapping's place. 0 if no image is there. */
static uint64_t search(struct module_cache *cache, struct module *file,
                       const struct procfs_mapping *mapping)
{
    struct elf_image_place found = {0};
    uint64_t pages = 0;
    elf_image_find(file->fd, mapping->offset, mapping->end - mapping->start, &found, &pages);
    pthread_mutex_lock(&cache->lock);
    for (struct elf_image_place *stale; (stale = find_place(file, mapping));)
        *stale = file->images.places.items[--file->images.places.count];
    if (!found.start)
        file->images.wasted_pages += MAX(pages, LEAST_WASTED_PAGES);
    else if (file->images.places.count < MAX_PLACES)
        (void)array_push(&file->images.places, found);
    pthread_mutex_unlock(&cache->lock);
    return found.start;
}

/* NULL without memory. */
static struct module *create_part(struct module *file, const char *path, uint64_t start)
{
    struct module *part = module_create(path, MODULE_UNOPENED);
    if (!part)
        return NULL;
    part->device = file->device;
    part->inode = file->inode;
    part->subvolume = file->subvolume;
    part->image_start = start;
    part->outer = module_hold(file);
    return part;
}

/* Returns a reference; NULL without memory. */
static struct module *open_appendix(struct module_cache *cache, struct module *file,
                                    const struct module_request *request,
                                    const struct file_pins *pins)
{
    uint64_t start = appendix_start(file);
    struct module *appendix = find_open(cache, file, start, true);
    if (appendix)
        return appendix;
    appendix = create_part(file, file->path, start);
    if (!appendix)
        return NULL;
    appendix->fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    if (appendix->fd < 0)
        return appendix;
    appendix->kind = MODULE_GENERATED;
    appendix->status = file->status;
    opening_equip(cache, appendix, request, pins);
    module_cache_remember(cache, appendix, image_key(file, start));
    return appendix;
}

/* NULL without memory. */
static struct module *open_image(struct module *file, uint64_t start)
{
    CLEANUP(buffer_deinit) struct buffer path = {0};
    buffer_printf(&path, "%s" ELF_IMAGE_MARK "%" PRIx64, file->path, start);
    struct module *image = path.failed ? NULL : create_part(file, buffer_text(&path), start);
    if (!image)
        return NULL;
    /* A duplicate would share its position, which is what selects the image. */
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", file->fd);
    AUTO_CLOSE int fd = file_open_regular(-1, link);
    if (fd >= 0 && lseek(fd, (off_t)start, SEEK_SET) == (off_t)start)
        module_attach_file(image, TAKE_FD(fd));
    return image;
}

struct module *module_images_open(struct module_cache *cache, struct module *file,
                                  const struct module_request *request,
                                  const struct file_pins *pins)
{
    struct module *image = module_images_find(cache, file, request->mapping, true);
    if (image)
        return image;
    bool may_search = known_start(cache, file, request->mapping) || !is_hopeless(cache, file);
    uint64_t start = may_search ? search(cache, file, request->mapping) : 0;
    if (!start && is_in_appendix(file, request->mapping))
        return open_appendix(cache, file, request, pins);
    if (!start)
        return module_hold(file);
    image = find_open(cache, file, start, true);
    if (image)
        return image;
    image = open_image(file, start);
    if (image && image->kind != MODULE_UNOPENED)
        opening_equip(cache, image, request, pins);
    if (image && image->kind == MODULE_ELF) {
        module_cache_remember(cache, image, image_key(file, start));
        return image;
    }
    module_release(image);
    return module_create_unopened(request->mapping);
}
