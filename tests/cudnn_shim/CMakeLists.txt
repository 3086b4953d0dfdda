haloconv_standin(standin_cudnn cudnn 9 standin/cudnn.cpp)
target_include_directories(standin_cudnn PRIVATE ${PROJECT_SOURCE_DIR}/tools)
# In a folder apart from the stand-in driver, so that the linker's search path brings in no driver.
set_target_properties(standin_cudnn PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standin/cudnn)

# Linking the shim ahead of cuDNN has the effect of preloading it.
haloconv_test_suite(cudnn_shim haloconv_standins haloconv_emulator haloconv_cudnn haloconv standin_cudnn)
target_include_directories(test_cudnn_shim PRIVATE standin ${PROJECT_SOURCE_DIR}/tools)
target_link_options(test_cudnn_shim PRIVATE LINKER:--no-as-needed)

# The rest needs cuDNN's own files.
set(toolkit_folders /usr/local/cuda /opt/cuda)
find_path(HALOCONV_CUDNN_INCLUDE cudnn.h HINTS ${toolkit_folders} PATH_SUFFIXES include)
find_library(HALOCONV_CUDNN_LIBRARY cudnn HINTS ${toolkit_folders} PATH_SUFFIXES lib64)
find_library(HALOCONV_CUDART_LIBRARY cudart HINTS ${toolkit_folders} PATH_SUFFIXES lib64)
if(NOT HALOCONV_CUDNN_INCLUDE OR NOT HALOCONV_CUDNN_LIBRARY OR NOT HALOCONV_CUDART_LIBRARY OR NOT HALOCONV_CUDA_INCLUDE)
  message(STATUS "cuDNN is not installed: the shim is tested against a stand-in only")
  return()
endif()
add_subdirectory(real)
