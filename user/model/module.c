#include "model/module.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "os/clock.h"
#include "os/file.h"

#define LINGER_NS (3 * NS_PER_SECOND)
#define FRESH_NS (24 * 3600 * NS_PER_SECOND)
#define MAX_COPY_SIZE (2 * MIB)
#define MAX_COPIED (8 * MIB)
#define MAX_VDSO_SIZE (256 * KIB)
#define DELETED " (deleted)"

struct module_cache {
    int procfs;
    struct stat own_root;
    struct stat own_mounts;
    atomic_bool warned;
    atomic_size_t copied;
    struct module *anonymous;
    struct module *vdso;
    pthread_mutex_t lock;
    struct module *compat_vdso; /* NULL until a 32-bit process has been read */
    struct map files; /* by device and inode, which cannot be reused while we hold the file open */
};

struct module *module_hold(struct module *module)
{
    atomic_fetch_add_explicit(&module->references, 1, memory_order_relaxed);
    return module;
}

void module_release(struct module *module)
{
    if (!module || atomic_fetch_sub_explicit(&module->references, 1, memory_order_acq_rel) != 1)
        return;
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

static size_t length_before_deleted(const char *path)
{
    size_t length = strlen(path);
    bool deleted =
        length > strlen(DELETED) && strcmp(path + length - strlen(DELETED), DELETED) == 0;
    return deleted ? length - strlen(DELETED) : length;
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

int module_cache_create(int procfs, struct module_cache **result)
{
    struct module_cache *cache = calloc(1, sizeof(*cache));
    if (!cache)
        return -ENOMEM;
    cache->procfs = procfs;
    pthread_mutex_init(&cache->lock, NULL);
    stat("/", &cache->own_root);
    fstatat(procfs, "self/ns/mnt", &cache->own_mounts, 0);
    cache->anonymous = create("[anon]", MODULE_GENERATED);
    cache->vdso = create("[vdso]", MODULE_UNOPENED);
    if (!cache->anonymous || !cache->vdso) {
        module_cache_destroy(cache);
        return -ENOMEM;
    }
    attach_file(cache->vdso, copy_own_vdso());
    *result = cache;
    return 0;
}

void module_cache_destroy(struct module_cache *cache)
{
    if (!cache)
        return;
    map_for_each(entry, &cache->files)
        module_release(entry->pointer);
    map_deinit(&cache->files);
    module_release(cache->anonymous);
    module_release(cache->vdso);
    module_release(cache->compat_vdso);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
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

static bool is_same_file(int folder, const char *path, const struct stat *ours)
{
    struct stat theirs;
    return fstatat(folder, path, &theirs, AT_EMPTY_PATH) == 0 && theirs.st_dev == ours->st_dev &&
           theirs.st_ino == ours->st_ino;
}

/* -1 if the process sees the files that we do, or is gone. */
static int open_root(const struct module_cache *cache, pid_t tid)
{
    char path[64];
    snprintf(path, sizeof(path), "%d/root", tid);
    AUTO_CLOSE int root = openat(cache->procfs, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    snprintf(path, sizeof(path), "%d/ns/mnt", tid);
    if (root < 0 || (is_same_file(root, "", &cache->own_root) &&
                     is_same_file(cache->procfs, path, &cache->own_mounts)))
        return -1;
    return TAKE_FD(root);
}

/* Devices are not compared: btrfs and overlayfs report one to stat and another for a mapping. */
static int open_mapped(const struct module_cache *cache, const struct module_request *request)
{
    const struct procfs_mapping *mapping = request->mapping;
    char path[96];
    snprintf(path, sizeof(path), "%d/map_files/%" PRIx64 "-%" PRIx64, request->tid, mapping->start,
             mapping->end);
    struct stat status;
    if (fstatat(cache->procfs, path, &status, 0) || !S_ISREG(status.st_mode))
        return -ENOENT;
    AUTO_CLOSE int fd = openat(cache->procfs, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status))
        return -errno;
    if (status.st_ino == mapping->inode)
        return TAKE_FD(fd);

    /* The range may hold another file by now; but an overlay can also renumber the same one. */
    struct statfs filesystem;
    char target[PATH_MAX] = {0};
    bool renumbered = fstatfs(fd, &filesystem) == 0 && filesystem.f_type == OVERLAYFS_SUPER_MAGIC &&
                      readlinkat(cache->procfs, path, target, sizeof(target) - 1) > 0 &&
                      strcmp(target, mapping->path) == 0;
    return renumbered ? TAKE_FD(fd) : -ESTALE;
}

static bool was_written_since(const struct stat *status, uint64_t time)
{
    struct clock_pair now = clock_read_pair();
    uint64_t then = now.utc - (now.monotonic - time);
    return clock_nanoseconds(status->st_mtim) > then && clock_nanoseconds(status->st_ctim) > then;
}

static int open_by_path(int root, const struct module_request *request)
{
    AUTO_CLOSE int fd = file_open_regular(root, request->mapping->path);
    struct stat status;
    if (fd < 0)
        return fd;
    bool same = fstat(fd, &status) == 0 && status.st_ino == request->mapping->inode &&
                !was_written_since(&status, request->time);
    return same ? TAKE_FD(fd) : -ESTALE;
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
    AUTO_CLOSE int fd = open_mapped(cache, request);
    AUTO_CLOSE int root = open_root(cache, request->tid);
    if (fd < 0 && root >= 0)
        fd = open_by_path(root, request);
    if (fd < 0)
        fd = open_by_path(-1, request);
    if (fd == -EMFILE && !atomic_exchange(&cache->warned, true))
        log_warning("too many open files, so some code will have no names; raise `ulimit -n`");
    attach_file(module, TAKE_FD(fd));
    if (module->kind != MODULE_ELF)
        return;
    module->root = TAKE_FD(root);
    copy_if_fresh(cache, module);
}

static uint64_t file_key(const struct procfs_mapping *mapping)
{
    return mapping->inode ^ mapping->device * 0x9e3779b97f4a7c15ull;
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
                strlen(module->path) == length_before_deleted(mapping->path) &&
                strncmp(module->path, mapping->path, strlen(module->path)) == 0;
    if (same && (module->kind == MODULE_GENERATED || module_is_untouched(module)))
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
    AUTO_CLOSE int memory = openat(cache->procfs, path, O_RDONLY | O_CLOEXEC);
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

struct module *module_cache_get(struct module_cache *cache, const struct module_request *request)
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
    module = create(mapping->path, MODULE_UNOPENED);
    if (!module)
        return NULL;
    module->device = mapping->device;
    module->inode = mapping->inode;
    if (request->may_open)
        open_file(cache, module, request);
    if (module->kind != MODULE_UNOPENED)
        remember(cache, module, file_key(mapping));
    return module;
}

static bool release_if_idle(struct map_entry *entry, void *now)
{
    struct module *module = entry->pointer;
    if (atomic_load(&module->references) > 1)
        module->used_at = *(uint64_t *)now;
    if (module->used_at + LINGER_NS > *(uint64_t *)now)
        return false;
    module_release(module);
    return true;
}

void module_cache_sweep(struct module_cache *cache)
{
    uint64_t now = clock_now();
    pthread_mutex_lock(&cache->lock);
    map_remove_if(&cache->files, release_if_idle, &now);
    size_t copied = 0;
    map_for_each(entry, &cache->files) {
        const struct module *module = entry->pointer;
        copied += module->copy >= 0 ? (size_t)module->status.st_size : 0;
    }
    cache->copied = copied;
    pthread_mutex_unlock(&cache->lock);
}

uint64_t module_bias(const struct module *module, const struct procfs_mapping *mapping)
{
    if (module->kind == MODULE_ELF)
        return elf_summary_bias(&module->elf, mapping->start, mapping->end,
                                module->inode ? mapping->offset : 0);
    /* Anonymous memory has no offsets, so its code goes by its address. */
    return module->inode ? mapping->start - mapping->offset : 0;
}
