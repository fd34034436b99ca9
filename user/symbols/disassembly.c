#include "symbols/disassembly.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/file.h"

#define PATIENCE_MS 60000
#define MAX_OUTPUT (256 * MIB)
/* objdump gets the very file whose build id was checked, under this number. */
#define CHILD_FD 3
#define CHILD_PATH "/proc/self/fd/3"

struct tool {
    const char *program;
    const char *package;
};

void disassembly_deinit(struct disassembly *disassembly)
{
    buffer_deinit(&disassembly->text);
    array_free(&disassembly->instructions);
}

static struct tool tool_for(const struct elf_file *file)
{
    if (elf_file_is_native(file) || elf_file_is_compat(file))
        return (struct tool){"objdump", "binutils"};
    if (file->header.e_machine == EM_AARCH64)
        return (struct tool){"aarch64-linux-gnu-objdump", "binutils-aarch64-linux-gnu"};
    return (struct tool){"x86_64-linux-gnu-objdump", "binutils-x86-64-linux-gnu"};
}

/* Our DEBUGINFOD_URLS is not passed on, and nor is a language that would change the output. */
static int start(char *const *arguments, int file, int output, int errors, pid_t *pid)
{
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *libraries = NULL;
    if (asprintf(&path, "PATH=%s", getenv("PATH") ?: "/usr/bin:/bin") < 0 ||
        asprintf(&libraries, "LD_LIBRARY_PATH=%s", getenv("LD_LIBRARY_PATH") ?: "") < 0)
        return -ENOMEM;
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions))
        return -ENOMEM;
    int status = ENOMEM;
    if (posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO) == 0 &&
        posix_spawn_file_actions_adddup2(&actions, file, CHILD_FD) == 0)
        status = posix_spawnp(pid, arguments[0], &actions, NULL, arguments,
                              (char *[]){"LC_ALL=C", path, libraries, NULL});
    posix_spawn_file_actions_destroy(&actions);
    return -status;
}

static int read_output(int fd, struct buffer *out)
{
    char block[16384];
    while (out->size < MAX_OUTPUT && !out->failed) {
        if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE_MS)) == 0)
            return -ETIMEDOUT;
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, block, sizeof(block)));
        if (size <= 0)
            return size ? -errno : 0;
        buffer_put(out, block, (size_t)size);
    }
    return -EFBIG;
}

/* Whether it succeeded is judged by its output. */
static int run(char *const *arguments, int file, int errors, struct buffer *out)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -errno;
    AUTO_CLOSE int input = ends[0];
    pid_t pid;
    int status = start(arguments, file, ends[1], errors, &pid);
    close(ends[1]);
    if (status)
        return status;
    status = read_output(input, out);
    if (status)
        kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return status;
}

static size_t keep(struct disassembly *disassembly, const char *text)
{
    size_t offset = disassembly->text.size;
    text_put_escaped(&disassembly->text, text, strlen(text));
    buffer_put(&disassembly->text, "", 1);
    return offset;
}

/* Cuts off the `<symbol>` in "call 4010 <symbol>", and returns it. */
static const char *take_target(char *text, uint64_t *target)
{
    char *open = strstr(text, " <");
    char *close = open ? strrchr(open, '>') : NULL;
    char *digits = open ?: text + strlen(text);
    while (digits > text && isxdigit((uint8_t)digits[-1]))
        digits--;
    if (close) {
        *open = *close = '\0';
        *target = strtoull(digits, NULL, 16);
        return open + 2;
    }
    /* In a file with no symbols at all, a target is a bare "0x4010". */
    if (digits - text > 3 && strncmp(digits - 3, " 0x", 3) == 0 && !strchr(text, ','))
        *target = strtoull(digits, NULL, 16);
    return "";
}

/* An instruction's line is "  401000:\tpush   %rbp". */
static int parse_line(struct disassembly *disassembly, char *line)
{
    char *text;
    struct instruction instruction = {.start = strtoull(line, &text, 16)};
    size_t count = disassembly->instructions.count;
    if (text == line || text[0] != ':' || !isblank((uint8_t)text[1]) ||
        (count && instruction.start <= disassembly->instructions.items[count - 1].start))
        return 0;
    text = text_trim(text + 1);
    for (char *tab = text; (tab = strchr(tab, '\t'));)
        *tab = ' ';
    instruction.symbol = keep(disassembly, take_target(text, &instruction.target));
    instruction.text = keep(disassembly, text);
    return disassembly->text.failed ? -ENOMEM : array_push(&disassembly->instructions, instruction);
}

static int explain_silence(const char *program, int errors, struct error *error)
{
    char said[200] = "";
    CLEANUP(buffer_deinit) struct buffer shown = {0};
    if (pread(errors, said, sizeof(said) - 1, 0) > 0)
        text_put_escaped(&shown, said, strcspn(said, "\n"));
    return error_set(error, -EBADMSG, "%s gave none%s%s", program, shown.size ? ": " : "",
                     buffer_text(&shown));
}

int disassembly_init(struct disassembly *disassembly, const struct disassembly_options *options,
                     const struct elf_file *file, struct address_range range, struct error *error)
{
    struct tool tool = tool_for(file);
    const char *program = options->program ?: tool.program;
    char from[48];
    char to[48];
    snprintf(from, sizeof(from), "--start-address=0x%" PRIx64, range.start);
    snprintf(to, sizeof(to), "--stop-address=0x%" PRIx64, range.end);
    const char *arguments[] = {program, "-d",       "--no-show-raw-insn",         from,
                               to,      CHILD_PATH, options->style ? "-M" : NULL, options->style,
                               NULL};
    CLEANUP(buffer_deinit) struct buffer out = {0};
    AUTO_CLOSE int errors = file_from_memory(NULL, 0);
    int status = errors < 0 ? errors : run((char *const *)arguments, file->fd, errors, &out);
    if (status == -ENOENT && !options->program)
        return error_set(error, status, "%s is not installed; install the package %s", program,
                         tool.package);
    if (status)
        return error_set(error, status, "cannot run %s: %s", program, strerror(-status));
    char *rest = *buffer_text(&out) ? (char *)out.data : NULL;
    while (rest)
        if (parse_line(disassembly, strsep(&rest, "\n")))
            return error_system(error, -ENOMEM, "read the instructions");
    return disassembly->instructions.count ? 0 : explain_silence(program, errors, error);
}
