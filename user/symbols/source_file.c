#include "symbols/source_file.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/boot.h"
#include "os/clock.h"
#include "os/file.h"

#define TAB_WIDTH 8
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* In these languages a carriage return alone does not end a line. */
#define LINE_FEED_SUFFIXES ".go.rs.rb.rake.ru.erb.pl.pm.t.psgi.erl.hrl.ex.exs.zig."
#define OTHER_SUFFIXES                                                                          \
    ".c.h.cc.cp.cpp.cxx.c++.cppm.ixx.hh.hpp.hxx.h++.inc.inl.ipp.tcc.tpp.def.i.ii.s.asm.cu.cuh." \
    "y.yy.l.ll.rl.re.m.mm.d.f.for.f77.f90.f95.f03.f08.adb.ads.pas.swift.nim.cr.ml.hs.jl.lua."   \
    "py.pyw.pyx.pxd.pxi.wsgi.xs.php.phtml.js.mjs.cjs.jsx.ts.mts.cts.tsx.java.kt.kts.scala."     \
    "groovy.clj.cljc.cs.fs.vb."

static bool has_suffix_in(const char *suffixes, const char *path)
{
    const char *dot = strrchr(path, '.');
    char wanted[16];
    return dot && snprintf(wanted, sizeof(wanted), "%s.", dot) < (int)sizeof(wanted) &&
           strcasestr(suffixes, wanted);
}

static bool has_source_name(const char *path)
{
    const char *name = strrchr(path, '/') + 1;
    /* The headers of the C++ library have no suffix. */
    return *name != '.' && (has_suffix_in(LINE_FEED_SUFFIXES OTHER_SUFFIXES, name) ||
                            (!strchr(name, '.') && strstr(path, "/include/c++/")));
}

/* No frame is in a shell's script, and those often set passwords. */
static bool is_script(int fd)
{
    char start[128] = "";
    if (pread(fd, start, sizeof(start) - 1, 0) < 2 || strncmp(start, "#!", 2) != 0)
        return false;
    start[strcspn(start, "\r\n")] = '\0';
    return !strstr(start, "sh");
}

/* Both are real paths. */
static bool is_under(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static bool may_pass_on(const struct source_text_options *options, const char *path, mode_t mode)
{
    for (size_t i = 0; i < options->folder_count; i++) {
        AUTO_FREE char *folder = realpath(options->folders[i], NULL);
        if (folder && is_under(path, folder))
            return true;
    }
    bool is_own =
        options->boot && *options->boot && strcmp(options->boot, boot_describe()->id) == 0;
    bool is_installed = is_under(path, "/usr/include") || is_under(path, "/usr/lib") ||
                        is_under(path, "/usr/lib64");
    return (mode & S_IROTH) && (is_own || is_installed);
}

static bool is_of_kernel(const char *path)
{
    struct statfs system;
    return is_under(path, "/proc") || is_under(path, "/sys") ||
           (statfs(path, &system) == 0 &&
            (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC));
}

enum source_fault source_file_read(struct source_text *text, int fd)
{
    struct stat status;
    if (fstat(fd, &status))
        return SOURCE_UNREADABLE;
    if (status.st_size > SOURCE_MAX_SIZE)
        return SOURCE_TOO_LARGE;
    size_t size = (size_t)status.st_size;
    text->bytes.size = 0;
    void *bytes = buffer_extend(&text->bytes, size + 1);
    if (!bytes || file_read_at(fd, bytes, size, 0))
        return SOURCE_UNREADABLE;
    text->bytes.size = size;
    return memchr(bytes, '\0', size) ? SOURCE_BINARY : SOURCE_FOUND;
}

enum source_fault source_file_load(struct source_text *text,
                                   const struct source_text_options *options, const char *path,
                                   uint64_t *modified_at)
{
    /* A link with a source file's name may lead to any file, so all is judged by the real path. */
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real)
        return errno == EACCES ? SOURCE_UNREADABLE : SOURCE_MISSING;
    if (is_of_kernel(real))
        return SOURCE_NOT_SOURCE;
    AUTO_CLOSE int fd = file_open_regular(-1, real);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return fd == -EINVAL ? SOURCE_NOT_SOURCE : SOURCE_UNREADABLE;
    if (!has_source_name(real) && !is_script(fd))
        return SOURCE_NOT_SOURCE;
    if (options->is_passed_on && !may_pass_on(options, real, status.st_mode))
        return SOURCE_WITHHELD;
    *modified_at = clock_nanoseconds(status.st_mtim);
    text->found_at.size = 0;
    text_put_escaped(&text->found_at, real, strlen(real));
    return source_file_read(text, fd);
}

int source_file_split(struct source_text *text, const char *path)
{
    const char *bytes = buffer_text(&text->bytes);
    const char *ends = has_suffix_in(LINE_FEED_SUFFIXES, path) ? "\n" : "\r\n";
    const char *at = strncmp(bytes, BYTE_ORDER_MARK, 3) == 0 ? bytes + 3 : bytes;
    text->starts.count = 0;
    while (*at) {
        if (array_push(&text->starts, (uint32_t)(at - bytes)))
            return -ENOMEM;
        at += strcspn(at, ends);
        at += at[0] == '\r' && at[1] == '\n';
        at += *at != '\0';
    }
    return text->bytes.failed ? -ENOMEM : 0;
}

static size_t count_characters(const struct buffer *out, size_t from)
{
    size_t count = 0;
    for (size_t i = from; i < out->size; i++)
        count += (out->data[i] & 0xc0) != 0x80;
    return count;
}

void source_text_put_line(const struct source_text *text, uint32_t line, struct buffer *out)
{
    if (line == 0 || line > text->starts.count)
        return;
    const char *start = (const char *)text->bytes.data + text->starts.items[line - 1];
    size_t size = (line < text->starts.count ? text->starts.items[line] : text->bytes.size) -
                  text->starts.items[line - 1];
    while (size && strchr(" \t\f\r\n", start[size - 1]))
        size--;
    size_t shown = size > SOURCE_MAX_LINE ? text_cut_length(start, SOURCE_MAX_LINE) : size;
    size_t first = out->size;
    for (size_t at = 0; at < shown; at++) {
        const char *tab = memchr(start + at, '\t', shown - at);
        size_t length = tab ? (size_t)(tab - start) - at : shown - at;
        text_put_escaped(out, start + at, length);
        at += length;
        if (tab)
            buffer_printf(out, "%*s", (int)(TAB_WIDTH - count_characters(out, first) % TAB_WIDTH),
                          "");
    }
    buffer_put_text(out, shown < size ? "..." : "");
}
