/*
 * Opens a mapped file on the workers. One job runs first under the process's key, where it pins
 * the file, and then under the device's, where it opens it. So a process that holds its memory's
 * lock stalls no file system, and a file system that hangs stalls none of the process's other
 * files.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "model/module_parts.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/process_handle.h"

#define FRESH_NS (24 * 3600 * NS_PER_SECOND)
#define MAX_COPY_SIZE (2 * MIB)
#define MAX_VDSO_SIZE (256 * KIB)

/* Names are read a little later, by when a build or a script may have written over the file. */
static void copy_if_fresh(struct module_cache *cache, struct module *module)
{
    size_t size = (size_t)module->status.st_size;
    if (size > MAX_COPY_SIZE || cache->copied + size > cache->copy_limit ||
        clock_nanoseconds(module->status.st_mtim) + FRESH_NS < clock_read_pair().utc)
        return;
    AUTO_FREE void *bytes = malloc(size);
    if (!bytes || file_read_at(module->fd, bytes, size, 0) || !module_is_unchanged(module))
        return;
    int copy = file_from_memory(bytes, size);
    module->copy = MAX(copy, -1);
    if (copy >= 0)
        lseek(copy, (off_t)module->image_start, SEEK_SET);
    cache->copied += size;
}

/*
 * Whether its getattr is known to use only the inode in memory, or to honour AT_STATX_DONT_SYNC.
 * Others ask a server (9p) or take a cluster's lock (GFS2, OCFS2) whatever the flag says.
 */
static bool has_quick_status(int fd)
{
    static const uint32_t types[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
        TMPFS_MAGIC,      RAMFS_MAGIC,           SQUASHFS_MAGIC,    EROFS_SUPER_MAGIC_V1,
        NFS_SUPER_MAGIC,  OVERLAYFS_SUPER_MAGIC, FUSE_SUPER_MAGIC,
    };
    struct statfs filesystem;
    if (fstatfs(fd, &filesystem))
        return false;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if ((uint32_t)filesystem.f_type == types[i])
            return true;
    return false;
}

void opening_equip(struct module_cache *cache, struct module *module,
                   const struct module_request *request, const struct file_pins *pins)
{
    module->workers = workers_hold(cache->workers);
    if (module->kind != MODULE_ELF)
        return;
    module->root = pins->root >= 0 ? fcntl(pins->root, F_DUPFD_CLOEXEC, 0) : -1;
    module->root_device = pins->root_device;
    module->root_user = pins->root_is_apart ? request->tid : 0;
    module->root_used_at = clock_now();
    module->has_quick_status = has_quick_status(module->fd);
    copy_if_fresh(cache, module);
}

/* Returns a reference; NULL without memory. */
static struct module *find_or_open_file(struct module_cache *cache,
                                        const struct module_request *request,
                                        const struct file_pins *pins)
{
    const struct procfs_mapping *mapping = request->mapping;
    struct module *module = module_cache_find_file(cache, mapping, 0, true);
    if (module)
        return module;
    AUTO_CLOSE int fd = file_finder_open(&cache->finder, request, pins);
    if (fd == -EMFILE && !atomic_exchange(&cache->warned, true))
        log_warning("too many open files, so some code will have no names; raise `ulimit -n`");
    uint64_t subvolume = file_finder_subvolume(fd);
    module = subvolume ? module_cache_find_file(cache, mapping, subvolume, true) : NULL;
    if (module)
        return module;
    module = module_create_unopened(mapping);
    if (!module)
        return NULL;
    module_attach_file(module, TAKE_FD(fd));
    if (module->kind == MODULE_UNOPENED)
        return module;
    module->subvolume = subvolume;
    opening_equip(cache, module, request, pins);
    module_cache_remember(cache, module, module_file_key(mapping, subvolume));
    return module;
}

/* Returns a reference; NULL without memory. */
static struct module *find_or_open(struct module_cache *cache, const struct module_request *request,
                                   const struct file_pins *pins)
{
    struct module *file = find_or_open_file(cache, request, pins);
    struct module *module = file ? module_images_open(cache, file, request, pins) : NULL;
    module_release(file);
    return module;
}

/* The kernel gives 32-bit processes a vDSO that only their memory has. NULL on failure. */
static struct module *read_compat_vdso(const struct module_cache *cache,
                                       const struct module_request *request)
{
    size_t size = request->mapping->end - request->mapping->start;
    if (size < EI_NIDENT || size > MAX_VDSO_SIZE)
        return NULL;
    CLEANUP(process_handle_deinit) struct process_handle process;
    if (process_handle_init(&process, cache->finder.procfs, request->tid) ||
        process_handle_open(&process, request->tid))
        return NULL;
    AUTO_FREE uint8_t *bytes = malloc(size);
    if (!bytes || !process_handle_read(&process, request->mapping->start, bytes, size) ||
        bytes[EI_CLASS] != ELFCLASS32)
        return NULL;
    struct module *module = module_create("[vdso]", MODULE_UNOPENED);
    if (module)
        module_attach_file(module, file_from_memory(bytes, size));
    if (module && module->kind != MODULE_ELF)
        module_release(TAKE(module));
    return module;
}

/* One that stays unopened is asked for again when it is sampled. NULL without memory. */
static struct module *open_compat_vdso(struct module_cache *cache,
                                       const struct module_request *request)
{
    struct module *module = module_cache_share_compat_vdso(cache, NULL);
    if (!module)
        module = module_cache_share_compat_vdso(cache, read_compat_vdso(cache, request));
    if (!module)
        module = module_create("[vdso]", MODULE_UNOPENED);
    return module;
}

static bool is_vdso(const struct module_request *request)
{
    return strcmp(request->mapping->path, "[vdso]") == 0;
}

static void close_pins(struct module_cache *cache, struct file_pins *pins)
{
    cleanup_close(&(int){TAKE_FD(pins->file)});
    workers_close(cache->workers, workers_device_key(pins->root_device), NULL, TAKE_FD(pins->root));
}

struct module *opening_run_here(struct module_cache *cache, const struct module_request *request)
{
    if (is_vdso(request))
        return open_compat_vdso(cache, request);
    struct module *module = module_cache_find(cache, request->mapping, 0, true);
    if (module)
        return module;
    struct file_pins pins = file_finder_pin(&cache->finder, request);
    module = find_or_open(cache, request, &pins);
    close_pins(cache, &pins);
    return module;
}

static void run_for_process(struct worker_job *job);

static void run_for_device(struct worker_job *job)
{
    struct opening *opening = (struct opening *)job;
    opening->result = find_or_open(opening->cache, &opening->request, &opening->pins);
}

/* The opening ahead in the queue has nearly always left the file in the cache. */
static void run_as_follower(struct worker_job *job)
{
    struct opening *opening = (struct opening *)job;
    opening->result =
        module_cache_find(opening->cache, &opening->mapping, opening->subvolume, true);
    if (opening->result)
        return;
    job->run = run_for_process;
    workers_hand_on(job, workers_process_key(opening->request.tid));
}

static uint64_t key_of(const struct opening *opening)
{
    return module_file_key(&opening->mapping, opening->subvolume);
}

static bool is_pinned_by_another(const struct opening *opening)
{
    struct module_cache *cache = opening->cache;
    pthread_mutex_lock(&cache->lock);
    const struct opening *other = map_get_pointer(&cache->pinned, key_of(opening));
    bool is_pinned = other && strcmp(other->path, opening->path) == 0;
    pthread_mutex_unlock(&cache->lock);
    return is_pinned;
}

static void announce_pins(struct opening *opening)
{
    struct module_cache *cache = opening->cache;
    pthread_mutex_lock(&cache->lock);
    /* If this fails, the file is merely pinned more than once. */
    map_put_pointer(&cache->pinned, key_of(opening), opening);
    pthread_mutex_unlock(&cache->lock);
}

static void run_for_process(struct worker_job *job)
{
    struct opening *opening = (struct opening *)job;
    if (is_vdso(&opening->request)) {
        opening->result = open_compat_vdso(opening->cache, &opening->request);
        return;
    }
    struct module_cache *cache = opening->cache;
    /* Only the process can tell the subvolume, and it may be about to end. */
    bool pins_first = module_cache_has_subvolumes(cache, opening->mapping.device);
    if (pins_first) {
        opening->pins = file_finder_pin(&cache->finder, &opening->request);
        opening->subvolume = file_finder_pinned_subvolume(&opening->pins, &opening->mapping);
    }
    opening->result = module_cache_find(cache, &opening->mapping, opening->subvolume, false);
    if (opening->result)
        return;
    /* A file that a thousand processes map must not cost a thousand descriptors meanwhile. */
    bool may_follow = !opening->has_followed && (!pins_first || opening->subvolume);
    if (may_follow && is_pinned_by_another(opening)) {
        close_pins(cache, &opening->pins);
        opening->has_followed = true;
        job->run = run_as_follower;
    } else {
        if (!pins_first)
            opening->pins = file_finder_pin(&cache->finder, &opening->request);
        announce_pins(opening);
        job->run = run_for_device;
    }
    workers_hand_on(job, workers_device_key(opening->mapping.device));
}

static void end_opening(struct worker_job *job)
{
    struct opening *opening = (struct opening *)job;
    struct module_cache *cache = opening->cache;
    uint64_t key = key_of(opening);
    pthread_mutex_lock(&cache->lock);
    if (map_get_pointer(&cache->pinned, key) == opening)
        map_remove(&cache->pinned, key);
    pthread_mutex_unlock(&cache->lock);
    close_pins(cache, &opening->pins);
    module_release(opening_release(opening));
    module_cache_release(cache);
}

int opening_begin(struct module_cache *cache, struct module *stand_in,
                  const struct module_request *request)
{
    size_t path_size = strlen(request->mapping->path) + 1;
    AUTO_FREE struct opening *opening = malloc(sizeof(*opening) + path_size);
    if (!opening)
        return -ENOMEM;
    *opening = (struct opening){.job = {.key = workers_process_key(request->tid),
                                        .what = opening->path,
                                        .run = run_for_process,
                                        .release = end_opening},
                                .references = 2,
                                .cache = cache,
                                .request = *request,
                                .mapping = *request->mapping,
                                .pins = {.file = -1, .root = -1}};
    opening->mapping.path = memcpy(opening->path, request->mapping->path, path_size);
    opening->request.mapping = &opening->mapping;
    cache->references++;
    int status = workers_submit(cache->workers, &opening->job);
    if (status)
        cache->references--;
    else
        stand_in->opening = TAKE(opening);
    return status;
}
