file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(haloconv_cli ${sources})
set_target_properties(haloconv_cli PROPERTIES OUTPUT_NAME haloconv)
target_include_directories(haloconv_cli PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_compile_definitions(haloconv_cli PRIVATE HALOCONV_VERSION="${PROJECT_VERSION}")
target_link_libraries(haloconv_cli PRIVATE haloconv_checking haloconv_formats haloconv_internal CLI11::CLI11 nlohmann_json::nlohmann_json)
# Optimising CLI11 and JSON would triple the time that these take to compile, and gain nothing.
set_source_files_properties(main.cpp commands.cpp record.cpp PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS haloconv_cli)

# Subcommands that have a folder of their own.
target_link_libraries(haloconv_cli PRIVATE haloconv_doctor haloconv_cudnn_peer)
if(NOT WIN32)
  target_link_libraries(haloconv_cli PRIVATE haloconv_sweep)
  set_property(SOURCE main.cpp PROPERTY COMPILE_DEFINITIONS HALOCONV_HAS_SWEEP)
endif()
