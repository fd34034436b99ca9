/*
 * arm64: before a thread stops, the kernel forgets its system call and sets it up to be made again.
 */
#include <errno.h>
#include <stdint.h>

#include "elf/aarch64/instructions.h"
#include "rundown/sleeper.h"

static bool is_system_call(const struct rs_thread *thread, uint64_t address)
{
    uint32_t instruction = 0;
    process_read_thread_memory((pid_t)thread->tid, address, &instruction, sizeof(instruction));
    return instruction == A64_SVC;
}

bool sleeper_find_interrupted_call(struct rs_thread *thread)
{
    const __u64 *value = thread->registers.value;
    if (thread->stop != RS_STOP_NONE ||
        (thread->state != RS_THREAD_TRACED && thread->state != RS_THREAD_STOPPED))
        return false;
    bool failed =
        value[RS_REG_X0] == (uint64_t)-EINTR && is_system_call(thread, value[RS_REG_PC] - 4);
    if (!failed && !is_system_call(thread, value[RS_REG_PC]))
        return false;
    thread->system_call = (int32_t)value[RS_REG_X8];
    return true;
}
