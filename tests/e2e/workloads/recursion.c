/* recursion CHOICES MS: works 950 calls deep, below that many calls that are chosen at random. */
#include <stdlib.h>
#include <time.h>

#define KEPT __attribute__((noinline))

static volatile long sum;

KEPT static void descend_through_one_function_with_a_name_as_long_as_a_template_has(int depth)
{
    if (depth)
        descend_through_one_function_with_a_name_as_long_as_a_template_has(depth - 1);
    for (int i = depth ? 1 : 50000; i > 0; i--)
        sum++;
}

KEPT static void choose(long choices)
{
    if (choices == 0) {
        descend_through_one_function_with_a_name_as_long_as_a_template_has(950);
    } else if (random() % 2) {
        choose(choices - 1);
        sum++;
    } else {
        choose(choices - 1);
        sum--;
    }
}

int main(int argc, char **argv)
{
    while (argc == 3 && clock() < strtol(argv[2], NULL, 10) * (CLOCKS_PER_SEC / 1000))
        choose(strtol(argv[1], NULL, 10));
}
