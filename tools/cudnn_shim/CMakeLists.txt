# Convolutions go through the public C ABI. The internal library brings the estimates, and the driver for copies.
add_library(haloconv_cudnn SHARED copy.cpp cudnn.cpp descriptors.cpp graph.cpp intercept.cpp layer.cpp legacy.cpp route.cpp
                                  scratch.cpp ${PROJECT_SOURCE_DIR}/src/api/structs.cpp)
target_compile_definitions(haloconv_cudnn PRIVATE HALOCONV_VERSION="${PROJECT_VERSION}")
target_include_directories(haloconv_cudnn PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(haloconv_cudnn PRIVATE haloconv haloconv_internal)
target_link_options(haloconv_cudnn PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,defs)
set_target_properties(haloconv_cudnn PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON
                                                LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS haloconv_cudnn)
