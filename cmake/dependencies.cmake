find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

add_library(haloconv_fmt INTERFACE)
target_link_libraries(haloconv_fmt INTERFACE fmt::fmt)
