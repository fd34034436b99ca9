/* The look into PHP's file: the input is both its read-only data and the code of its loop. */
#include <string.h>

#include "fuzz.h"
#include "runtimes/php/php.h"

#define NAMES "\0.rodata\0.shstrtab"

struct headers {
    Elf64_Ehdr file;
    Elf64_Phdr segment;
    Elf64_Shdr sections[3];
    char names[32];
};

static struct headers headers_for(size_t size)
{
    struct headers headers = {
        .file = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                 .e_type = ET_DYN,
                 .e_machine = RS_ELF_MACHINE,
                 .e_version = EV_CURRENT,
                 .e_phoff = offsetof(struct headers, segment),
                 .e_shoff = offsetof(struct headers, sections),
                 .e_ehsize = sizeof(Elf64_Ehdr),
                 .e_phentsize = sizeof(Elf64_Phdr),
                 .e_phnum = 1,
                 .e_shentsize = sizeof(Elf64_Shdr),
                 .e_shnum = 3,
                 .e_shstrndx = 2},
        .segment = {.p_type = PT_LOAD, .p_filesz = sizeof(headers) + size},
        .names = NAMES};
    headers.sections[1] = (Elf64_Shdr){
        .sh_name = 1, .sh_type = SHT_PROGBITS, .sh_offset = sizeof(headers), .sh_size = size};
    headers.sections[2] = (Elf64_Shdr){.sh_name = sizeof("\0.rodata"),
                                       .sh_type = SHT_STRTAB,
                                       .sh_offset = offsetof(struct headers, names),
                                       .sh_size = sizeof(NAMES)};
    return headers;
}

void fuzz_one(struct cursor in)
{
    size_t size = cursor_left(&in);
    struct headers headers = headers_for(size);
    CLEANUP(buffer_deinit) struct buffer file = {0};
    buffer_put(&file, &headers, sizeof(headers));
    buffer_put(&file, in.at, size);
    struct module module = {
        .path = "php", .fd = fuzz_file(cursor_over(file.data, file.size)), .copy = -1};
    CLEANUP(file_scan_deinit) struct file_scan scan;
    require(file_scan_init(&scan, &module) == 0);

    struct php_facts facts = {0};
    struct runtime_finding finding = {.facts = &facts};
    require(php_detect(&scan, &finding) && *finding.problem.text);
    require(!facts.layout.globals_frame || memmem(in.at, size, ",NTS", sizeof(",NTS")));

    finding.loop_start = sizeof(headers);
    facts.layout.loop_size = (uint32_t)size;
    php_study_loop(&scan, &finding);
    require(!finding.dispatch.rule.is_found || finding.dispatch.rule.base == RS_REG_SP);
}
