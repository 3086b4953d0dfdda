file(GLOB support_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER support_sources EXCLUDE REGEX "run_exact\\.cpp$")
add_library(haloconv_test_support STATIC ${support_sources})
target_compile_options(haloconv_test_support PRIVATE -O1)
target_link_libraries(haloconv_test_support PUBLIC haloconv_emulator haloconv_internal GTest::gtest)

add_executable(run_exact run_exact.cpp)
target_compile_options(run_exact PRIVATE -O0)
target_link_libraries(run_exact PRIVATE haloconv_test_support CLI11::CLI11)
