# Stand-ins for NVIDIA's libraries, under their real names, in a folder that nothing searches unless told to.
function(haloconv_standin name library version source)
  add_library(${name} SHARED ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/kernels
                                             ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${library} SOVERSION ${version} CXX_VISIBILITY_PRESET default
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standin)
endfunction()
haloconv_standin(standin_driver cuda 1 standin/driver.cpp)
haloconv_standin(standin_nvrtc nvrtc-standin 1 standin/nvrtc.cpp)
target_link_libraries(standin_nvrtc PRIVATE haloconv_internal)

add_library(haloconv_standins STATIC standin/machine.cpp)
target_include_directories(haloconv_standins PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(haloconv_standins PRIVATE -O0)
target_compile_definitions(haloconv_standins PRIVATE STANDIN_DRIVER="$<TARGET_SONAME_FILE:standin_driver>"
                                                     STANDIN_NVRTC="$<TARGET_FILE:standin_nvrtc>")
target_link_libraries(haloconv_standins PUBLIC haloconv_internal GTest::gmock)
add_dependencies(haloconv_standins standin_driver standin_nvrtc)

haloconv_test_suite(cuda haloconv_standins)
find_path(HALOCONV_CUDA_INCLUDE cuda.h PATHS /usr/local/cuda/include /opt/cuda/include)
if(HALOCONV_CUDA_INCLUDE)
  target_include_directories(test_cuda SYSTEM PRIVATE ${HALOCONV_CUDA_INCLUDE})
endif()
