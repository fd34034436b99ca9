#include "symbols/kallsyms.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/numbers.h"
#include "symbols/demangle.h"

#define RECENT_LIMIT 1024
#define BPF_TAG_DIGITS 16
#define MAX_TRACER_FRAMES 12

struct recent {
    uint64_t start;
    uint64_t end;
    char name[128];
};

struct kallsyms {
    int procfs;
    struct kallsyms_source source;

    pthread_mutex_t lock;
    bool checked;
    bool hidden;

    pthread_mutex_t recent_lock;
    size_t recent_count; /* ever added; the array wraps round */
    struct recent recent[RECENT_LIMIT];
};

int kallsyms_create(int procfs, struct kallsyms_source source, struct kallsyms **result)
{
    struct kallsyms *kallsyms = calloc(1, sizeof(*kallsyms));
    if (!kallsyms)
        return -ENOMEM;
    kallsyms->procfs = procfs;
    kallsyms->source = source;
    pthread_mutex_init(&kallsyms->lock, NULL);
    pthread_mutex_init(&kallsyms->recent_lock, NULL);
    *result = kallsyms;
    return 0;
}

void kallsyms_destroy(struct kallsyms *kallsyms)
{
    if (!kallsyms)
        return;
    pthread_mutex_destroy(&kallsyms->lock);
    pthread_mutex_destroy(&kallsyms->recent_lock);
    free(kallsyms);
}

void kallsyms_add(struct kallsyms *kallsyms, uint64_t start, uint64_t end, const char *name)
{
    pthread_mutex_lock(&kallsyms->recent_lock);
    struct recent *entry = &kallsyms->recent[kallsyms->recent_count++ % RECENT_LIMIT];
    entry->start = start;
    entry->end = end;
    snprintf(entry->name, sizeof(entry->name), "%s", name);
    pthread_mutex_unlock(&kallsyms->recent_lock);
}

static bool find_recent(struct kallsyms *kallsyms, uint64_t address, struct kernel_name *found,
                        struct buffer *name)
{
    bool known = false;
    pthread_mutex_lock(&kallsyms->recent_lock);
    for (size_t age = 1; !known && age <= MIN(kallsyms->recent_count, RECENT_LIMIT); age++) {
        const struct recent *entry =
            &kallsyms->recent[(kallsyms->recent_count - age) % RECENT_LIMIT];
        known = address >= entry->start && address < entry->end;
        if (known) {
            *found = (struct kernel_name){.start = entry->start, .module = "[bpf]"};
            buffer_put_text(name, entry->name);
        }
    }
    pthread_mutex_unlock(&kallsyms->recent_lock);
    return known;
}

bool kallsyms_visible(int procfs)
{
    AUTO_CLOSE int fd = openat(procfs, "kallsyms", O_RDONLY | O_CLOEXEC);
    AUTO_FCLOSE FILE *list = fd < 0 ? NULL : fdopen(fd, "r");
    if (!list)
        return false;
    (void)TAKE_FD(fd);
    /* A line is "ADDRESS TYPE NAME". Some that are not code have the address 0 for everyone. */
    /* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): read once, and never waits. */
    for (char line[1024], *at; fgets(line, sizeof(line), list);) {
        uint64_t address = strtoull(line, &at, 16);
        if (at[0] == ' ' && tolower(at[1]) == 't')
            return address != 0;
    }
    return false;
}

bool kallsyms_next_module(char **text, struct kernel_module *module)
{
    for (char *line; (line = strsep(text, "\n"));) {
        module->name = strsep(&line, " ");
        if (!line)
            continue;
        module->size = strtoull(line, NULL, 10);
        return true;
    }
    return false;
}

static bool is_hidden(struct kallsyms *kallsyms)
{
    if (kallsyms->checked)
        return kallsyms->hidden;
    kallsyms->checked = true;
    kallsyms->hidden = !kallsyms_visible(kallsyms->procfs);
    if (kallsyms->hidden)
        log_warning("kernel symbols are hidden, so kernel frames have no names; grant CAP_SYSLOG, "
                    "and set kernel.kptr_restrict below 2");
    return kallsyms->hidden;
}

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : "";
}

/* The kernel gives these no module, and has functions of its own with both prefixes. */
static bool is_bpf(const char *symbol)
{
    return strspn(after(symbol, "bpf_prog_"), "0123456789abcdef") == BPF_TAG_DIGITS ||
           isdigit((unsigned char)*after(symbol, "bpf_trampoline_"));
}

/* An address that the kernel does not know is described as a bare number. */
static bool parse_description(const char *text, uint64_t address, struct kernel_name *found,
                              struct buffer *name)
{
    const char *plus = strstr(text, "+0x");
    if (!plus || plus == text)
        return false;
    char *rest;
    uint64_t offset = strtoull(plus + 1, &rest, 16);
    uint64_t size = *rest == '/' ? strtoull(rest + 1, &rest, 16) : 0;
    AUTO_FREE char *symbol = strndup(text, (size_t)(plus - text));
    if (!symbol || offset >= size || offset > address)
        return false;
    found->start = address - offset;
    if (*rest == ' ' || is_bpf(symbol))
        snprintf(found->module, sizeof(found->module), "%s", *rest == ' ' ? rest + 1 : "[bpf]");
    demangle_put(symbol, name);
    return true;
}

bool kallsyms_find(struct kallsyms *kallsyms, uint64_t address, struct kernel_name *found,
                   struct buffer *name)
{
    *found = (struct kernel_name){.module = "[kernel]"};
    if (find_recent(kallsyms, address, found, name))
        return true;
    const struct kallsyms_source *source = &kallsyms->source;
    pthread_mutex_lock(&kallsyms->lock);
    bool known =
        !is_hidden(kallsyms) &&
        parse_description(source->describe(source->context, address), address, found, name);
    pthread_mutex_unlock(&kallsyms->lock);
    return known;
}

static bool is_tracepoint_glue(const char *name)
{
    return *after(name, "bpf_trace_run") || *after(name, "__bpf_trace_") ||
           *after(name, "__traceiter_");
}

size_t kallsyms_count_tracer_frames(struct kallsyms *kallsyms, const uint64_t *frames, size_t count)
{
    struct buffer name = {0};
    size_t tracer = 0;
    for (size_t i = 0; i < MIN(count, MAX_TRACER_FRAMES); i++) {
        struct kernel_name found;
        name.size = 0;
        if (kallsyms_find(kallsyms, frames[i] - 1, &found, &name) &&
            is_tracepoint_glue(buffer_text(&name)))
            tracer = i + 1;
    }
    buffer_deinit(&name);
    return tracer;
}
