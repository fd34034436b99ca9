/* Works for the milliseconds in its argument; with none, for those on each line of its input. */
#include "workload.h"

int main(int argc, char **argv)
{
    if (argc > 1) {
        work(atoi(argv[1]));
        return 0;
    }
    for (char line[32]; fgets(line, sizeof(line), stdin);) {
        work(atoi(line));
        puts("done");
        fflush(stdout);
    }
    return 0;
}
