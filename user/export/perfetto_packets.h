/*
 * Perfetto's trace packets, and the names and stacks that those of one sequence share. What a
 * packet refers to is interned before the packet is begun, and travels in it. One thread at a time.
 */
#pragma once

#include <stdio.h>

#include "analysis/locations.h"

/* Set `file` and `locations`, and zero the rest. */
struct perfetto_packets {
    FILE *file;
    struct locations *locations;
    struct buffer out;
    struct buffer interned; /* for the next packet */
    struct map known;
    size_t mark;
    uint32_t earlier_sequences;
    bool started; /* the sequence has a packet */
};

void perfetto_packets_deinit(struct perfetto_packets *packets);

/* Between begin and end, append the packet's fields to `out`. A time of 0 is left out. */
void perfetto_packet_begin(struct perfetto_packets *packets, uint64_t time);
void perfetto_packet_end(struct perfetto_packets *packets);
/* Later packets share nothing with earlier ones but their tracks. */
void perfetto_packets_next_sequence(struct perfetto_packets *packets);
/* Writes what is left. Returns -ENOMEM if memory ran out at any point. */
int perfetto_packets_finish(struct perfetto_packets *packets);

/* Each returns an interned id; that of an empty stack is 0. */
uint64_t perfetto_intern_name(struct perfetto_packets *packets, const char *name);
uint64_t perfetto_intern_stack(struct perfetto_packets *packets, uint32_t path);
