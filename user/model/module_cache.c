/* Keeps one module for each file that is in use, and closes those that no longer are. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/cleanup.h"
#include "model/module_parts.h"
#include "os/clock.h"
#include "os/file.h"

#define COPY_LIMIT_WITHOUT_BUDGET (8 * MIB)
#define LINGER_NS (3 * NS_PER_SECOND)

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

int module_cache_procfs(const struct module_cache *cache)
{
    return cache->finder.procfs;
}

struct module_cache *module_cache_hold(struct module_cache *cache)
{
    cache->references++;
    return cache;
}

int module_cache_create(int procfs, struct workers *workers, struct module_cache **result)
{
    struct module_cache *cache = calloc(1, sizeof(*cache));
    if (!cache)
        return -ENOMEM;
    cache->references = 1;
    cache->copy_limit = COPY_LIMIT_WITHOUT_BUDGET;
    int status = file_finder_init(&cache->finder, procfs);
    cache->workers = workers_hold(workers);
    pthread_mutex_init(&cache->lock, NULL);
    cache->anonymous = module_create("[anon]", MODULE_GENERATED);
    cache->vdso = module_create("[vdso]", MODULE_UNOPENED);
    if (status || !cache->anonymous || !cache->vdso) {
        module_cache_destroy(cache);
        return status ? status : -ENOMEM;
    }
    module_attach_file(cache->vdso, copy_own_vdso());
    *result = cache;
    return 0;
}

static void forget_files(struct module_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    struct map files = cache->files;
    cache->files = (struct map){0};
    pthread_mutex_unlock(&cache->lock);
    map_for_each(entry, &files)
        module_release(entry->pointer);
    map_deinit(&files);
}

void module_cache_release(struct module_cache *cache)
{
    if (atomic_fetch_sub(&cache->references, 1) != 1)
        return;
    forget_files(cache);
    module_release(cache->anonymous);
    module_release(cache->compat_vdso);
    map_deinit(&cache->pinned);
    map_deinit(&cache->devices_with_subvolumes);
    file_finder_deinit(&cache->finder);
    workers_release(cache->workers);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

void module_cache_destroy(struct module_cache *cache)
{
    if (!cache)
        return;
    /* Now, since these point to binaries that are about to go. */
    forget_files(cache);
    pthread_mutex_lock(&cache->lock);
    struct module *vdso = TAKE(cache->vdso);
    struct module *compat_vdso = TAKE(cache->compat_vdso);
    pthread_mutex_unlock(&cache->lock);
    module_release(vdso);
    module_release(compat_vdso);
    module_cache_release(cache);
}

struct module *module_cache_look_up(struct module_cache *cache, uint64_t key)
{
    pthread_mutex_lock(&cache->lock);
    struct module *module = map_get_pointer(&cache->files, key);
    if (module) {
        module_hold(module);
        module->used_at = clock_now();
    }
    pthread_mutex_unlock(&cache->lock);
    return module;
}

struct module *module_cache_find_file(struct module_cache *cache,
                                      const struct procfs_mapping *mapping, uint64_t subvolume,
                                      bool may_wait)
{
    struct module *module = module_cache_look_up(cache, module_file_key(mapping, subvolume));
    if (!module)
        return NULL;
    /* The layers of an overlay can repeat inode numbers, so the path has to agree too. */
    bool same = module->inode == mapping->inode && module->device == mapping->device &&
                module->subvolume == subvolume && module_has_path(module, mapping->path);
    if (same && (module->kind == MODULE_GENERATED || module_seems_untouched(module, may_wait)))
        return module;
    module_release(module);
    return NULL;
}

struct module *module_cache_find(struct module_cache *cache, const struct procfs_mapping *mapping,
                                 uint64_t subvolume, bool may_wait)
{
    struct module *file = module_cache_find_file(cache, mapping, subvolume, may_wait);
    struct module *module = file ? module_images_find(cache, file, mapping, may_wait) : NULL;
    module_release(file);
    return module;
}

bool module_cache_has_subvolumes(struct module_cache *cache, uint64_t device)
{
    pthread_mutex_lock(&cache->lock);
    bool has_them = map_get(&cache->devices_with_subvolumes, device);
    pthread_mutex_unlock(&cache->lock);
    return has_them;
}

/* Call with the lock. If this fails, the device's files are merely found more slowly. */
static void note_device(struct module_cache *cache, const struct module *module)
{
    if (module->subvolume)
        (void)map_put(&cache->devices_with_subvolumes, module->device, true);
}

void module_cache_remember(struct module_cache *cache, struct module *module, uint64_t key)
{
    pthread_mutex_lock(&cache->lock);
    struct module *replaced = map_get_pointer(&cache->files, key);
    module->used_at = clock_now();
    note_device(cache, module);
    if (map_put_pointer(&cache->files, key, module) == 0)
        module_hold(module);
    else
        replaced = NULL;
    pthread_mutex_unlock(&cache->lock);
    module_release(replaced);
}

struct module *module_cache_share_compat_vdso(struct module_cache *cache, struct module *fresh)
{
    pthread_mutex_lock(&cache->lock);
    if (!cache->compat_vdso)
        cache->compat_vdso = TAKE(fresh);
    struct module *module = cache->compat_vdso;
    if (module)
        module_hold(module);
    pthread_mutex_unlock(&cache->lock);
    module_release(fresh);
    return module;
}

static struct module *hold_vdso(struct module_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    struct module *module = module_hold(cache->vdso ? cache->vdso : cache->anonymous);
    pthread_mutex_unlock(&cache->lock);
    return module;
}

/* Returns a reference, or NULL if a worker has to find it. */
static struct module *find_at_once(struct module_cache *cache, const struct module_request *request)
{
    const struct procfs_mapping *mapping = request->mapping;
    bool is_vdso = strcmp(mapping->path, "[vdso]") == 0;
    if (is_vdso && mapping->end > UINT32_MAX)
        return hold_vdso(cache);
    if (is_vdso)
        return module_cache_share_compat_vdso(cache, NULL);
    if (procfs_is_anonymous(mapping))
        return module_hold(cache->anonymous);
    if (!request->may_open)
        return NULL;
    return module_cache_find(cache, mapping, 0, false);
}

/* Sets `refusal` if the file needs opening and no worker took that on. */
static struct module *order(struct module_cache *cache, const struct module_request *request,
                            int *refusal)
{
    struct module *module = find_at_once(cache, request);
    if (module)
        return module;
    module = module_create_unopened(request->mapping);
    if (module && request->may_open)
        *refusal = opening_begin(cache, module, request);
    return module;
}

struct module *module_cache_order(struct module_cache *cache, const struct module_request *request)
{
    return order(cache, request, &(int){0});
}

bool module_cache_is_pending(struct module_cache *cache, const struct module *module)
{
    return module->opening && workers_status(cache->workers, &module->opening->job) == -EINPROGRESS;
}

struct module *module_cache_settle(struct module_cache *cache, struct module *module)
{
    const struct opening *opening = module->opening;
    if (!opening || !workers_await(cache->workers, &opening->job))
        return module;
    return opening->result ? opening->result : module;
}

struct module *module_cache_get(struct module_cache *cache, const struct module_request *request)
{
    int refusal = 0;
    struct module *ordered = order(cache, request, &refusal);
    if (!ordered)
        return NULL;
    struct module *module;
    /* Where no more threads are allowed, a risk of waiting is better than no names at all. */
    if (refusal == -ENOMEM)
        module = opening_run_here(cache, request);
    else
        module = module_hold(module_cache_settle(cache, ordered));
    module_release(ordered);
    return module;
}

/* Has the device's key, so that no other job is using the root. */
struct root_closing {
    struct worker_job job;
    struct module *module;
};

static void close_root(struct worker_job *job)
{
    struct module *module = ((struct root_closing *)job)->module;
    workers_close(module->workers, workers_device_key(module->root_device), NULL,
                  TAKE_FD(module->root));
}

static void end_root_closing(struct worker_job *job)
{
    module_release(((struct root_closing *)job)->module);
    free(job);
}

/* A file that others go on using must not keep the root of its first user's container mounted. */
static void close_root_if_left(struct module *module, uint64_t now)
{
    if (!module->root_user)
        return;
    if (kill(module->root_user, 0) == 0 || errno != ESRCH)
        module->root_used_at = now;
    if (module->root_used_at + LINGER_NS > now)
        return;
    struct root_closing *closing = malloc(sizeof(*closing));
    if (!closing)
        return;
    *closing = (struct root_closing){.job = {.key = workers_device_key(module->device),
                                             .what = module->path,
                                             .run = close_root,
                                             .release = end_root_closing},
                                     .module = module_hold(module)};
    if (workers_submit(module->workers, &closing->job))
        end_root_closing(&closing->job);
    else
        module->root_user = 0;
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
    map_deinit(&cache->devices_with_subvolumes);
    map_for_each(entry, &cache->files) {
        struct module *module = entry->pointer;
        note_device(cache, module);
        close_root_if_left(module, sweep.now);
        copied += module->copy >= 0 ? (size_t)module->status.st_size : 0;
    }
    cache->copied = copied;
    pthread_mutex_unlock(&cache->lock);
    array_for_each(module, &sweep.idle)
        module_release(*module);
    array_free(&sweep.idle);
}

size_t module_cache_copied(const struct module_cache *cache)
{
    return cache->copied;
}

void module_cache_limit_copies(struct module_cache *cache, size_t bytes)
{
    cache->copy_limit = bytes;
}
