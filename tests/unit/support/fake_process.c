#include "support/fake_process.h"

struct fake_process fake;

_Static_assert(offsetof(struct fake_process, stack) ==
                   offsetof(struct fake_process, copy) + sizeof(struct rs_copy),
               "a copy is followed by its bytes");

int fake_start(void **state)
{
    memset(&fake, 0, sizeof(fake));
    memset(fake.code, 0x90, sizeof(fake.code));
    fake.copy = (struct rs_copy){
        .registers = {.value[RS_REG_SP] = FAKE_STACK, .known = RS_REGS_ALL},
        .start = FAKE_STACK,
        .size = sizeof(fake.stack),
        .readable = UINT32_MAX,
        .interrupted = true,
    };
    static const char common[] = "\xff\xff\xff\xff\1\0\1\x78\x10\x0c\7\x08\x90\1";
    buffer_put_fixed(&fake.debug_frame, sizeof(common) - 1, 4);
    buffer_put(&fake.debug_frame, BYTES(common));
    return random_restart(state);
}

int fake_stop(void **state)
{
    (void)state;
    cfi_deinit(&fake.cfi);
    buffer_deinit(&fake.debug_frame);
    return 0;
}

void fake_cfi(uint64_t start, uint64_t size, const char *instructions, size_t length)
{
    buffer_put_fixed(&fake.debug_frame, 20 + length, 4);
    buffer_put_fixed(&fake.debug_frame, 0, 4);
    buffer_put_fixed(&fake.debug_frame, start, 8);
    buffer_put_fixed(&fake.debug_frame, size, 8);
    buffer_put(&fake.debug_frame, instructions, length);
}

const struct cfi *fake_index(void)
{
    cfi_deinit(&fake.cfi);
    /* Of the exact size, so that the sanitizer sees a read past the end. */
    uint8_t *bytes = malloc(fake.debug_frame.size);
    require(bytes);
    memcpy(bytes, fake.debug_frame.data, fake.debug_frame.size);
    fake.cfi.sections[CFI_DEBUG_FRAME] =
        (struct elf_data){.bytes = bytes, .size = fake.debug_frame.size};
    require(cfi_index(&fake.cfi) == 0);
    return &fake.cfi;
}

uint64_t fake_code(uint64_t address, const char *bytes, size_t size)
{
    memcpy(fake.code + address, bytes, size);
    return fake_pc(address + size);
}

uint64_t fake_call(uint64_t address, uint64_t target)
{
    uint64_t instruction = 0xe8 | (target - address - 5) << 8;
    return fake_code(address, (const char *)&instruction, 5);
}

void fake_symbol(uint64_t start, uint64_t size)
{
    for (uint64_t i = 0; i < size; i++)
        fake.symbol_starts[start + i] = fake_pc(start);
}

static enum rs_stop locate(void *context, uint64_t address, struct unwind_code *code)
{
    (void)context;
    bool in_file = address - FAKE_BIAS < FAKE_CODE_SIZE;
    *code = in_file ? (struct unwind_code){&fake.cfi, FAKE_BIAS} : (struct unwind_code){0};
    if (in_file || address - FAKE_GENERATED < 4096)
        return RS_STOP_NONE;
    return address - FAKE_GONE < 4096 ? RS_STOP_FILE_GONE : RS_STOP_NOT_CODE;
}

static bool read_code(void *context, uint64_t address, void *bytes, size_t size)
{
    (void)context;
    uint64_t at = address - FAKE_GENERATED;
    if (at < sizeof(fake.generated) && size <= sizeof(fake.generated) - at)
        return memcpy(bytes, fake.generated + at, size);
    at = address - FAKE_BIAS;
    if (at >= FAKE_CODE_SIZE || size > FAKE_CODE_SIZE - at)
        return false;
    memcpy(bytes, fake.code + at, size);
    return true;
}

static uint64_t symbol_start(void *context, uint64_t address, struct buffer *name)
{
    (void)name;
    (void)context;
    return address - FAKE_BIAS < FAKE_CODE_SIZE ? fake.symbol_starts[address - FAKE_BIAS] : 0;
}

static bool keeps_frame_pointer(void *context)
{
    (void)context;
    return fake.keeps_frame_pointer;
}

static void learn(void *context, uint64_t address, const struct flow_lesson *lesson)
{
    (void)context;
    (void)address;
    for (size_t i = 0; i < lesson->count && fake.learned_count < FAKE_LEARNED; i++)
        fake.learned[fake.learned_count++] = lesson->spans[i];
}

uint32_t fake_learned(uint64_t address)
{
    for (size_t i = fake.learned_count; i-- > 0;)
        if (address - fake.learned[i].start < fake.learned[i].size)
            return fake.learned[i].rule;
    return 0;
}

struct unwind_process fake_callbacks(void)
{
    fake_index();
    fake.learned_count = 0;
    return (struct unwind_process){.locate = locate,
                                   .read_code = read_code,
                                   .symbol_start = symbol_start,
                                   .keeps_frame_pointer = keeps_frame_pointer,
                                   .learn = learn};
}

enum rs_stop fake_unwind(uint64_t pc)
{
    struct unwind_process process = fake_callbacks();
    fake.copy.registers.value[RS_REG_PC] = pc;
    fake.count = 0;
    return unwind_copy(&process, &fake.copy, fake.frames, &fake.count);
}
