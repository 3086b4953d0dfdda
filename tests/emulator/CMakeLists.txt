file(GLOB machine_sources CONFIGURE_DEPENDS machine/*.cpp)
add_library(haloconv_emulator_objects OBJECT ${machine_sources})
target_include_directories(haloconv_emulator_objects PUBLIC .. twin)
target_link_libraries(haloconv_emulator_objects PUBLIC haloconv_internal)
# A sanitizer does not know that fibers switch and reuse stacks.
target_compile_options(haloconv_emulator_objects PRIVATE -fno-sanitize=all)
set_source_files_properties(machine/source_tree.cpp PROPERTIES COMPILE_DEFINITIONS
  HALOCONV_DEFAULT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set_source_files_properties(machine/host_compiler.cpp PROPERTIES COMPILE_DEFINITIONS
  "HALOCONV_HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";HALOCONV_DEFAULT_CACHE=\"${PROJECT_BINARY_DIR}/emulator-cache\"")

# Only the kernels, which are loaded later, call the instructions: so a program takes every object, and exports them.
add_library(haloconv_emulator INTERFACE)
target_link_libraries(haloconv_emulator INTERFACE haloconv_emulator_objects $<TARGET_OBJECTS:haloconv_emulator_objects>)
target_link_options(haloconv_emulator INTERFACE -rdynamic)

haloconv_test_suite(emulator haloconv_test_support)
