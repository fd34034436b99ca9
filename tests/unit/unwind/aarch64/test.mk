# arm64's unwinder, compiled for this machine, and its test. The Makefile includes this.

AARCH64_SOURCES := $(wildcard tests/unit/unwind/aarch64/*.c user/unwind/*.c user/elf/*.c \
	user/unwind/aarch64/*.c user/elf/aarch64/*.c)
AARCH64_OBJECTS := $(AARCH64_SOURCES:%.c=$(BUILD)/as-aarch64/%.o)

unit-tests: $(BUILD)/aarch64_test

$(BUILD)/aarch64_test: $(AARCH64_OBJECTS) $(BUILD)/tests/unit/support/test.o \
		$(filter $(BUILD)/user/base/% $(BUILD)/user/os/%,$(OBJECTS))
	$(call say,LINK)
	$(Q)$(CC) $(OWN_CFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -lcmocka

$(BUILD)/as-aarch64/%.o: %.c
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) -DRS_AARCH64 -Itests/unit -Ibpf $(OWN_CPPFLAGS) $(CPPFLAGS) $(OWN_CFLAGS) $(CFLAGS) \
		-MMD -MP -c -o $@ $<

-include $(AARCH64_OBJECTS:.o=.d)
