#include "snapshot/lister.h"

#include <errno.h>
#include <stdatomic.h>

#include "base/cleanup.h"
#include "kernel/switches.h"
#include "os/clock.h"

/* Fewer can be listed, and their maps read, in the time that a hold takes anyway. */
#define THREADS_WORTH_A_WATCH 64
#define ROOM_FOR_NEW_THREADS 1024
#define KEPT_ROOM 4096
#define PATIENCE_NS (3 * NS_PER_SECOND)

struct lister {
    struct kernel *kernel;
    atomic_bool is_lent;
};

struct lister *lister_create(void)
{
    AUTO_FREE struct lister *lister = calloc(1, sizeof(*lister));
    struct kernel_options options = {.listing_only = true, .watched_threads = KEPT_ROOM};
    if (!lister || kernel_create(&options, &lister->kernel, &(struct error){0}))
        return NULL;
    return TAKE(lister);
}

void lister_destroy(struct lister *lister)
{
    if (!lister)
        return;
    kernel_unload(lister->kernel);
    free(lister);
}

static bool await_turn(struct lister *lister)
{
    uint64_t deadline = clock_now() + PATIENCE_NS;
    while (atomic_exchange(&lister->is_lent, true)) {
        if (clock_now() >= deadline)
            return false;
        clock_sleep(2 * NS_PER_MS);
    }
    return true;
}

int lister_loan_init(struct lister_loan *loan, struct lister *lister, unsigned threads,
                     struct error *error)
{
    *loan = (struct lister_loan){.watches = threads >= THREADS_WORTH_A_WATCH};
    uint32_t room = loan->watches ? threads + ROOM_FOR_NEW_THREADS : 0;
    if (lister && room <= KEPT_ROOM && await_turn(lister)) {
        loan->lender = lister;
        loan->kernel = lister->kernel;
        return 0;
    }
    struct kernel_options options = {.listing_only = true, .watched_threads = room};
    return kernel_create(&options, &loan->kernel, error);
}

void lister_loan_deinit(struct lister_loan *loan)
{
    if (loan->lender) {
        kernel_forget_watched(loan->kernel);
        loan->lender->is_lent = false;
    } else {
        kernel_destroy(loan->kernel);
    }
    *loan = (struct lister_loan){0};
}
