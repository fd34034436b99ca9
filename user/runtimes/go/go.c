#include "runtimes/go/go.h"

#include "runtimes/go/facts.h"
#include "runtimes/go/format.h"
#include "runtimes/go/goroutines.h"
#include "runtimes/go/labels.h"
#include "runtimes/go/threads.h"
#include "runtimes/host_walker.h"

static void configure(struct runtime_file file, struct rs_runtimes *known)
{
    known->go = go_layout(file);
}

static size_t name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                         struct code_address *frames)
{
    uint64_t value = RS_FRAME_VALUE(*words);
    if (value & RS_GO_LABELS) {
        instance->labels = go_labels_find(instance, value, time);
        return 0;
    }
    *frames = (struct code_address){instance->file.module, value};
    return 1;
}

const struct runtime go_runtime = {
    .name = "Go",
    .libraries = {"go", .names = LIBRARY_MARKS("runtime.", "runtime/", "internal/", "syscall.",
                                               "sync.", "os.", "time.", "net.", "net/", "io.",
                                               "bufio.", "golang.org/x/sys/")},
    .facts_size = sizeof(struct go_facts),
    .detect = go_detect,
    .extra_format = &go_format,
    .state_size = sizeof(struct go_labels),
    .detach = go_labels_detach,
    .frame_kind = RS_FRAME_go,
    .configure = configure,
    .take_note = go_labels_take_note,
    .name_frame = name_frame,
    .read_thread = go_read_thread,
    .close_reader = host_walker_close,
    .list_parked = go_list_goroutines,
};
