/*
 * The look into a real Go program, which seeds.py builds. That is too large to be the input, so the
 * input damages what is read of it: each five bytes give a read's number, a place in it and a byte.
 */
#include <fcntl.h>

#include "abi/runtimes/walker.h"
#include "fuzz.h"
#include "runtimes/go/facts.h"
#include "runtimes/go/go.h"

#define PROGRAM "build/fuzz/runs/go_file/program"

static struct cursor damage;
static uint64_t reads;

ssize_t __real_pread(int fd, void *out, size_t size, off_t offset);
ssize_t __wrap_pread(int fd, void *out, size_t size, off_t offset);

ssize_t __wrap_pread(int fd, void *out, size_t size, off_t offset)
{
    ssize_t got = __real_pread(fd, out, size, offset);
    for (struct cursor in = damage; got > 0 && cursor_left(&in) >= 5;) {
        uint64_t number = cursor_fixed(&in, 2);
        uint64_t place = cursor_fixed(&in, 2);
        uint8_t byte = cursor_byte(&in);
        if (number == reads)
            ((uint8_t *)out)[place % (size_t)got] = byte;
    }
    reads++;
    return got;
}

void fuzz_one(struct cursor in)
{
    AUTO_CLOSE int fd = open(PROGRAM, O_RDONLY | O_CLOEXEC);
    require(fd >= 0);
    struct module module = {.references = 1, .path = "program", .fd = fd, .copy = -1};
    CLEANUP(file_scan_deinit) struct file_scan scan;
    require(file_scan_init(&scan, &module) == 0);
    struct go_facts facts = {0};
    struct runtime_finding finding = {.runtime = &go_runtime, .facts = &facts};
    damage = in;
    reads = 0;
    go_detect(&scan, &finding);
    damage = cursor_over(NULL, 0);
    require(facts.has_layout || cursor_left(&in));
    if (facts.has_layout)
        require(facts.g_size <= GO_MAX_G_SIZE && facts.layout.g_labels + 8u <= WALKER_OBJECT_SIZE);
}
