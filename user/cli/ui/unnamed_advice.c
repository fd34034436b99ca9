#include "cli/ui/unnamed_advice.h"

#include <errno.h>

#include "base/cleanup.h"
#include "cli/cli.h"

/* Less is not worth the reader's attention. Both are shares of the whole measure. */
#define LEAST_SHARE 0.05
#define LEAST_MODULE_SHARE 0.01
#define MAX_NAMED 3
/* Each takes a look through the package database. */
#define MAX_LOOKED_UP 8
#define MAX_NAME_WIDTH 40

struct finding {
    const struct unnamed_module *module;
    struct remedy remedy; /* of a stripped one */
};

struct findings {
    const struct profile *profile;
    struct unnamed unnamed;
    struct finding of[MAX_LOOKED_UP];
    size_t count;
};

void advice_deinit(struct advice *advice)
{
    buffer_deinit(&advice->first);
    buffer_deinit(&advice->second);
}

static bool is_worth_asking(const char *server, bool has_lines)
{
#ifdef RINGSIDE_STATIC
    server = NULL;
#endif
    const char *urls = getenv("DEBUGINFOD_URLS");
    return server && !(has_lines && urls && strstr(urls, server));
}

void advice_init(struct advice *advice, const struct remedy *remedy, const char *packages,
                 bool has_lines)
{
    const char *again = cli_command_with(has_lines ? NULL : "--lines");
    const struct distribution *distribution = remedy->distribution;
    struct buffer *next = &advice->first;
    if (remedy->kind == REMEDY_INSTALLED && !has_lines) {
        buffer_put_text(next, again);
        return;
    }
    if (remedy->kind != REMEDY_DISTRIBUTION) {
        buffer_put_text(next, "build with -g and without -s or strip; or give the folder of an "
                              "unstripped copy with --debug-dir");
        return;
    }
    if (is_worth_asking(remedy->server, has_lines)) {
        buffer_printf(next, "DEBUGINFOD_URLS=%s %s", remedy->server, again);
        next = &advice->second;
    }
    if (!*packages) {
        buffer_printf(next,
                      "unpack the debug package of that build%s%s, and give its folder with "
                      "--debug-dir",
                      distribution ? " from " : "", distribution ? distribution->name : "");
        return;
    }
    buffer_printf(next, "%s %s && %s", packages_install_command(distribution->tool), packages,
                  again);
    if (distribution->caveat && (distribution->tool != PACKAGES_APT || strstr(packages, "-dbgsym")))
        buffer_printf(next, "  # %s", distribution->caveat);
}

static void findings_deinit(struct findings *findings)
{
    unnamed_deinit(&findings->unnamed);
}

static double share_of(const struct profile *profile, uint64_t value)
{
    return profile->measure.total ? (double)value / (double)profile->measure.total : 0;
}

static void look_up(struct findings *findings)
{
    const struct profile *profile = findings->profile;
    array_for_each(module, &findings->unnamed.modules) {
        if (findings->count == MAX_LOOKED_UP ||
            (findings->count && share_of(profile, module->value) < LEAST_MODULE_SHARE))
            return;
        struct finding *finding = &findings->of[findings->count++];
        struct remedy_query query = {profile_text(profile, module->function->path),
                                     profile_text(profile, module->function->build_id),
                                     profile->summary.os, module->in_container};
        finding->module = module;
        if (module->cause == UNNAMED_STRIPPED)
            finding->remedy = remedy_find(&query, false);
    }
}

static bool are_alike(const struct finding *a, const struct finding *b)
{
    return a->module->cause == b->module->cause && a->remedy.kind == b->remedy.kind &&
           a->remedy.distribution == b->remedy.distribution;
}

static void advise(struct advice *advice, const struct finding *finding, const char *packages,
                   bool has_lines)
{
    static const char *const fixed[] = {
        [UNNAMED_NO_BUILD_ID] = "build without -s or strip, or link with -Wl,--build-id and keep "
                                "an unstripped copy; then record again",
        [UNNAMED_GENERATED] = "have the JIT write a perf map or a jitdump, and record again",
        [UNNAMED_KERNEL_HIDDEN] = "sudo sysctl kernel.kptr_restrict=1  # then record again, with "
                                  "CAP_SYSLOG",
        [UNNAMED_OTHER] = "",
    };
    if (finding->module->cause == UNNAMED_STRIPPED)
        advice_init(advice, &finding->remedy, packages, has_lines);
    else
        buffer_put_text(&advice->first, fixed[finding->module->cause]);
}

/* For one finding and the later ones that are like it. */
static void advise_group(struct advice *advice, const struct findings *findings, size_t first,
                         bool has_lines)
{
    CLEANUP(buffer_deinit) struct buffer packages = {0};
    for (size_t i = first; i < findings->count; i++) {
        const char *package = findings->of[i].remedy.package;
        bool is_wanted = *package && are_alike(&findings->of[first], &findings->of[i]);
        for (size_t j = first; j < i; j++)
            is_wanted &= strcmp(findings->of[j].remedy.package, package) != 0;
        if (is_wanted)
            buffer_printf(&packages, "%s%s", packages.size ? " " : "", package);
    }
    advise(advice, &findings->of[first], buffer_text(&packages), has_lines);
}

static const char *name_of(const struct profile *profile, const struct unnamed_module *module)
{
    return module->function->module ? profile_text(profile, module->function->module) : "[unknown]";
}

static void put_cause(const struct finding *finding, struct buffer *out)
{
    static const char *const causes[] = {
        [UNNAMED_STRIPPED] = "stripped",
        [UNNAMED_NO_BUILD_ID] = "stripped, no build id",
        [UNNAMED_GENERATED] = "generated code",
        [UNNAMED_KERNEL_HIDDEN] = "the kernel hid its names",
        [UNNAMED_OTHER] = "no symbols exist",
    };
    buffer_printf(out, " (%s", causes[finding->module->cause]);
    if (finding->remedy.distribution)
        buffer_printf(out, ", from %s", finding->remedy.distribution->name);
    else if (finding->remedy.kind == REMEDY_OWN_BUILD)
        buffer_put_text(out, ", in no package");
    buffer_put_text(out, ")");
}

static void print_heading(const struct findings *findings, const struct terminal *terminal,
                          bool has_advice)
{
    const struct profile *profile = findings->profile;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    size_t named = MIN(findings->count, MAX_NAMED);
    for (size_t i = 0; i < named; i++) {
        const struct finding *finding = &findings->of[i];
        buffer_put_text(&text, i ? ", " : "");
        terminal_put_fitted(terminal, &text, name_of(profile, finding->module), MAX_NAME_WIDTH,
                            false);
        if (findings->unnamed.modules.count > 1)
            buffer_printf(&text, " %.0f%%", 100 * share_of(profile, finding->module->value));
        if (i + 1 == named || !are_alike(finding, finding + 1))
            put_cause(finding, &text);
    }
    terminal_printf(terminal, "%.0f%% is in code with no names: %s.%s",
                    100 * share_of(profile, findings->unnamed.value), buffer_text(&text),
                    has_advice ? " To name it:" : "");
}

int unnamed_print_advice(const struct profile *profile, const struct terminal *terminal,
                         bool has_lines)
{
    CLEANUP(findings_deinit) struct findings findings = {.profile = profile};
    if (unnamed_init(&findings.unnamed, profile))
        return -ENOMEM;
    if (share_of(profile, findings.unnamed.value) < LEAST_SHARE)
        return 0;
    look_up(&findings);
    CLEANUP(advice_deinit) struct advice usual = {0};
    CLEANUP(advice_deinit) struct advice other = {0};
    size_t first = 0;
    while (first < findings.count && findings.of[first].module->cause == UNNAMED_OTHER)
        first++;
    if (first < findings.count)
        advise_group(&usual, &findings, first, has_lines);
    for (size_t i = first + 1; i < MIN(findings.count, MAX_NAMED) && !other.first.size; i++)
        if (!are_alike(&findings.of[first], &findings.of[i]) &&
            share_of(profile, findings.of[i].module->value) >= LEAST_SHARE)
            advise_group(&other, &findings, i, has_lines);
    print_heading(&findings, terminal, usual.first.size);
    /* A command is never wrapped or cut, so that it can be pasted. */
    if (usual.first.size)
        printf("     %s\n", buffer_text(&usual.first));
    if (other.first.size)
        printf(" and %s\n", buffer_text(&other.first));
    else if (usual.second.size)
        printf("  or %s\n", buffer_text(&usual.second));
    return 0;
}

static void add_remedy(json_t *object, const struct finding *finding, bool has_lines)
{
    CLEANUP(advice_deinit) struct advice advice = {0};
    advise(&advice, finding, finding->remedy.package, has_lines);
    json_t *remedies = json_array();
    if (advice.first.size)
        json_array_append_new(remedies, json_string(buffer_text(&advice.first)));
    if (advice.second.size)
        json_array_append_new(remedies, json_string(buffer_text(&advice.second)));
    const struct distribution *distribution = finding->remedy.distribution;
    json_object_update_new(object, json_pack("{ss? ss? so}", "distribution",
                                             distribution ? distribution->id : NULL, "debuginfod",
                                             finding->remedy.server, "remedies", remedies));
}

json_t *unnamed_json(const struct profile *profile, bool has_lines)
{
    static const char *const causes[] = {[UNNAMED_STRIPPED] = "stripped",
                                         [UNNAMED_NO_BUILD_ID] = "no-build-id",
                                         [UNNAMED_GENERATED] = "generated",
                                         [UNNAMED_KERNEL_HIDDEN] = "kernel-hidden",
                                         [UNNAMED_OTHER] = "other"};
    CLEANUP(findings_deinit) struct findings findings = {.profile = profile};
    if (unnamed_init(&findings.unnamed, profile))
        return NULL;
    look_up(&findings);
    json_t *modules = json_array();
    for (size_t i = 0; i < findings.unnamed.modules.count; i++) {
        const struct unnamed_module *module = &findings.unnamed.modules.items[i];
        json_t *object =
            json_pack("{ss ss ss ss so sf}", "module", name_of(profile, module), "path",
                      profile_text(profile, module->function->path), "build_id",
                      profile_text(profile, module->function->build_id), "cause",
                      causes[module->cause], "value", cli_json_number(module->value), "percent",
                      100 * share_of(profile, module->value));
        if (i < findings.count)
            add_remedy(object, &findings.of[i], has_lines);
        json_array_append_new(modules, object);
    }
    return json_pack("{so sf so}", "value", cli_json_number(findings.unnamed.value), "percent",
                     100 * share_of(profile, findings.unnamed.value), "modules", modules);
}
