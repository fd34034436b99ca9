/* Every read of a binary's file, as a job on its module's workers. */
#include <errno.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "model/binary_store.h"
#include "model/identity.h"
#include "os/clock.h"

#define RETRY_NS (NS_PER_SECOND / 2)
#define UNTIL_JOB_ENDS UINT64_MAX
#define MAX_VERIFIED 1024

/* It owns all that it touches, since its caller may give up on it. */
struct reading {
    struct worker_job job;
    atomic_uint references;
    int (*read)(struct reading *reading);
    struct part_request request; /* only `module` is set unless it is for a part */
    struct binary_store *store;  /* NULL for module_read */
    bool has_ended;              /* under the store's lock */
    int status;
    struct part *part;
    uint64_t offset;
    size_t size;
    uint8_t bytes[];
};

static void reading_release(struct reading *reading)
{
    if (atomic_fetch_sub(&reading->references, 1) != 1)
        return;
    struct binary_store *store = reading->store;
    if (store) {
        parts_release(&store->parts, reading->part);
        parts_release(&store->parts, reading->request.parent);
    }
    /* The module keeps the binary, whose root may be the parent; the store outlasts both. */
    module_release(reading->request.module);
    binary_store_release(store);
    free(reading);
}

static void cleanup_reading(struct reading **reading)
{
    if (*reading)
        reading_release(*reading);
}

static void run_reading(struct worker_job *job)
{
    struct reading *reading = (struct reading *)job;
    reading->status = reading->read(reading);
    struct binary_store *store = reading->store;
    if (!store)
        return;
    uint64_t serial = reading->request.module->serial;
    pthread_mutex_lock(&store->lock);
    reading->has_ended = true;
    if (reading->status && reading->status != -ESTALE)
        (void)map_put(&store->retry_at, serial, clock_now() + RETRY_NS);
    else
        map_remove(&store->retry_at, serial);
    pthread_mutex_unlock(&store->lock);
}

static void end_reading(struct worker_job *job)
{
    reading_release((struct reading *)job);
}

static struct reading *reading_create(struct binary_store *store, struct module *module,
                                      int (*read)(struct reading *reading), size_t size)
{
    struct reading *reading = calloc(1, sizeof(*reading) + size);
    if (!reading)
        return NULL;
    reading->job = (struct worker_job){.key = workers_device_key(module->device),
                                       .what = module->path,
                                       .run = run_reading,
                                       .release = end_reading};
    reading->references = 1;
    reading->read = read;
    reading->request.module = module_hold(module);
    reading->store = store;
    reading->size = size;
    if (store)
        store->references++;
    return reading;
}

/* So that a file system that hangs gets one job for each file, and not one for each frame. */
static void note_overdue(struct reading *reading)
{
    struct binary_store *store = reading->store;
    if (!store)
        return;
    pthread_mutex_lock(&store->lock);
    if (!reading->has_ended)
        (void)map_put(&store->retry_at, reading->request.module->serial, UNTIL_JOB_ENDS);
    pthread_mutex_unlock(&store->lock);
}

/* Returns whether it has run and succeeded. */
static bool perform(struct reading *reading)
{
    struct workers *workers = reading->request.module->workers;
    reading->references++;
    int refusal = workers ? workers_submit(workers, &reading->job) : -ENOMEM;
    if (refusal)
        reading->references--;
    if (refusal == -EBUSY)
        return false;
    /* Where no more threads are allowed, a risk of waiting is better than no names at all. */
    if (refusal) {
        run_reading(&reading->job);
    } else if (!workers_await(workers, &reading->job)) {
        note_overdue(reading);
        return false;
    }
    return reading->status == 0;
}

static bool is_delayed(struct binary_store *store, const struct module *module)
{
    pthread_mutex_lock(&store->lock);
    uint64_t retry_at = map_get(&store->retry_at, module->serial);
    pthread_mutex_unlock(&store->lock);
    return retry_at && clock_now() < retry_at;
}

bool binary_is_delayed(const struct module *module)
{
    struct binary *binary = binary_of(module);
    if (module->kind != MODULE_ELF || module->rewritten)
        return false;
    return !binary || is_delayed(binary->store, module);
}

/* It changes when a read on this thread meets trouble that says nothing about the file. */
static unsigned trouble_count(void)
{
    return elf_failure_count() + shortage_count();
}

/*
 * Call after reading: a file can be rewritten under an open descriptor, as by `cp`. Returns -EAGAIN
 * if the file has its content now but may have lacked it during the read.
 */
static int check_content(struct binary_store *store, struct module *module)
{
    if (module->copy >= 0)
        return 0;
    struct stat status;
    if (fstat(module->fd, &status))
        return -EIO;
    uint64_t changed_at = clock_nanoseconds(status.st_ctim);
    if (changed_at == clock_nanoseconds(module->status.st_ctim))
        return 0;
    pthread_mutex_lock(&store->lock);
    bool is_verified = map_get(&store->verified, module->serial) == changed_at;
    pthread_mutex_unlock(&store->lock);
    if (is_verified)
        return 0;

    unsigned trouble = trouble_count();
    uint64_t identity = file_identity(module->fd);
    if (trouble_count() != trouble)
        return -EIO;
    if (identity != binary_of(module)->identity) {
        module->rewritten = true;
        return -ENOEXEC;
    }
    pthread_mutex_lock(&store->lock);
    if (store->verified.count >= MAX_VERIFIED)
        map_deinit(&store->verified);
    (void)map_put(&store->verified, module->serial, changed_at);
    pthread_mutex_unlock(&store->lock);
    return -EAGAIN;
}

static int load_once(struct reading *reading)
{
    const struct part_request *request = &reading->request;
    struct parts *parts = &reading->store->parts;
    size_t room = request->shares * reading->store->share;
    parts_reserve(parts, room);
    unsigned trouble = trouble_count();
    struct part *part = NULL;
    int status = request->load(request, &part);
    if (status == 0 && trouble_count() != trouble)
        status = -EIO;
    int content = check_content(reading->store, request->module);
    parts_unreserve(parts, room);
    if (content == 0 && status == 0) {
        reading->part = parts_add(parts, request->parent, request->key, part);
        return 0;
    }
    if (part)
        part->destroy(part);
    if (status == -ESTALE)
        parts_forget(parts, request->parent);
    return content ? content : status;
}

static int load_part(struct reading *reading)
{
    /* Another thread's job for the same part may have been ahead in the queue. */
    reading->part =
        parts_find(&reading->store->parts, reading->request.parent, reading->request.key);
    if (reading->part)
        return 0;
    int status = load_once(reading);
    return status == -EAGAIN ? load_once(reading) : status;
}

struct part *binary_get_part(const struct part_request *request)
{
    struct module *module = request->module;
    struct binary_store *store = binary_of(module)->store;
    struct part *part = parts_find(&store->parts, request->parent, request->key);
    if (part || module->rewritten || is_delayed(store, module))
        return part;
    CLEANUP(cleanup_reading) struct reading *reading = reading_create(store, module, load_part, 0);
    if (!reading)
        return NULL;
    reading->request = *request;
    parts_hold(&store->parts, request->parent);
    if (!perform(reading))
        return NULL;
    /*
     * Here, so that the worker's later release finds nothing that it would keep from being dropped.
     */
    parts_release(&store->parts, TAKE(reading->request.parent));
    return TAKE(reading->part);
}

static int identify(struct reading *reading)
{
    struct module *module = reading->request.module;
    unsigned trouble = trouble_count();
    uint64_t identity = file_identity(module_content(module));
    bool is_sound = identity && module_is_as_opened(module);
    if (trouble_count() != trouble)
        return -EIO;
    if (!is_sound) {
        module->rewritten = true;
        return -ENOEXEC;
    }
    pthread_mutex_lock(&reading->store->lock);
    int status = map_put(&reading->store->identities, module->serial, identity);
    pthread_mutex_unlock(&reading->store->lock);
    return status;
}

static uint64_t take_identity(struct binary_store *store, const struct module *module)
{
    pthread_mutex_lock(&store->lock);
    uint64_t identity = map_get(&store->identities, module->serial);
    map_remove(&store->identities, module->serial);
    pthread_mutex_unlock(&store->lock);
    return identity;
}

uint64_t binary_get_identity(struct binary_store *store, struct module *module)
{
    uint64_t identity = take_identity(store, module);
    if (identity || is_delayed(store, module))
        return identity;
    CLEANUP(cleanup_reading) struct reading *reading = reading_create(store, module, identify, 0);
    if (!reading || !perform(reading))
        return 0;
    return take_identity(store, module);
}

static int read_bytes(struct reading *reading)
{
    return elf_read_at(module_content(reading->request.module), reading->bytes, reading->size,
                       reading->offset);
}

bool module_read(struct module *module, uint64_t offset, void *bytes, size_t size)
{
    CLEANUP(cleanup_reading)
    struct reading *reading = reading_create(NULL, module, read_bytes, size);
    if (!reading)
        return false;
    reading->offset = offset;
    if (!perform(reading))
        return false;
    memcpy(bytes, reading->bytes, size);
    return true;
}

void binary_close_kept_file(struct workers *workers, struct kept_file *file)
{
    if (workers && !file->in_memory)
        workers_close(workers, workers_device_key(file->status.st_dev), NULL, TAKE_FD(file->fd));
}
