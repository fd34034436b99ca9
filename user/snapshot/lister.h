/*
 * The BPF object through which snapshots list and watch threads. Loading one takes more memory for
 * a moment than a small budget has to spare, so a daemon can load it at its start and lend it to
 * one snapshot after another. Any thread.
 */
#pragma once

#include "kernel/kernel.h"

struct lister;

/* One snapshot's use of an object. Deinit is safe on a zeroed loan. */
struct lister_loan {
    struct kernel *kernel;
    struct lister *lender; /* NULL if the object was loaded for this loan */
    bool watches;          /* it has room to watch the process, which has enough threads to gain */
};

/* Returns NULL on failure. Each loan then tries for itself, and says why it cannot load. */
struct lister *lister_create(void);
/* No loan may be open. Waits until the kernel has freed the object. Accepts NULL. */
void lister_destroy(struct lister *lister);

/*
 * For a process with that many threads. Loads another object if `lister` is NULL, has too little
 * room, or stays lent to a snapshot that is stuck.
 */
int lister_loan_init(struct lister_loan *loan, struct lister *lister, unsigned threads,
                     struct error *error);
void lister_loan_deinit(struct lister_loan *loan);
