#include "runtimes/go/facts.h"

#include "abi/runtimes/walker.h"
#include "base/cleanup.h"
#include "runtimes/go/types.h"

#define FIRST_WITH_LABEL_SLICE 24
#define NEWEST_KNOWN 26
#define MAX_CODE_SIZE 8192
/* The flag by which .go.buildinfo has its texts in itself, as since Go 1.18, and their place. */
#define BUILD_FLAGS 15
#define BUILD_HAS_TEXTS 2
#define BUILD_TEXTS 32

enum landmark {
    MALG,
    ALLGADD,
    SCHEDULE,
    HEADER,
    MORESTACK,
    MORESTACK_NOCTXT,
    LOADS_G,
    NEEDED_LANDMARKS,
    REASON_STRING = NEEDED_LANDMARKS, /* the linker drops it if every call is inlined */
    LANDMARKS,
};

/* The N of Go 1.N, or 0. */
static unsigned read_version(const struct elf_file *file)
{
    struct elf_span span;
    elf_find_span(file, ".go.buildinfo", &span);
    CLEANUP(elf_reader_deinit)
    struct elf_reader reader = elf_reader_over(file->fd, &span, ELF_READER_PROBE);
    uint8_t flags = 0;
    elf_reader_copy(&reader, BUILD_FLAGS, &flags, sizeof(flags));
    struct cursor in = elf_reader_at(&reader, BUILD_TEXTS, ELF_READER_PROBE);
    uint64_t size = cursor_uleb(&in);
    struct cursor text = cursor_split(&in, size);
    cursor_match_literal(&text, "devel ");
    if (!(flags & BUILD_HAS_TEXTS) || !cursor_match_literal(&text, "go1."))
        return 0;
    unsigned version = 0;
    for (unsigned digit; version < 1000 && (digit = cursor_byte(&text) - (unsigned)'0') < 10;)
        version = version * 10 + digit;
    return version;
}

/*
 * The first function of a name is the real one: wrappers with the same name follow their package.
 */
static bool find_landmarks(const struct go_table *table, int fd, struct rs_go_code *found)
{
    static const char *const names[LANDMARKS] = {
        [MALG] = "runtime.malg",
        [ALLGADD] = "runtime.allgadd",
        [SCHEDULE] = "runtime.schedule",
        [HEADER] = "runtime.goroutineheader",
        [MORESTACK] = "runtime.morestack",
        [MORESTACK_NOCTXT] = "runtime.morestack_noctxt",
        [LOADS_G] = GO_FUNCTION_THAT_LOADS_G,
        [REASON_STRING] = "runtime.waitReason.String",
    };
    CLEANUP(go_reader_deinit) struct go_reader reader;
    go_reader_init(&reader, table, fd);
    size_t missing = NEEDED_LANDMARKS;
    for (uint64_t i = 0; missing && i < table->function_count; i++) {
        struct go_function function;
        if (!go_reader_function(&reader, i, &function))
            continue;
        for (size_t landmark = 0; landmark < LANDMARKS; landmark++) {
            if (found[landmark].size || strcmp(function.name, names[landmark]) != 0)
                continue;
            found[landmark] = (struct rs_go_code){function.start, function.size};
            missing -= landmark < NEEDED_LANDMARKS;
        }
    }
    return missing == 0;
}

static void read_code(const struct elf_file *file, struct rs_go_code function,
                      struct elf_data *code)
{
    if (elf_read_loaded(file, function.start, MIN(function.size, MAX_CODE_SIZE), code))
        code->size = 0;
}

static void add_operands(const struct elf_file *file, struct rs_go_code function,
                         struct go_operands *operands)
{
    CLEANUP(elf_data_deinit) struct elf_data code = {0};
    read_code(file, function, &code);
    go_code_add_operands(&code, operands);
}

/* A walker loads a `g` up to its labels, and an `m` up to its goroutine. */
static bool suits_walker(const struct rs_go *go)
{
    unsigned last_saved = MAX(MAX(go->g_sp, go->g_pc), MAX(go->g_fp, go->g_lr));
    return go->g_labels + 8u <= WALKER_OBJECT_SIZE && go->m_curg + 8u <= WALKER_OBJECT_SIZE &&
           MAX(last_saved, go->g_m) < go->g_labels && go->m_g0 < go->m_curg;
}

/* Returns false unless the type at this address is the runtime's `g`. */
static bool read_offsets(const struct elf_file *file, uint64_t type, struct go_facts *facts)
{
    struct rs_go *go = &facts->layout;
    uint16_t stack;
    uint16_t sched;
    uint64_t m_pointer;
    uint64_t gobuf;
    const struct go_member of_g[] = {{"stack", &stack, NULL},
                                     {"m", &go->g_m, &m_pointer},
                                     {"sched", &sched, &gobuf},
                                     {"labels", &go->g_labels, NULL},
                                     {"atomicstatus", &facts->g_status, NULL},
                                     {"goid", &facts->g_id, NULL},
                                     {"waitreason", &facts->g_wait_reason, NULL},
                                     {"syscallsp", &facts->g_syscall_sp, NULL},
                                     {"syscallpc", &facts->g_syscall_pc, NULL},
                                     {0}};
    const struct go_member of_gobuf[] = {{"sp", &go->g_sp, NULL},
                                         {"pc", &go->g_pc, NULL},
                                         {"bp", &go->g_fp, NULL},
                                         {"lr", &go->g_lr, NULL},
                                         {0}};
    const struct go_member of_m[] = {{"g0", &go->m_g0, NULL}, {"curg", &go->m_curg, NULL}, {0}};
    struct go_types types = {file, read_version(file)};
    facts->g_size = go_types_read_struct(&types, type, of_g);
    if (!facts->g_size || facts->g_size > GO_MAX_G_SIZE || stack != RS_GO_STACK_START ||
        !go_types_read_struct(&types, gobuf, of_gobuf) ||
        !go_types_read_struct(&types, go_types_pointee(&types, m_pointer), of_m))
        return false;
    for (const struct go_member *member = of_gobuf; member->name; member++)
        *member->offset += sched;
    return suits_walker(go);
}

static bool read_layout(const struct elf_file *file, struct go_facts *facts)
{
    struct rs_go_code landmarks[LANDMARKS] = {0};
    if (!find_landmarks(&facts->table, file->fd, landmarks))
        return false;
    struct rs_go *go = &facts->layout;
    go->schedule = landmarks[SCHEDULE];
    go->morestack = landmarks[MORESTACK];
    if (landmarks[MORESTACK_NOCTXT].start == go->morestack.start + go->morestack.size)
        go->morestack.size += landmarks[MORESTACK_NOCTXT].size;
    add_operands(file, landmarks[ALLGADD], &facts->goroutine_lists);
    add_operands(file, landmarks[REASON_STRING], &facts->reason_lists);
    add_operands(file, landmarks[HEADER], &facts->reason_lists);
    CLEANUP(elf_data_deinit) struct elf_data code = {0};
    read_code(file, landmarks[LOADS_G], &code);
    if (!go_code_find_thread_local(&code, go))
        return false;
    /* runtime.malg hands the type of a `g` to the allocator. */
    struct go_operands types = {0};
    add_operands(file, landmarks[MALG], &types);
    for (size_t i = 0; i < types.count; i++)
        if (read_offsets(file, types.addresses[i], facts))
            return true;
    return false;
}

bool go_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    if (!go_file_is_go(&scan->elf))
        return false;
    struct go_facts *facts = finding->facts;
    if (go_table_locate(&facts->table, &scan->elf)) {
        error_format(&finding->problem,
                     "%s is from an unknown version of Go, so only its ELF symbols and DWARF are "
                     "used; Ringside knows the tables of Go 1.18 to 1.%d",
                     scan->path, NEWEST_KNOWN);
        return true;
    }
    unsigned version = read_version(&scan->elf);
    facts->has_layout = read_layout(&scan->elf, facts);
    facts->layout.labels_are_map = version < FIRST_WITH_LABEL_SLICE;
    if (!version || version > NEWEST_KNOWN)
        error_format(&finding->problem,
                     "%s is from an unknown version of Go, so its labels and parked goroutines are "
                     "not read; Ringside knows Go 1.18 to 1.%d",
                     scan->path, NEWEST_KNOWN);
    else if (!facts->has_layout)
        error_format(&finding->problem,
                     "%s lacks the usual functions or types of Go's runtime, so its labels and "
                     "parked goroutines are not read",
                     scan->path);
    return true;
}

struct rs_go go_layout(struct runtime_file file)
{
    struct rs_go layout = ((const struct go_facts *)file.finding->facts)->layout;
    layout.morestack.start += file.bias;
    layout.schedule.start += file.bias;
    if (layout.thread_local_slot)
        layout.thread_local_slot += file.bias;
    return layout;
}
