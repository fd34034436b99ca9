#include "model/module.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "model/file_finder.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/workers.h"

#define LINGER_NS (3 * NS_PER_SECOND)
#define FRESH_NS (24 * 3600 * NS_PER_SECOND)
#define MAX_COPY_SIZE (2 * MIB)
#define MAX_COPIED (8 * MIB)
#define MAX_VDSO_SIZE (256 * KIB)
#define DELETED " (deleted)"

struct module_cache {
    atomic_uint references; /* an opening that hangs can outlast the owner */
    struct workers *workers;
    struct file_finder finder;
    atomic_bool warned;
    atomic_bool warned_of_delay;
    atomic_size_t copied;
    struct module *anonymous;
    struct module *vdso;
    pthread_mutex_t lock;
    struct module *compat_vdso; /* NULL until a 32-bit process has been read */
    struct map files; /* by device and inode, which cannot be reused while we hold the file open */
};

struct opening {
    struct worker_job job;
    atomic_uint references; /* the stand-in's and the worker's */
    struct module_cache *cache;
    struct module_request request;
    struct procfs_mapping mapping;
    struct module *result;
    char path[];
};

/* Returns its result, if that is now the caller's to release. */
static struct module *opening_release(struct opening *opening)
{
    if (!opening || atomic_fetch_sub(&opening->references, 1) != 1)
        return NULL;
    struct module *result = opening->result;
    free(opening);
    return result;
}

struct module *module_hold(struct module *module)
{
    atomic_fetch_add_explicit(&module->references, 1, memory_order_relaxed);
    return module;
}

static void destroy(struct module *module)
{
    if (module->binary_users)
        atomic_fetch_sub(module->binary_users, 1);
    if (module->names)
        module->names->destroy(module->names);
    cleanup_close(&module->fd);
    cleanup_close(&module->copy);
    cleanup_close(&module->root);
    elf_summary_deinit(&module->elf);
    free(module->path);
    free(module);
}

void module_release(struct module *module)
{
    while (module && atomic_fetch_sub_explicit(&module->references, 1, memory_order_acq_rel) == 1) {
        struct opening *opening = module->opening;
        destroy(module);
        module = opening_release(opening);
    }
}

static size_t length_before_deleted(const char *path)
{
    size_t length = strlen(path);
    bool deleted =
        length > strlen(DELETED) && strcmp(path + length - strlen(DELETED), DELETED) == 0;
    return deleted ? length - strlen(DELETED) : length;
}

bool module_has_path(const struct module *module, const char *path)
{
    return strlen(module->path) == length_before_deleted(path) &&
           strncmp(module->path, path, strlen(module->path)) == 0;
}

static struct module *create(const char *path, enum module_kind kind)
{
    static atomic_uint_fast64_t serials;
    AUTO_FREE char *copy = strndup(path, length_before_deleted(path));
    struct module *module = copy ? malloc(sizeof(*module)) : NULL;
    if (module)
        *module = (struct module){.references = 1,
                                  .serial = ++serials,
                                  .kind = kind,
                                  .path = TAKE(copy),
                                  .fd = -1,
                                  .copy = -1,
                                  .root = -1};
    return module;
}

struct module *module_create_named(const char *path, struct code_names *names)
{
    struct module *module = create(path, MODULE_GENERATED);
    if (module)
        module->names = names;
    else
        names->destroy(names);
    return module;
}

/* Takes over the descriptor, which may be an error instead. */
static void attach_file(struct module *module, int descriptor)
{
    AUTO_CLOSE int fd = descriptor;
    if (fd < 0 || fstat(fd, &module->status))
        return;
    int status = elf_summary_init(&module->elf, fd);
    if (status == 0 || status == -ENOEXEC) {
        module->kind = status ? MODULE_GENERATED : MODULE_ELF;
        module->fd = TAKE_FD(fd);
    }
}

/* Every native process has the same vDSO as we do. */
static int copy_own_vdso(void)
{
    const Elf64_Ehdr *header =
        (const void *)getauxval(AT_SYSINFO_EHDR); /* NOLINT(performance-no-int-to-ptr) */
    return header ? file_from_memory(header, header->e_shoff +
                                                 (size_t)header->e_shnum * header->e_shentsize)
                  : -ENOENT;
}

struct workers *module_cache_workers(const struct module_cache *cache)
{
    return cache->workers;
}

int module_cache_create(int procfs, struct workers *workers, struct module_cache **result)
{
    struct module_cache *cache = calloc(1, sizeof(*cache));
    if (!cache)
        return -ENOMEM;
    cache->references = 1;
    int status = file_finder_init(&cache->finder, procfs);
    cache->workers = workers;
    pthread_mutex_init(&cache->lock, NULL);
    cache->anonymous = create("[anon]", MODULE_GENERATED);
    cache->vdso = create("[vdso]", MODULE_UNOPENED);
    if (status || !cache->anonymous || !cache->vdso) {
        module_cache_destroy(cache);
        return status ? status : -ENOMEM;
    }
    attach_file(cache->vdso, copy_own_vdso());
    *result = cache;
    return 0;
}

static void forget_files(struct module_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    map_for_each(entry, &cache->files)
        module_release(entry->pointer);
    map_deinit(&cache->files);
    pthread_mutex_unlock(&cache->lock);
}

static void cache_release(struct module_cache *cache)
{
    if (atomic_fetch_sub(&cache->references, 1) != 1)
        return;
    forget_files(cache);
    file_finder_deinit(&cache->finder);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

void module_cache_destroy(struct module_cache *cache)
{
    if (!cache)
        return;
    /* Now, since these point to binaries that are about to go. */
    forget_files(cache);
    module_release(cache->anonymous);
    module_release(cache->vdso);
    module_release(cache->compat_vdso);
    cache_release(cache);
}

bool module_is_unchanged(const struct module *module)
{
    struct stat now;
    return fstat(module->fd, &now) == 0 && now.st_size == module->status.st_size &&
           clock_nanoseconds(now.st_mtim) == clock_nanoseconds(module->status.st_mtim);
}

bool module_is_untouched(const struct module *module)
{
    struct stat now;
    return fstat(module->fd, &now) == 0 &&
           clock_nanoseconds(now.st_ctim) == clock_nanoseconds(module->status.st_ctim);
}

/* Names are read a little later, by when a build or a test script may have written over the file.
 */
static void copy_if_fresh(struct module_cache *cache, struct module *module)
{
    size_t size = (size_t)module->status.st_size;
    if (size > MAX_COPY_SIZE || cache->copied + size > MAX_COPIED ||
        clock_nanoseconds(module->status.st_mtim) + FRESH_NS < clock_read_pair().utc)
        return;
    AUTO_FREE void *bytes = malloc(size);
    if (!bytes || file_read_at(module->fd, bytes, size, 0) || !module_is_unchanged(module))
        return;
    int copy = file_from_memory(bytes, size);
    module->copy = MAX(copy, -1);
    cache->copied += size;
}

static void open_file(struct module_cache *cache, struct module *module,
                      const struct module_request *request)
{
    AUTO_CLOSE int root = -1;
    AUTO_CLOSE int fd = file_finder_open(&cache->finder, request, &root);
    if (fd == -EMFILE && !atomic_exchange(&cache->warned, true))
        log_warning("too many open files, so some code will have no names; raise `ulimit -n`");
    attach_file(module, TAKE_FD(fd));
    module->workers = cache->workers;
    if (module->kind != MODULE_ELF)
        return;
    module->root = TAKE_FD(root);
    copy_if_fresh(cache, module);
}

static uint64_t file_key(const struct procfs_mapping *mapping)
{
    return mapping->inode ^ mapping->device * 0x9e3779b97f4a7c15ull;
}

/* Asks no server. The process has just opened the file, which refreshed what the kernel knows. */
static bool seems_untouched(const struct module *module)
{
    struct statx now;
    if (statx(module->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_CTIME, &now))
        return false;
    return now.stx_ctime.tv_sec == module->status.st_ctim.tv_sec &&
           now.stx_ctime.tv_nsec == module->status.st_ctim.tv_nsec;
}

static struct module *find_cached(struct module_cache *cache, const struct module_request *request)
{
    const struct procfs_mapping *mapping = request->mapping;
    pthread_mutex_lock(&cache->lock);
    struct module *module = map_get_pointer(&cache->files, file_key(mapping));
    if (module) {
        module_hold(module);
        module->used_at = clock_now();
    }
    pthread_mutex_unlock(&cache->lock);
    if (!module)
        return NULL;
    /* Btrfs subvolumes share a device and repeat inode numbers, so the path has to agree as well.
     */
    bool same = module->inode == mapping->inode && module->device == mapping->device &&
                module_has_path(module, mapping->path);
    if (same && (module->kind == MODULE_GENERATED || seems_untouched(module)))
        return module;
    module_release(module);
    return NULL;
}

static void remember(struct module_cache *cache, struct module *module, uint64_t key)
{
    pthread_mutex_lock(&cache->lock);
    struct module *replaced = map_get_pointer(&cache->files, key);
    module->used_at = clock_now();
    if (map_put_pointer(&cache->files, key, module) == 0)
        module_hold(module);
    else
        replaced = NULL;
    pthread_mutex_unlock(&cache->lock);
    module_release(replaced);
}

static bool is_anonymous(const struct procfs_mapping *mapping)
{
    return mapping->inode == 0 || strcmp(mapping->path, "/dev/zero" DELETED) == 0 ||
           strcmp(mapping->path, "/anon_hugepage" DELETED) == 0;
}

/* The kernel gives 32-bit processes another, which only their memory has. NULL on failure. */
static struct module *read_compat_vdso(const struct module_cache *cache,
                                       const struct module_request *request)
{
    char path[32];
    snprintf(path, sizeof(path), "%d/mem", request->tid);
    size_t size = request->mapping->end - request->mapping->start;
    AUTO_CLOSE int memory = openat(cache->finder.procfs, path, O_RDONLY | O_CLOEXEC);
    AUTO_FREE uint8_t *bytes = size >= EI_NIDENT && size <= MAX_VDSO_SIZE ? malloc(size) : NULL;
    if (!bytes || file_read_at(memory, bytes, size, request->mapping->start) ||
        bytes[EI_CLASS] != ELFCLASS32)
        return NULL;
    struct module *module = create("[vdso]", MODULE_UNOPENED);
    if (module)
        attach_file(module, file_from_memory(bytes, size));
    if (module && module->kind != MODULE_ELF)
        module_release(TAKE(module));
    return module;
}

static struct module *get_compat_vdso(struct module_cache *cache,
                                      const struct module_request *request)
{
    pthread_mutex_lock(&cache->lock);
    struct module *module = cache->compat_vdso;
    pthread_mutex_unlock(&cache->lock);
    struct module *fresh = module || !request->may_open ? NULL : read_compat_vdso(cache, request);
    if (fresh) {
        pthread_mutex_lock(&cache->lock);
        module = cache->compat_vdso = cache->compat_vdso ? cache->compat_vdso : TAKE(fresh);
        pthread_mutex_unlock(&cache->lock);
        module_release(fresh);
    }
    /* One that is unopened is asked for again when it is sampled. */
    return module ? module_hold(module) : create("[vdso]", MODULE_UNOPENED);
}

static struct module *create_unopened(const struct procfs_mapping *mapping)
{
    struct module *module = create(mapping->path, MODULE_UNOPENED);
    if (module) {
        module->device = mapping->device;
        module->inode = mapping->inode;
    }
    return module;
}

static struct module *open_now(struct module_cache *cache, const struct module_request *request)
{
    struct module *module = find_cached(cache, request);
    if (module)
        return module;
    module = create_unopened(request->mapping);
    if (module)
        open_file(cache, module, request);
    if (module && module->kind != MODULE_UNOPENED)
        remember(cache, module, file_key(request->mapping));
    return module;
}

static void run_opening(struct worker_job *job)
{
    struct opening *opening = (struct opening *)job;
    opening->result = open_now(opening->cache, &opening->request);
    cache_release(opening->cache);
}

static void end_opening(struct worker_job *job)
{
    module_release(opening_release((struct opening *)job));
}

static int begin_opening(struct module_cache *cache, struct module *stand_in,
                         const struct module_request *request)
{
    size_t path_size = strlen(request->mapping->path) + 1;
    AUTO_FREE struct opening *opening = malloc(sizeof(*opening) + path_size);
    if (!opening)
        return -ENOMEM;
    *opening = (struct opening){.job = {.key = workers_device_key(stand_in->device),
                                        .run = run_opening,
                                        .release = end_opening},
                                .references = 2,
                                .cache = cache,
                                .request = *request,
                                .mapping = *request->mapping};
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

/* Sets `refusal` if the file needs opening and no worker took that on. */
static struct module *order(struct module_cache *cache, const struct module_request *request,
                            int *refusal)
{
    const struct procfs_mapping *mapping = request->mapping;
    if (strcmp(mapping->path, "[vdso]") == 0)
        return mapping->end > UINT32_MAX ? module_hold(cache->vdso)
                                         : get_compat_vdso(cache, request);
    if (is_anonymous(mapping))
        return module_hold(cache->anonymous);

    struct module *module = request->may_open ? find_cached(cache, request) : NULL;
    if (module)
        return module;
    module = create_unopened(mapping);
    if (module && request->may_open)
        *refusal = begin_opening(cache, module, request);
    return module;
}

struct module *module_cache_order(struct module_cache *cache, const struct module_request *request)
{
    return order(cache, request, &(int){0});
}

struct module *module_cache_settle(struct module_cache *cache, struct module *module)
{
    const struct opening *opening = module->opening;
    if (!opening)
        return module;
    if (workers_await(cache->workers, &opening->job))
        return opening->result ? opening->result : module;
    if (!atomic_exchange(&cache->warned_of_delay, true))
        log_warning("the file system of %s does not answer; code there has no names until it does",
                    module->path);
    return module;
}

struct module *module_cache_get(struct module_cache *cache, const struct module_request *request)
{
    int refusal = 0;
    struct module *ordered = order(cache, request, &refusal);
    if (!ordered)
        return NULL;
    /* Where no more threads are allowed, a risk of waiting is better than no names at all. */
    struct module *module = refusal == -ENOMEM ? open_now(cache, request)
                                               : module_hold(module_cache_settle(cache, ordered));
    module_release(ordered);
    return module;
}

struct sweep {
    uint64_t now;
    ARRAY(struct module *) idle;
};

static bool take_if_idle(struct map_entry *entry, void *context)
{
    struct sweep *sweep = context;
    struct module *module = entry->pointer;
    if (atomic_load(&module->references) > 1)
        module->used_at = sweep->now;
    return module->used_at + LINGER_NS <= sweep->now && array_push(&sweep->idle, module) == 0;
}

void module_cache_sweep(struct module_cache *cache)
{
    struct sweep sweep = {.now = clock_now()};
    pthread_mutex_lock(&cache->lock);
    map_remove_if(&cache->files, take_if_idle, &sweep);
    size_t copied = 0;
    map_for_each(entry, &cache->files) {
        const struct module *module = entry->pointer;
        copied += module->copy >= 0 ? (size_t)module->status.st_size : 0;
    }
    cache->copied = copied;
    pthread_mutex_unlock(&cache->lock);
    /* Outside the lock, since a close can hang too. */
    array_for_each(module, &sweep.idle)
        module_release(*module);
    array_free(&sweep.idle);
}

uint64_t module_bias(const struct module *module, const struct procfs_mapping *mapping)
{
    if (module->kind == MODULE_ELF)
        return elf_summary_bias(&module->elf, mapping->start, mapping->end,
                                module->inode ? mapping->offset : 0);
    /* Anonymous memory has no offsets, so its code goes by its address. */
    return module->inode ? mapping->start - mapping->offset : 0;
}
