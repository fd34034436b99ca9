#include "symbols/remedy.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/file.h"
#include "os/release.h"
#include "symbols/lines_search.h"

static const struct extra_format *no_formats(size_t index __attribute__((unused)))
{
    return NULL;
}

/* The search counts as having tried the client, so that it asks no server. */
static bool is_installed(const struct remedy_query *query, bool wants_lines)
{
    CLEANUP(lines_search_deinit)
    struct lines_search search = {.options.formats = no_formats, .has_tried_client = true};
    struct lines_found found = lines_search(
        &search, &(struct lines_query){.path = query->path, .build_id = query->build_id});
    cleanup_close(&found.fd);
    cleanup_close(&found.extra_fd);
    return found.content >= (wants_lines ? LINES_DWARF : LINES_SYMBOLS);
}

static bool has_build_id(const struct elf_file *file, const char *build_id)
{
    struct elf_build_id id;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    elf_read_build_id(file, &id);
    text_put_hex(&text, id.bytes, id.size);
    return strcmp(buffer_text(&text), build_id) == 0;
}

static struct remedy from_distribution(const struct distribution *distribution,
                                       const char *build_id, struct buffer *package)
{
    struct remedy remedy = {.kind = REMEDY_DISTRIBUTION,
                            .distribution = distribution,
                            .server = distribution ? distribution->server : PACKAGES_ANY_SERVER};
    if (distribution)
        packages_put_by_build_id(distribution->tool, build_id, package);
    if (package->size < sizeof(remedy.package))
        snprintf(remedy.package, sizeof(remedy.package), "%s", buffer_text(package));
    return remedy;
}

struct remedy remedy_find(const struct remedy_query *query, bool wants_lines)
{
    if (is_installed(query, wants_lines))
        return (struct remedy){.kind = REMEDY_INSTALLED};
    AUTO_CLOSE int fd = file_open_regular(-1, query->path);
    CLEANUP(elf_file_close) struct elf_file file = {0};
    CLEANUP(buffer_deinit) struct buffer package = {0};
    bool is_here = fd >= 0 && elf_file_open(&file, fd) == 0 && has_build_id(&file, query->build_id);
    const struct distribution *ours = packages_find_distribution(release_of_ours());
    bool has_database = is_here && ours && packages_need_names(ours->tool);
    if (has_database && packages_find_debug(ours->tool, query->path, &package))
        return from_distribution(ours, query->build_id, &package);
    const struct distribution *noted = is_here ? packages_read_note(&file) : NULL;
    if (noted)
        return from_distribution(noted, query->build_id, &package);
    if (has_database || !packages_is_system_path(query->path))
        return (struct remedy){.kind = REMEDY_OWN_BUILD};
    if (is_here)
        return from_distribution(ours, query->build_id, &package);
    /* A container's files may be of any distribution. */
    return from_distribution(query->in_container ? NULL : packages_find_distribution(query->os),
                             query->build_id, &package);
}
