# Puts every file under kernels/ into haloconv_internal as text, for NVRTC.
# Included, this file sets up the build step; the step runs it again as a script.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  set(kernel_root ${PROJECT_SOURCE_DIR}/kernels)
  set(embedded_source ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.cpp)
  file(GLOB_RECURSE kernel_names CONFIGURE_DEPENDS RELATIVE ${kernel_root} ${kernel_root}/*.cuh ${kernel_root}/*.h)
  list(TRANSFORM kernel_names PREPEND ${kernel_root}/ OUTPUT_VARIABLE kernel_files)
  list(JOIN kernel_names "," kernel_names)
  add_custom_command(
    OUTPUT ${embedded_source}
    COMMAND ${CMAKE_COMMAND} -DROOT=${kernel_root} -DNAMES=${kernel_names} -DOUTPUT=${embedded_source}
            -P ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS ${kernel_files} ${CMAKE_CURRENT_LIST_FILE}
    COMMENT "Embedding the kernel sources"
    VERBATIM)
  target_sources(haloconv_internal PRIVATE ${embedded_source})
  return()
endif()

string(REPLACE "," ";" names "${NAMES}")
set(source "#include \"cuda/embedded.hpp\"\n\nconst haloconv::cuda::EmbeddedFile haloconv::cuda::kEmbeddedFiles[] = {\n")
foreach(name IN LISTS names)
  file(READ "${ROOT}/${name}" text)
  string(APPEND source "{\"${name}\", R\"haloconv_file(${text})haloconv_file\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${source}{nullptr, nullptr}};\n")
