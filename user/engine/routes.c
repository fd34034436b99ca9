#include "engine/routes.h"

#include "base/cleanup.h"
#include "trace/codec.h"

uint64_t routes_outputs_of(const struct routes *routes, uint32_t slots)
{
    uint64_t outputs = 0;
    for_each_bit(slot, slots)
        outputs |= routes->slots[slot] ? routes->slots[slot]->outputs : 0;
    return outputs;
}

uint64_t routes_with_room(const struct routes *routes, uint64_t outputs)
{
    for_each_bit(output, outputs)
        if (!queue_has_room(routes->queues[output]))
            outputs &= ~(1ull << output);
    return outputs;
}

void routes_put(const struct routes *routes, uint64_t outputs, struct trace_record record,
                struct module *module, enum queue_priority priority)
{
    record.time = routes->time;
    record.late = routes->late;
    for_each_bit(output, outputs)
        queue_put_record(routes->queues[output], &record, module, priority);
}

void routes_note_gap(const struct routes *routes, struct slot_state *slot, uint64_t cpu,
                     uint64_t taken)
{
    uint64_t *seen = &slot->seen[cpu].taken;
    if (taken <= *seen)
        return;
    slot->lost += taken - *seen;
    for_each_bit(output, slot->outputs)
        queue_note_lost(routes->queues[output], taken - *seen);
    *seen = taken;
}

void routes_take_counters(const struct routes *routes, const struct message *message)
{
    struct slot_state *slot = routes->slots[message->slot];
    if (!slot)
        return;
    const struct trace_counters *counters = &message->counters;
    routes_note_gap(routes, slot, counters->cpu, counters->taken);
    slot->seen[counters->cpu].ring_full = counters->ring_full;
    struct trace_record record = {
        .type = TRACE_COUNTERS, .time = routes->time, .counters = *counters};
    for_each_bit(output, slot->outputs)
        queue_put_record(routes->queues[output], &record, NULL,
                         message->outputs >> output & 1 ? QUEUE_ALWAYS : QUEUE_DROPPABLE);
}

static void open_output(struct routes *routes, uint64_t output, const struct message *message)
{
    struct slot_state *slot = routes->slots[message->slot];
    routes->queues[output] = message->queue;
    routes->outputs |= 1ull << output;
    slot->outputs |= 1ull << output;
    /* Counters before its start record tell a trace where its own counts begin. */
    for (unsigned cpu = 0; cpu < routes->cpu_count; cpu++) {
        struct trace_record record = {
            .type = TRACE_COUNTERS, .time = routes->time, .counters = slot->seen[cpu]};
        record.counters.cpu = cpu;
        if (record.counters.taken)
            queue_put_record(message->queue, &record, NULL, QUEUE_ALWAYS);
    }
}

static void close_output(struct routes *routes, uint64_t output, const struct message *message)
{
    routes->outputs &= ~(1ull << output);
    routes->slots[message->slot]->outputs &= ~(1ull << output);
    queue_put_end(TAKE(routes->queues[output]), routes->time);
}

static void put_encoded(struct queue *queue, const struct message *message, uint64_t time)
{
    struct cursor in = cursor_over(message + 1, message->size);
    struct trace_record record;
    uint64_t clock = 0;
    if (trace_decode_record(&in, &record, &clock) != 1)
        return;
    record.time = time;
    queue_put_record(queue, &record, NULL, QUEUE_ALWAYS);
}

void routes_take_output_message(struct routes *routes, const struct message *message)
{
    for_each_bit(output, message->outputs) {
        struct queue *queue = routes->queues[output];
        switch (message->type) {
        case MESSAGE_OPEN:
            open_output(routes, output, message);
            break;
        case MESSAGE_RECORD:
            put_encoded(queue, message, routes->time);
            break;
        case MESSAGE_SNAPSHOT:
            queue_put_snapshot(queue, routes->time, message + 1, message->size);
            break;
        case MESSAGE_SYNC:
            queue_put_sync(queue, routes->time, message->sync);
            break;
        case MESSAGE_CUT:
            queue_put_cut(queue, routes->time);
            break;
        case MESSAGE_CLOSE:
            close_output(routes, output, message);
            break;
        }
    }
}
