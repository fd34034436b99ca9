#include "model/module.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/cleanup.h"
#include "model/module_parts.h"
#include "os/clock.h"

struct module *opening_release(struct opening *opening)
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

static void close_files(const struct module *module)
{
    cleanup_close(&module->copy);
    if (!module->workers) {
        cleanup_close(&module->fd);
        return;
    }
    workers_close(module->workers, workers_device_key(module->device), module->path, module->fd);
    workers_close(module->workers, workers_device_key(module->root_device), NULL, module->root);
    workers_release(module->workers);
}

static void destroy(struct module *module)
{
    if (module->binary_users)
        atomic_fetch_sub(module->binary_users, 1);
    if (module->names)
        module->names->destroy(module->names);
    struct module_findings *findings = module->runtimes;
    if (findings)
        findings->release(findings);
    close_files(module);
    elf_summary_deinit(&module->elf);
    array_free(&module->images.places);
    free(module->path);
    free(module);
}

void module_release(struct module *module)
{
    while (module && atomic_fetch_sub_explicit(&module->references, 1, memory_order_acq_rel) == 1) {
        struct opening *opening = module->opening;
        struct module *outer = module->outer;
        destroy(module);
        /* A stand-in is never an image. */
        module = outer ? outer : opening_release(opening);
    }
}

bool module_is_same_file(const struct module *a, const struct module *b)
{
    if (a->inode != b->inode || a->device != b->device)
        return false;
    if (a->kind == MODULE_UNOPENED || b->kind == MODULE_UNOPENED)
        return true;
    return a->subvolume == b->subvolume && a->image_start == b->image_start;
}

bool module_has_path(const struct module *module, const char *path)
{
    return strlen(module->path) == procfs_path_length(path) &&
           strncmp(module->path, path, strlen(module->path)) == 0;
}

struct module *module_create(const char *path, enum module_kind kind)
{
    static atomic_uint_fast64_t serials;
    AUTO_FREE char *copy = strndup(path, procfs_path_length(path));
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
    struct module *module = module_create(path, MODULE_GENERATED);
    if (module)
        module->names = names;
    else
        names->destroy(names);
    return module;
}

struct module *module_create_unopened(const struct procfs_mapping *mapping)
{
    struct module *module = module_create(mapping->path, MODULE_UNOPENED);
    if (module) {
        module->device = mapping->device;
        module->inode = mapping->inode;
    }
    return module;
}

void module_attach_file(struct module *module, int descriptor)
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

/* The process has just opened the file, which refreshed what the kernel knows. */
bool module_seems_untouched(const struct module *module, bool may_wait)
{
    struct statx now;
    if ((!may_wait && !module->has_quick_status) ||
        statx(module->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_CTIME, &now))
        return false;
    return now.stx_ctime.tv_sec == module->status.st_ctim.tv_sec &&
           now.stx_ctime.tv_nsec == module->status.st_ctim.tv_nsec;
}

uint64_t module_bias(const struct module *module, const struct procfs_mapping *mapping)
{
    if (module->kind == MODULE_ELF)
        return elf_summary_bias(&module->elf, mapping->start, mapping->end,
                                module->inode ? mapping->offset : 0);
    /* Anonymous memory has no offsets, so its code goes by its address. */
    return module->inode ? mapping->start - mapping->offset : 0;
}
