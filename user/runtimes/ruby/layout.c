/* Where each version of CRuby keeps things, and what has to be found in the interpreter's file. */
#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "elf/reader.h"
#include "runtimes/ruby/ruby.h"
#include "runtimes/thread_block.h"

#define MAX_DESCRIPTION 128
/* The table of symbols starts with a count, and then has two pointers. */
#define SYMBOLS_WORDS 3
#define SYMBOLS_NAMES 16
#define MAX_ADDED_IDS 4

static const struct version {
    const char *prefix;
    uint32_t built_in_ids; /* the count with which its table of symbols starts */
    struct rs_ruby layout;
} versions[] = {
    {"3.1.",
     238,
     {.singleton_flag = 0x1000,
      .has_small_objects = true,
      .classes = RS_RUBY_IN_TABLE,
      .frame_size = 64,
      .context_machine_stack = 144,
      .thread_context = 40,
      .body_lines = 120,
      .body_local_code = 176}},
    {"3.2.",
     241,
     {.singleton_flag = 0x1000,
      .classes = RS_RUBY_IN_SHAPES,
      .frame_size = 64,
      .context_machine_stack = 152,
      .thread_context = 48,
      .body_lines = 112,
      .body_local_code = 168}},
    {"3.3.",
     241,
     {.singleton_flag = 0x1000,
      .classes = RS_RUBY_IN_FIELDS,
      .frame_size = 56,
      .context_machine_stack = 152,
      .thread_context = 48,
      .body_lines = 112,
      .body_local_code = 168,
      .class_attached = 128}},
    {"3.4.",
     246,
     {.singleton_flag = 0x2000,
      .classes = RS_RUBY_IN_FIELDS,
      .frame_size = 56,
      .context_machine_stack = 144,
      .thread_context = 48,
      .body_lines = 112,
      .body_local_code = 168,
      .class_attached = 128}},
    {"4.0.",
     251,
     {.singleton_flag = 0x2000,
      .classes = RS_RUBY_IN_FIELDS,
      .frame_size = 56,
      .context_machine_stack = 176,
      .thread_context = 48,
      .body_lines = 112,
      .body_local_code = 176,
      .class_attached = 136}},
};

/* A release is three numbers. A preview or a build from the trunk has letters after them. */
static const struct version *find_version(const char *text)
{
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        size_t length = strlen(versions[i].prefix);
        if (strncmp(text, versions[i].prefix, length) != 0 || !isdigit((uint8_t)text[length]))
            continue;
        const char *rest = text + length + strspn(text + length, "0123456789");
        bool is_release = !*rest || *rest == ' ' || (*rest == 'p' && isdigit((uint8_t)rest[1]));
        return is_release ? &versions[i] : NULL;
    }
    return NULL;
}

const struct rs_ruby *ruby_layout_of(const char *version)
{
    const struct version *found = find_version(version);
    return found ? &found->layout : NULL;
}

static const struct version *read_version(const struct file_scan *scan)
{
    static const char engine[] = "ruby ";
    uint64_t address = elf_exports_find(&scan->exports, "ruby_description");
    CLEANUP(elf_data_deinit) struct elf_data data = {0};
    if (!address || elf_read_loaded(&scan->elf, address, MAX_DESCRIPTION, &data))
        return NULL;
    char text[MAX_DESCRIPTION + 1] = "";
    memcpy(text, data.bytes, MIN(data.size, (size_t)MAX_DESCRIPTION));
    return strncmp(text, engine, strlen(engine)) == 0 ? find_version(text + strlen(engine)) : NULL;
}

/*
 * The table is never exported, so it is known by its first contents. A patch release may add an id.
 * The walk checks the type of all that it reaches from there.
 */
static uint64_t find_symbols(const struct file_scan *scan, uint32_t built_in_ids)
{
    struct elf_span span;
    if (elf_find_span(&scan->elf, ".data", &span))
        return 0;
    CLEANUP(elf_reader_deinit)
    struct elf_reader data = elf_reader_over(scan->elf.fd, &span, ELF_READER_STREAM);
    uint64_t found = 0;
    uint64_t least_added = MAX_ADDED_IDS + 1;
    uint64_t words[SYMBOLS_WORDS];
    for (uint64_t at = -span.address % 8; elf_reader_copy(&data, at, words, sizeof(words));
         at += 8) {
        if (words[0] - built_in_ids >= least_added || words[1] || words[2])
            continue;
        least_added = words[0] - built_in_ids;
        found = span.address + at + SYMBOLS_NAMES;
    }
    return found;
}

bool ruby_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    const struct version *version = read_version(scan);
    if (!version) {
        error_set(&finding->problem, -ENOTSUP,
                  "%s is an unknown version of Ruby, so its stacks have only native frames; "
                  "Ringside knows the releases of CRuby %.3s to %.3s",
                  scan->path, versions[0].prefix, versions[COUNT_OF(versions) - 1].prefix);
        return true;
    }
    struct ruby_facts *facts = finding->facts;
    struct rs_ruby *ruby = &facts->layout;
    *ruby = version->layout;
    ruby->block = thread_block_find(scan);
    ruby->symbols = find_symbols(scan, version->built_in_ids);
    struct elf_export context = elf_exports_look_up(&scan->exports, "ruby_current_ec");
    ruby->slot = context.size && context.address < RS_RUBY_UNKNOWN_SLOT ? (__u16)context.address
                                                                        : RS_RUBY_UNKNOWN_SLOT;
    if (ruby->block.access == RS_BLOCK_NONE || !ruby->symbols ||
        !ruby_find_functions(scan, &facts->functions)) {
        error_set(&finding->problem, -ENOTSUP,
                  "%s is a Ruby that was built in an unknown way, so its stacks have only native "
                  "frames",
                  scan->path);
        return true;
    }
    finding->loop_start = facts->functions.exec.start;
    finding->loop_end = facts->functions.exec.end;
    return true;
}
