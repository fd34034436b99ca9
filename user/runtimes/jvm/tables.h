/*
 * HotSpot exports tables that describe its own structs, for debuggers. They are filled in while its
 * library is being loaded, so they are read from the process. That may wait, and belongs on a
 * worker. One thread at a time.
 */
#pragma once

#include "base/map.h"
#include "os/process_handle.h"
#include "runtimes/file.h"

enum jvm_export {
    JVM_FIELDS,
    JVM_FIELD_STRIDE,
    JVM_FIELD_OWNER,
    JVM_FIELD_NAME,
    JVM_FIELD_TYPE,
    JVM_FIELD_OFFSET,
    JVM_FIELD_ADDRESS,
    JVM_TYPES,
    JVM_TYPE_STRIDE,
    JVM_TYPE_NAME,
    JVM_TYPE_SIZE,
    JVM_EXPORTS,
};

/* The file's addresses of the variables that lead to the tables. */
struct jvm_facts {
    uint64_t exports[JVM_EXPORTS];
};

/* The table's `detect`. */
bool jvm_detect(const struct file_scan *scan, struct runtime_finding *finding);

/* Zeroed is empty. */
struct jvm_tables {
    struct map members; /* by a hash of "Type::member", or of a type's name */
    bool lacks_some;    /* a jvm_need has failed */
};

struct jvm_member {
    uint64_t place; /* its offset, or a static member's address */
    uint64_t size;  /* 0 if that is not told */
    bool is_found;
};

/* What cannot be read is left out. */
void jvm_tables_read(struct jvm_tables *tables, const struct process_handle *process,
                     const struct jvm_facts *facts, uint64_t bias);
void jvm_tables_deinit(struct jvm_tables *tables);

/*
 * `names` has the spellings that versions use, with a space between them. A type has only a size.
 */
struct jvm_member jvm_find(const struct jvm_tables *tables, const char *names);
struct jvm_member jvm_need(struct jvm_tables *tables, const char *names);
