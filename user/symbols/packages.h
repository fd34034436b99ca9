/* Linux distributions, and where each keeps the debug info that it strips. No state. */
#pragma once

#include "base/buffer.h"
#include "elf/elf_file.h"

/* It passes a request on to the servers of the large distributions. */
#define PACKAGES_ANY_SERVER "https://debuginfod.elfutils.org"

enum package_tool {
    PACKAGES_NO_TOOL,
    PACKAGES_APT,
    PACKAGES_DNF,
    PACKAGES_ZYPPER,
    PACKAGES_APK,
};

struct distribution {
    const char *id; /* as in os-release */
    const char *name;
    const char *server; /* its debuginfod; NULL if it has none */
    enum package_tool tool;
    const char *caveat; /* what its debug packages need; may be NULL */
};

/* The first that is known of some ids with spaces between; else NULL. */
const struct distribution *packages_find_distribution(const char *ids);
/* The one that the file's .note.package names; else NULL. */
const struct distribution *packages_read_note(const struct elf_file *file);

/* Whether it lies where only a package manager puts files. */
bool packages_is_system_path(const char *path);
/* Whether the tool needs the name of a debug package, and cannot find one by a build id. */
static inline bool packages_need_names(enum package_tool tool)
{
    return tool == PACKAGES_APT || tool == PACKAGES_APK;
}

/*
 * Appends the debug package of a file that is installed here, as the tool takes it. Returns false
 * if this machine's database gives the file no owner.
 */
bool packages_find_debug(enum package_tool tool, const char *path, struct buffer *name);

/* A command that installs the packages which follow it. */
const char *packages_install_command(enum package_tool tool);
/* Appends the word by which a tool that does not go by name finds a build's debug package. */
void packages_put_by_build_id(enum package_tool tool, const char *build_id, struct buffer *out);
