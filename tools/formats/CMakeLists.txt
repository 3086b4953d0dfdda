file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(haloconv_formats STATIC ${sources})
target_include_directories(haloconv_formats PUBLIC ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(haloconv_formats PUBLIC haloconv_internal PRIVATE nlohmann_json::nlohmann_json)
