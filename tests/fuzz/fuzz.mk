# The libFuzzer targets, which scripts/fuzz builds with clang and runs. The Makefile includes this.

FUZZ_TARGETS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/*_fuzz.c))

# Each of these walks the memory of one runtime, which it builds and the input damages.
WALK_TARGETS := $(filter %_walk_fuzz %/node_file_fuzz,$(FUZZ_TARGETS))
$(WALK_TARGETS): $(BUILD)/tests/unit/support/played_runtime.o
$(WALK_TARGETS): LIBS += $(PLAYED_READS)

$(FUZZ_TARGETS): %: %.o $(BUILD)/tests/fuzz/fuzz.o $(filter-out %/main.o,$(CLI_OBJECTS)) \
		$(BUILD)/internal.a $(BUILD)/libringside.a
	$(call say,LINK)
	$(Q)$(CC) $(OWN_CFLAGS) -fsanitize=fuzzer $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) \
		$(filter %.a,$^) $(LIBS)

$(BUILD)/tests/fuzz/runtimes_fuzz: LIBS += \
	$(patsubst %,-Wl$(comma)--wrap=%,process_handle_read process_handle_word process_root_connect \
	process_read_thread_memory)
$(BUILD)/tests/fuzz/go_file_fuzz: LIBS += -Wl$(comma)--wrap=pread
$(BUILD)/tests/fuzz/trace_fuzz: LIBS += -Wl$(comma)--wrap=watchdog_start
$(BUILD)/user/trace/read_limits.o: OWN_CPPFLAGS += $(if $(findstring fuzzer,$(SANITIZE)),-DREAD_LIMITS_UNIT=KIB)

-include $(wildcard $(BUILD)/tests/fuzz/*.d)
