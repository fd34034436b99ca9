/*
 * Listens to a .NET process's task events, on a thread of its own.
 *
 * The runtime sends them in batches, about ten times a second, so they come late. Whoever takes
 * them must hold time back as far as dotnet_tasks_take says, which is never more than a fixed
 * grace. No function here waits for the runtime. One thread at a time.
 */
#pragma once

#include "async/event.h"
#include "model/process.h"

struct dotnet_tasks_options {
    int procfs; /* borrowed, only until the start returns */
    pid_t pid;
    size_t limit; /* bytes */
};

struct dotnet_tasks;

/* The mapped library of a .NET runtime, or NULL. Any thread. */
const struct module *dotnet_tasks_find(const struct mapping *mappings, size_t count);

int dotnet_tasks_start(const struct dotnet_tasks_options *options, struct dotnet_tasks **result);
/* Events up to now still come. */
void dotnet_tasks_stop(struct dotnet_tasks *tasks);
void dotnet_tasks_destroy(struct dotnet_tasks *tasks);

struct dotnet_tasks_round {
    /* Takes over the event's references if it returns true, as it must for a vital one. */
    bool (*put)(void *context, uint64_t time, const struct task_event *event, bool vital);
    void *context;
    uint64_t now;
};

/* Returns the time up to which all events have been given; UINT64_MAX once no more will come. */
uint64_t dotnet_tasks_take(struct dotnet_tasks *tasks, const struct dotnet_tasks_round *round);
size_t dotnet_tasks_bytes(const struct dotnet_tasks *tasks);
