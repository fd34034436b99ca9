/*
 * baseline PROGRAM PID   runs that BPF program on the thread at 10 kHz, until SIGINT
 * baseline statistics    has the kernel time BPF programs for as long as it runs
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/syscall.h>

#include "../../e2e/workloads/workload.h"

static int count_sample(void *count, void *stack, size_t size)
{
    *(long *)count += size > 0 && *(const long *)stack != 0;
    return 0;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "statistics") == 0) {
        CHECK(bpf_enable_stats(BPF_STATS_RUN_TIME) >= 0);
        return pause();
    }
    CHECK(argc == 3);
    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigprocmask(SIG_BLOCK, &ending, NULL);

    struct bpf_object *object = bpf_object__open("baseline.bpf.o");
    CHECK(object && bpf_object__load(object) == 0);
    struct perf_event_attr clock = {.size = sizeof(clock),
                                    .type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_CPU_CLOCK,
                                    .sample_period = 100000};
    int event = (int)syscall(SYS_perf_event_open, &clock, atoi(argv[2]), -1, -1, 0);
    struct bpf_program *program = bpf_object__find_program_by_name(object, argv[1]);
    CHECK(program && bpf_program__attach_perf_event(program, event));
    long count = 0;
    struct ring_buffer *ring = ring_buffer__new(bpf_object__find_map_fd_by_name(object, "ring"),
                                                count_sample, &count, NULL);
    CHECK(ring);
    while (sigtimedwait(&ending, NULL, &(struct timespec){.tv_nsec = 100000000}) < 0)
        ring_buffer__consume(ring);
    printf("%ld\n", count);
    return 0;
}
