if(WIN32)
  set(INSTALL_GTEST OFF)
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL) # Of Debian's libgtest-dev.
  foreach(part gtest gmock)
    target_compile_options(${part} PRIVATE -O0)
  endforeach()
else()
  find_package(GTest REQUIRED)
endif()

# These have long loops of their own. Optimising the others would take longer than it saves.
set(haloconv_computing_suites test_cpu test_copy test_cudnn_shim test_emulator test_norm)

# Makes the program test_<name> from every source in the current folder. Further arguments are libraries.
function(haloconv_test_suite name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  if(test_${name} IN_LIST haloconv_computing_suites)
    target_compile_options(test_${name} PRIVATE -O1)
  else()
    target_compile_options(test_${name} PRIVATE -O0)
  endif()
  target_link_libraries(test_${name} PRIVATE haloconv_internal GTest::gmock GTest::gtest_main ${ARGN})
  set_property(GLOBAL APPEND PROPERTY haloconv_test_suites test_${name})
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT HALOCONV_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
endfunction()
