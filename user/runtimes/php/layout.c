/*
 * Where each version of PHP keeps things. A build is known by the id that PHP itself compares
 * before it loads an extension, and which stays the same for as long as these layouts do.
 */
#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "elf/reader.h"
#include "runtimes/php/php.h"

#define BUILD_PREFIX "API20"
#define BUILD_NUMBER_END (sizeof("API20220829") - 1)
#define BUILD_SIZE 64
#define ONLY_NATIVE "so its stacks have only native frames"

#define LAYOUT(frame, handler, op_count, ops, file, generator, parent, placeholder) \
    {.globals_frame = (frame),                                                      \
     .function_handler = (handler),                                                 \
     .function_op_count = (op_count),                                               \
     .function_ops = (ops),                                                         \
     .function_file = (file),                                                       \
     .function_first_line = (file) + 8,                                             \
     .generator_frame = (generator),                                                \
     .generator_parent = (parent),                                                  \
     .generator_placeholder = (placeholder)}

static const struct version {
    const char *api;
    struct rs_php layout;
} versions[] = {
    {"API20190902", LAYOUT(488, 48, 60, 64, 136, 64, 160, 200)},  /* 7.4 */
    {"API20200930", LAYOUT(488, 56, 68, 72, 144, 56, 152, 192)},  /* 8.0 */
    {"API20210902", LAYOUT(488, 56, 68, 72, 144, 56, 152, 184)},  /* 8.1 */
    {"API20220829", LAYOUT(488, 72, 80, 88, 152, 56, 152, 184)},  /* 8.2 */
    {"API20230831", LAYOUT(488, 72, 76, 80, 144, 56, 152, 184)},  /* 8.3 */
    {"API20240924", LAYOUT(488, 88, 96, 104, 168, 56, 152, 184)}, /* 8.4 */
    {"API20250925", LAYOUT(512, 88, 96, 104, 168, 56, 152, 184)}, /* 8.5 */
};

int php_choose_layout(const char *build, const char *path, struct rs_php *layout,
                      struct error *problem)
{
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        if (strncmp(build, versions[i].api, BUILD_NUMBER_END) != 0)
            continue;
        const char *options = build + BUILD_NUMBER_END;
        if (strncmp(options, ",TS", strlen(",TS")) == 0)
            return error_set(problem, -ENOTSUP, "%s is a thread-safe (ZTS) PHP, " ONLY_NATIVE,
                             path);
        if (strstr(options, ",debug"))
            return error_set(problem, -ENOTSUP, "%s is a debug build of PHP, " ONLY_NATIVE, path);
        if (strcmp(options, ",NTS") != 0)
            break;
        *layout = versions[i].layout;
        return 0;
    }
    return error_set(problem, -ENOTSUP,
                     "%s is an unknown version of PHP, " ONLY_NATIVE "; Ringside knows 7.4 to 8.5",
                     path);
}

/* No symbol leads to the id in every version. It is left empty if there is none. */
static void find_build(const struct file_scan *scan, char build[BUILD_SIZE])
{
    struct elf_span span;
    elf_find_span(&scan->elf, ".rodata", &span);
    CLEANUP(elf_reader_deinit)
    struct elf_reader reader = elf_reader_over(scan->elf.fd, &span, ELF_READER_STREAM);
    for (uint64_t offset = 0;;) {
        struct cursor in = elf_reader_at(&reader, offset, BUILD_SIZE);
        size_t size = cursor_left(&in);
        *build = '\0';
        if (size < BUILD_SIZE)
            return;
        const uint8_t *found = memmem(in.at, size, BUILD_PREFIX, strlen(BUILD_PREFIX));
        if (!found) {
            offset += size - strlen(BUILD_PREFIX);
            continue;
        }
        offset += (size_t)(found - in.at);
        if (elf_reader_copy(&reader, offset++, build, BUILD_SIZE) &&
            memchr(build, '\0', BUILD_SIZE) && build[BUILD_NUMBER_END] == ',')
            return;
    }
}

bool php_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    struct php_facts *facts = finding->facts;
    char build[BUILD_SIZE];
    find_build(scan, build);
    if (php_choose_layout(build, scan->path, &facts->layout, &finding->problem))
        return true;
    facts->layout.globals = file_scan_find_variable(scan, "executor_globals");
    file_scan_find_loop(scan, "execute_ex", finding);
    if (!facts->layout.globals || !finding->loop_end) {
        error_set(&finding->problem, -ENOTSUP, "%s is a PHP that hides its symbols, " ONLY_NATIVE,
                  scan->path);
        return true;
    }
    facts->layout.loop = finding->loop_start;
    facts->layout.loop_size = (uint32_t)(finding->loop_end - finding->loop_start);
    php_study_loop(scan, finding);
    return true;
}
