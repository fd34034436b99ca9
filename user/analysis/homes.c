#include "analysis/homes.h"

#include <errno.h>

#include "abi/capture.h"
#include "analysis/names.h"
#include "base/text.h"
#include "os/cgroup_paths.h"

struct search {
    const struct profile_filter *filter;
    struct map *wanted;
    struct trace_reader *reader;
    struct buffer texts[HOME_COUNT];
};

static struct trace_bytes container_in(struct trace_bytes cgroup)
{
    const char *id = cgroup_path_find_container(cgroup.data, cgroup.size);
    return (struct trace_bytes){id, id ? RS_CONTAINER_ID_LENGTH : 0};
}

void homes_of_record(const struct trace_process *record, struct trace_bytes texts[HOME_COUNT])
{
    texts[HOME_CONTAINER] =
        record->container.size ? record->container : container_in(record->cgroup);
    texts[HOME_CONTAINER_NAME] = record->container_name;
    texts[HOME_POD] = record->pod;
    texts[HOME_NAMESPACE] = record->namespace;
    texts[HOME_NODE] = record->node;
}

static uint64_t key_of(const char *container)
{
    return names_hash(container, strlen(container));
}

bool homes_is_wanted(const struct map *wanted, const char *container)
{
    return map_get(wanted, key_of(container));
}

static int note_process(struct search *search, const struct trace_process *record)
{
    struct trace_bytes texts[HOME_COUNT];
    homes_of_record(record, texts);
    const char *home[HOME_COUNT];
    for (size_t i = 0; i < HOME_COUNT; i++) {
        struct buffer *text = &search->texts[i];
        text->size = 0;
        text_put_escaped(text, texts[i].data, texts[i].size);
        home[i] = buffer_text(text);
        if (text->failed)
            return -ENOMEM;
    }
    bool is_wanted = *home[HOME_CONTAINER] && filter_keeps_home(search->filter, home);
    return is_wanted ? map_put(search->wanted, key_of(home[HOME_CONTAINER]), true) : 0;
}

static int search_file(struct search *search, const char *path)
{
    struct error unused;
    if (catalog_open_file(search->reader, path, &unused))
        return 0;
    struct trace_record record;
    while (trace_reader_next(search->reader, &record, &unused) == 1)
        if (record.type == TRACE_PROCESS && note_process(search, &record.process))
            return -ENOMEM;
    return 0;
}

int homes_find_wanted(const struct series *series, struct trace_paths paths,
                      const struct profile_filter *filter, struct map *wanted)
{
    struct search search = {.filter = filter, .wanted = wanted};
    int status = trace_reader_create(paths.limits, &search.reader);
    if (status == 0 && catalog_is_needless(paths))
        status = search_file(&search, paths.items[0]);
    array_for_each(file, &series->catalog.files)
        if (status == 0 && !file->left_out && !series_is_outside_range(series, file))
            status = search_file(&search, file->path);
    trace_reader_close(search.reader);
    for (size_t i = 0; i < HOME_COUNT; i++)
        buffer_deinit(&search.texts[i]);
    return status;
}
