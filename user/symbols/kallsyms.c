#include "symbols/kallsyms.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio_ext.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "os/clock.h"
#include "os/file.h"
#include "symbols/table.h"

#define RECENT_LIMIT 1024
#define RELOAD_INTERVAL_NS (10 * NS_PER_SECOND)
/* The list gives no sizes. Outside the kernel proper, what follows a symbol may be far away. */
#define MAX_LOADED_FUNCTION (64 * KIB)

struct recent {
    uint64_t start;
    uint64_t end;
    char name[128];
};

struct kallsyms {
    int procfs;
    struct budget *budget;

    pthread_mutex_t lock;
    struct symbol_table table; /* each name is followed by its module's, or by "" */
    size_t charged;
    uint64_t loaded_at;
    uint64_t modules_at_load;
    bool hidden;

    pthread_mutex_t recent_lock;
    size_t recent_count; /* ever added; the array wraps round */
    struct recent recent[RECENT_LIMIT];
};

int kallsyms_create(int procfs, struct budget *budget, struct kallsyms **result)
{
    struct kallsyms *kallsyms = calloc(1, sizeof(*kallsyms));
    if (!kallsyms)
        return -ENOMEM;
    kallsyms->procfs = procfs;
    kallsyms->budget = budget;
    pthread_mutex_init(&kallsyms->lock, NULL);
    pthread_mutex_init(&kallsyms->recent_lock, NULL);
    *result = kallsyms;
    return 0;
}

void kallsyms_destroy(struct kallsyms *kallsyms)
{
    if (!kallsyms)
        return;
    budget_return(kallsyms->budget, kallsyms->charged);
    symbol_table_deinit(&kallsyms->table);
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

static FILE *open_list(int procfs)
{
    AUTO_CLOSE int fd = openat(procfs, "kallsyms", O_RDONLY | O_CLOEXEC);
    FILE *list = fd < 0 ? NULL : fdopen(fd, "r");
    if (list) {
        (void)TAKE_FD(fd);
        __fsetlocking(list, FSETLOCKING_BYCALLER);
    }
    return list;
}

/* A line is "ADDRESS TYPE NAME", and then perhaps a tab and "[MODULE]". Returns NAME for code. */
static char *parse_line(char *line, uint64_t *address, bool *global)
{
    char *at;
    *address = strtoull(line, &at, 16);
    if (at[0] != ' ' || !at[1] || !strchr("tTwW", at[1]) || at[2] != ' ')
        return NULL;
    *global = at[1] != 't';
    return at + 3;
}

bool kallsyms_visible(int procfs)
{
    AUTO_FCLOSE FILE *list = open_list(procfs);
    char line[1024];
    uint64_t address = 0;
    bool global;
    while (list && fgets(line, sizeof(line), list))
        if (parse_line(line, &address, &global))
            return address != 0;
    return false;
}

static int add_line(struct symbol_table *table, char *line)
{
    uint64_t address;
    bool global;
    char *name = parse_line(line, &address, &global);
    /* Padding before a function has a symbol too, and is never run. */
    if (!name || strncmp(name, "__pfx_", 6) == 0 || strncmp(name, "__cfi_", 6) == 0)
        return 0;
    size_t length = strcspn(name, "\t\n");
    bool in_module = name[length] == '\t';
    size_t with_module = in_module ? strcspn(name, "\n") : length + 1;
    name[length] = '\0';
    name[with_module] = '\0';
    /* Section bounds such as _stext share an address with a function, whose name is the better. */
    unsigned flags = SYMBOL_UNSIZED | (global && name[0] != '_' ? SYMBOL_GLOBAL : 0);
    return symbol_table_add(table, address, MAX_LOADED_FUNCTION, flags, name,
                            in_module ? with_module : length + 1);
}

bool kallsyms_next_module(char **text, struct kernel_module *module)
{
    for (char *line; (line = strsep(text, "\n"));) {
        const char *address = strstr(line, " 0x");
        module->name = strsep(&line, " ");
        if (!line || !address)
            continue;
        module->size = strtoull(line, NULL, 10);
        module->start = strtoull(address + 1, NULL, 16);
        return true;
    }
    return false;
}

/* A number that changes when a module is loaded or unloaded. */
static uint64_t modules_fingerprint(int procfs)
{
    CLEANUP(buffer_deinit) struct buffer contents = {0};
    uint64_t sum = 0;
    if (file_load(procfs, "modules", &contents) || !*buffer_text(&contents))
        return sum;
    struct kernel_module module;
    for (char *text = (char *)contents.data; kallsyms_next_module(&text, &module);)
        sum = sum * 31 + module.start + module.size;
    return sum;
}

static const char *module_of(const struct symbol_table *table, const struct symbol *symbol)
{
    const char *name = symbol_name(table, symbol);
    return name + strlen(name) + 1;
}

/* Code that is not listed, such as a trampoline, must not get the name of the module before it. */
static void end_at_module_ends(struct symbol_table *table, int procfs)
{
    CLEANUP(buffer_deinit) struct buffer contents = {0};
    if (file_load(procfs, "modules", &contents) || !*buffer_text(&contents))
        return;
    struct kernel_module module;
    for (char *text = (char *)contents.data; kallsyms_next_module(&text, &module);) {
        uint64_t end = module.start + module.size;
        const struct symbol *last = symbol_table_find(table, end - 1);
        char owner[128];
        snprintf(owner, sizeof(owner), "[%s]", module.name);
        if (last && strcmp(module_of(table, last), owner) == 0)
            table->symbols.items[last - table->symbols.items].size = (uint32_t)(end - last->start);
    }
}

static void load(struct kallsyms *kallsyms)
{
    kallsyms->loaded_at = clock_now();
    kallsyms->modules_at_load = modules_fingerprint(kallsyms->procfs);
    kallsyms->hidden = !kallsyms_visible(kallsyms->procfs);
    if (kallsyms->hidden) {
        log_warning("kernel symbols are hidden, so kernel frames have no names; grant CAP_SYSLOG, "
                    "and set kernel.kptr_restrict below 2");
        return;
    }
    symbol_table_deinit(&kallsyms->table);
    AUTO_FCLOSE FILE *list = open_list(kallsyms->procfs);
    char line[1024];
    /* One byte is left over for add_line to end the module's name in. */
    while (list && fgets(line, sizeof(line) - 1, list) && add_line(&kallsyms->table, line) == 0)
        continue;
    symbol_table_sort(&kallsyms->table);
    end_at_module_ends(&kallsyms->table, kallsyms->procfs);
    budget_adjust(kallsyms->budget, &kallsyms->charged, symbol_table_bytes(&kallsyms->table));
}

static bool is_outdated(struct kallsyms *kallsyms, uint64_t address)
{
    if (kallsyms->loaded_at == 0)
        return true;
    const struct symbol *symbol = symbol_table_find(&kallsyms->table, address);
    if (kallsyms->hidden || (symbol && !*module_of(&kallsyms->table, symbol)))
        return false;
    return modules_fingerprint(kallsyms->procfs) != kallsyms->modules_at_load ||
           (!symbol && clock_now() - kallsyms->loaded_at > RELOAD_INTERVAL_NS);
}

bool kallsyms_find(struct kallsyms *kallsyms, uint64_t address, struct kernel_name *found,
                   struct buffer *name)
{
    *found = (struct kernel_name){.module = "[kernel]"};
    if (find_recent(kallsyms, address, found, name))
        return true;
    pthread_mutex_lock(&kallsyms->lock);
    if (is_outdated(kallsyms, address))
        load(kallsyms);
    const struct symbol *symbol = symbol_table_find(&kallsyms->table, address);
    if (symbol) {
        const char *module = module_of(&kallsyms->table, symbol);
        found->start = symbol->start;
        if (*module)
            snprintf(found->module, sizeof(found->module), "%s", module);
        symbol_put_name(&kallsyms->table, symbol, name);
    }
    pthread_mutex_unlock(&kallsyms->lock);
    return symbol != NULL;
}
