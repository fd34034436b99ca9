// Spends a tenth of a second in a function of an anonymous namespace.
#include <ctime>

namespace
{

__attribute__((noipa)) void churn()
{
    for (int i = 0; i < 1000000; i++)
        __asm__ volatile("");
}

} // namespace

int main()
{
    while (clock() < CLOCKS_PER_SEC / 10)
        churn();
}
