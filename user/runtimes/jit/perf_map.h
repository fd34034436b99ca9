/*
 * The two files in which JITs tell perf of their code: /tmp/perf-PID.map, which is text, and the
 * binary jitdump. Each reader follows its file as it grows. Zeroed is new. One thread at a time.
 */
#pragma once

#include "runtimes/jit/name_fetcher.h"

struct perf_map {
    uint64_t offset;
    uint64_t last_bytes; /* those before the offset, to notice a file that was written afresh */
    bool in_long_line;
    struct code_entry last; /* whose name may go on in the next line */
    char name[CODE_MAX_NAME];
};

/* A time by which all that was read from the file had been written, which was after `earliest`. */
uint64_t perf_file_written_by(int fd, uint64_t earliest);

/* New entries are no older than `time`. Returns -EAGAIN if it stopped short of the end. */
int perf_map_read(struct perf_map *map, int fd, uint64_t time, const struct code_sink *names);
int perf_map_open(const struct process_handle *process);
/* Says what a failure of perf_map_open means. Returns the code. */
int perf_map_explain(int code, struct error *problem);

struct jitdump {
    uint64_t offset;
    bool has_times;
    bool is_cut;        /* the file ends inside a record, as a flushed buffer does */
    uint64_t last_time; /* of the last whole record */
};

/* Like perf_map_read. An entry may have its own time. Returns -EBADMSG if no more can be read. */
int jitdump_read(struct jitdump *dump, int fd, uint64_t time, const struct code_sink *names);
bool jitdump_is_path(const char *path);
/* Returns -EPERM if the process has mapped one that is not its own. */
int jitdump_check(const struct process_handle *process, int fd, struct error *problem);

/*
 * Follows the fetch's file if that is a jitdump, and else the map. `may_buffer` is false for a
 * runtime that is known to flush each line of its map.
 */
int perf_files_refresh(struct name_fetch *fetch, bool may_buffer, struct error *problem);
void perf_files_close(void *state);

#define PERF_FILES_INTERVAL_NS (50 * NS_PER_MS)
#define PERF_FILES_WARY_INTERVAL_NS (5 * NS_PER_MS)
extern const struct name_source perf_files;
