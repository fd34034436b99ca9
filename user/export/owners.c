#include "export/owners.h"

#include <ctype.h>

#include "analysis/workload.h"
#include "base/cleanup.h"
#include "export/store_limits.h"

/* What a store adds to a pushed series: its name, kind, source, host, and its service twice. */
#define LABELS_OF_STORE 6
/* Alloy's own six, and a few from its configuration. */
#define LABELS_OF_SCRAPER 10
#define OWN_PREFIX "label_"

/* An owner that is being made. */
struct draft {
    struct owners *owners;
    struct locations *locations;
    struct owner owner;
    size_t room; /* for more labels */
    struct buffer key;
    struct buffer text;
};

static void draft_deinit(struct draft *draft)
{
    draft->locations->failed |= draft->key.failed || draft->text.failed;
    buffer_deinit(&draft->key);
    buffer_deinit(&draft->text);
}

/* Whether the URL or the resource has a label of this key, which is then not among the owner's. */
static bool is_given_apart(const struct draft *draft, const char *key)
{
    const struct owners *owners = draft->owners;
    bool is_pushed = draft->owner.service;
    if (owners->host && owners->keys == OWNER_KEYS_OTLP && export_is_same_key(key, "host.name"))
        return true;
    if (owners->host && owners->keys == OWNER_KEYS_PPROF && is_pushed && strcmp(key, "host") == 0)
        return true;
    return is_pushed && export_is_same_key(key, "service_name");
}

static bool is_taken(const struct draft *draft, const char *key)
{
    const struct owners *owners = draft->owners;
    for (size_t i = draft->owner.first; i < owners->labels.count; i++) {
        const char *other = locations_text(draft->locations, owners->labels.items[i].key);
        if (export_is_for_series(owners->job) ? export_is_same_key(other, key)
                                              : !strcmp(other, key))
            return true;
    }
    return export_label_value(owners->job, key) || is_given_apart(draft, key);
}

/* Where there is no text and no number, there is no label. */
static void add_label(struct draft *draft, const char *key, const char *text, uint64_t number)
{
    struct owners *owners = draft->owners;
    if ((!*text && !number) || is_taken(draft, key))
        return;
    struct owner_label label = {.key = locations_intern(draft->locations, key), .number = number};
    if (!draft->room) {
        owners->refused_key = label.key;
        return;
    }
    draft->room--;
    size_t length = export_is_for_series(owners->job) ? text_cut_length(text, STORE_MAX_LABEL_VALUE)
                                                      : strlen(text);
    label.text = locations_intern_raw(draft->locations, (struct trace_bytes){text, length});
    draft->locations->failed |= array_push(&owners->labels, label) != 0;
}

/* The OTLP keys are from OpenTelemetry's semantic conventions. */
static const char *key_of(const struct draft *draft, const char *pprof, const char *otlp)
{
    return draft->owners->keys == OWNER_KEYS_OTLP ? otlp : pprof;
}

/* Makes an owner of the labels so far, unless there is an equal one. Returns its index. */
static uint32_t commit(struct draft *draft)
{
    struct owners *owners = draft->owners;
    struct owner *owner = &draft->owner;
    owner->count = (uint32_t)owners->labels.count - owner->first;
    uint64_t key = owner->service;
    if (owner->count)
        key ^= names_hash(&owners->labels.items[owner->first],
                          owner->count * sizeof(struct owner_label));
    return INTERN(draft->locations->failed, &owners->index, key, &owners->all, *owner);
}

/* The threads of a pool, and the kernel's for each CPU, differ in numbers: `pool-1-thread-7`. */
static const char *without_numbers(struct draft *draft, const char *name, const char *program)
{
    if (!export_is_for_series(draft->owners->job) || strncmp(program, name, strlen(name)) == 0)
        return name;
    draft->text.size = 0;
    for (const char *at = name; *at;) {
        size_t digits = strspn(at, "0123456789");
        bool follows_letter = at > name && isalpha((unsigned char)at[-1]);
        if (digits && (!follows_letter || !at[digits]))
            buffer_put_text(&draft->text, "*");
        else
            buffer_put(&draft->text, at, MAX(digits, 1));
        at += MAX(digits, 1);
    }
    return buffer_text(&draft->text);
}

/* Ringside's labels that a sample may lack. A program's must not stand in for one. */
static bool is_reserved(const struct draft *draft, const char *key)
{
    static const char *const keys[][2] = {
        {"container_id", "container.id"}, {"container", "k8s.container.name"},
        {"pod", "k8s.pod.name"},          {"namespace", "k8s.namespace.name"},
        {"node", "k8s.node.name"},        {"cgroup", "process.linux.cgroup"}};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (export_is_same_key(key, key_of(draft, keys[i][0], keys[i][1])))
            return true;
    return false;
}

/*
 * The key for a program's own label. A store refuses a whole profile for one key of other
 * characters, and keeps those that start with `__` for itself.
 */
static const char *own_key(struct draft *draft, const char *key)
{
    bool must_be_plain = export_is_for_series(draft->owners->job);
    draft->key.size = 0;
    buffer_put_text(&draft->key, OWN_PREFIX);
    for (; *key && draft->key.size < STORE_MAX_LABEL_KEY; key++)
        buffer_put(&draft->key, !must_be_plain || isalnum((unsigned char)*key) ? key : "_", 1);
    const char *prefixed = buffer_text(&draft->key);
    const char *bare = prefixed + strnlen(prefixed, strlen(OWN_PREFIX));
    bool is_refused = must_be_plain && !isalpha((unsigned char)*bare);
    return is_refused || is_taken(draft, bare) || is_reserved(draft, bare) ? prefixed : bare;
}

/* What is known of a thread. The texts are the profile's, and "" if unknown. */
struct thread_facts {
    const struct profile_thread *thread;
    const char *home[HOME_COUNT];
    const char *cgroup;
    const char *hierarchy; /* "0::" for cgroup v2 */
    const char *process;
    struct buffer program;
    struct buffer service;
};

static void facts_deinit(struct thread_facts *facts)
{
    buffer_deinit(&facts->program);
    buffer_deinit(&facts->service);
}

static void facts_init(struct thread_facts *facts, const struct owners *owners, uint32_t thread,
                       struct owner_clues clues)
{
    struct export_job *job = owners->job;
    const struct profile *profile = &job->profile;
    facts->thread = &profile->threads.items[thread];
    const struct stream_process *process = &profile->processes.items[facts->thread->process];
    /* The processes that set a container up can end before anything shows its name. */
    uint64_t named = map_get(&owners->named, process->home[HOME_CONTAINER]);
    const size_t *home = named && !process->home[HOME_CONTAINER_NAME]
                             ? profile->processes.items[named - 1].home
                             : process->home;
    for (size_t i = 0; i < HOME_COUNT; i++)
        facts->home[i] = profile_text(profile, home[i]);
    facts->cgroup = profile_text(profile, process->cgroup);
    facts->hierarchy = process->hierarchy ? profile_text(profile, process->hierarchy) : "0::";
    facts->process = profile_text(profile, process->name);
    struct locations *locations = &job->stream->locations;
    size_t program = clues.program ?: job->stream->processes.items[process->first].program;
    buffer_put_text(&facts->program, locations_text(locations, program));

    struct workload workload = {facts->home[HOME_NAMESPACE], facts->home[HOME_CONTAINER_NAME],
                                facts->home[HOME_CONTAINER], facts->cgroup,
                                buffer_text(&facts->program)};
    bool is_kernel = !clues.has_user_frames && !process->command && strlen(facts->cgroup) <= 1;
    if (!program)
        workload.program = is_kernel ? "kernel" : facts->process;
    workload_put_name(&workload, &facts->service);
    locations->failed |= facts->program.failed || facts->service.failed;
}

static void add_group_labels(struct draft *draft, struct thread_facts *facts)
{
    const struct export_job *job = draft->owners->job;
    const char *const *home = facts->home;
    const char *service = buffer_text(&facts->service);
    if (job->options.audience == EXPORT_PUSHED) {
        const char *given = export_label_value(job, "service_name");
        draft->owner.service = locations_intern_raw(draft->locations, trace_text(given ?: service));
    } else if (job->options.audience != EXPORT_FILE) {
        buffer_put_text(&draft->text, locations_text(draft->locations, draft->owners->host));
        add_label(draft, "host", buffer_text(&draft->text), 0);
        add_label(draft, "workload", service, 0);
    } else if (draft->owners->keys == OWNER_KEYS_OTLP && *home[HOME_CONTAINER_NAME]) {
        add_label(draft, "service.name", service, 0);
    }
    add_label(draft, key_of(draft, "container_id", "container.id"), home[HOME_CONTAINER], 0);
    add_label(draft, key_of(draft, "container", "k8s.container.name"), home[HOME_CONTAINER_NAME],
              0);
    add_label(draft, key_of(draft, "pod", "k8s.pod.name"), home[HOME_POD], 0);
    add_label(draft, key_of(draft, "namespace", "k8s.namespace.name"), home[HOME_NAMESPACE], 0);
    add_label(draft, key_of(draft, "node", "k8s.node.name"), home[HOME_NODE], 0);
    /* A scraper names the daemon's own pod under the usual keys, and its labels win. */
    if (job->options.audience == EXPORT_SERVED || job->options.audience == EXPORT_SCRAPED) {
        add_label(draft, "workload_container", home[HOME_CONTAINER_NAME], 0);
        add_label(draft, "workload_pod", home[HOME_POD], 0);
        add_label(draft, "workload_namespace", home[HOME_NAMESPACE], 0);
    }
}

static void add_process_labels(struct draft *draft, struct thread_facts *facts)
{
    const char *program = buffer_text(&facts->program);
    if (draft->owners->keys == OWNER_KEYS_PPROF) {
        add_label(draft, "process", without_numbers(draft, facts->process, program), 0);
        add_label(draft, "cgroup", facts->cgroup, 0);
        return;
    }
    if (draft->owners->job->options.audience == EXPORT_FILE)
        add_label(draft, "service.name", buffer_text(&facts->service), 0);
    add_label(draft, "process.executable.name",
              *program ? program : without_numbers(draft, facts->process, ""), 0);
    /* The conventions ask for a line of /proc/PID/cgroup. */
    draft->text.size = 0;
    if (*facts->cgroup)
        buffer_printf(&draft->text, "%s%s", facts->hierarchy, facts->cgroup);
    add_label(draft, "process.linux.cgroup", buffer_text(&draft->text), 0);
}

static void add_thread_labels(struct draft *draft, struct thread_facts *facts)
{
    const struct export_job *job = draft->owners->job;
    const struct profile *profile = &job->profile;
    const struct profile_thread *thread = facts->thread;
    const char *name = profile_text(profile, thread->name);
    add_label(draft, key_of(draft, "thread", "thread.name"),
              without_numbers(draft, name, buffer_text(&facts->program)), 0);
    if (!export_is_for_series(job)) {
        add_label(draft, key_of(draft, "pid", "process.pid"), "", thread->pid);
        add_label(draft, key_of(draft, "tid", "thread.id"), "", thread->tid);
    }
    for (uint32_t i = 0; i < thread->labels.count; i++) {
        const struct stream_label *label = &profile->labels.items[thread->labels.first + i];
        add_label(draft, own_key(draft, profile_text(profile, label->key)),
                  profile_text(profile, label->value), 0);
    }
}

static size_t room_for_labels(const struct export_job *job)
{
    if (!export_is_for_series(job))
        return SIZE_MAX;
    size_t taken = job->options.audience == EXPORT_PUSHED ? LABELS_OF_STORE : LABELS_OF_SCRAPER;
    return STORE_MAX_LABELS - MIN(taken + job->options.label_count, STORE_MAX_LABELS);
}

uint32_t owners_add(struct owners *owners, uint32_t thread, struct owner_clues clues)
{
    struct locations *locations = &owners->job->stream->locations;
    CLEANUP(facts_deinit) struct thread_facts facts = {0};
    facts_init(&facts, owners, thread, clues);
    size_t known = owners->all.count;
    CLEANUP(draft_deinit)
    struct draft draft = {
        .owners = owners,
        .locations = locations,
        .owner = {.first = (uint32_t)owners->labels.count, .group = (uint32_t)known},
        .room = room_for_labels(owners->job)};
    add_group_labels(&draft, &facts);
    draft.owner.group = commit(&draft);
    add_process_labels(&draft, &facts);
    add_thread_labels(&draft, &facts);
    uint32_t index = commit(&draft);
    if (owners->all.count == known)
        owners->labels.count = draft.owner.first;
    return index;
}

/* In a pod, the kernel's name for the host is that of the pod. */
static const char *host_of(const struct profile *profile)
{
    if (profile->summary.has_several_hosts)
        return NULL;
    array_for_each(process, &profile->processes)
        if (process->home[HOME_NODE])
            return profile_text(profile, process->home[HOME_NODE]);
    return profile->summary.host;
}

void owners_init(struct owners *owners, struct export_job *job, enum owner_keys keys)
{
    struct locations *locations = &job->stream->locations;
    *owners = (struct owners){.job = job, .keys = keys};
    owners->host = locations_intern_raw(locations, trace_text(host_of(&job->profile)));
    array_for_each(process, &job->profile.processes)
        if (process->home[HOME_CONTAINER] && process->home[HOME_CONTAINER_NAME])
            locations->failed |=
                map_put(&owners->named, process->home[HOME_CONTAINER],
                        (uint64_t)(process - job->profile.processes.items) + 1) != 0;
    commit(&(struct draft){.owners = owners, .locations = locations});
}

void owners_deinit(struct owners *owners)
{
    array_free(&owners->all);
    array_free(&owners->labels);
    map_deinit(&owners->index);
    map_deinit(&owners->named);
}
