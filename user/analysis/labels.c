#include "analysis/labels.h"

/* What comes before the next `stop`, which is passed over too. */
static struct cursor split_at(struct cursor *in, char stop)
{
    const uint8_t *found = memchr(in->at, stop, cursor_left(in));
    struct cursor part = cursor_split(in, found ? (size_t)(found - in->at) : cursor_left(in));
    cursor_take(in, found != NULL);
    return part;
}

bool labels_next(struct cursor *in, struct label *label)
{
    while (cursor_left(in)) {
        struct cursor line = split_at(in, '\n');
        struct cursor key = split_at(&line, '=');
        *label = (struct label){{key.at, cursor_left(&key)}, {line.at, cursor_left(&line)}};
        if (label->key.size)
            return true;
    }
    return false;
}

bool label_has_key(const struct label *label, const char *key, size_t size)
{
    return label->key.size == size && memcmp(label->key.data, key, size) == 0;
}

bool labels_have(struct trace_bytes labels, const char *wanted)
{
    size_t size = strcspn(wanted, "=");
    const char *value = wanted[size] ? wanted + size + 1 : NULL;
    struct cursor in = cursor_over(labels.data, labels.size);
    for (struct label label; labels_next(&in, &label);)
        if (label_has_key(&label, wanted, size))
            return !value || trace_text_is(label.value, value);
    return false;
}
