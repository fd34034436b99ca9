#include "support/programs.h"

static const char SOURCE[] =
    "int puts(const char *);\n"
    "__attribute__((noipa)) static int private_work(const char *s) { return puts(s) + 1; }\n"
    "__attribute__((noipa)) int exported(const char *s) { return private_work(s) + 2; }\n"
    "int main(int count, char **words) { return exported(words[0]) + count; }\n";

void program_build(const char *name, const char *flags)
{
    scratch_write_text("program.c", SOURCE);
    scratch_run("gcc -O1 -rdynamic program.c -o %s %s", name, flags);
}

void program_need_linker(const char *linker)
{
    char command[128];
    snprintf(command, sizeof(command), "gcc -fuse-ld=%s -Wl,--version", linker);
    scratch_need(linker, command);
}

uint64_t program_address(const char *name, const char *symbol)
{
    scratch_run("nm %s | grep ' %s$' > address", name, symbol);
    CLEANUP(buffer_deinit) struct buffer line = {0};
    scratch_load("address", &line);
    return strtoull(buffer_text(&line), NULL, 16);
}

void program_drop_section_headers(const char *name)
{
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    scratch_load(name, &bytes);
    Elf64_Ehdr *header = (Elf64_Ehdr *)bytes.data;
    header->e_shoff = header->e_shnum = header->e_shstrndx = 0;
    scratch_write(name, bytes.data, bytes.size);
}

void program_build_large(const char *name, const char *flags)
{
    CLEANUP(buffer_deinit) struct buffer code = {0};
    for (unsigned i = 0; i < PROGRAM_LARGE_COUNT; i++)
        buffer_printf(&code,
                      ".type function_%u,@function\nfunction_%u: .cfi_startproc\n"
                      ".fill 4\n.cfi_def_cfa_offset 16\n.fill 4\n.cfi_def_cfa_offset %u\n"
                      ".fill %d\n.cfi_endproc\n.size function_%u,.-function_%u\n",
                      i, i, 32 + 16 * (i % 61), PROGRAM_LARGE_STEP - 8, i, i);
    scratch_write("large.s", code.data, code.size);
    scratch_run("test -e large.o || gcc -c large.s; rm -f %s; "
                "gcc -shared -nostdlib -Wl,-z,noexecstack %s large.o -o %s",
                name, flags, name);
}
