file(READ predict/model.json model)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS predict/model.json)
file(CONFIGURE OUTPUT built_in_model.cpp @ONLY CONTENT
     "namespace haloconv::sweep {\nextern const char* const kBuiltInModel = R\"(@model@)\";\n}\n")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(haloconv_sweep STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/built_in_model.cpp)
target_include_directories(haloconv_sweep PUBLIC ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(haloconv_sweep PUBLIC haloconv_internal PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json ZLIB::ZLIB)
set_source_files_properties(command.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(tune/gaussian_process.cpp PROPERTIES COMPILE_OPTIONS -O3)
