file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(haloconv_checking STATIC ${sources})
target_include_directories(haloconv_checking PUBLIC ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(haloconv_checking PUBLIC haloconv_internal)
