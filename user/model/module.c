#include "model/module.h"

#include <errno.h>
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

struct module *module_create(const char *path, enum module_kind kind)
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

uint64_t module_bias(const struct module *module, const struct procfs_mapping *mapping)
{
    if (module->kind == MODULE_ELF)
        return elf_summary_bias(&module->elf, mapping->start, mapping->end,
                                module->inode ? mapping->offset : 0);
    /* Anonymous memory has no offsets, so its code goes by its address. */
    return module->inode ? mapping->start - mapping->offset : 0;
}
