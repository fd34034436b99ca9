// The time goes to a method of a template that has COUNT arguments.
#include <utility>

#include "workload.h"

namespace store {
template <int N> struct Field {};

template <class... Fields> struct Row {
    static FRAME void scan(int ms) { burn(ms); }
};

template <int... N> Row<Field<N>...> row_of(std::integer_sequence<int, N...>);
} // namespace store

int main()
{
    decltype(store::row_of(std::make_integer_sequence<int, COUNT>()))::scan(200);
    return 0;
}
