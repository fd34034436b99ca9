#include "os/identity.h"

#include <errno.h>
#include <grp.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"

/* To the kernel, the highest id means "no change". */
static bool parse_id(const char *text, id_t *id)
{
    uint64_t number;
    if (text_parse_count(text, &number) || number >= UINT32_MAX)
        return false;
    *id = (id_t)number;
    return true;
}

int identity_find_user(struct identity *identity, const char *name, struct error *error)
{
    const struct passwd *entry = getpwnam(name);
    id_t id = 0;
    if (!entry && !parse_id(name, &id))
        return error_set(error, -EINVAL, "there is no user '%s'", name);
    if (!entry)
        entry = getpwuid(id);
    /* Docker would give an unknown user group 0, which outside a container is root's. */
    *identity = entry ? (struct identity){entry->pw_uid, entry->pw_gid, .entry = entry}
                      : (struct identity){.uid = id, .gid = id};
    return 0;
}

static int find_group(struct identity *identity, const char *name, struct error *error)
{
    const struct group *entry = getgrnam(name);
    if (entry)
        identity->gid = entry->gr_gid;
    else if (!parse_id(name, &identity->gid))
        return error_set(error, -EINVAL, "there is no group '%s'", name);
    identity->has_chosen_group = true;
    return 0;
}

int identity_find(struct identity *identity, const char *text, struct error *error)
{
    const char *colon = strchrnul(text, ':');
    AUTO_FREE char *user = strndup(text, (size_t)(colon - text));
    if (!user)
        return error_system(error, -ENOMEM, "find the user");
    int status = identity_find_user(identity, user, error);
    if (status || !colon[0] || !colon[1])
        return status;
    return find_group(identity, colon + 1, error);
}

static int set_groups(const struct identity *identity)
{
    if (identity->entry && !identity->has_chosen_group)
        return initgroups(identity->entry->pw_name, identity->gid);
    return setgroups(1, &identity->gid);
}

static bool set_variables(const struct passwd *entry)
{
    if (!entry)
        return setenv("HOME", "/", true) == 0 && unsetenv("USER") == 0 && unsetenv("LOGNAME") == 0;
    return setenv("HOME", entry->pw_dir, true) == 0 && setenv("USER", entry->pw_name, true) == 0 &&
           setenv("LOGNAME", entry->pw_name, true) == 0;
}

int identity_assume(const struct identity *identity)
{
    bool same_group = !identity->has_chosen_group || identity->gid == getegid();
    if (identity->uid == geteuid() && identity->uid == getuid() && same_group)
        return 0;
    if (set_groups(identity) || setgid(identity->gid) || setuid(identity->uid))
        return -errno;
    return set_variables(identity->entry) ? 0 : -errno;
}
