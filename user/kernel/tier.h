/*
 * Which build of the BPF object a kernel gets. It is probed for, since distributions port features
 * back. RINGSIDE_WITHOUT forces the basic tier if it lists the name of any lack. No state.
 */
#pragma once

#ifdef __aarch64__
#define KERNEL_FLOOR "5.18"
#else
#define KERNEL_FLOOR "5.10"
#endif

enum kernel_tier {
    KERNEL_TIER_FULL,  /* Linux 6.1 and later */
    KERNEL_TIER_BASIC, /* from KERNEL_FLOOR on */
};

/* Something that the basic tier does without. */
struct kernel_lack {
    const char *name;
    const char *purpose;
    const char *price;
};

/* Ends with an entry that has no name. */
extern const struct kernel_lack kernel_lacks[];

/* This needs privileges. */
enum kernel_tier kernel_choose_tier(void);
