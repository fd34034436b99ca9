#include "runtimes/go/traceback.h"

#include "os/process_handle.h"
#include "runtimes/go/unwind.h"

#define MAX_SITES 65536
#define MAX_DEPTHS_SIZE (256u << 10)
#define USUAL_DEPTHS_SIZE 512

enum site_kind {
    SITE_UNKNOWN = 1, /* so that no site is 0 */
    SITE_PLAIN,
    SITE_ROOT,
    SITE_INJECTED, /* by a signal handler, as if the interrupted instruction had called it */
    SITE_SWITCHING,
};

union site {
    uint64_t word;
    struct {
        uint8_t kind;
        bool is_entry;  /* of its function */
        uint32_t depth; /* how far the stack pointer is below where it was on entry */
    };
};

void go_traceback_init(struct go_traceback *traceback, struct runtime_file file)
{
    const struct go_facts *facts = file.finding->facts;
    go_reader_init(&traceback->reader, &facts->table, module_content(file.module));
    traceback->bias = file.bias;
    traceback->sites = (struct map){0};
}

void go_traceback_deinit(struct go_traceback *traceback)
{
    go_reader_deinit(&traceback->reader);
    map_deinit(&traceback->sites);
}

static enum site_kind classify(const struct go_function *function)
{
    if (function->is_root || go_is_named(function, "morestack"))
        return SITE_ROOT;
    if (go_is_named(function, "asyncPreempt") || go_is_named(function, "sigpanic") ||
        go_is_named(function, "debugCallV2"))
        return SITE_INJECTED;
    /*
     * runtime.cgocallback makes a frame on the goroutine's stack, as if the call of C had made it.
     */
    return function->sets_sp && !go_is_named(function, "cgocallback") ? SITE_SWITCHING : SITE_PLAIN;
}

/* Negative if these depths do not reach the offset. */
static int64_t depth_at(struct cursor depths, uint64_t offset)
{
    uint64_t end = 0;
    for (struct go_depth run = go_depth_over(depths); go_depth_next(&run);) {
        end += run.size;
        if (offset < end)
            return run.depth;
    }
    return -1;
}

static union site read_site(struct go_reader *reader, uint64_t address)
{
    union site site = {SITE_UNKNOWN};
    uint64_t rank = go_reader_rank(reader, address);
    struct go_function function;
    if (!rank || !go_reader_function(reader, rank - 1, &function) || !function.depths ||
        address - function.start >= function.size)
        return site;
    uint64_t offset = address - function.start;
    int64_t depth =
        depth_at(elf_reader_at(&reader->depths, function.depths, USUAL_DEPTHS_SIZE), offset);
    if (depth < 0)
        depth = depth_at(elf_reader_at(&reader->depths, function.depths, MAX_DEPTHS_SIZE), offset);
    site.is_entry = offset == 0;
    if (depth < 0 || depth > INT32_MAX)
        return site;
    site.kind = classify(&function);
    site.depth = (uint32_t)depth;
    return site;
}

static union site find_site(struct go_traceback *traceback, uint64_t address)
{
    union site site = {map_get(&traceback->sites, address)};
    if (site.word)
        return site;
    if (traceback->sites.count >= MAX_SITES)
        map_deinit(&traceback->sites);
    site = read_site(&traceback->reader, address - traceback->bias);
    (void)map_put(&traceback->sites, address, site.word);
    return site;
}

/* 0 if it is not in the stack, or cannot be read. */
static uint64_t word_at(struct go_traceback *traceback, const struct go_stack *stack,
                        uint64_t address)
{
    uint64_t word = 0;
    if (address >= stack->end)
        return 0;
    uint64_t offset = address - traceback->window_start;
    if (offset >= traceback->window_size || traceback->window_size - offset < sizeof(word)) {
        offset = 0;
        traceback->window_start = address;
        traceback->window_size =
            process_read_thread_memory(stack->tid, address, traceback->window,
                                       MIN(stack->end - address, sizeof(traceback->window)));
    }
    if (traceback->window_size >= sizeof(word))
        memcpy(&word, traceback->window + offset, sizeof(word));
    return word;
}

/* Moves `from` to the caller. */
static void step(struct go_traceback *traceback, struct go_stack *stack, union site site)
{
    struct go_saved *at = &stack->from;
#ifdef RS_AARCH64
    at->pc = site.depth ? word_at(traceback, stack, at->sp) : at->lr;
    at->sp += site.depth;
    at->lr = 0;
    /* The signal handler keeps the link register in two more words of stack. */
    if (site.kind == SITE_INJECTED) {
        at->lr = word_at(traceback, stack, at->sp);
        at->sp += 16;
    }
#else
    at->pc = word_at(traceback, stack, at->sp + site.depth);
    at->sp += site.depth + 8ull;
#endif
    stack->is_interrupted = site.kind == SITE_INJECTED;
}

enum rs_stop go_traceback_walk(struct go_traceback *traceback, struct go_stack stack,
                               struct go_frames *frames)
{
    traceback->window_size = 0;
    for (frames->count = 0; frames->count < COUNT_OF(frames->addresses);) {
        if (!stack.from.pc)
            return RS_STOP_BAD_FRAME;
        /*
         * No call returns to the start of a function. Go makes up such frames, as for new
         * goroutines.
         */
        stack.is_interrupted |= find_site(traceback, stack.from.pc).is_entry;
        uint64_t address = stack.from.pc - !stack.is_interrupted;
        union site site = find_site(traceback, address);
        frames->addresses[frames->count++] = RS_NATIVE_FRAME(address);
        if (site.kind == SITE_ROOT)
            return RS_STOP_WHOLE;
        /* The saved stack pointer of a leaf is from before any switch of stacks. */
        if (site.kind == SITE_UNKNOWN || (site.kind == SITE_SWITCHING && frames->count > 1))
            return RS_STOP_NO_UNWIND_DATA;
        step(traceback, &stack, site);
    }
    return RS_STOP_TOO_DEEP;
}
