haloconv_standin(standin_cudnn cudnn 9 standin/cudnn.cpp)
target_include_directories(standin_cudnn PUBLIC standin ${PROJECT_SOURCE_DIR}/tools)
# In a folder apart from the stand-in driver, so that the linker's search path brings in no driver.
set_target_properties(standin_cudnn PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standin/cudnn)

# Linking the shim ahead of cuDNN has the effect of preloading it.
haloconv_test_suite(cudnn_shim haloconv_standins haloconv_emulator haloconv_cudnn haloconv standin_cudnn)
target_link_options(test_cudnn_shim PRIVATE LINKER:--no-as-needed)

add_library(cudnn_plugin MODULE plugin/plugin.cpp)
target_link_libraries(cudnn_plugin PRIVATE standin_cudnn)
add_executable(cudnn_plugin_host plugin/host.cpp)
target_link_libraries(cudnn_plugin_host PRIVATE haloconv_internal)
add_test(NAME cudnn_shim_in_plugin COMMAND cudnn_plugin_host $<TARGET_FILE:cudnn_plugin>)
set_tests_properties(cudnn_shim_in_plugin PROPERTIES ENVIRONMENT "HALOCONV_LOG=1;LD_PRELOAD=$<TARGET_FILE:haloconv_cudnn>"
                                                     PASS_REGULAR_EXPRESSION "is left to cuDNN.*cuDNN answered")

# The rest needs cuDNN's own files.
set(toolkit_folders /usr/local/cuda /opt/cuda)
find_path(HALOCONV_CUDNN_INCLUDE cudnn.h HINTS ${toolkit_folders} PATH_SUFFIXES include)
find_library(HALOCONV_CUDNN_LIBRARY cudnn HINTS ${toolkit_folders} PATH_SUFFIXES lib64)
find_library(HALOCONV_CUDART_LIBRARY cudart HINTS ${toolkit_folders} PATH_SUFFIXES lib64)
if(HALOCONV_CUDNN_INCLUDE AND HALOCONV_CUDNN_LIBRARY AND HALOCONV_CUDART_LIBRARY AND HALOCONV_CUDA_INCLUDE)
  set(CMAKE_REQUIRED_INCLUDES ${HALOCONV_CUDNN_INCLUDE} ${HALOCONV_CUDA_INCLUDE})
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles("#include <cudnn.h>
    int main() { static_assert(CUDNN_MAJOR >= 9 && CUDART_VERSION >= 12000); }" HALOCONV_HAS_CUDNN_9)
endif()
if(HALOCONV_HAS_CUDNN_9)
  add_subdirectory(real)
else()
  message(STATUS "cuDNN 9 is not installed: the shim is tested against a stand-in only")
endif()
