#include "suspend/mutex.h"

#include <linux/futex.h>
#include <stdbool.h>
#include <sys/syscall.h>

#include "os/process_handle.h"

/* The start of pthread_mutex_t. Its layout is part of glibc's ABI, for the static initialisers. */
struct mutex_start {
    uint32_t lock;
    uint32_t recursion;
    uint32_t owner;
    uint32_t users;
    uint32_t kind;
};

#define CONTENDED 2
#define KIND_BITS 0x3ff
#define KIND_ROBUST 0x10
#define KIND_INHERIT 0x20
#define KIND_PROTECT 0x40
#define CEILING_SHIFT 19

static int operation_of(const struct rs_thread *thread)
{
    return (int)thread->registers.value[RS_REG_ARGUMENT_2] & FUTEX_CMD_MASK;
}

static bool inherits_priority(const struct rs_thread *thread)
{
    return operation_of(thread) == FUTEX_LOCK_PI || operation_of(thread) == FUTEX_LOCK_PI2;
}

uint64_t mutex_awaited(const struct rs_thread *thread)
{
    /* A wait with a time limit goes on under the second name once it has been interrupted. */
    if (thread->system_call != SYS_futex && thread->system_call != SYS_restart_syscall)
        return 0;
    uint32_t expected = (uint32_t)thread->registers.value[RS_REG_ARGUMENT_3];
    /* A robust mutex is contended by a flag, and the others by a value. */
    bool is_contended = expected & FUTEX_WAITERS || expected % (1u << CEILING_SHIFT) == CONTENDED;
    bool waits = operation_of(thread) == FUTEX_WAIT || operation_of(thread) == FUTEX_WAIT_BITSET;
    return inherits_priority(thread) || (waits && is_contended)
               ? thread->registers.value[RS_REG_ARGUMENT_1]
               : 0;
}

void mutex_sight(const struct rs_thread *thread, struct mutex_sighting *sighting)
{
    *sighting = (struct mutex_sighting){0};
    uint64_t address = mutex_awaited(thread);
    if (!address)
        return;
    uint32_t expected = (uint32_t)thread->registers.value[RS_REG_ARGUMENT_3];
    bool inherits = inherits_priority(thread);

    struct mutex_start mutex;
    if (process_read_thread_memory((pid_t)thread->tid, address, &mutex, sizeof(mutex)) !=
            sizeof(mutex) ||
        mutex.kind & ~KIND_BITS || inherits != !!(mutex.kind & KIND_INHERIT))
        return;
    uint32_t owner = mutex.owner;
    if (mutex.kind & (KIND_ROBUST | KIND_INHERIT)) {
        owner = mutex.lock & FUTEX_WAITERS ? mutex.lock & FUTEX_TID_MASK : 0;
    } else {
        uint32_t state = mutex.kind & KIND_PROTECT ? expected % (1u << CEILING_SHIFT) : expected;
        if (state != CONTENDED || mutex.lock == 0 || mutex.users == 0)
            return;
    }
    if (owner && owner <= FUTEX_TID_MASK)
        *sighting = (struct mutex_sighting){address, owner};
}
