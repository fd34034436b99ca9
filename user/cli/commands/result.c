#include "cli/commands/result.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "cli/commands/export.h"
#include "export/trace_name.h"
#include "os/user_file_name.h"

#define ENDING ".trace"

void result_init(struct result *result, const char *path)
{
    struct error error;
    *result = (struct result){.path = path, .format = export_format_of_file(path, &error)};
    if (!result->format && trace_name_check(path, &error))
        cli_usage_error("%s", error.text);
}

void result_deinit(struct result *result)
{
    user_file_claim_deinit(&result->trace);
}

/* Number 1 is STEM.trace, and number 2 is STEM.2.trace. */
static int claim_numbered(struct result *result, int stem, unsigned number, struct error *error)
{
    char suffix[16] = "";
    if (number > 1)
        snprintf(suffix, sizeof(suffix), ".%u", number);
    AUTO_FREE char *name = NULL;
    if (asprintf(&name, "%.*s%s" ENDING, stem, result->path, suffix) < 0)
        return error_system(error, -ENOMEM, "name the trace");
    user_file_claim_deinit(&result->trace);
    struct user_file_claim_options options = {user_file_sudo_user(), .only_new = true};
    return user_file_claim_init(&result->trace, name, &options, error);
}

static int claim_trace(struct result *result, bool any_name, struct error *error)
{
    struct user_file_claim_options options = {.owner = user_file_sudo_user()};
    int status = user_file_claim_init(&result->trace, result->path, &options, error);
    if (status != -EBUSY || !any_name)
        return status;
    int stem = (int)(strlen(result->path) - strlen(ENDING));
    for (unsigned number = 2; status == -EBUSY || status == -EEXIST; number++)
        status = claim_numbered(result, stem, number, error);
    if (status)
        return status;
    log_warning("another run is writing %s, so this one writes %s", result->path,
                result->trace.path);
    result->path = result->trace.path;
    return 0;
}

/* The lock on the trace also tells other runs that the export's name is spoken for. */
static int claim_for_export(struct result *result, struct error *error)
{
    /* Now, since a refusal after the recording would come too late. */
    CLEANUP(user_file_deinit) struct user_file trial = {0};
    int status =
        user_file_is_stream(result->path) ? 0 : user_file_open(&trial, result->path, error);
    if (status)
        return status;
    status = -EEXIST;
    for (unsigned number = 1; status == -EEXIST; number++)
        status = claim_numbered(result, (int)strlen(result->path), number, error);
    return status == -EBUSY ? user_file_name_refuse(result->path, status, error) : status;
}

int result_open(struct result *result, bool any_name, struct error *error)
{
    int status =
        result->format ? claim_for_export(result, error) : claim_trace(result, any_name, error);
    if (status)
        return status;
    /* Our own copy keeps the lock until we have said where the result is. */
    int fd = fcntl(result->trace.fd, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? error_system(error, -errno, "open the output") : fd;
}

void result_settle(struct result *result)
{
    user_file_claim_settle(&result->trace);
}

/* A daemon's recording has a name, and its waits may have been on for only a part of it. */
static bool has_waits_throughout(const char *path)
{
    struct error error;
    struct trace_reader *reader;
    if (trace_reader_open(path, NULL, &reader, &error))
        return false;
    struct trace_record record;
    bool found = false;
    while (!found && trace_reader_next(reader, &record, &error) == 1)
        found = record.type == TRACE_START;
    bool has_waits = found && record.start.off_cpu && !record.start.recording.size;
    trace_reader_close(reader);
    return has_waits;
}

int result_finish_default(struct result *result)
{
    if (!result->format)
        return EXIT_DONE;
    const char *trace = result->trace.path;
    const char *measure =
        has_waits_throughout(trace) ? measure_standard_name(TRACE_SUM_ELAPSED) : NULL;
    struct selection selection = {.paths = TRACE_PATH(trace), .filter.measure = measure};
    bool is_partial;
    if (export_selection(&selection, result->format, &result->options, result->path, &is_partial)) {
        log_warning("the recording is kept as %s; `%s export` can try again", trace,
                    program_invocation_name);
        return EXIT_FAILED;
    }
    struct stat status;
    result->size = stat(result->path, &status) ? 0 : (uint64_t)status.st_size;
    if (is_partial)
        log_notice("the other events are kept in %s, for `%s export --measure`", trace,
                   program_invocation_name);
    else if (unlink(trace))
        log_warning("cannot remove %s: %m", trace);
    return EXIT_DONE;
}
