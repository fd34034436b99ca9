/* Each way in which a compiler reaches thread-local variables, against what its code finds. */
#include "runtimes/thread_block.h"

#include <stdio.h>
#include <unistd.h>

#include "abi/runtimes/thread_block_walk.h"
#include "runtimes/host_walker.h"
#include "support/test.h"

static const char variables[] =
    "__thread char before[40] = {1};\n"
    "__thread long variable __attribute__((aligned(64)));\n"
    "extern char __ehdr_start[] __attribute__((visibility(\"hidden\")));\n"
    "void *address(void) { return &variable; }\n"
    "void *bias(void) { return (long)__ehdr_start >> 32 ? __ehdr_start : 0; }\n";

/* It lives until its output is closed. */
static const char program[] =
    "#include <dlfcn.h>\n#include <poll.h>\n#include <stdio.h>\n#include <unistd.h>\n"
    "__thread int own = 1;\n"
    "int main(int count, char **arguments) {\n"
    "  void *file = dlopen(count > 1 ? arguments[1] : 0, RTLD_NOW);\n"
    "  void *(*address)(void) = dlsym(file, \"address\"), *(*bias)(void) = dlsym(file, \"bias\");\n"
    "  printf(\"%x %lx %lx %lx\\n\", getpid(), __builtin_thread_pointer(), bias(), address());\n"
    "  fflush(stdout);\n"
    "  return poll(&(struct pollfd){1}, 1, -1); }\n";

static void expect_found(const char *file, const char *argument)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    buffer_printf(&text, "cd %s && exec ./program %s", scratch_path("").text, argument);
    FILE *output = popen(buffer_text(&text), "r");
    char line[128];
    require(output && fgets(line, sizeof(line), output));
    char *at = line;
    struct rs_thread thread = {.tid = (__u32)strtoul(at, &at, 16)};
    thread.thread_pointer = strtoull(at, &at, 16);
    uint64_t bias = strtoull(at, &at, 16);
    uint64_t expected = strtoull(at, &at, 16);

    AUTO_CLOSE int fd = scratch_open(file);
    CLEANUP(file_scan_deinit) struct file_scan scan = {0};
    require(elf_file_open(&scan.elf, fd) == 0);
    elf_exports_init(&scan.exports, &scan.elf);
    struct rs_thread_block block = thread_block_find(&scan);
    block.cell += bias;
    void *state = NULL;
    struct thread_reading reading = {.thread = &thread};
    struct walker *walker = host_walker_begin(&state, sizeof(*walker), RS_FRAME_NATIVE, &reading);
    require(walker);
    uint64_t found = walker_thread_block(walker, &block);
    host_walker_close(state);
    pclose(output);
    assert_int_equal(found + elf_exports_find(&scan.exports, "variable"), expected);
}

static void expect_every_model(const char *compiler)
{
    static const char *const models[] = {
        "",
        "-ftls-model=initial-exec",
#ifdef RS_AARCH64
        "-mtls-dialect=trad",
#else
        "-mtls-dialect=gnu2",
#endif
    };
    scratch_write_text("variables.c", variables);
    scratch_write_text("program.c", program);
    scratch_run("%s -w -c -fPIC program.c", compiler);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        scratch_run("%s -shared -fPIC %s variables.c -o library.so", compiler, models[i]);
        scratch_run("%s program.o -Wl,--no-as-needed ./library.so -o program", compiler);
        expect_found("library.so", "");
        /* musl loads no library with static variables late. */
        if (strstr(compiler, "musl") && strstr(models[i], "initial"))
            continue;
        scratch_run("%s program.o -o program", compiler);
        expect_found("library.so", "./library.so");
    }
    scratch_run("%s -rdynamic -fPIE -pie program.o variables.c -o program", compiler);
    expect_found("program", "");
    scratch_run("%s -rdynamic -no-pie program.o variables.c -o program", compiler);
    expect_found("program", "");
}

static void the_block_is_found_with_glibc(void **state)
{
    (void)state;
    expect_every_model("gcc");
}

static void the_block_is_found_with_musl(void **state)
{
    (void)state;
    scratch_need("musl-gcc", "command -v musl-gcc");
    expect_every_model("musl-gcc");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_block_is_found_with_glibc),
        cmocka_unit_test(the_block_is_found_with_musl),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
