#include "engine/memory_plan.h"

#include <errno.h>
#include <unistd.h>

#include "abi/threads.h"
#include "base/numbers.h"
#include "base/shares.h"
#include "base/text.h"
#include "os/sideband.h"

#define MIN_MEMORY (16 * MIB)
#define MIN_RING (4 * KIB)
#define MAX_RING (1024 * MIB)
/* A ring must hold a stack copy. The usual most is half a second of walks at 10 kHz. */
#define MIN_CHOSEN_RING (32 * KIB)
#define MAX_CHOSEN_RING (2 * MIB)
#define MAX_CHOSEN_RING_FOR_COPIES (8 * MIB)
#define MAX_SIDEBAND (512 * KIB)
#define MAX_SPARE_SCRATCHES 8
/* The two tables have one share, which pays for a process and two mappings at a time. */
#define BYTES_FOR_A_PROCESS 512
#define BYTES_FOR_A_MAPPING (BYTES_FOR_A_PROCESS / 2)
/* Learned rules have a part of the rows' share. */
#define LEARNED_PARTS 16
#define BYTES_FOR_A_BLOCK 192

static size_t power_of_two_within(size_t wanted, size_t lowest, size_t highest)
{
    size_t size = lowest;
    while (size < highest && size * 2 <= wanted)
        size *= 2;
    return size;
}

static void size_rings(struct kernel_options *sizes, const struct engine_options *options)
{
    sizes->copy_pages = RS_COPY_PAGES;
    if (options->ring_size) {
        sizes->ring_size =
            power_of_two_within(options->ring_size * 2 - 1, (size_t)getpagesize(), MAX_RING);
        return;
    }
    size_t least = MAX(MIN_CHOSEN_RING, (size_t)getpagesize());
    sizes->ring_size = power_of_two_within(
        share_cap(options->memory, SHARE_RINGS) / cpus_count(sizes->online), least,
        options->many_copies ? MAX_CHOSEN_RING_FOR_COPIES : MAX_CHOSEN_RING);
    /* A shorter copy finishes most stacks; one that cannot fit is a lost sample. */
    if (sizes->ring_size < 2 * (RS_COPY_PAGES - 1) * RS_COPY_PAGE)
        sizes->copy_pages = (uint32_t)(sizes->ring_size / 2 / RS_COPY_PAGE);
}

/*
 * A stack may be larger than a ring, since many of its pages are alike, untouched or already sent.
 * The recorder must be able to keep a few such stacks.
 */
static void size_paged_copies(struct kernel_options *sizes, size_t memory)
{
    size_t reach = MIN(2 * sizes->ring_size, share_cap(memory, SHARE_STACK_PAGES) / 4);
    sizes->paged_copy_pages = (uint32_t)MIN(reach / RS_COPY_PAGE, RS_PAGED_COPY_PAGES);
}

/* A CPU needs its working space for microseconds at a time, so many can share a few. */
static void size_scratches(struct kernel_options *sizes, size_t memory)
{
    sizes->private_cpus = cpus_limit(sizes->online);
    sizes->shared_scratches =
        MIN(2 * (sizes->cpu_count - sizes->private_cpus), MAX_SPARE_SCRATCHES);
    if (kernel_scratch_count(sizes) * KERNEL_SCRATCH_SIZE <= share_cap(memory, SHARE_SCRATCHES))
        return;
    sizes->private_cpus = 0;
    sizes->shared_scratches = (uint32_t)(share_of(memory, SHARE_SCRATCHES) / KERNEL_SCRATCH_SIZE);
}

/*
 * A small budget gives these a larger part of itself. Large programs then have their rows in many
 * pieces, and each piece takes a mapping in every process.
 */
static void size_tables(struct kernel_options *sizes, size_t memory, bool may_borrow)
{
    size_t most_rows = may_borrow ? MIN(share_cap(memory, SHARE_ROWS), 8 * MIB) : 0;
    size_t most_mappings =
        may_borrow ? MIN(share_cap(memory, SHARE_PROCESSES) / BYTES_FOR_A_MAPPING, 32768) : 0;
    size_t rows = MAX(share_of(memory, SHARE_ROWS), most_rows);
    sizes->learned_blocks = (uint32_t)(MIN(rows, 128 * MIB) / LEARNED_PARTS / BYTES_FOR_A_BLOCK);
    rows -= (size_t)sizes->learned_blocks * BYTES_FOR_A_BLOCK;
    sizes->rows = (uint32_t)(MIN(rows, 1024 * MIB) / sizeof(struct rs_row));
    size_t mappings = MAX(share_of(memory, SHARE_PROCESSES) / BYTES_FOR_A_MAPPING, most_mappings);
    sizes->mappings = (uint32_t)power_of_two_within(mappings, 4096, 1 << 20);
    sizes->memos = (uint32_t)power_of_two_within(
        may_borrow ? share_of(memory, SHARE_PROCESSES) / 4 / sizeof(struct rs_memo) : 0, 8192,
        1 << 16);
}

bool memory_plan_fits(size_t bytes, size_t memory)
{
    /* However many CPUs there are, these are needed for any sample to reach a trace. */
    return bytes <= memory - share_of(memory, SHARE_PROGRAM) - share_of(memory, SHARE_MERGE) -
                        share_of(memory, SHARE_QUEUES);
}

int memory_plan_choose(struct memory_plan *memory_plan, const struct engine_options *options,
                       const struct cpus *online, unsigned possible, struct error *error)
{
    size_t memory = options->memory;
    if (memory < MIN_MEMORY)
        return error_set(error, -EINVAL, "--memory must be at least %s",
                         text_size(MIN_MEMORY).text);
    if (options->ring_size && (options->ring_size < MIN_RING || options->ring_size > MAX_RING))
        return error_set(error, -EINVAL, "--ring-size must be from 4K to 1G");

    struct kernel_options *sizes = &memory_plan->kernel;
    *sizes = (struct kernel_options){
        .online = online,
        .cpu_count = MAX(cpus_limit(online), possible),
        .processes = (uint32_t)power_of_two_within(
            share_of(memory, SHARE_PROCESSES) / BYTES_FOR_A_PROCESS, 2048, 1 << 18),
        .thread_entries =
            options->has_thread_maps
                ? (uint32_t)MIN(share_of(memory, SHARE_THREADS) / RS_ACCOUNT_SIZE, 1 << 20)
                : 0,
    };
    size_tables(sizes, memory, true);
    size_rings(sizes, options);
    size_paged_copies(sizes, memory);
    size_scratches(sizes, memory);

    size_t count = cpus_count(online);
    memory_plan->sideband_size = power_of_two_within(share_cap(memory, SHARE_SIDEBANDS) / count,
                                                     sideband_least_size(), MAX_SIDEBAND);
    size_t sideband_bytes = sideband_footprint(memory_plan->sideband_size);
    /* Large rings that were asked for come before what the tables would borrow. */
    if (!memory_plan_fits(kernel_bytes(sizes) + count * sideband_bytes, memory))
        size_tables(sizes, memory, false);
    /* They also come before half of each side band. */
    if (!memory_plan_fits(kernel_bytes(sizes) + count * sideband_bytes, memory)) {
        memory_plan->sideband_size = MAX(memory_plan->sideband_size / 2, sideband_least_size());
        sideband_bytes = sideband_footprint(memory_plan->sideband_size);
    }
    memory_plan->bytes = kernel_bytes(sizes) + count * sideband_bytes;
    memory_plan->bytes_a_cpu = kernel_ring_bytes(sizes) + sideband_bytes;
    if (!memory_plan_fits(memory_plan->bytes, memory))
        return error_set(error, -EINVAL,
                         "the rings and tables for %zu CPUs take %s, which is too much of the "
                         "budget; raise --memory or lower --ring-size",
                         count, text_size(memory_plan->bytes).text);
    return 0;
}
