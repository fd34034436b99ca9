# make               builds build/ringside and libringside
# make examples      builds the async examples
# make unit-tests    builds the unit tests
# make image         builds a container image named IMAGE: build/image/ and build/image.tar
# make deb           builds build/ringside_VERSION_ARCH.deb
# make STATIC=1      builds build/static/ringside, one file for any host, without push or debuginfod
# make CROSS=arm64   builds build/arm64/ringside, on another architecture
# V=1 shows commands. SANITIZE=address,undefined (or thread) builds into a folder of its own.

PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
CLANG ?= clang
# Ubuntu's /usr/sbin/bpftool is a wrapper that fails unless the running kernel's tools are present.
BPFTOOL ?= $(firstword $(wildcard /usr/lib/linux-tools/*/bpftool /usr/sbin/bpftool) bpftool)
VERSION := 0.1.0
IMAGE ?= ringside:$(VERSION)

ifdef CROSS
include scripts/cross.mk
endif

comma := ,
BUILD ?= build$(if $(CROSS),/$(CROSS))$(if $(STATIC),/static)$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
MULTIARCH := $(shell $(CC) -print-multiarch)
Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-5s %s\n' $(1) $@)

WARNINGS := -Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wvla
OWN_CPPFLAGS := -D_GNU_SOURCE -DRINGSIDE_VERSION='"$(VERSION)"' -Iinclude -Iuser -isystem $(BUILD)/gen
OWN_CFLAGS := -std=gnu11 -pthread $(WARNINGS) -Wmissing-prototypes \
	$(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
# Archives add nothing to each command's start. Without them: EVENT_LIBS='-levent_extra -levent_core'.
EVENT_LIBS ?= -l:libevent_extra.a -l:libevent_core.a
LIBS := $(EVENT_LIBS) -lbpf -ldw -lelf -lzstd -llzma -lz -lxxhash -liberty -ljansson \
	-lpcre2-8 -lncursesw -lm
BPF_FLAGS := -target bpf -mcpu=v3 -std=gnu11 -O2 -g $(WARNINGS) -D__$(ARCH)__ -Iinclude -Ibpf \
	$(if $(CROSS),--sysroot=$(SYSROOT) )-idirafter $(if $(CROSS),$(SYSROOT))/usr/include/$(MULTIARCH) -fdebug-prefix-map=$(CURDIR)=.

ifdef STATIC
OWN_CPPFLAGS += -DRINGSIDE_STATIC
LIBS += -lbz2 -ltinfo -static
endif

OTHER_ARCH := $(filter-out $(ARCH),x86_64 aarch64)
sources_in = $(sort $(shell find $(1) -name '$(2)' -not -path '*/$(OTHER_ARCH)/*'))
SOURCES := $(filter-out user/sdk/%,$(call sources_in,user,*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
CLI_OBJECTS := $(filter $(BUILD)/user/cli/%,$(OBJECTS))
BPF_OBJECTS := $(addprefix $(BUILD)/bpf/,ringside.bpf.o ringside-basic.bpf.o probes.bpf.o)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(shell find tests/unit -name '*_test.c' -not -path '*/aarch64/*'))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/unit/support/*.c))

.PHONY: all unit-tests generated-headers install install-manual deb clean print-flags print-bpf-flags
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/ringside
unit-tests: $(UNIT_TESTS)

$(BUILD)/ringside: $(CLI_OBJECTS) $(BUILD)/internal.a
	$(call say,LINK)
	$(Q)$(CC) $(OWN_CFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/internal.a: $(filter-out $(CLI_OBJECTS),$(OBJECTS))
	$(call say,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/tests/%.o: OWN_CPPFLAGS += -Itests/unit -Ibpf
$(BUILD)/tests/unit/unwind/decode_test: LIBS += -lZydis
$(BUILD)/tests/unit/runtimes/jvm/decode_x86_64_test: LIBS += -lZydis
# See tests/unit/support/played_runtime.h.
PLAYED_READS := $(patsubst %,-Wl$(comma)--wrap=%,process_read_thread_memory process_handle_read \
	process_handle_read_some process_handle_word)
$(BUILD)/tests/%_test: $(BUILD)/tests/%_test.o $(UNIT_SUPPORT) $(BUILD)/internal.a \
		$(BUILD)/libringside.a
	$(call say,LINK)
	$(Q)$(CC) $(OWN_CFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) $(PLAYED_READS) -lcmocka

$(BUILD)/%.o: %.c
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(OWN_CPPFLAGS) $(CPPFLAGS) $(OWN_CFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/user/kernel/object.o: $(BPF_OBJECTS)
$(BUILD)/user/kernel/object.o: OWN_CFLAGS += -Wa,-I$(BUILD)/bpf
$(BUILD)/user/export/html.o: $(wildcard user/export/page/*)

define compile_bpf
	$(call say,BPF)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(BPF_FLAGS) $(1) -MMD -MP -MT $@ -MF $(@:.o=.d) -c -o $@.full $<
	$(Q)$(BPFTOOL) gen object $@ $@.full
endef

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c
	$(call compile_bpf)

$(BUILD)/bpf/%-basic.bpf.o: bpf/%.bpf.c
	$(call compile_bpf,-DRS_BASIC)

# The program with the BPF objects of another compiler, for the tests. First make that object.o,
# with BUILD=build/compilers/NAME and CLANG.
$(BUILD)/compilers/%/ringside: $(BUILD)/compilers/%/user/kernel/object.o $(CLI_OBJECTS) $(BUILD)/internal.a
	$(call say,LINK)
	$(Q)$(CC) $(OWN_CFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/user/os/syscalls.o generated-headers: $(BUILD)/gen/syscall_names.inc
$(BUILD)/gen/syscall_names.inc:
	$(call say,GEN)
	$(Q)mkdir -p $(@D)
	$(Q)echo '#include <asm/unistd.h>' | $(CC) -E -dM - | \
		sed -n '/_syscalls \|arch_specific/!s/^#define __NR_\([a-z0-9_]*\) .*/[__NR_\1] = "\1",/p' > $@

include user/sdk/sdk.mk
include tests/bench/bench.mk
include tests/fuzz/fuzz.mk
include tests/unit/unwind/aarch64/test.mk

install-manual:
	install -D -m 644 docs/ringside.1 $(DESTDIR)$(PREFIX)/share/man/man1/ringside.1
	install -D -m 644 deploy/ringside.bash $(DESTDIR)$(PREFIX)/share/bash-completion/completions/ringside

install: all install-manual
	install -D -m 755 $(BUILD)/ringside $(DESTDIR)$(PREFIX)/bin/ringside
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/systemd/system deploy/ringside.service

deb: all
	$(call say,DEB)
	$(Q)rm -rf $(BUILD)/deb
	$(Q)$(MAKE) -s install DESTDIR=$(BUILD)/deb PREFIX=/usr LIBDIR=/usr/lib/$(MULTIARCH)
	$(Q)scripts/make-deb $(VERSION) $(BUILD)/deb $(BUILD)

# Push loads libcurl only when it is asked for, so ldd does not show it.
IMAGE_FILES := --library libcurl.so.4 --file /etc/ssl/certs/ca-certificates.crt \
	--file LICENSE=/usr/share/doc/ringside/copyright
.PHONY: image image-root

image: $(BUILD)/ringside
	$(call say,IMAGE)
	$(Q)scripts/make-image $(IMAGE_FILES) --name $(IMAGE) $(BUILD)/image $<

image-root: $(BUILD)/ringside
	$(Q)rm -rf $(BUILD)/$@
	$(Q)scripts/make-image $(IMAGE_FILES) --root $(BUILD)/$@ $<

clean:
	rm -rf build

print-flags:
	@echo $(OWN_CPPFLAGS:-DRINGSIDE_VERSION%='-DRINGSIDE_VERSION="0"') -Itests/unit -Ibpf -std=gnu11
print-bpf-flags:
	@echo $(BPF_FLAGS)

-include $(OBJECTS:.o=.d) $(UNIT_TESTS:=.d) $(UNIT_SUPPORT:.o=.d) $(BPF_OBJECTS:.o=.d)
