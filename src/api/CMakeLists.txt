add_library(haloconv SHARED haloconv.cpp norm.cpp structs.cpp ../xla/handlers.cpp)
add_library(haloconv::haloconv ALIAS haloconv)
target_include_directories(haloconv PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_definitions(haloconv PRIVATE HALOCONV_VERSION="${PROJECT_VERSION}")
target_link_libraries(haloconv PRIVATE haloconv_internal)
if(WIN32)
  target_compile_definitions(haloconv PRIVATE HALOCONV_BUILDS_DLL)
else()
  # It calls PyTorch's C++ functions, which on Windows follow another compiler's rules.
  file(GLOB torch_sources CONFIGURE_DEPENDS ../torch/*.cpp)
  add_library(haloconv_torch OBJECT ${torch_sources})
  target_compile_definitions(haloconv_torch PUBLIC HALOCONV_VERSION="${PROJECT_VERSION}")
  target_link_libraries(haloconv_torch PUBLIC haloconv_internal)
  target_link_libraries(haloconv PRIVATE haloconv_torch)
  # Worker threads outlive dlclose, so the library must stay mapped.
  target_link_options(haloconv PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
  set_target_properties(haloconv PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                            LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
include(${PROJECT_SOURCE_DIR}/cmake/install.cmake)
