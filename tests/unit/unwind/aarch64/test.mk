# arm64's unwinder, compiled for this machine, and its tests. The Makefile includes this.

AS_AARCH64 := $(BUILD)/as-aarch64
AARCH64_TESTS := $(patsubst %.c,$(AS_AARCH64)/%,$(wildcard tests/unit/unwind/aarch64/*_test.c))
AARCH64_OBJECTS := $(patsubst %.c,$(AS_AARCH64)/%.o, \
	$(wildcard $(addsuffix /*.c,user/unwind user/unwind/flow user/unwind/aarch64 user/elf \
	user/elf/aarch64 user/symbols user/runtimes/*/aarch64)) user/runtimes/go/table.c user/runtimes/go/unwind.c)

unit-tests: $(AARCH64_TESTS)

$(AARCH64_TESTS): %: %.o $(AARCH64_OBJECTS) $(BUILD)/tests/unit/support/test.o \
		$(filter $(BUILD)/user/base/% $(BUILD)/user/os/%,$(OBJECTS))
	$(call say,LINK)
	$(Q)$(CC) $(OWN_CFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -lcmocka

$(AS_AARCH64)/%.o: %.c
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) -DRS_AARCH64 -Itests/unit -Ibpf $(OWN_CPPFLAGS) $(CPPFLAGS) $(OWN_CFLAGS) $(CFLAGS) \
		-MMD -MP -c -o $@ $<

-include $(AARCH64_OBJECTS:.o=.d) $(AARCH64_TESTS:=.d)
