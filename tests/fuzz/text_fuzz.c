/*
 * Text from the kernel and from symbol tables. The first byte picks the reader: kallsyms and
 * modules; maps; status and stat; a cgroup's path and mountinfo; a mangled name; or a number.
 */
#include <sys/stat.h>
#include <xxhash.h>

#include "base/text.h"
#include "fuzz.h"
#include "os/containers.h"
#include "os/cpus.h"
#include "os/procfs.h"
#include "symbols/demangle.h"
#include "symbols/kallsyms.h"

#define PID 7

static const char *describe(void *text, uint64_t address)
{
    (void)address;
    return text;
}

static void read_kallsyms(struct cursor in)
{
    struct cursor addresses = fuzz_part(&in);
    fuzz_write("kallsyms", fuzz_part(&in));
    char *text = fuzz_text(&in);
    struct kallsyms *kallsyms;
    require(kallsyms_create(fuzz_folder(), (struct kallsyms_source){text, describe}, &kallsyms) ==
            0);
    CLEANUP(buffer_deinit) struct buffer name = {0};
    uint64_t address = cursor_fixed(&addresses, 2);
    struct kernel_name found;
    if (kallsyms_find(kallsyms, address, &found, &name))
        require(found.start <= address);
    kallsyms_destroy(kallsyms);
    for (struct kernel_module module; kallsyms_next_module(&text, &module);)
        require(!strchr(module.name, '\n'));
}

static void read_maps(struct cursor in)
{
    struct procfs_mapping mapping;
    for (char *text = fuzz_text(&in); procfs_next_mapping(&text, &mapping);)
        require(mapping.start < mapping.end && !strchr(mapping.path, '\n'));
}

static void read_status(struct cursor in)
{
    fuzz_write("7/status", fuzz_part(&in));
    fuzz_write("7/stat", fuzz_part(&in));
    struct procfs_status status;
    require(procfs_read_status(fuzz_folder(), PID, &status) || status.pid);
    procfs_is_kernel_thread(fuzz_folder(), PID);
}

static void read_container(struct cursor in)
{
    const char *cgroup = fuzz_text(&in);
    fuzz_write("7/mountinfo", fuzz_part(&in));
    CLEANUP(containers_deinit)
    struct containers containers = {.options.pod_logs = fuzz_folder_path()};
    const struct container *found = containers_find(&containers, fuzz_folder(), PID, cgroup);
    require(strstr(cgroup, found->id));
}

static void check_name(const char *name)
{
    CLEANUP(buffer_deinit) struct buffer out = {0};
    demangle_put(name, &out);
    require(out.size <= DEMANGLE_MAX_SHOWN);
}

/* The name is tried again with a part of it repeated, since few inputs are long by themselves. */
static void read_name(struct cursor in)
{
    const char *name = fuzz_text(&in);
    check_name(name);
    size_t length = strlen(name);
    uint64_t choice = XXH3_64bits(name, length);
    if (length == 0 || choice % 4)
        return;
    size_t start = (choice >> 8) % length;
    size_t size = 1 + (choice >> 24) % MIN(length - start, 16);
    CLEANUP(buffer_deinit) struct buffer longer = {0};
    buffer_put(&longer, name, start);
    while (longer.size < (choice >> 40) % (DEMANGLE_MAX_LENGTH + 1024))
        buffer_put(&longer, name + start, size);
    buffer_put_text(&longer, name + start);
    check_name(buffer_text(&longer));
}

static void read_number(struct cursor in)
{
    CLEANUP(buffer_deinit) struct buffer escaped = {0};
    text_put_escaped(&escaped, in.at, cursor_left(&in));
    for (size_t i = 0; i < escaped.size; i++)
        require(escaped.data[i] >= ' ');
    const char *text = fuzz_text(&in);
    uint64_t value;
    if (text_parse_count(text, &value) == 0)
        require(value == strtoull(text, NULL, 10));
    const struct text_amount amounts[] = {text_read_duration(text), text_read_size(text),
                                          text_read_quantity(text), text_read_rate(text)};
    for (size_t i = 0; i < COUNT_OF(amounts); i++)
        require(amounts[i].value <= 1ull << 62 && !(amounts[i].fault && amounts[i].value));
    struct cpus cpus;
    cpus_parse(text, &cpus);
}

void fuzz_one(struct cursor in)
{
    static void (*const readers[])(struct cursor) = {read_kallsyms,  read_maps, read_status,
                                                     read_container, read_name, read_number};
    static bool has_folders;
    if (!has_folders) {
        mkdirat(fuzz_folder(), "7", 0700);
        mkdirat(fuzz_folder(), "shop_web_0123456789abcdef0123456789abcdef", 0700);
        has_folders = true;
    }
    size_t chosen = cursor_byte(&in) % COUNT_OF(readers);
    readers[chosen](in);
}
