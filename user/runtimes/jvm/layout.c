#include "runtimes/jvm/layout.h"

#include <errno.h>

#include "abi/runtimes/walker.h"
#include "base/cleanup.h"
#include "base/numbers.h"
#include "runtimes/jvm/counters.h"

#define OLDEST 8
#define NEWEST 25
/* Before Java 9, HotSpot had numbers of its own. */
#define HOTSPOT_OF_JAVA_8 25
#define FIRST_THAT_SKIPS_ZERO 20
#define MAX_CODE_SIZE (1ull << 31)

struct search {
    const struct process_handle *process;
    struct jvm_tables *tables;
    struct rs_jvm *layout;
};

static void insist(const struct search *search, bool condition)
{
    search->tables->lacks_some |= !condition;
}

/* The value of a member of the struct at `base`, or with 0 of a static one. */
static uint64_t value_of(const struct search *search, uint64_t base, const char *names)
{
    struct jvm_member member = jvm_need(search->tables, names);
    uint64_t value = 0;
    if (!member.is_found || member.size > sizeof(value) ||
        !process_handle_read(search->process, base + member.place, &value, member.size))
        return 0;
    return value;
}

static uint64_t offset_of(const struct search *search, const char *names)
{
    return jvm_need(search->tables, names).place;
}

static uint8_t small(const struct search *search, uint64_t number)
{
    insist(search, number <= UINT8_MAX);
    return (uint8_t)number;
}

/* The walk takes the sizes of the metadata's members for granted. 0 is any. */
static uint8_t small_offset(const struct search *search, const char *names, uint64_t size)
{
    struct jvm_member member = jvm_need(search->tables, names);
    insist(search, !size || member.size == size);
    return small(search, member.place);
}

static bool has(const struct search *search, const char *names)
{
    return jvm_find(search->tables, names).is_found;
}

static uint16_t field_from(const struct search *search, uint64_t start, const char *names)
{
    struct jvm_member member = jvm_need(search->tables, names);
    insist(search, member.size - 1 < 8 && start + member.place + 8 <= WALKER_OBJECT_SIZE);
    return RS_JVM_FIELD((start + member.place) % WALKER_OBJECT_SIZE, member.size % 16);
}

static uint16_t blob_field(const struct search *search, const char *names)
{
    return field_from(search, search->layout->block_size, names);
}

/*
 * What tells of inlining was in the blob until Java 22. 23 moved most of it out, and 25 the rest.
 */
static void find_debug_data(const struct search *search)
{
    struct rs_jvm *layout = search->layout;
    bool is_apart = has(search, "nmethod::_immutable_data");
    layout->pcs = blob_field(search, "nmethod::_scopes_pcs_offset");
    layout->pcs_end = blob_field(search, is_apart ? "nmethod::_scopes_data_offset"
                                                  : "nmethod::_dependencies_offset");
    layout->scopes = blob_field(search, "CompiledMethod::_scopes_data_begin "
                                        "nmethod::_scopes_data_offset");
    if (is_apart)
        layout->debug_data = blob_field(search, "nmethod::_immutable_data");
    if (has(search, "CodeBlob::_mutable_data")) {
        layout->metadata_base = blob_field(search, "CodeBlob::_mutable_data");
        layout->metadata = blob_field(search, "CodeBlob::_relocation_size");
    } else {
        layout->metadata_base = is_apart ? blob_field(search, "CodeBlob::_data_offset") : 0;
        layout->metadata = blob_field(search, "nmethod::_metadata_offset");
    }
    insist(search, jvm_need(search->tables, "PcDesc").size == 16 &&
                       offset_of(search, "PcDesc::_pc_offset") == 0 &&
                       offset_of(search, "PcDesc::_scope_decode_offset") == 4);
}

static void find_blobs(const struct search *search)
{
    struct rs_jvm *layout = search->layout;
    layout->block_size = small(search, jvm_need(search->tables, "HeapBlock").size);
    layout->nmethod_size = (uint16_t)jvm_need(search->tables, "nmethod").size;
    insist(search, layout->block_size + layout->nmethod_size <= (int)WALKER_OBJECT_SIZE);
    layout->is_used = field_from(search, 0, "HeapBlock::Header::_used");
    layout->size = blob_field(search, "CodeBlob::_size");
    layout->header_size = blob_field(search, "CodeBlob::_header_size");
    layout->name = blob_field(search, "CodeBlob::_name");
    layout->code_begin = blob_field(search, "CodeBlob::_code_begin CodeBlob::_code_offset");
    layout->frame_size = blob_field(search, "CodeBlob::_frame_size");
    layout->frame_complete = blob_field(search, "CodeBlob::_frame_complete_offset");
    layout->method = blob_field(search, "CompiledMethod::_method nmethod::_method");
    layout->compile_id = blob_field(search, "nmethod::_compile_id");
    layout->deoptimiser =
        blob_field(search, "CompiledMethod::_deopt_handler_begin nmethod::_deopt_handler_offset "
                           "nmethod::_deoptimize_offset");
    layout->mh_deoptimiser =
        blob_field(search, "CompiledMethod::_deopt_mh_handler_begin "
                           "nmethod::_deopt_mh_handler_offset nmethod::_deoptimize_mh_offset");
    layout->original_pc = blob_field(search, "nmethod::_orig_pc_offset");
    find_debug_data(search);
}

/* Java 12 to 14 have a symbol's count of references in the low half of a word, under its length. */
static void find_symbols(const struct search *search)
{
    struct rs_jvm *layout = search->layout;
    layout->symbol_body = small_offset(search, "Symbol::_body", 0);
    layout->symbol_references = small_offset(
        search, "Symbol::_refcount Symbol::_hash_and_refcount Symbol::_length_and_refcount", 0);
    layout->symbol_length = has(search, "Symbol::_length_and_refcount")
                                ? layout->symbol_references + 2
                                : small_offset(search, "Symbol::_length", 2);
    insist(search, layout->symbol_length <= 6 && layout->symbol_references <= 6);
}

static void find_metadata(const struct search *search)
{
    struct rs_jvm *layout = search->layout;
    layout->klass_name = small_offset(search, "Klass::_name", 8);
    layout->method_const = small_offset(search, "Method::_constMethod", 8);
    layout->const_pool = small_offset(search, "ConstMethod::_constants", 8);
    layout->const_words = small_offset(search, "ConstMethod::_constMethod_size", 4);
    layout->const_flags = small_offset(search, "ConstMethod::_flags ConstMethod::_flags._flags", 0);
    layout->const_code_size = small_offset(search, "ConstMethod::_code_size", 2);
    layout->const_name = small_offset(search, "ConstMethod::_name_index", 2);
    layout->const_size = small(search, jvm_need(search->tables, "ConstMethod").size);
    layout->pool_holder = small_offset(search, "ConstantPool::_pool_holder", 8);
    layout->pool_length = small_offset(search, "ConstantPool::_length", 4);
    layout->pool_size = small(search, jvm_need(search->tables, "ConstantPool").size);
    if (has(search, "ConstantPool::_source_file_name_index"))
        layout->pool_source = small_offset(search, "ConstantPool::_source_file_name_index", 2);
    else
        layout->klass_source =
            (uint16_t)offset_of(search, "InstanceKlass::_source_file_name_index");
    find_symbols(search);
}

struct heap {
    uint64_t start;
    uint64_t end;
    uint64_t segment_map;
};

static int compare_heaps(const void *left, const void *right)
{
    return COMPARE(((const struct heap *)left)->start, ((const struct heap *)right)->start);
}

static struct heap read_heap(const struct search *search, uint64_t heap)
{
    uint64_t memory = heap + offset_of(search, "CodeHeap::_memory");
    uint64_t map = heap + offset_of(search, "CodeHeap::_segmap");
    search->layout->segment_shift = value_of(search, heap, "CodeHeap::_log2_segment_size") % 32;
    return (struct heap){value_of(search, memory, "VirtualSpace::_low_boundary"),
                         value_of(search, memory, "VirtualSpace::_high_boundary"),
                         value_of(search, map, "VirtualSpace::_low_boundary")};
}

static size_t list_heaps(const struct search *search, struct heap heaps[RS_JVM_HEAPS])
{
    if (has(search, "CodeCache::_heap")) {
        heaps[0] = read_heap(search, value_of(search, 0, "CodeCache::_heap"));
        return 1;
    }
    uint64_t list = value_of(search, 0, "CodeCache::_heaps");
    uint64_t count = value_of(search, list, "GrowableArrayBase::_len GenericGrowableArray::_len");
    uint64_t items = value_of(search, list, "GrowableArray<int>::_data");
    if (count > RS_JVM_HEAPS)
        return 0;
    for (size_t i = 0; i < count; i++)
        heaps[i] = read_heap(search, process_handle_word(search->process, items + 8 * i));
    qsort(heaps, count, sizeof(*heaps), compare_heaps);
    return count;
}

static uint32_t offset_in_code(const struct search *search, uint64_t address)
{
    insist(search, rs_code_range_has(search->layout->code, address));
    return (uint32_t)(address - search->layout->code.start);
}

static void find_code(const struct search *search)
{
    struct rs_jvm *layout = search->layout;
    struct heap heaps[RS_JVM_HEAPS];
    size_t count = list_heaps(search, heaps);
    if (count)
        layout->code = (struct rs_code_range){heaps->start, heaps[count - 1].end - heaps->start};
    insist(search, layout->code.size <= MAX_CODE_SIZE);
    for (size_t i = 0; i < RS_JVM_HEAPS; i++) {
        layout->heaps[i] = i < count ? offset_in_code(search, heaps[i].start) : UINT32_MAX;
        layout->segment_maps[i] = i < count ? heaps[i].segment_map : 0;
    }
    uint64_t queue = value_of(search, 0, "AbstractInterpreter::_code");
    layout->interpreter =
        offset_in_code(search, value_of(search, queue, "StubQueue::_stub_buffer"));
    layout->interpreter_size = queue + offset_of(search, "StubQueue::_buffer_limit");
    layout->call_return =
        offset_in_code(search, value_of(search, 0, "StubRoutines::_call_stub_return_address"));
    layout->collections = value_of(search, 0, "Universe::_collectedHeap") +
                          offset_of(search, "CollectedHeap::_total_collections");
    uint64_t unloaded =
        jvm_find_counter(search->process, search->tables, "java.cls.unloadedClasses");
    layout->unloadings = unloaded ? unloaded : layout->collections;
}

/* These are not in the tables. */
static void apply_version(struct rs_jvm *layout, uint64_t version)
{
    layout->skips_zero = version >= FIRST_THAT_SKIPS_ZERO;
#ifdef RS_AARCH64
    layout->bytecode_slot = version == OLDEST ? 7 : 9;
    layout->mirror_slot = version == OLDEST ? 0 : 6;
#else
    layout->bytecode_slot = version == OLDEST ? 7 : 8;
    layout->mirror_slot = version == OLDEST ? 0 : 4;
#endif
}

/* The interpreter's queue is made after the code cache, the call stub and the heap of objects. */
static bool has_started(const struct process_handle *process, const struct jvm_facts *facts,
                        uint64_t bias)
{
    CLEANUP(jvm_tables_deinit) struct jvm_tables tables = {0};
    jvm_tables_read(&tables, process, facts, bias);
    struct search search = {process, &tables, NULL};
    return value_of(&search, 0, "AbstractInterpreter::_code") != 0;
}

int jvm_find_layout(const struct process_handle *process, const struct jvm_facts *facts,
                    uint64_t bias, struct rs_jvm *layout, struct error *problem)
{
    /* The tables are whole only if they are read after that is known. */
    if (!has_started(process, facts, bias))
        return -EAGAIN;
    CLEANUP(jvm_tables_deinit) struct jvm_tables tables = {0};
    jvm_tables_read(&tables, process, facts, bias);
    struct rs_jvm found = {.library = bias, .library_size = (uint32_t)facts->exports[JVM_FIELDS]};
    struct search search = {process, &tables, &found};
    uint64_t version = value_of(&search, 0, "Abstract_VM_Version::_vm_major_version");
    if (!has(&search, "CodeCache::_heaps"))
        version = version == HOTSPOT_OF_JAVA_8 ? OLDEST : 0;
    apply_version(&found, version);
    find_code(&search);
    find_blobs(&search);
    find_metadata(&search);
    if (!tables.lacks_some && version >= OLDEST && version <= NEWEST) {
        *layout = found;
        return 0;
    }
    /* It may have ended meanwhile. */
    if (!has_started(process, facts, bias))
        return -EAGAIN;
    if (version > NEWEST)
        return error_set(problem, -ENOTSUP,
                         "Java %u is newer than this Ringside, so its stacks have no Java frames",
                         (unsigned)version);
    return error_set(problem, -ENOTSUP,
                     "this JVM is not HotSpot %d to %d, so its stacks have no Java frames", OLDEST,
                     NEWEST);
}
