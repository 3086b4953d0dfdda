add_library(haloconv_doctor STATIC benchmark.cpp command.cpp examine.cpp json.cpp self_test.cpp text.cpp)
target_include_directories(haloconv_doctor PUBLIC ${PROJECT_SOURCE_DIR}/tools)
target_compile_definitions(haloconv_doctor PRIVATE HALOCONV_VERSION="${PROJECT_VERSION}")
target_link_libraries(haloconv_doctor PUBLIC haloconv_checking PRIVATE haloconv_cudnn_peer haloconv_formats CLI11::CLI11
                                                                       nlohmann_json::nlohmann_json)
set_source_files_properties(command.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0)
