#include "symbols/packages.h"

#include <fcntl.h>
#include <jansson.h>
#include <string.h>

#include "base/cleanup.h"
#include "os/file.h"

#define DPKG_LISTS "/var/lib/dpkg/info"
#define DPKG_STATUS "/var/lib/dpkg/status"
#define APK_DATABASE "/lib/apk/db/installed"
#define PACKAGE_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-._"
#define PACKAGE_NOTE_TYPE 0xcafe1a7e

static const struct distribution distributions[] = {
    {"debian", "Debian", "https://debuginfod.debian.net", PACKAGES_APT,
     "-dbgsym needs the debian-debug archive"},
    {"ubuntu", "Ubuntu", "https://debuginfod.ubuntu.com", PACKAGES_APT,
     "-dbgsym needs ddebs.ubuntu.com"},
    {"fedora", "Fedora", "https://debuginfod.fedoraproject.org", PACKAGES_DNF, NULL},
    {"centos", "CentOS", "https://debuginfod.centos.org", PACKAGES_DNF, NULL},
    /* These rebuild their packages, so the servers of those that they are like do not have them. */
    {"rhel", "RHEL", NULL, PACKAGES_DNF, NULL},
    {"rocky", "Rocky Linux", NULL, PACKAGES_DNF, NULL},
    {"almalinux", "AlmaLinux", NULL, PACKAGES_DNF, NULL},
    {"ol", "Oracle Linux", NULL, PACKAGES_DNF, NULL},
    {"amzn", "Amazon Linux", NULL, PACKAGES_DNF, NULL},
    {"opensuse-tumbleweed", "openSUSE", "https://debuginfod.opensuse.org", PACKAGES_ZYPPER, NULL},
    {"suse", "SUSE", NULL, PACKAGES_ZYPPER, NULL},
    {"arch", "Arch Linux", "https://debuginfod.archlinux.org", PACKAGES_NO_TOOL, NULL},
    {"alpine", "Alpine", NULL, PACKAGES_APK, "not every package has one"},
};

const struct distribution *packages_find_distribution(const char *ids)
{
    for (size_t length; ids && *ids; ids += length + (ids[length] == ' ')) {
        length = strcspn(ids, " ");
        for (size_t i = 0; i < COUNT_OF(distributions); i++)
            if (strlen(distributions[i].id) == length &&
                strncmp(distributions[i].id, ids, length) == 0)
                return &distributions[i];
    }
    return NULL;
}

/* dpkg's builds have `os`, and RPM's have `osCpe`, such as "cpe:/o:fedoraproject:fedora:40". */
static const struct distribution *distribution_of_note(const json_t *note)
{
    char ids[128];
    const char *os = json_string_value(json_object_get(note, "os"));
    const char *cpe = json_string_value(json_object_get(note, "osCpe"));
    snprintf(ids, sizeof(ids), "%s %s", os ?: "", cpe ?: "");
    for (char *at = ids; *at; at++)
        *at = (char)(*at == ':' ? ' ' : *at | (*at >= 'A' && *at <= 'Z' ? 0x20 : 0));
    return packages_find_distribution(ids);
}

const struct distribution *packages_read_note(const struct elf_file *file)
{
    CLEANUP(elf_data_deinit) struct elf_data section = {0};
    elf_read_section(file, ".note.package", &section);
    struct cursor in = cursor_over(section.bytes, section.size);
    cursor_take(&in, 8);
    if (cursor_fixed(&in, 4) != PACKAGE_NOTE_TYPE || strcmp(cursor_string(&in), "FDO") != 0)
        return NULL;
    json_t *note = json_loads(cursor_string(&in), 0, NULL);
    const struct distribution *found = distribution_of_note(note);
    json_decref(note);
    return found;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *without_usr(const char *path)
{
    return starts_with(path, "/usr/") ? path + strlen("/usr") : path;
}

bool packages_is_system_path(const char *path)
{
    const char *rest = without_usr(path);
    /* What pip, npm and their kind install is nobody's build but its author's. */
    return (starts_with(rest, "/bin/") || starts_with(rest, "/sbin/") ||
            starts_with(rest, "/lib")) &&
           !strstr(rest, "/node_modules/");
}

/* A few large packages have a -dbg package of their own, and so no -dbgsym. */
static void put_deb_debug_name(const char *package, struct buffer *name)
{
    int length = (int)strspn(package, PACKAGE_LETTERS);
    if (strcmp(package, "libc6") == 0 || strcmp(package, "libc-bin") == 0)
        buffer_put_text(name, "libc6-dbg");
    else if (starts_with(package, "python3.") || starts_with(package, "libpython3."))
        buffer_printf(name, "%.*s-dbg", MIN(length, (int)strcspn(package, "-")), package);
    else
        buffer_printf(name, "%.*s-dbgsym", length, package);
}

/* The newest debug package would be of another build, and would upgrade the program with it. */
static void put_deb_version(const char *package, struct buffer *name)
{
    static const char field[] = "\nVersion: ";
    CLEANUP(buffer_deinit) struct buffer status = {0};
    CLEANUP(buffer_deinit) struct buffer heading = {0};
    if (file_load(AT_FDCWD, DPKG_STATUS, &status))
        return;
    buffer_printf(&heading, "\nPackage: %s\n", package);
    const char *text = buffer_text(&status);
    const char *wanted = buffer_text(&heading);
    const char *entry = *wanted && starts_with(text, wanted + 1) ? text : strstr(text, wanted);
    const char *version = entry ? strstr(entry, field) : NULL;
    if (!version)
        return;
    version += strlen(field);
    buffer_printf(name, "=%.*s", (int)strspn(version, PACKAGE_LETTERS ":~"), version);
}

/* Where /usr is merged, a package may list /usr/lib/x as /lib/x. */
static bool is_listed(struct buffer *list, const char *path)
{
    const char *text = buffer_text(list);
    const char *rest = without_usr(path);
    size_t length = strlen(rest);
    for (const char *at = text; (at = strstr(at, rest)); at++) {
        const char *line = at - text >= 4 && starts_with(at - 4, "/usr") ? at - 4 : at;
        if (at[length] == '\n' && (line == text || line[-1] == '\n'))
            return true;
    }
    return false;
}

/* `dpkg-query -S` reads these lists too, but takes ten times as long. */
static bool find_deb(const char *path, struct buffer *name)
{
    AUTO_CLOSEDIR DIR *folder = opendir(DPKG_LISTS);
    CLEANUP(buffer_deinit) struct buffer list = {0};
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        char *suffix = strrchr(entry->d_name, '.');
        if (!suffix || strcmp(suffix, ".list") != 0 ||
            file_load(dirfd(folder), entry->d_name, &list) || !is_listed(&list, path))
            continue;
        *suffix = '\0';
        entry->d_name[strcspn(entry->d_name, ":")] = '\0';
        put_deb_debug_name(entry->d_name, name);
        put_deb_version(entry->d_name, name);
        return true;
    }
    return false;
}

/* A package's entry has its origin (o:), and then each folder (F:) with its files (R:). */
static bool find_apk(const char *path, struct buffer *name)
{
    CLEANUP(buffer_deinit) struct buffer database = {0};
    if (file_load(AT_FDCWD, APK_DATABASE, &database) || !*buffer_text(&database))
        return false;
    const char *origin = "";
    const char *folder = "";
    char *rest;
    for (char *line = strtok_r((char *)database.data, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest)) {
        origin = starts_with(line, "o:") ? line + 2 : origin;
        folder = starts_with(line, "F:") ? line + 2 : folder;
        size_t length = strlen(folder);
        if (starts_with(line, "R:") && starts_with(path + 1, folder) && path[length + 1] == '/' &&
            strcmp(path + length + 2, line + 2) == 0) {
            buffer_printf(name, "%.*s-dbg", (int)strspn(origin, PACKAGE_LETTERS), origin);
            return true;
        }
    }
    return false;
}

bool packages_find_debug(enum package_tool tool, const char *path, struct buffer *name)
{
    if (*path != '/')
        return false;
    return tool == PACKAGES_APT ? find_deb(path, name) : find_apk(path, name);
}

const char *packages_install_command(enum package_tool tool)
{
    static const char *const commands[] = {
        [PACKAGES_NO_TOOL] = NULL,
        [PACKAGES_APT] = "sudo apt install",
        [PACKAGES_DNF] = "sudo dnf --enablerepo='*debug*' install",
        [PACKAGES_ZYPPER] = "sudo zypper --plus-content debug install -C",
        [PACKAGES_APK] = "sudo apk add",
    };
    return commands[tool];
}

void packages_put_by_build_id(enum package_tool tool, const char *build_id, struct buffer *out)
{
    if (tool == PACKAGES_DNF)
        buffer_printf(out, "'debuginfo(build-id) = %s'", build_id);
    else if (tool == PACKAGES_ZYPPER)
        buffer_printf(out, "'debuginfo(build-id)=%s'", build_id);
}
