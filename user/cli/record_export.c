#include "cli/record_export.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "cli/export.h"

int record_export_init(struct record_export *export, struct record_options *options)
{
    struct error error;
    *export = (struct record_export){.format = export_format_of_file(options->output, &error),
                                     .path = options->output};
    if (!export->format)
        return EXIT_DONE;
    char *trace;
    if (asprintf(&trace, "%s.trace", export->path) < 0) {
        error_system(&error, -ENOMEM, "name the trace");
        return cli_fail(&error);
    }
    options->output = export->trace = trace;
    return EXIT_DONE;
}

void record_export_deinit(struct record_export *export)
{
    free(TAKE(export->trace));
}

/* A long export can be interrupted, but not by what was sent to end the recording. */
static void allow_interruption(void)
{
    static const int signals[] = {SIGINT, SIGTERM};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaddset(&set, signals[i]);
    while (sigtimedwait(&set, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_UNBLOCK, &set, NULL);
}

int record_export_finish(struct record_export *export, const struct record_options *options)
{
    if (!export->format)
        return EXIT_DONE;
    allow_interruption();
    struct selection selection = {.paths = TRACE_PATH(export->trace),
                                  .measure = options->engine.waits ? MEASURE_WALL : MEASURE_CPU};
    if (export_selection(&selection, export->format, &(struct export_options){0}, export->path)) {
        log_warning("the recording is kept as %s; `%s export` can try again", export->trace,
                    program_invocation_name);
        return EXIT_FAILED;
    }
    struct stat status;
    export->size = stat(export->path, &status) ? 0 : (uint64_t)status.st_size;
    if (unlink(export->trace))
        log_warning("cannot remove %s: %m", export->trace);
    return EXIT_DONE;
}
