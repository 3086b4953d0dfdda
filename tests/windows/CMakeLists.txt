if(NOT WIN32)
  return()
endif()

# The suites that need no emulator, shell or stand-in, as one program.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ../api/*.cpp ../core/*.cpp ../cpu/*.cpp ../formats/*.cpp ../support/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(linux_test|logging_test|run_exact)\\.cpp$")
add_executable(test_windows ${sources})
target_include_directories(test_windows PRIVATE ..)
target_compile_options(test_windows PRIVATE -O0)
target_link_libraries(test_windows PRIVATE haloconv haloconv_formats GTest::gmock GTest::gtest_main)
