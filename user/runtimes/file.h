/* A mapped file that holds a runtime, and the one look into it that finds that out. No state. */
#pragma once

#include "base/error.h"
#include "elf/exports.h"
#include "model/module.h"
#include "unwind/flow/flow.h"

struct runtime;

/* What a file says of one runtime. It never changes, and lasts as long as the file's module. */
struct runtime_finding {
    const struct runtime *runtime;
    void *facts; /* the runtime's own, of its `facts_size` */
    /* The file's addresses of an interpreter's loop. A stack that is in it has frames to show. */
    uint64_t loop_start;
    uint64_t loop_end;
    struct flow_dispatch dispatch; /* if its generated code runs in the loop's frame */
    struct error problem;          /* why this version cannot be read; empty if it can */
};

/* Such a file in one process. Plain data, which holds no reference. */
struct runtime_file {
    struct module *module; /* NULL if there is none */
    uint64_t bias;
    uint64_t landmark; /* an address that the process has for as long as it maps the file */
    const struct runtime_finding *finding;
};

static inline bool runtime_file_is_usable(struct runtime_file file)
{
    return file.finding && !*file.finding->problem.text;
}

/* An ELF file that is being looked into. Every use belongs on a worker. */
struct file_scan {
    const char *path;
    struct elf_file elf;
    /* Its dynamic symbols; or its full table, if only that has the runtime's `export`. */
    struct elf_exports exports;
    struct elf_exports dynamic;
    struct elf_exports full;
};

/* Deinit is safe after a failure. */
int file_scan_init(struct file_scan *scan, const struct module *module);
void file_scan_deinit(struct file_scan *scan);
/*
 * A symbol that the file exports, or else has in its full table. A program's copy of a library's
 * variable does not count.
 */
struct elf_export file_scan_find(const struct file_scan *scan, const char *name);
/* As abi/runtimes/variable.h has it, with the file's own address; or 0. */
uint64_t file_scan_find_variable(const struct file_scan *scan, const char *name);
/* Sets the finding's loop to a function, if there is one of that name. */
void file_scan_find_loop(const struct file_scan *scan, const char *name,
                         struct runtime_finding *finding);
