#include "symbols/lines_split.h"

#include <dwarf.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static __attribute__((format(printf, 1, 2))) bool is_special(const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof(path), format, arguments);
    va_end(arguments);
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr(die, name, &attribute));
}

/* These are the places of libdw's __libdw_find_split_unit. */
bool lines_split_is_safe(int fd, Dwarf_Die *skeleton)
{
    char link[32];
    char own[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (readlink(link, own, sizeof(own) - 1) > 0 && is_special("%s.dwp", own))
        return false;
    const char *name = text_of(skeleton, DW_AT_dwo_name);
    if (!name)
        name = text_of(skeleton, DW_AT_GNU_dwo_name);
    if (!name)
        return true;
    if (name[0] == '/')
        return !is_special("%s", name);

    const char *slash = strrchr(own, '/');
    int beside = slash ? (int)(slash + 1 - own) : 0;
    if (is_special("%.*s%s", beside, own, name))
        return false;
    const char *folder = text_of(skeleton, DW_AT_comp_dir);
    return !folder || !is_special("%.*s%s/%s", folder[0] == '/' ? 0 : beside, own, folder, name);
}
