// A function whose symbol is mangled.
#include "workload.h"

namespace shop
{
template <typename Item> struct Basket {
    FRAME void weigh(int ms) const
    {
        burn(ms);
    }
};
} // namespace shop

int main(int, char **argv)
{
    shop::Basket<long>().weigh(atoi(argv[1]));
}
