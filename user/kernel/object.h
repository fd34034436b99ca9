/*
 * The BPF objects that the program carries, and the programs and maps of the main one. That object
 * comes in two builds, so they are found by name. One thread at a time.
 */
#pragma once

#include <bpf/libbpf.h>

#include "abi/shared.h"
#include "kernel/tier.h"

/* Those of bpf/core/ that this folder runs itself. Sources find theirs by name. */
#define EACH_PROGRAM(X)  \
    X(identify_recorder) \
    X(identify_cgroup) X(change_slots) X(name_address) X(list_threads) X(list_images)

#define EACH_MAP(X) \
    X(cpus)         \
    X(rings)        \
    X(scratches)    \
    X(processes)    \
    X(dying)        \
    X(switched_threads) X(tables) X(mappings) X(rows) X(learned) X(process_runtimes) X(memos)

#define PROGRAM_MEMBER(name) struct bpf_program *name;
#define MAP_MEMBER(name) struct bpf_map *name;

struct object {
    struct bpf_object *handle;
    struct {
        EACH_PROGRAM(PROGRAM_MEMBER)
    } progs;
    struct {
        EACH_MAP(MAP_MEMBER)
    } maps;
    struct bpf_map *shared_map;
    char compiler[RS_VERSION_SIZE];
    struct rs_settings *settings; /* to be filled in, and only until loading */
    struct rs_shared *shared;     /* once loaded */
};

/* Deinit is safe after a failure of either. */
int object_init(struct object *object, enum kernel_tier tier);
int object_load(struct object *object);
void object_deinit(struct object *object);

/*
 * Loads one program of bpf/probes.bpf.c with the one map that it uses, and runs it if it is of a
 * kind that can be run. Returns 0, or the kernel's refusal.
 */
int object_probe(const char *program_name, const char *map_name);
