#include "sdk/region.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ringside/async.h"

#ifndef MFD_NOEXEC_SEAL
#define MFD_NOEXEC_SEAL 8u
#endif

#define MARKER_SIZE 4096
/* A thread that found no slot looks again after this many hooks. */
#define CLAIM_INTERVAL 1024
#define WRITER_SIZE 8192
#define PRIVATE_SIZE (1u << 20)
#define ALL_PRIVATE_SIZE (PRIVATE_SIZE + RS_ASYNC_SLOTS * WRITER_SIZE)

_Static_assert(sizeof(struct writer) <= WRITER_SIZE, "a writer must fit its pages");
_Static_assert(sizeof(struct sdk_private) <= PRIVATE_SIZE, "the sites must fit their pages");
_Static_assert(sizeof(struct rs_async_header) <= RS_ASYNC_NAMES_OFFSET, "the slots must fit");

/* Stand-ins for the control word. The first sends a hook here, to make the real one. */
static const uint32_t not_made = RS_ASYNC_TASKS;
static const uint32_t unavailable = 0;

const uint32_t *ringside_control_ = &not_made;
SDK_THREAD_LOCAL struct writer *ringside_writer_;
struct sdk_private *ringside_private_;

static SDK_THREAD_LOCAL unsigned hooks_until_claim;
static struct rs_async_header *header;
static pthread_key_t exit_key;
static bool has_handlers;
static bool parent_was_recorded;

static void unmap_all(void)
{
    if (header)
        munmap(header, RS_ASYNC_FILE_SIZE);
    if (ringside_private_)
        munmap(ringside_private_, ALL_PRIVATE_SIZE);
    header = NULL;
    ringside_private_ = NULL;
}

static void on_fork_child(void)
{
    int saved = errno;
    if (header)
        parent_was_recorded = __atomic_load_n(&header->control, __ATOMIC_RELAXED) & RS_ASYNC_TASKS;
    ringside_writer_ = NULL;
    hooks_until_claim = 0;
    __atomic_store_n(&ringside_control_, &not_made, __ATOMIC_RELAXED);
    unmap_all();
    errno = saved;
}

static void on_thread_exit(void *unused)
{
    (void)unused;
    struct writer *writer = ringside_writer_;
    ringside_writer_ = NULL;
    if (writer)
        __atomic_store_n(&writer->slot->state, RS_ASYNC_EXITED, __ATOMIC_RELEASE);
}

/* pthread_atfork takes a lock, so it cannot wait for the first hook. */
__attribute__((constructor(101))) static void install_handlers(void)
{
    int saved = errno;
    has_handlers = pthread_key_create(&exit_key, on_thread_exit) == 0 &&
                   pthread_atfork(NULL, NULL, on_fork_child) == 0;
    errno = saved;
}

static void *map(size_t size, int protection, int flags, int fd)
{
    void *memory = mmap(NULL, size, protection, flags, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* Memory starts with no access, so that mlockall does not make all of it resident. */
static bool open_up(void *memory, size_t size)
{
    /* Where pages are large, several writers share one. */
    size_t lead = (uintptr_t)memory % (size_t)getpagesize();
    return memory && mprotect((char *)memory - lead, lead + size, PROT_READ | PROT_WRITE) == 0;
}

static bool map_all(int fd)
{
    if (ftruncate(fd, RS_ASYNC_FILE_SIZE) ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        return false;
    ringside_private_ = map(ALL_PRIVATE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    struct rs_async_header *shared = map(RS_ASYNC_FILE_SIZE, PROT_NONE, MAP_SHARED, fd);
    if (!open_up(ringside_private_, PRIVATE_SIZE) || !open_up(shared, RS_ASYNC_RINGS_OFFSET)) {
        if (shared)
            munmap(shared, RS_ASYNC_FILE_SIZE);
        return false;
    }
    header = shared;
    madvise(header, RS_ASYNC_FILE_SIZE, MADV_DONTDUMP);
    header->magic = RS_ASYNC_MAGIC;
    if (parent_was_recorded || secure_getenv(RS_ASYNC_EARLY_VARIABLE))
        header->control = RS_ASYNC_ALL;
    void *marker = map(MARKER_SIZE, PROT_READ | PROT_EXEC, MAP_SHARED, fd);
    /* A child must never seem to be the owner, even before its handlers have run. */
    if (marker)
        madvise(marker, MARKER_SIZE, MADV_DONTFORK);
    return marker;
}

static void make_region(void)
{
    /* Past this limit, ftruncate would raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < RS_ASYNC_FILE_SIZE)
        return;
    int fd = memfd_create(RS_ASYNC_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_NOEXEC_SEAL);
    if (fd < 0)
        fd = memfd_create(RS_ASYNC_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return;
    if (map_all(fd))
        __atomic_store_n(&ringside_control_, &header->control, __ATOMIC_RELEASE);
    else
        unmap_all();
    syscall(SYS_close, fd); /* close() is a cancellation point */
}

static struct writer *take_slot(uint32_t index)
{
    struct rs_async_slot *slot = &header->slots[index];
    uint32_t state = RS_ASYNC_FREE;
    if (__atomic_load_n(&slot->state, __ATOMIC_RELAXED) != RS_ASYNC_FREE ||
        !__atomic_compare_exchange_n(&slot->state, &state, RS_ASYNC_CLAIMED, false,
                                     __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        return NULL;
    uint8_t *ring = (uint8_t *)header + RS_ASYNC_RING_OFFSET(index);
    struct writer *writer =
        (void *)((char *)ringside_private_ + PRIVATE_SIZE + (size_t)index * WRITER_SIZE);
    if (!open_up(ring, RS_ASYNC_RING_SIZE) || !open_up(writer, WRITER_SIZE) ||
        pthread_setspecific(exit_key, writer)) {
        __atomic_store_n(&slot->state, RS_ASYNC_FREE, __ATOMIC_RELEASE);
        return NULL;
    }
    *writer = (struct writer){.slot = slot, .ring = ring};
    __atomic_store_n(&slot->tid, (uint32_t)syscall(SYS_gettid), __ATOMIC_RELAXED);
    __atomic_store_n(&slot->state, RS_ASYNC_LIVE, __ATOMIC_RELEASE);
    uint32_t used = __atomic_load_n(&header->slots_used, __ATOMIC_RELAXED);
    while (used <= index &&
           !__atomic_compare_exchange_n(&header->slots_used, &used, index + 1, true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
    }
    return writer;
}

static void claim(void)
{
    const uint32_t *control = __atomic_load_n(&ringside_control_, __ATOMIC_RELAXED);
    /* While one thread makes the region, the hooks of the others do nothing. */
    if (control == &not_made && has_handlers &&
        __atomic_compare_exchange_n(&ringside_control_, &control, &unavailable, false,
                                    __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE))
        make_region();
    control = __atomic_load_n(&ringside_control_, __ATOMIC_ACQUIRE);
    if (control == &not_made || !(__atomic_load_n(control, __ATOMIC_RELAXED) & RS_ASYNC_TASKS))
        return;
    if (hooks_until_claim == 0)
        for (uint32_t index = 0; index < RS_ASYNC_SLOTS && !ringside_writer_; index++)
            ringside_writer_ = take_slot(index);
    if (ringside_writer_)
        return;
    hooks_until_claim = hooks_until_claim ? hooks_until_claim - 1 : CLAIM_INTERVAL;
    __atomic_fetch_add(&header->unplaced, 1, __ATOMIC_RELAXED);
}

struct writer *ringside_claim_(void)
{
    int saved = errno;
    claim();
    errno = saved;
    return ringside_writer_;
}

void ringside_give_up_(uint32_t control)
{
    __atomic_compare_exchange_n(&header->control, &control, control & ~(uint32_t)RS_ASYNC_GROUPS,
                                false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

uint32_t ringside_define_(struct site *entry, const char *function, const char *file, uint32_t line)
{
    const char *name = function ? function : "";
    const char *path = file ? file : "";
    size_t name_size = strnlen(name, RS_ASYNC_MAX_NAME);
    size_t path_size = strlen(path);
    if (path_size > RS_ASYNC_MAX_NAME) {
        path += path_size - RS_ASYNC_MAX_NAME;
        path_size = RS_ASYNC_MAX_NAME;
    }
    uint32_t units = (uint32_t)(sizeof(line) + name_size + path_size + 2) / RS_ASYNC_SITE_UNIT + 1;
    uint32_t capacity = RS_ASYNC_NAMES_SIZE / RS_ASYNC_SITE_UNIT;
    uint32_t *used = &ringside_private_->names_used;
    if (__atomic_load_n(used, __ATOMIC_RELAXED) >= capacity)
        return 0;
    uint32_t id = __atomic_fetch_add(used, units, __ATOMIC_RELAXED) + 1;
    if (id + units > capacity)
        return 0;

    /* The memory is still zero, which ends both texts. */
    char *at = (char *)header + RS_ASYNC_NAMES_OFFSET + (size_t)id * RS_ASYNC_SITE_UNIT;
    at = mempcpy(mempcpy(at, &line, sizeof(line)), name, name_size);
    memcpy(at + 1, path, path_size); /* NOLINT(bugprone-not-null-terminated-result) */

    uint32_t vacant = 0;
    if (__atomic_compare_exchange_n(&entry->id, &vacant, SDK_SITE_BUSY, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED)) {
        entry->function = function;
        entry->file = file;
        entry->line = line;
        __atomic_store_n(&entry->id, id, __ATOMIC_RELEASE);
    }
    return id;
}
