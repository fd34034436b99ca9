# make CROSS=arm64 builds into build/arm64/. The Makefile includes this first.
# Debian's arm64 libraries are unpacked into a folder there, so the host's packages do not change.

ifneq ($(CROSS),arm64)
$(error CROSS must be arm64)
endif

ifneq ($(filter deb image image-root,$(MAKECMDGOALS)),)
$(error a package or an image takes this machine's libraries, so build it on arm64)
endif

SYSROOT ?= build/arm64/sysroot
CC := aarch64-linux-gnu-gcc --sysroot=$(abspath $(SYSROOT))
CXX := aarch64-linux-gnu-g++ --sysroot=$(abspath $(SYSROOT))
AR := aarch64-linux-gnu-ar

# Make reads itself again once this file is made, so it comes before all else.
ifneq ($(MAKECMDGOALS),clean)
include $(SYSROOT)/ready.mk
endif
$(SYSROOT)/ready.mk: scripts/install-deps
	scripts/make-sysroot arm64 $(@D) libc6-dev libstdc++6 libbz2-dev \
		$(filter %-dev,$(shell scripts/install-deps --list build unit))
	touch $@
.DEFAULT_GOAL := all
