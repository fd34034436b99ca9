/* A file that may hold Python, Perl or Ruby: its symbols, relocations, tables and code. */
#include "fuzz.h"
#include "runtimes/perl/perl.h"
#include "runtimes/python/python.h"
#include "runtimes/ruby/ruby.h"

static bool is_usable(const struct runtime *runtime, const struct file_scan *scan, void *facts)
{
    struct runtime_finding finding = {.runtime = runtime, .facts = facts};
    return runtime->detect(scan, &finding) && !*finding.problem.text;
}

static void check_python(const struct file_scan *scan)
{
    struct python_facts facts = {0};
    if (!is_usable(&python_runtime, scan, &facts))
        return;
    const struct rs_python *python = &facts.layout;
    require(python->runtime && python->thread_id + 8u <= WALKER_OBJECT_SIZE);
    require(python->code_name < python->code_lines && python->code_lines < python->code_size);
    require(python->code_size <= WALKER_OBJECT_SIZE);
}

static void check_perl(const struct file_scan *scan)
{
    struct perl_facts facts = {0};
    if (is_usable(&perl_runtime, scan, &facts))
        require(facts.layout.stackinfo && facts.layout.catcher);
}

static void check_ruby(const struct file_scan *scan)
{
    struct ruby_facts facts = {0};
    if (is_usable(&ruby_runtime, scan, &facts))
        require(facts.layout.symbols && facts.layout.block.access != RS_BLOCK_NONE);
}

void fuzz_one(struct cursor in)
{
    struct module module = {.references = 1, .path = "library", .fd = fuzz_file(in), .copy = -1};
    CLEANUP(file_scan_deinit) struct file_scan scan;
    if (file_scan_init(&scan, &module))
        return;
    check_python(&scan);
    check_perl(&scan);
    check_ruby(&scan);
}
