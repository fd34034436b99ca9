// Work for the compiler.
#include <regex>

bool is_date(const std::string &text)
{
    return std::regex_match(text, std::regex("[0-9]{4}(-[0-9]{2}){2}"));
}
