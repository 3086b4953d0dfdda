# Tools and tests link this; users get the C ABI alone.
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
file(GLOB_RECURSE internal_sources CONFIGURE_DEPENDS platform/${system}/*.cpp core/*.cpp cpu/*.cpp cuda/*.cpp plan/*.cpp
                                                     checking/*.cpp tuning/*.cpp)
add_library(haloconv_internal STATIC ${internal_sources})
target_include_directories(haloconv_internal PUBLIC . ${PROJECT_SOURCE_DIR}/kernels ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(haloconv_internal PUBLIC haloconv_fmt Threads::Threads ${CMAKE_DL_LIBS}
                      PRIVATE haloconv_kissfft $<$<PLATFORM_ID:Windows>:dbghelp>)
include(${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
add_subdirectory(api)
include(cpu/vector/flags.cmake)
# The norms' loops over rows are left to the vectoriser.
set_property(SOURCE cpu/norm/forward.cpp cpu/norm/backward.cpp APPEND PROPERTY COMPILE_OPTIONS
             -ftree-vectorize -funswitch-loops -fno-trapping-math -fno-math-errno)
# Otherwise every complex product calls a function that looks for NaN.
set_property(SOURCE cpu/fft/family.cpp APPEND PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range>)
