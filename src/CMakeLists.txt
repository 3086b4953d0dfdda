# Tools and tests link this; users get the C ABI alone.
file(GLOB_RECURSE internal_sources CONFIGURE_DEPENDS core/*.cpp cpu/*.cpp cuda/*.cpp plan/*.cpp checking/*.cpp tuning/*.cpp)
add_library(haloconv_internal STATIC ${internal_sources})
target_include_directories(haloconv_internal PUBLIC . ${PROJECT_SOURCE_DIR}/kernels ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(haloconv_internal PUBLIC haloconv_fmt Threads::Threads ${CMAKE_DL_LIBS})
include(${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
add_subdirectory(api)
include(cpu/vector/flags.cmake)
# The norms' loops over rows are left to the vectoriser.
set_property(SOURCE cpu/norm/forward.cpp cpu/norm/backward.cpp APPEND PROPERTY COMPILE_OPTIONS
             -ftree-vectorize -funswitch-loops -fno-trapping-math -fno-math-errno)
