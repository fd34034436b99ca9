# libringside and its examples. The Makefile includes this.

CXXFLAGS ?= -O2 -g
RUSTC ?= rustc
LIBDIR ?= $(PREFIX)/lib

SDK_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard user/sdk/*.c))
SDK_HEADERS := $(wildcard include/ringside/*)
SONAME := libringside.so.0

.PHONY: sdk examples install-sdk
all: sdk
install: install-sdk
sdk: $(BUILD)/libringside.a $(BUILD)/libringside.so $(BUILD)/ringside.pc

$(SDK_OBJECTS): OWN_CFLAGS += -fPIC -fvisibility=hidden -fno-plt

$(BUILD)/libringside.a: $(SDK_OBJECTS)
	$(call say,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

# It cannot be unloaded, since threads that end later call into it.
$(BUILD)/$(SONAME): $(SDK_OBJECTS) user/sdk/libringside.map
	$(call say,LINK)
	$(Q)$(CC) $(OWN_CFLAGS) $(CFLAGS) $(LDFLAGS) -shared -o $@ $(SDK_OBJECTS) \
		-Wl,-soname,$(SONAME),-z,nodelete,--version-script,user/sdk/libringside.map

$(BUILD)/libringside.so: $(BUILD)/$(SONAME)
	$(Q)ln -sf $(SONAME) $@

write_pc = sed 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|' \
	user/sdk/ringside.pc.in

$(BUILD)/ringside.pc: user/sdk/ringside.pc.in
	$(call say,GEN)
	$(Q)mkdir -p $(@D)
	$(Q)$(write_pc) > $@

install-sdk: sdk
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/include/ringside $(SDK_HEADERS)
	install -D -m 644 -t $(DESTDIR)$(LIBDIR) $(BUILD)/libringside.a $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $(DESTDIR)$(LIBDIR)/libringside.so
	install -d $(DESTDIR)$(LIBDIR)/pkgconfig
	$(write_pc) > $(DESTDIR)$(LIBDIR)/pkgconfig/ringside.pc

# The library's tests from only the objects that they need, so that a TSan build of them is quick.
LIBRARY_TEST_SOURCES := tests/unit/sdk/library_test.c tests/unit/support/listener.c \
	tests/unit/support/test.c $(wildcard user/os/*.c user/async/*.c user/base/*.c)

$(BUILD)/library_test: $(LIBRARY_TEST_SOURCES:%.c=$(BUILD)/%.o) $(SDK_OBJECTS)
	$(call say,LINK)
	$(Q)$(CC) $(OWN_CFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -lcmocka

# An example whose compiler or library is missing is left out, with a message.
has_libuv = $(shell echo | $(CC) -D_GNU_SOURCE -include uv.h -E - >/dev/null 2>&1 && echo yes)
has_rustc = $(shell $(RUSTC) --version 2>/dev/null)
EXAMPLE_FLAGS := -pthread -Wall -Wextra -Werror -Wshadow -Iinclude

ifneq ($(filter examples,$(MAKECMDGOALS)),)
examples: $(BUILD)/examples/coroutines \
	$(if $(has_libuv),$(BUILD)/examples/libuv,$(warning no libuv example: install libuv1-dev)) \
	$(if $(has_rustc),$(BUILD)/examples/futures,$(warning no Rust example: install rustc))
endif

$(BUILD)/examples/coroutines: examples/coroutines.cc $(BUILD)/libringside.a $(SDK_HEADERS)
	$(call say,CXX)
	$(Q)mkdir -p $(@D)
	$(Q)$(CXX) -std=c++20 $(EXAMPLE_FLAGS) $(CXXFLAGS) $(LDFLAGS) -o $@ $< $(BUILD)/libringside.a

$(BUILD)/examples/libuv: examples/libuv.c $(BUILD)/libringside.a $(SDK_HEADERS)
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(EXAMPLE_FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< $(BUILD)/libringside.a -luv

# The crate is built each time, since one from another version of rustc would be refused.
$(BUILD)/examples/futures: examples/futures.rs user/sdk/rust/src/lib.rs $(BUILD)/libringside.a
	$(call say,RUSTC)
	$(Q)mkdir -p $(@D)/crate
	$(Q)MAKEFLAGS= $(RUSTC) --edition 2021 -O --crate-type rlib --crate-name ringside --out-dir $(@D)/crate \
		-L native=$(BUILD) -l static=ringside user/sdk/rust/src/lib.rs
	$(Q)MAKEFLAGS= $(RUSTC) --edition 2021 -O --extern ringside=$(@D)/crate/libringside.rlib -o $@ $<

-include $(SDK_OBJECTS:.o=.d)
