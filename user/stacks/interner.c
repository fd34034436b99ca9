#include "stacks/interner.h"

#include <errno.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "runtimes/extra_formats.h"
#include "trace/definitions.h"

#define MAX_DEPTH (1 + RS_MAX_USER_FRAMES + RS_MAX_KERNEL_FRAMES + TASK_MAX_DEPTH)
/* How many inlined functions the callers of a stack's leaf may add to that. */
#define MAX_INLINED (TRACE_MAX_DEPTH - MAX_DEPTH - EXTRA_MAX_SCOPES)

/*
 * A frame's key is its address with its module's id in the top bits. The kernel's addresses have
 * those bits set, and ids stay low enough never to look like one.
 */
#define MODULE_SHIFT 48
#define MAX_MODULES 16384
#define REASON_MODULE 0x7fffull
#define ASYNC_MODULE 0x7ffeull
#define AWAIT_MODULE 0x7ffdull
/* Set in the key of a frame that has no name only because its file is slow. No address has it. */
#define PROVISIONAL (1ull << (MODULE_SHIFT - 1))

/* A stack's node costs whoever reads the trace more than it costs here. */
#define READER_NODE_BYTES 32

struct table {
    struct map ids;
    uint32_t last;
};

/* A frame, and the functions inlined at its address, which have the ids that follow its own. */
struct frame_ids {
    uint32_t first;
    uint32_t inlined;
};

struct interner {
    struct trace_writer *writer;
    struct kallsyms *kallsyms;
    struct table strings;
    struct table modules;
    struct table frames; /* with the count of `inlined` above each id */
    /*
     * A node is mostly the child of the one numbered before it, and then `chained` has its frame,
     * at its parent's number. Only the other nodes are in the table, by their parent and frame.
     */
    struct table stacks;
    ARRAY(uint32_t) chained;
    struct buffer name;
    struct buffer added;
    struct map paths;         /* from a hash of frames' keys to their stack */
    uint64_t keys[MAX_DEPTH]; /* of the stack in hand, root first */
    struct frame_ids ids[MAX_DEPTH];
    /* Its logical frames, and the level of the first. */
    const struct task_frame *logical[TASK_MAX_DEPTH + 1];
    size_t logical_count;
    size_t logical_level;
    bool is_provisional; /* some frame of the stack in hand is */
};

int interner_create(struct trace_writer *writer, struct kallsyms *kallsyms,
                    struct interner **result)
{
    *result = calloc(1, sizeof(**result));
    if (!*result)
        return -ENOMEM;
    (*result)->writer = writer;
    (*result)->kallsyms = kallsyms;
    return 0;
}

void interner_reset(struct interner *interner)
{
    struct table *tables[] = {&interner->strings, &interner->modules, &interner->frames,
                              &interner->stacks};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        map_deinit(&tables[i]->ids);
        tables[i]->last = 0;
    }
    array_free(&interner->chained);
    map_deinit(&interner->paths);
    buffer_deinit(&interner->name);
    buffer_deinit(&interner->added);
}

void interner_destroy(struct interner *interner)
{
    if (interner)
        interner_reset(interner);
    free(interner);
}

size_t interner_bytes(const struct interner *interner)
{
    return map_bytes(&interner->strings.ids) + map_bytes(&interner->modules.ids) +
           map_bytes(&interner->frames.ids) + map_bytes(&interner->stacks.ids) +
           array_bytes(&interner->chained) + map_bytes(&interner->paths);
}

bool interner_is_full(const struct interner *interner, size_t limit)
{
    return interner->modules.last >= MAX_MODULES || interner_bytes(interner) > limit ||
           interner->stacks.last > limit / READER_NODE_BYTES;
}

/* Without memory to remember it, the thing is only defined again at its next use. */
static uint32_t next_id(struct table *table, uint64_t key)
{
    (void)map_put(&table->ids, key, ++table->last);
    return table->last;
}

static uint32_t define(struct interner *interner, struct table *table, uint64_t key,
                       const struct trace_record *record)
{
    uint32_t id = (uint32_t)map_get(&table->ids, key);
    if (id)
        return id;
    trace_writer_put(interner->writer, record);
    return next_id(table, key);
}

uint32_t interner_string(struct interner *interner, const char *text)
{
    struct trace_record record = {.type = TRACE_STRING, .string.text = trace_text(text)};
    return *text ? define(interner, &interner->strings, XXH3_64bits(text, record.string.text.size),
                          &record)
                 : 0;
}

uint32_t interner_module(struct interner *interner, const struct module *module)
{
    uint32_t id = module ? (uint32_t)map_get(&interner->modules.ids, module->serial) : 0;
    if (id || !module)
        return id;
    struct cursor extra_id = extra_find_id(runtime_extra_formats, &module->elf.notes);
    struct trace_record record = {
        .type = TRACE_MODULE,
        .module = {trace_text(module->path),
                   {module->elf.build_id.bytes, module->elf.build_id.size},
                   {extra_id.at, cursor_left(&extra_id)}}};
    return define(interner, &interner->modules, module->serial, &record);
}

/* `found` describes the address, and its name is in interner->name. */
static struct trace_frame runtime_frame(struct interner *interner, const struct code_address *code,
                                        struct code_place found)
{
    static const enum trace_frame_kind kinds[] = {[CODE_UNNAMED] = TRACE_FRAME_NATIVE,
                                                  [CODE_COMPILED] = TRACE_FRAME_JIT,
                                                  [CODE_INTERPRETED] = TRACE_FRAME_INTERPRETED};
    const struct code_names *names = code->module->names;
    bool has_line = found.kind == CODE_INTERPRETED && interner->name.size;
    return (struct trace_frame){.kind = kinds[found.kind],
                                .module = interner_module(interner, code->module),
                                .function = found.function,
                                .offset = found.offset,
                                .file =
                                    has_line ? interner_string(interner, code->module->path) : 0,
                                .line = has_line ? found.line : 0,
                                .language = interner_string(interner, names->language ?: ""),
                                .inlined = found.is_inlined};
}

static struct trace_frame describe_user(struct interner *interner, const struct code_address *code,
                                        uint64_t time)
{
    struct code_names *names = code->module ? code->module->names : NULL;
    if (names)
        return runtime_frame(interner, code,
                             names->describe(names, code->address, time, &interner->name));
    bool named;
    uint64_t start =
        code->module ? binary_find_function(code->module, code->address, &named, &interner->name)
                     : code->address;
    const char *language = code->module ? binary_language(code->module, code->address) : "";
    return (struct trace_frame){.kind = TRACE_FRAME_NATIVE,
                                .module = interner_module(interner, code->module),
                                .function = start,
                                .offset = code->address - start,
                                .language = interner_string(interner, language)};
}

static struct trace_frame describe_kernel(struct interner *interner, uint64_t address)
{
    struct kernel_name found;
    bool named = kallsyms_find(interner->kallsyms, address, &found, &interner->name);
    struct trace_record module = {.type = TRACE_MODULE, .module.path = trace_text(found.module)};
    uint64_t key = XXH3_64bits(found.module, module.module.path.size);
    /* A named frame leaves its address out, so that a shared trace does not undo KASLR. */
    return (struct trace_frame){.kind = TRACE_FRAME_KERNEL,
                                .module = define(interner, &interner->modules, key, &module),
                                .function = named ? 0 : address,
                                .offset = named ? address - found.start : 0};
}

static struct trace_frame describe_logical(struct interner *interner,
                                           const struct task_frame *frame, bool await)
{
    static const char path[] = "[async]";
    struct trace_record module = {.type = TRACE_MODULE, .module.path = trace_text(path)};
    const char *slash = strrchr(frame->file, '/');
    if (await)
        buffer_printf(&interner->name, "[await %s:%u]", slash ? slash + 1 : frame->file,
                      frame->line);
    else
        buffer_put_text(&interner->name, frame->function);
    struct trace_frame result = {.kind = TRACE_FRAME_ASYNC, .line = frame->line};
    result.module = define(interner, &interner->modules, XXH3_64bits(path, strlen(path)), &module);
    result.file = interner_string(interner, frame->file);
    return result;
}

/* Defines a native frame, whose name is in interner->name, with its line and what is inlined. */
static struct frame_ids define_native(struct interner *interner, uint64_t key,
                                      const struct code_address *code, struct trace_frame frame)
{
    CLEANUP(binary_scopes_deinit) struct binary_scopes scopes = {0};
    bool is_complete = interner->name.size > 0;
    /* Code that an extra table covers has a language. */
    if (is_complete && frame.language)
        is_complete = binary_scopes_init(&scopes, code->module, frame.function, code->address);
    /* Its own key stays free, so that each later stack asks the file again. */
    if (!is_complete && binary_is_delayed(code->module)) {
        key |= PROVISIONAL;
        interner->is_provisional = true;
    }
    frame.name = interner_string(interner, buffer_text(&interner->name));
    struct trace_record record = {.type = TRACE_FRAME, .frame = frame};
    if (scopes.count == 0)
        return (struct frame_ids){define(interner, &interner->frames, key, &record), 0};
    struct frame_ids ids = {interner->frames.last + 1, (uint32_t)scopes.count - 1};
    for (size_t i = scopes.count; i-- > 0; record.frame.inlined = true) {
        if (record.frame.inlined)
            record.frame.name = interner_string(interner, scopes.items[i].name);
        record.frame.file = interner_string(interner, scopes.items[i].file);
        record.frame.line = scopes.items[i].line;
        trace_writer_put(interner->writer, &record);
        interner->frames.last++;
    }
    (void)map_put(&interner->frames.ids, key, (uint64_t)ids.inlined << 32 | ids.first);
    return ids;
}

/* `level` counts from the root. */
static struct frame_ids find_frame(struct interner *interner, const struct stack_view *stack,
                                   size_t level)
{
    uint64_t key = interner->keys[level];
    uint64_t known = map_get(&interner->frames.ids, key);
    if (known)
        return (struct frame_ids){(uint32_t)known, (uint32_t)(known >> 32)};
    struct trace_record record = {.type = TRACE_FRAME, .frame.kind = TRACE_FRAME_INCOMPLETE};
    size_t first_user = stack->incomplete != NULL;
    interner->name.size = 0;
    size_t logical = level - interner->logical_level;
    if (level >= interner->logical_level + interner->logical_count)
        level -= interner->logical_count;
    bool is_user = logical >= interner->logical_count && level - first_user < stack->user_count;
    const struct code_address *code =
        is_user ? &stack->user[first_user + stack->user_count - 1 - level] : NULL;
    if (logical < interner->logical_count)
        record.frame = describe_logical(interner, interner->logical[logical],
                                        key >> MODULE_SHIFT == AWAIT_MODULE);
    else if (level < first_user)
        buffer_put_text(&interner->name, stack->incomplete);
    else if (code)
        record.frame = describe_user(interner, code, stack->naming.time);
    else
        record.frame = describe_kernel(interner, key);
    if (code && code->module && !code->module->names)
        return define_native(interner, key, code, record.frame);
    record.frame.name = interner_string(interner, buffer_text(&interner->name));
    return (struct frame_ids){define(interner, &interner->frames, key, &record), 0};
}

/*
 * The key of a frame in generated code, which it defines if that is new. A name can arrive between
 * identifying and describing, so a new frame goes by the identity that comes with its description.
 */
static uint64_t generated_key(struct interner *interner, const struct code_address *code,
                              uint64_t module_bits, const struct naming *naming)
{
    const uint64_t mask = (1ull << MODULE_SHIFT) - 1;
    struct code_names *names = code->module->names;
    uint64_t key = module_bits ^ (names->identify(names, code->address, naming) & mask);
    if (map_get(&interner->frames.ids, key))
        return key;
    interner->name.size = 0;
    struct code_place found = names->describe(names, code->address, naming->time, &interner->name);
    key = module_bits ^ (found.identity & mask);
    struct trace_record record = {.type = TRACE_FRAME,
                                  .frame = runtime_frame(interner, code, found)};
    record.frame.name = interner_string(interner, buffer_text(&interner->name));
    define(interner, &interner->frames, key, &record);
    return key;
}

/* Returns the depth. */
static size_t make_keys(struct interner *interner, const struct stack_view *stack)
{
    uint64_t *key = interner->keys;
    if (stack->incomplete)
        *key++ = REASON_MODULE << MODULE_SHIFT |
                 (uint32_t)XXH3_64bits(stack->incomplete, strlen(stack->incomplete));
    const struct module *module = NULL;
    uint64_t module_bits = 0;
    for (size_t i = stack->user_count; i-- > 0;) {
        if (stack->user[i].module != module) {
            module = stack->user[i].module;
            module_bits = (uint64_t)interner_module(interner, module) << MODULE_SHIFT;
        }
        if (module && module->names && module->names->identify)
            *key++ = generated_key(interner, &stack->user[i], module_bits, &stack->naming);
        else
            *key++ = module_bits ^ stack->user[i].address;
    }
    /* All but the leaf are return addresses, which may lie just past their function. */
    for (size_t i = stack->kernel_count; i-- > 0;)
        *key++ = stack->kernel[i] - (i > 0);
    return (size_t)(key - interner->keys);
}

static uint64_t logical_key(uint64_t module, const struct task_frame *frame)
{
    return module << MODULE_SHIFT | frame->site >> (64 - MODULE_SHIFT);
}

/* Puts them among the keys of the other frames, and returns how many they are. */
static size_t add_logical_keys(struct interner *interner, const struct stack_view *stack,
                               size_t depth, bool waits)
{
    const struct task_frame *top = stack->task.names.stack;
    size_t count = interner->logical_count = top ? top->depth + (waits && top->line) : 0;
    size_t level = interner->logical_level = depth - stack->kernel_count - stack->task.callees;
    if (!top)
        return 0;
    uint64_t *keys = &interner->keys[level];
    memmove(keys + count, keys, (depth - level) * sizeof(*keys));
    interner->logical[count - 1] = top;
    keys[count - 1] = logical_key(AWAIT_MODULE, top);
    for (const struct task_frame *frame = top; frame; frame = frame->caller) {
        interner->logical[frame->depth - 1] = frame;
        keys[frame->depth - 1] = logical_key(ASYNC_MODULE, frame);
    }
    return count;
}

static uint32_t find_child(const struct interner *interner, uint32_t node, uint32_t frame)
{
    if (node < interner->chained.count && interner->chained.items[node] == frame)
        return node + 1;
    return (uint32_t)map_get(&interner->stacks.ids, (uint64_t)node << 32 | frame);
}

static uint32_t add_child(struct interner *interner, uint32_t node, uint32_t frame)
{
    bool follows = node == interner->stacks.last;
    /* After a failed allocation the list has fallen behind, and the table takes every node. */
    bool listed = interner->chained.count == interner->stacks.last &&
                  array_push(&interner->chained, follows ? frame : 0) == 0;
    return listed && follows ? ++interner->stacks.last
                             : next_id(&interner->stacks, (uint64_t)node << 32 | frame);
}

/* Sets interner->ids for these levels. Returns false if a trace cannot hold so deep a stack. */
static bool find_frames(struct interner *interner, const struct stack_view *stack, size_t first,
                        size_t callers, size_t depth)
{
    size_t inlined = 0;
    interner->is_provisional = false;
    for (size_t level = first; level < depth; level++) {
        interner->ids[level] = find_frame(interner, stack, level);
        inlined += level < callers ? interner->ids[level].inlined : 0;
    }
    return inlined <= MAX_INLINED;
}

/* Returns UINT32_MAX if the stack is too deep. */
static uint32_t intern_stack(struct interner *interner, const struct stack_view *stack, bool waits)
{
    size_t depth = make_keys(interner, stack);
    depth += add_logical_keys(interner, stack, depth, waits);
    /* Each step down the tree misses the cache, so the way to the user leaf is remembered whole. */
    size_t callers = stack->user_count ? depth - stack->kernel_count - 1 : 0;
    uint64_t path = XXH3_64bits(interner->keys, callers * sizeof(interner->keys[0]));
    uint32_t node = (uint32_t)map_get(&interner->paths, path);
    uint32_t parent = node;
    size_t first = node ? callers : 0;
    if (!find_frames(interner, stack, first, callers, depth))
        return UINT32_MAX;
    interner->added.size = 0;
    for (size_t level = first; level < depth; level++) {
        struct frame_ids ids = interner->ids[level];
        for (uint32_t frame = ids.first; frame <= ids.first + ids.inlined; frame++) {
            uint32_t known = interner->added.size ? 0 : find_child(interner, node, frame);
            node = known ? known : add_child(interner, node, frame);
            if (known)
                parent = node;
            else
                buffer_put_uleb(&interner->added, frame);
        }
        if (level + 1 == callers && !interner->is_provisional)
            (void)map_put(&interner->paths, path, node);
    }
    if (interner->added.failed)
        trace_writer_fail(interner->writer, -ENOMEM);
    if (interner->added.size)
        trace_writer_put(interner->writer,
                         &(struct trace_record){
                             .type = TRACE_STACK,
                             .stack = {parent, {interner->added.data, interner->added.size}}});
    return node;
}

uint32_t interner_stack(struct interner *interner, const struct stack_view *stack)
{
    uint32_t node = intern_stack(interner, stack, false);
    if (node != UINT32_MAX)
        return node;
    struct stack_view cut = *stack;
    cut.incomplete = stop_reason(RS_STOP_TOO_DEEP);
    while (node == UINT32_MAX) {
        cut.user_count -= cut.user_count / 4;
        cut.task.callees = MIN(cut.task.callees, cut.user_count);
        node = intern_stack(interner, &cut, false);
    }
    return node;
}

uint32_t interner_task_stack(struct interner *interner, struct task_frame *top, bool waits)
{
    uint64_t path = top ? top->path + waits : 0;
    uint32_t node = (uint32_t)map_get(&interner->paths, path);
    if (node || !top)
        return node;
    node = intern_stack(interner, &(struct stack_view){.task.names.stack = top}, waits);
    (void)map_put(&interner->paths, path, node);
    return node;
}

uint32_t interner_task_kind(struct interner *interner, const struct task_frame *kind)
{
    return kind ? interner_string(interner, kind->function) : 0;
}
