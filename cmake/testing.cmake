find_package(GTest REQUIRED)

# Makes the program test_<name> from every source in the current folder. Further arguments are libraries.
function(haloconv_test_suite name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(test_${name} PRIVATE -O1)
  target_link_libraries(test_${name} PRIVATE haloconv_internal GTest::gmock GTest::gtest_main ${ARGN})
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT HALOCONV_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
endfunction()
