/* The runtimes that Ringside recognises and cannot read, and the signs by which it knows them. */
#include <string.h>

#include "runtimes/file_text.h"
#include "runtimes/runtime.h"
#include "runtimes/unreadable_code.h"

#define NODE_API "napi_create_function"
#define NEW_ISOLATE "_ZN2v87Isolate3NewERKNS0_12CreateParamsE"
#define ANY_FILE ""

/* A file must pass each test that is given. The first sign of each name that it passes counts. */
struct sign {
    const char *name;
    const char *symbol;  /* that the file defines */
    const char *unless;  /* a symbol that it does not define */
    const char *program; /* the file's whole name, for a program that is stripped */
    const char *section;
    const char *text; /* tested last, since that is slow */
    /* If the file's name starts with this, after any "lib", all its code is the runtime's. */
    const char *own_file;
    /* In any other file, the functions through which it runs a program. */
    const char *entries[UNREADABLE_MAX_RANGES];
    bool generates_code;
    const char *map_option;
};

static const struct sign signs[] = {
    {"Lua", "lua_gettop", .unless = "luaJIT_setmode", .own_file = "lua",
     .entries = {"lua_pcall", "lua_pcallk", "lua_call", "lua_callk", "lua_resume", "luaV_execute"}},
    {"LuaJIT", "luaJIT_setmode", .own_file = "lua",
     .entries = {"lua_pcall", "lua_call", "lua_cpcall", "lua_resume"}, .generates_code = true},
    {"PyPy", "pypy_main_startup", .own_file = ANY_FILE, .generates_code = true},
    {"Python 2", "PyInstance_NewRaw", .entries = {"PyEval_EvalFrameEx", "PyEval_EvalCodeEx"}},
    {"Mono", "mono_jit_init", .own_file = "mono",
     .entries = {"mono_jit_exec", "mono_runtime_invoke"}, .generates_code = true,
     .map_option = "MONO_ENV_OPTIONS=--jitmap"},
    {"OpenJ9", "J9_CreateJavaVM", .own_file = ANY_FILE, .generates_code = true,
     .map_option = "-Xjit:perfTool"},
    {"Julia", "ijl_apply_generic", .own_file = ANY_FILE, .generates_code = true,
     .map_option = "ENABLE_JITPROFILING=1"},
    {"Julia", "jl_apply_generic", .own_file = ANY_FILE, .generates_code = true,
     .map_option = "ENABLE_JITPROFILING=1"},
    {"R", "Rf_eval", .entries = {"Rf_eval"}},
    {"Tcl", "Tcl_EvalObjv", .entries = {"TclNRRunCallbacks", "Tcl_EvalObjv", "Tcl_EvalEx"}},
    {"Jim Tcl", "Jim_EvalObj", .entries = {"Jim_EvalObj"}},
    {"Guile", "scm_boot_guile", .own_file = "guile", .entries = {"scm_call_n"},
     .generates_code = true},
    {"Racket", "racket_boot", .own_file = ANY_FILE, .generates_code = true},
    {"SBCL", "call_into_lisp", .own_file = ANY_FILE, .generates_code = true},
    {"Dart", "Dart_Initialize", .own_file = ANY_FILE, .generates_code = true,
     .map_option = "--generate-perf-events-symbols"},
    {"JavaScriptCore", "JSEvaluateScript", .unless = NODE_API, .own_file = "javascriptcore",
     .entries = {"JSEvaluateScript", "JSObjectCallAsFunction"}, .generates_code = true},
    {"Bun", NODE_API, .section = "__DATA,__jsc_opcodes", .own_file = ANY_FILE,
     .generates_code = true},
    {"SpiderMonkey", "_Z13JS_NewContextjP9JSRuntime", .own_file = ANY_FILE, .generates_code = true},
    {"Deno", NODE_API, .unless = NEW_ISOLATE, .text = "DENO_DIR", .own_file = ANY_FILE,
     .generates_code = true, .map_option = "--v8-flags=--perf-basic-prof"},
    {"V8 outside Node.js", NEW_ISOLATE, .unless = "node_module_register", .own_file = "v8",
     .entries = {"_ZN2v86Script3RunENS_5LocalINS_7ContextEEE",
                 "_ZN2v88Function4CallENS_5LocalINS_7ContextEEENS1_INS_5ValueEEEiPS5_",
                 "Builtins_JSEntry"},
     .generates_code = true, .map_option = "V8's flag --perf-basic-prof"},
    {"HHVM", "_ZN4HPHP15execute_programEiPPc", .own_file = ANY_FILE, .generates_code = true},
    {"mruby", "mrb_vm_exec", .entries = {"mrb_vm_exec"}},
    {"mruby", .program = "mruby", .text = "MRUBY_VERSION", .own_file = ANY_FILE},
    {"QuickJS", "JS_NewContextRaw", .own_file = "qjs",
     .entries = {"JS_CallInternal", "JS_Call", "JS_Eval", "JS_EvalThis", "JS_EvalFunction",
                 "JS_ExecutePendingJob"}},
    {"Duktape", "duk_create_heap", .own_file = "duk",
     .entries = {"duk_js_execute_bytecode", "duk_pcall", "duk_pcall_method", "duk_safe_call",
                 "duk_eval_raw"}},
    {"Duktape", .program = "duk", .text = "Duktape heap", .own_file = ANY_FILE},
    {"MuJS", "js_newstate", .entries = {"js_call"}},
    {"Wasmtime", "wasmtime_func_call",
     .entries = {"wasmtime_func_call", "wasmtime_func_call_unchecked", "wasm_func_call"},
     .generates_code = true, .map_option = "its perfmap profiler"},
    {"Wasmtime", .program = "wasmtime", .text = "cranelift", .own_file = ANY_FILE,
     .generates_code = true, .map_option = "--profile=perfmap"},
};

_Static_assert(COUNT_OF(signs) <= 64, "each sign has a bit of elf_exports_mention");

static const char *name_of_file(const struct file_scan *scan)
{
    const char *slash = strrchr(scan->path, '/');
    return slash ? slash + 1 : scan->path;
}

static bool shows(const struct file_scan *scan, const struct sign *sign)
{
    GElf_Shdr header;
    if (sign->program && strcmp(name_of_file(scan), sign->program) != 0)
        return false;
    if (sign->symbol && !file_scan_find(scan, sign->symbol).address)
        return false;
    if (sign->unless && file_scan_find(scan, sign->unless).address)
        return false;
    if (sign->section && !elf_find_section(&scan->elf, sign->section, &header))
        return false;
    return !sign->text || file_scan_has_text(scan, sign->text);
}

static bool is_own_file(const struct file_scan *scan, const struct sign *sign)
{
    const char *name = name_of_file(scan);
    if (strncmp(name, "lib", strlen("lib")) == 0)
        name += strlen("lib");
    return sign->own_file && strncmp(name, sign->own_file, strlen(sign->own_file)) == 0;
}

static struct unreadable_code locate(const struct file_scan *scan, const struct sign *sign)
{
    struct unreadable_code code = {
        .name = sign->name, .map_option = sign->map_option, .generates_code = sign->generates_code};
    if (is_own_file(scan, sign)) {
        code.ranges[0].end = UINT64_MAX;
        return code;
    }
    for (size_t i = 0; i < UNREADABLE_MAX_RANGES && sign->entries[i]; i++) {
        struct elf_export entry = file_scan_find(scan, sign->entries[i]);
        code.ranges[i] = (struct address_range){entry.address, entry.address + entry.size};
    }
    return code;
}

static bool detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    const char *symbols[COUNT_OF(signs)];
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        symbols[i] = signs[i].symbol;
    uint64_t mentioned = elf_exports_mention(&scan->dynamic, symbols, COUNT_OF(signs)) |
                         elf_exports_mention(&scan->full, symbols, COUNT_OF(signs));
    struct unreadable_facts *facts = finding->facts;
    const char *last_name = "";
    for (size_t i = 0; i < COUNT_OF(signs) && facts->count < UNREADABLE_MAX_IN_FILE; i++) {
        const struct sign *sign = &signs[i];
        if ((sign->symbol && !(mentioned >> i & 1)) || strcmp(sign->name, last_name) == 0 ||
            !shows(scan, sign))
            continue;
        facts->found[facts->count++] = locate(scan, sign);
        last_name = sign->name;
    }
    return facts->count > 0;
}

const struct runtime unreadable_runtime = {
    .name = "unreadable",
    .facts_size = sizeof(struct unreadable_facts),
    .detect = detect,
    .is_unreadable = true,
};
