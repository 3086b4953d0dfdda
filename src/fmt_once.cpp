// The parts of fmt that its headers only declare when it is used as a library.
#include <fmt/format.h>
