/*
 * Where each release of Perl keeps things, from its headers. The options of a build move some of
 * them. The file lists most such options, and its code shows whether the offsets are its own.
 */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "runtimes/perl/perl.h"

#define FIRST_MINOR 26
#define LAST_MINOR 44
#define FIRST_WITH_SUB_INDEX 32 /* a context of a sub has the index of the one before */
#define FIRST_WITH_AUX_IN_BODY 36
#define MAX_OPTIONS_SIZE 1024
#define MAX_CODE_SIZE 8192
#define NATIVE_ONLY "so its stacks have only native frames"

/* One for each even minor version; the odd ones are for Perl's own developers. */
static const struct release {
    uint16_t statement; /* the offset of PL_curcop; PL_curstackinfo is two words on */
    uint16_t catcher;   /* that of PL_top_env, less the size of one struct stat */
    uint8_t statement_op;
} releases[(LAST_MINOR - FIRST_MINOR) / 2 + 1] = {
    {224, 752, 195}, {224, 632, 195}, {224, 632, 195}, {224, 632, 195}, {208, 616, 195},
    {208, 616, 195}, {208, 632, 198}, {208, 632, 198}, {208, 632, 202}, {208, 632, 202},
};

bool perl_layout_of_version(unsigned minor, struct rs_perl *layout)
{
    if (minor < FIRST_MINOR || minor > LAST_MINOR || minor % 2)
        return false;
    const struct release *release = &releases[(minor - FIRST_MINOR) / 2];
    bool has_sub_index = minor >= FIRST_WITH_SUB_INDEX;
    /* On arm64 a thread's descriptor ends at the thread pointer, and glibc's varies in size. */
    bool is_arm = RS_ELF_MACHINE == EM_AARCH64;
    *layout = (struct rs_perl){.op = 8,
                               .statement = release->statement,
                               .stackinfo = release->statement + 16u,
                               .catcher = release->catcher + sizeof(struct stat),
                               .musl_keys = is_arm ? -88 : 128,
                               .glibc_keys = is_arm ? -0x6a8 : 0x318,
                               .glibc_places = is_arm ? 16 : 1,
                               .context_words = 12 + has_sub_index,
                               .context_sub_word = 8 + has_sub_index,
                               .glob_stash = 40,
                               .statement_op = release->statement_op,
                               .stash_name_in_body = minor >= FIRST_WITH_AUX_IN_BODY};
    return true;
}

/* Leaves `data` empty if there is no such symbol. */
static void read_symbol(const struct file_scan *scan, const char *name, uint64_t limit,
                        struct elf_data *data)
{
    struct elf_export symbol = file_scan_find(scan, name);
    if (symbol.size)
        elf_read_loaded(&scan->elf, symbol.address, MIN(symbol.size, limit), data);
}

static unsigned read_byte(const struct file_scan *scan, const char *name)
{
    CLEANUP(elf_data_deinit) struct elf_data data = {0};
    read_symbol(scan, name, 1, &data);
    return data.size ? *data.bytes : 0;
}

/* Each option follows a space. */
static bool has_option(const struct elf_data *options, const char *option)
{
    return memmem(options->bytes, options->size, option, strlen(option)) != NULL;
}

/* Whether an instruction loads the word at this offset from a register. */
static bool is_load(struct cursor in, uint64_t offset)
{
    if (RS_ELF_MACHINE == EM_AARCH64)
        return (cursor_fixed(&in, 4) & 0xfffffc00) == (0xf9400000 | offset / 8 << 10);
    if ((cursor_fixed(&in, 2) & 0xfff8) != 0x8b48)
        return false;
    uint8_t operand = cursor_byte(&in);
    if ((operand & 7) == 4)
        cursor_byte(&in);
    return operand >> 6 == 2 && cursor_fixed(&in, 4) == offset;
}

static bool function_loads(const struct file_scan *scan, const char *name, uint64_t offset)
{
    CLEANUP(elf_data_deinit) struct elf_data code = {0};
    read_symbol(scan, name, MAX_CODE_SIZE, &code);
    for (size_t at = 0; at < code.size; at++)
        if (is_load(elf_data_from(&code, at), offset))
            return true;
    return false;
}

static bool find_interpreters(const struct file_scan *scan, bool has_threads, struct rs_perl *perl)
{
    perl->first_interpreter = file_scan_find_variable(scan, "PL_curinterp");
    if (has_threads)
        perl->thread_key = file_scan_find_variable(scan, "PL_thr_key");
    return perl->first_interpreter && (perl->thread_key || !has_threads) &&
           function_loads(scan, "Perl_cxinc", perl->stackinfo) &&
           function_loads(scan, "Perl_call_sv", perl->catcher);
}

static bool find_globals(const struct file_scan *scan, struct rs_perl *perl)
{
    perl->op = file_scan_find_variable(scan, "PL_op");
    perl->statement = file_scan_find_variable(scan, "PL_curcop");
    perl->stackinfo = file_scan_find_variable(scan, "PL_curstackinfo");
    perl->catcher = file_scan_find_variable(scan, "PL_top_env");
    return perl->op && perl->statement && perl->stackinfo && perl->catcher;
}

static bool fit_to_build(const struct file_scan *scan, struct rs_perl *perl)
{
    CLEANUP(elf_data_deinit) struct elf_data options = {0};
    read_symbol(scan, "PL_bincompat_options", MAX_OPTIONS_SIZE, &options);
    if (!options.size || !has_option(&options, " USE_64_BIT_INT"))
        return false;
    /* A glob's stash shares its place with a number, which is then aligned to 16 bytes. */
    if (has_option(&options, " USE_LONG_DOUBLE") ||
        file_scan_find(scan, "Perl_quadmath_format_needed").address)
        perl->glob_stash = 48;
    if (!has_option(&options, " MULTIPLICITY"))
        return find_globals(scan, perl);
    return find_interpreters(scan, has_option(&options, " USE_ITHREADS"), perl);
}

bool perl_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    struct perl_facts *facts = finding->facts;
    unsigned minor = read_byte(scan, "PL_revision") == 5 ? read_byte(scan, "PL_version") : 0;
    if (!perl_layout_of_version(minor, &facts->layout)) {
        error_set(&finding->problem, -ENOTSUP,
                  "%s is an unknown version of Perl, " NATIVE_ONLY
                  "; Ringside knows the releases of 5.%d to 5.%d",
                  scan->path, FIRST_MINOR, LAST_MINOR);
        return true;
    }
    file_scan_find_loop(scan, "Perl_runops_standard", finding);
    if (!finding->loop_end || !fit_to_build(scan, &facts->layout)) {
        error_set(&finding->problem, -ENOTSUP, "%s is an unknown build of Perl 5.%u, " NATIVE_ONLY,
                  scan->path, minor);
        return true;
    }
    facts->debug_loop = file_scan_find(scan, "Perl_runops_debug");
    static const char *const sub_callers[] = {"Perl_call_sv", "Perl_eval_sv", "Perl_amagic_call"};
    for (size_t i = 0; i < COUNT_OF(sub_callers); i++)
        facts->sub_callers[i] = file_scan_find(scan, sub_callers[i]);
    facts->has_static_callbacks = file_scan_find(scan, "boot_List__Util").address;
    return true;
}

struct rs_perl perl_layout(struct runtime_file file)
{
    struct rs_perl perl = ((const struct perl_facts *)file.finding->facts)->layout;
    if (perl.thread_key)
        perl.thread_key += file.bias;
    if (perl.first_interpreter) {
        perl.first_interpreter += file.bias;
        return perl;
    }
    perl.op += file.bias;
    perl.statement += file.bias;
    perl.stackinfo += file.bias;
    perl.catcher += file.bias;
    return perl;
}
