/*
 * Finds CPython in a file, and its version. The interpreter may be a program, a library, or linked
 * into either with its symbols hidden or stripped. From 3.10 on, a section marks it even then.
 */
#include <errno.h>

#include "base/cleanup.h"
#include "runtimes/python/python.h"

#define LOOP "_PyEval_EvalFrameDefault"

/* One bit for each of the texts that is among the file's constants. */
static uint64_t find_constants(const struct file_scan *scan, const char *const *texts, size_t count)
{
    struct elf_span constants;
    elf_find_span(&scan->elf, ".rodata", &constants);
    return elf_strings_mention(scan->elf.fd, &constants, texts, count);
}

/* For a file with no section that marks it. Most are ruled out by their dynamic symbols. */
static bool holds_old_python(const struct file_scan *scan)
{
    /* Little else calls forkpty, as the built-in module posix does. The other came with 3.3. */
    static const char *const names[] = {"forkpty", "PyUnicode_FromKindAndData"};
    static const char *const message[] = {"Fatal Python error: "};
    uint64_t mentioned = elf_exports_mention(&scan->dynamic, names, COUNT_OF(names));
    if (!mentioned && scan->dynamic.symbols.size)
        return false;
    return file_scan_find(scan, names[1]).address ||
           (mentioned & 1 && find_constants(scan, message, COUNT_OF(message)));
}

/* As sys.hexversion, or 0. `table` has the first bytes of _PyRuntime. */
static uint64_t find_version(const struct file_scan *scan, const struct elf_data *table)
{
    CLEANUP(elf_data_deinit) struct elf_data number = {0};
    uint64_t address = file_scan_find(scan, "Py_Version").address;
    if (address)
        elf_read_loaded(&scan->elf, address, sizeof(uint64_t), &number);
    struct cursor in = elf_data_from(address ? &number : table, 0);
    if (address || cursor_match(&in, "xdebugpy", 8))
        return cursor_fixed(&in, sizeof(uint64_t));
    /* What is left is the tag that it gives its compiled files. */
    static const char *const tags[] = {"cpython-39", "cpython-310", "cpython-311", "cpython-312"};
    uint64_t found = find_constants(scan, tags, COUNT_OF(tags));
    for (uint32_t i = 0; i < COUNT_OF(tags); i++)
        if (found == 1ull << i)
            return PYTHON_FINAL_RELEASE(PYTHON_FIRST_MINOR + i);
    return 0;
}

/* `section` is the address of .PyRuntime, or 0. */
static int read_facts(const struct file_scan *scan, uint64_t section, struct python_facts *facts,
                      struct error *problem)
{
    uint64_t symbol = file_scan_find(scan, "_PyRuntime").address;
    CLEANUP(elf_data_deinit) struct elf_data table = {0};
    if (section)
        elf_read_loaded(&scan->elf, section, PYTHON_TABLE_SIZE, &table);
    if (!elf_file_is_native(&scan->elf) ||
        !python_find_layout(find_version(scan, &table), elf_data_from(&table, 0), facts))
        return error_set(problem, -ENOTSUP,
                         "%s is an unknown version of Python, so its stacks have only native "
                         "frames; Ringside knows the 64-bit releases of 3.%d to 3.%d",
                         scan->path, PYTHON_FIRST_MINOR, PYTHON_LAST_MINOR);
    facts->layout.runtime = symbol ? file_scan_find_variable(scan, "_PyRuntime") : section;
    if (!facts->layout.runtime)
        return error_set(problem, -ENOTSUP,
                         "%s holds Python 3.%d without its symbols, so its stacks have only native "
                         "frames; do not strip it",
                         scan->path, facts->layout.shapes.minor);
    return 0;
}

bool python_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    GElf_Shdr section = {0};
    if (!elf_find_section(&scan->elf, ".PyRuntime", &section)) {
        section.sh_addr = 0;
        if (!holds_old_python(scan))
            return false;
    }
    struct python_facts *facts = finding->facts;
    if (read_facts(scan, section.sh_addr, facts, &finding->problem))
        return true;
    file_scan_find_loop(scan, LOOP, finding);
    if (facts->layout.shapes.minor > 9)
        return true;
    /* The frames of 3.9 leave no address on the C stack, and are paired with those of the loop. */
    struct elf_export cold = file_scan_find(scan, LOOP ".cold");
    facts->cold_loop = (struct address_range){cold.address, cold.address + cold.size};
    return true;
}
