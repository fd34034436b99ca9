/*
 * A file that may hold CPython: its symbols, its relocations, its version and its table of offsets.
 */
#include "fuzz.h"
#include "runtimes/python/python.h"

void fuzz_one(struct cursor in)
{
    struct module module = {.references = 1, .path = "library", .fd = fuzz_file(in), .copy = -1};
    struct python_facts facts = {0};
    struct runtime_finding finding = {.runtime = &python_runtime, .facts = &facts};
    CLEANUP(file_scan_deinit) struct file_scan scan;
    if (file_scan_init(&scan, &module) || !python_detect(&scan, &finding) || *finding.problem.text)
        return;
    const struct rs_python *python = &facts.layout;
    require(python->runtime && python->thread_id + 8u <= WALKER_OBJECT_SIZE);
    require(python->code_name < python->code_lines && python->code_lines < python->code_size);
    require(python->code_size <= WALKER_OBJECT_SIZE);
}
