#include "recording/options.h"

const char *unwind_mode_name(unsigned mode)
{
    static const char *const names[] = {
        [RS_UNWIND_AUTO] = "auto", [RS_UNWIND_USER] = "user", [RS_UNWIND_FP] = "fp"};
    return mode < COUNT_OF(names) ? names[mode] : NULL;
}

struct trace_settings slot_options_describe(const struct slot_options *options)
{
    const struct perf_sampling *first = &options->sources.timer.events[0];
    return (struct trace_settings){.event = trace_text(first->kind->name),
                                   .frequency = first->frequency,
                                   .period = perf_period(first),
                                   .unwind = trace_text(unwind_mode_name(options->unwind)),
                                   .target = trace_text(options->description),
                                   .off_cpu = options->sources.offcpu.enabled,
                                   .async = options->sources.tasks.enabled};
}
