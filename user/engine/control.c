#include "engine/control.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "base/text.h"
#include "engine/state.h"
#include "os/clock.h"
#include "os/thread.h"
#include "trace/codec.h"

#define WRITERS_TIMEOUT_NS (2 * NS_PER_SECOND)

const struct engine_resources *engine_resources(const struct engine *engine)
{
    return &engine->resources;
}

void *engine_plugin(const struct engine *engine, size_t index)
{
    return engine->plugins[index].self;
}

void engine_hurry(struct engine *engine)
{
    wakeup_ring(engine->drain_wakeup);
}

uint64_t engine_hold(struct engine *engine)
{
    merge_publish(engine_control_source(engine), 0);
    return clock_now();
}

void *engine_push_item(struct engine *engine, uint64_t time, size_t size)
{
    return merge_push_surely(engine_control_source(engine), time, size);
}

void engine_release(struct engine *engine)
{
    merge_publish(engine_control_source(engine), MERGE_IDLE);
    engine_hurry(engine);
}

void *engine_push_notice(struct engine *engine, uint64_t time, size_t size)
{
    return merge_push(engine_notice_source(engine), time, size);
}

bool engine_has_room(const struct engine *engine)
{
    return merge_has_room(engine_control_source(engine), sizeof(struct message));
}

struct message *engine_push(struct engine *engine, uint64_t time, enum message_type type,
                            unsigned slot, uint64_t outputs, size_t extra)
{
    struct message *message = engine_push_item(engine, time, sizeof(*message) + extra);
    *message = (struct message){.type = (uint8_t)type, .slot = (uint8_t)slot, .outputs = outputs};
    return message;
}

void engine_push_record(struct engine *engine, uint64_t time, uint64_t outputs,
                        const struct trace_record *record)
{
    CLEANUP(buffer_deinit) struct buffer encoded = {0};
    for (unsigned turns = 0;; shortage_wait(&turns)) {
        trace_encode_record(&encoded, record, &(uint64_t){0});
        if (!encoded.failed)
            break;
        buffer_deinit(&encoded);
    }
    struct message *message = engine_push(engine, time, MESSAGE_RECORD, 0, outputs, encoded.size);
    message->size = encoded.size;
    memcpy(message + 1, encoded.data, encoded.size);
}

void engine_send_record(struct engine *engine, uint64_t outputs, const struct trace_record *record)
{
    engine_push_record(engine, engine_hold(engine), outputs, record);
    engine_release(engine);
}

void engine_push_counters_to(struct engine *engine, struct merge_source *source, unsigned slot,
                             uint64_t needed_by)
{
    for (unsigned cpu = 0; cpu < engine->resources.cpu_count; cpu++) {
        struct rs_counter counter = kernel_counter(engine->resources.kernel, slot, cpu);
        if (counter.taken == 0)
            continue;
        /* The clock comes after the counter, so every sample counted is earlier in the merge. */
        uint64_t time = clock_now();
        struct message *message =
            (needed_by ? merge_push_always : merge_push)(source, time, sizeof(*message));
        if (message)
            *message = (struct message){.type = MESSAGE_COUNTERS,
                                        .slot = (uint8_t)slot,
                                        .outputs = needed_by,
                                        .counters = {cpu, counter.taken, counter.dropped, 0}};
    }
}

void engine_push_counters(struct engine *engine, unsigned slot, uint64_t needed_by)
{
    engine_push_counters_to(engine, engine_control_source(engine), slot, needed_by);
}

int engine_claim_slot(struct engine *engine)
{
    int slot = __builtin_ctz(~engine->taken_slots);
    if (slot >= RS_SLOTS)
        return -EBUSY;
    struct slot_state *state = &engine->slots[slot];
    state->has_lost_notices = false;
    state->is_detached = false;
    state->lost = 0;
    for (size_t i = 0; i < RS_STOP_COUNT; i++)
        state->by_stop[i] = 0;
    for (size_t i = 0; i < RS_RECORD_TYPES; i++)
        state->dropped[i] = 0;
    engine->taken_slots |= 1u << slot;
    return slot;
}

static void send_message(struct engine *engine, struct message message)
{
    *(struct message *)engine_push_item(engine, engine_hold(engine), sizeof(message)) = message;
    engine_release(engine);
}

void engine_attach_slot(struct engine *engine, unsigned slot, const struct slot_observer *observer)
{
    send_message(engine, (struct message){MESSAGE_ATTACH, (uint8_t)slot, .observer = observer});
}

static void set_bit(atomic_uint *set, unsigned slot, bool value)
{
    *set = (*set & ~(1u << slot)) | (unsigned)value << slot;
}

void engine_configure_slot(struct engine *engine, unsigned slot, const struct rs_slot *settings,
                           bool is_broad)
{
    set_bit(&engine->broad_slots, slot, is_broad);
    kernel_configure_slot(engine->resources.kernel, slot, settings);
    send_message(engine, (struct message){
                             MESSAGE_CONFIGURE, (uint8_t)slot,
                             .settings = {settings->unwind, settings->no_inherit,
                                          settings->scope == RS_SCOPE_ALL && !settings->has_user}});
}

void engine_restart_slot(struct engine *engine, unsigned slot)
{
    send_message(engine, (struct message){.type = MESSAGE_RESTART, .slot = (uint8_t)slot});
    set_bit(&engine->counted_slots, slot, true);
}

void engine_set_gate(struct engine *engine, unsigned slot, bool is_open)
{
    kernel_set_gate(engine->resources.kernel, slot, is_open);
}

void engine_settle_slot(struct engine *engine, unsigned slot)
{
    if (kernel_await_writers(engine->resources.kernel, WRITERS_TIMEOUT_NS))
        log_warning("a CPU was still writing a sample, which is counted as lost");
    set_bit(&engine->counted_slots, slot, false);
}

void engine_detach_slot(struct engine *engine, unsigned slot)
{
    send_message(engine, (struct message){.type = MESSAGE_DETACH, .slot = (uint8_t)slot});
}

bool engine_slot_is_detached(const struct engine *engine, unsigned slot)
{
    return engine->slots[slot].is_detached;
}

void engine_free_slot(struct engine *engine, unsigned slot)
{
    kernel_clear_slot(engine->resources.kernel, slot);
    set_bit(&engine->broad_slots, slot, false);
    set_bit(&engine->taken_slots, slot, false);
}

struct slot_counts engine_slot_counts(const struct engine *engine, unsigned slot)
{
    const struct slot_state *state = &engine->slots[slot];
    struct slot_counts counts = {.lost = state->lost};
    for (size_t i = 0; i < RS_STOP_COUNT; i++)
        counts.by_stop[i] = state->by_stop[i];
    for (unsigned cpu = 0; cpu < engine->resources.cpu_count; cpu++)
        counts.taken += kernel_counter(engine->resources.kernel, slot, cpu).taken;
    return counts;
}

bool engine_has_lost_notices(const struct engine *engine, unsigned slot)
{
    return engine->slots[slot].has_lost_notices;
}

void engine_clear_lost_notices(struct engine *engine, unsigned slot)
{
    engine->slots[slot].has_lost_notices = false;
}

uint32_t engine_slots_wanting(const struct engine *engine, pid_t pid)
{
    return engine->broad_slots | kernel_target_slots(engine->resources.kernel, pid);
}

uint64_t engine_take_dropped(struct engine *engine, unsigned slot, enum rs_record_type type)
{
    return kernel_take_dropped(engine->resources.kernel, slot, type) +
           atomic_exchange(&engine->slots[slot].dropped[type], 0);
}

uint64_t engine_claim_output(struct engine *engine)
{
    uint64_t output = ~engine->taken_outputs & (engine->taken_outputs + 1);
    engine->taken_outputs |= output;
    return output;
}

void engine_free_output(struct engine *engine, uint64_t output)
{
    engine->taken_outputs &= ~output;
}
