file(READ predict/model.json model)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS predict/model.json)
file(CONFIGURE OUTPUT built_in_model.cpp @ONLY CONTENT
     "namespace haloconv::sweep {\nextern const char* const kBuiltInModel = R\"(@model@)\";\n}\n")

# The recorder is loaded into other people's programs, so it links nothing of ours and takes no sanitizer.
set(recorder ${CMAKE_CURRENT_BINARY_DIR}/libhaloconv_recorder.so)
add_library(haloconv_recorder MODULE recorder/recorder.cpp)
set_target_properties(haloconv_recorder PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}>)
target_include_directories(haloconv_recorder PRIVATE ${PROJECT_SOURCE_DIR}/tools ${PROJECT_SOURCE_DIR}/src)
target_compile_options(haloconv_recorder PRIVATE -O1 -fno-sanitize=all)
target_link_options(haloconv_recorder PRIVATE -s -fno-sanitize=all)
target_link_libraries(haloconv_recorder PRIVATE ${CMAKE_DL_LIBS})
file(CONFIGURE OUTPUT built_in_recorder.cpp @ONLY CONTENT [[
asm(R"(.pushsection .rodata
.globl haloconv_recorder, haloconv_recorder_end
.hidden haloconv_recorder, haloconv_recorder_end
haloconv_recorder:
.incbin "@recorder@"
haloconv_recorder_end:
.popsection)");
]])
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/built_in_recorder.cpp PROPERTIES OBJECT_DEPENDS ${recorder})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /recorder/recorder.cpp$)
add_library(haloconv_sweep STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/built_in_model.cpp
                                  ${CMAKE_CURRENT_BINARY_DIR}/built_in_recorder.cpp)
add_dependencies(haloconv_sweep haloconv_recorder)
target_include_directories(haloconv_sweep PUBLIC ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(haloconv_sweep PUBLIC haloconv_internal haloconv_formats
                                     PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json ZLIB::ZLIB)
# The time of a scan goes into the compilers, the traces and the readers. Optimising the rest would only slow the build.
file(GLOB unhurried command.cpp actions.cpp capture/*.cpp report/*.cpp)
set_source_files_properties(${unhurried} PROPERTIES COMPILE_OPTIONS -O0)
file(GLOB readers source/*.cpp)
set_source_files_properties(${readers} PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(tune/gaussian_process.cpp PROPERTIES COMPILE_OPTIONS -O3)
