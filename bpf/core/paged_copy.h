/*
 * Copies a stack that is too large for one record. The event lists a key for each page, which is a
 * hash of its content. A page itself goes before the event, in a record of its own, unless it was
 * sent lately. The outer frames seldom change, so most samples send only two or three pages.
 *
 * Nothing tells BPF what the recorder has dropped. A stack that needs such a page is marked, and
 * the page is sent again in the next epoch.
 */
#pragma once

#include "core/ring.h"
#include "core/scratch.h"

#define PAGE_EPOCH_BITS 28 /* of nanoseconds: about a quarter of a second */
#define HASH_LANES 4

/*
 * Each page is paid for in time, which limits the work and the bytes in the long run. A read takes
 * under a microsecond. It has a lower price while the kernel only lacks rows, since that will pass.
 */
#define PASSING_READ_NS 4000
#define LASTING_READ_NS 16000
#define SEND_NS 64000
#define CREDIT_NS_A_PAGE 256000 /* times settings.paged_copy_pages is what a burst may spend */

/* The last place in the tail that has room for one; the keys end well before it. */
static __always_inline struct rs_stack_page *scratch_page(struct scratch *scratch)
{
    return (void *)scratch->tail + sizeof(scratch->tail) - sizeof(struct rs_stack_page);
}
_Static_assert((RS_PAGED_COPY_PAGES + 1) * sizeof(__u64) + sizeof(struct rs_stack_page) <=
                   RS_COPY_PAGES * (__u64)RS_COPY_PAGE,
               "the keys and a page take less than an ordinary copy");

/* The lanes let the processor overlap the multiplications. */
static __always_inline __u64 page_key(const struct rs_stack_page *page, __u64 seed)
{
    __u64 lanes[HASH_LANES] = {seed, seed, seed, seed};
    for (__u64 first = 0; first < RS_COPY_PAGE / sizeof(__u64); first += HASH_LANES) {
        /* Else the compiler may count with a pointer, whose end the verifier cannot see. */
        opaque(first);
#pragma unroll
        for (int i = 0; i < HASH_LANES; i++)
            lanes[i] = hash_mix(lanes[i], page->words[first + i]);
    }
#pragma unroll
    for (int i = 0; i < HASH_LANES; i++)
        seed = hash_mix(hash_mix(seed, lanes[i]), 0);
    return seed | 1;
}

/*
 * Pages leave half of the ring to events. Those that an ordinary copy would have held, the `near`
 * ones, leave a quarter.
 */
static __always_inline bool ring_can_spare_page(bool near)
{
    __u32 cpu = bpf_get_smp_processor_id();
    void *ring = bpf_map_lookup_elem(&rings, &cpu);
    if (!ring)
        return false;
    __u64 limit = bpf_ringbuf_query(ring, BPF_RB_RING_SIZE) / 4 * (near ? 3 : 2);
    return bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) + sizeof(struct rs_stack_page) <= limit;
}

/* Sends the page in hand, which is the copy's page of this number, unless it was sent lately. */
static __always_inline void offer_page(struct scratch *scratch, __u32 number)
{
    struct paging *paging = &scratch->paging;
    struct rs_stack_page *page = scratch_page(scratch);
    const struct rs_record *header = &scratch->event.header;
    __u64 line = (paging->first_line + number) % SENT_PAGES;
    __u32 *sent = &paging->sent[at_most(line, SENT_PAGES - 1)];
    __u32 mark = hash_mix(page->key, header->time >> PAGE_EPOCH_BITS);
    if (*sent == mark || !ring_can_spare_page(number < settings.copy_pages))
        return;
    page->header = *header;
    page->header.type = RS_RECORD_STACK_PAGE;
    page->header.is_urgent = false;
    paging->paid_until += SEND_NS;
    if (ring_send(&page->header, sizeof(*page), false))
        *sent = mark;
}

/* Lists the key of one page, and sends the page if need be. Returns whether there are no more. */
GLOBAL int list_page(__u32 index, __u32 number)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch || number >= scratch->paging.count)
        return true;
    struct rs_stack_page *page = scratch_page(scratch);
    __u64 address = scratch->paging.start + (__u64)number * RS_COPY_PAGE;
    __u64 key = RS_NO_PAGE;
    if (!bpf_probe_read_user(page->words, RS_COPY_PAGE, (void *)address))
        key = page_key(page, scratch->event.image + scratch->event.header.pid);
    __u64 *keys = (__u64 *)(scratch_copy(scratch) + 1);
    keys[at_most(number, RS_PAGED_COPY_PAGES - 1)] = key;
    /* A large buffer is often one page over and over. */
    if (key == RS_NO_PAGE || key == page->key)
        return false;
    page->key = key;
    offer_page(scratch, number);
    return false;
}

static __always_inline bool next_page(__u64 turn, __u32 index)
{
    return list_page(index, turn);
}
DEFINE_LOOP(list_pages, RS_PAGED_COPY_PAGES, next_page, __u32)

/*
 * Fills in the copy that copy_begin has started, and returns the size of its keys. Returns 0 if an
 * ordinary copy is enough, or has to do.
 */
GLOBAL int paged_copy(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 0;
    const struct rs_stack_event *event = &scratch->event;
    struct rs_copy *copy = scratch_copy(scratch);
    struct paging *paging = &scratch->paging;
    __u64 start = copy->start & -(__u64)RS_COPY_PAGE;
    __u64 count = (scratch->copy_end - start - 1) / RS_COPY_PAGE + 1;
    __u64 now = event->header.time;
    if (count <= settings.copy_pages || count > settings.paged_copy_pages ||
        shared.slots[at_most(event->header.slot, RS_SLOTS - 1)].unwind != RS_UNWIND_AUTO ||
        paging->paid_until > now + (__u64)settings.paged_copy_pages * CREDIT_NS_A_PAGE)
        return 0;
    bool lacks_rows = event->stop == RS_STOP_NO_TABLE || event->stop == RS_STOP_STALE_TABLE;
    if (paging->paid_until < now)
        paging->paid_until = now;
    paging->paid_until += count * (lacks_rows ? PASSING_READ_NS : LASTING_READ_NS);
    paging->start = start;
    paging->count = count;
    paging->first_line = start / RS_COPY_PAGE + hash_mix(0, event->header.tid);
    scratch_page(scratch)->key = RS_NO_PAGE;
    copy->size = scratch->copy_end - copy->start;
    copy->readable = RS_COPY_PAGED;
    list_pages(index);
    return (int)(paging->count * sizeof(__u64));
}
