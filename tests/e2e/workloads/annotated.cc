/* Functions that the compiler splits, clones and inlines. Lines that tests look for are marked. */
#include <cstdlib>
#include <ctime>

static volatile unsigned sink;

__attribute__((cold, noinline)) static void complain()
{
    for (int i = 0; i < 20000; i++)
        sink = sink + 1;
}

namespace shop {
struct Till {
    unsigned total;
    __attribute__((noinline)) void add(unsigned price)
    {
        for (int i = 0; i < 20000; i++)
            total = (total ^ sink) * 2654435761u + price; /* method */
    }
};
} // namespace shop

extern "C" {
__attribute__((noinline)) static unsigned tally(unsigned rounds, unsigned seed)
{
    for (unsigned i = 0; i < rounds; i++)
        seed = (seed ^ sink) * 2654435761u; /* hot */
    if (seed % 2) {
        complain(); /* cold */
        sink = seed;
    }
    return seed;
}
}

int main(int, char **argv)
{
    shop::Till till = {};
    for (unsigned seed = 0; clock() < atol(argv[1]) * 1000; seed++)
        till.add(tally(40000, seed));
    timespec nap = {0, 50000000};
    nanosleep(&nap, nullptr); /* nap */
    return 0;
}
