/* Runs JavaScript files in Duktape, one after the other. They can call `read(PATH)`. */
#include <err.h>
#include <stdio.h>

#include "duktape.h"

static duk_ret_t read_file(duk_context *context)
{
    const char *path = duk_require_string(context, -1);
    FILE *file = fopen(path, "r");
    if (!file)
        err(1, "%s", path);
    char *text = NULL;
    size_t room = 0;
    ssize_t size = getdelim(&text, &room, 0, file);
    if (size < 0)
        err(1, "%s", path);
    duk_push_lstring(context, text, (size_t)size);
    free(text);
    fclose(file);
    return 1;
}

int main(int argc, char **argv)
{
    duk_context *context = duk_create_heap_default();
    duk_push_c_function(context, read_file, 1);
    duk_put_global_string(context, "read");
    for (int i = 1; i < argc; i++) {
        duk_push_string(context, argv[i]);
        read_file(context);
        if (duk_peval(context))
            errx(1, "%s: %s", argv[i], duk_safe_to_string(context, -1));
    }
    puts(duk_safe_to_string(context, -1));
    return 0;
}
