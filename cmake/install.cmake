include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/haloconv)
install(TARGETS haloconv EXPORT haloconv)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/haloconv TYPE INCLUDE)
# The library's users need no other package, so the exported target is the whole configuration.
install(EXPORT haloconv NAMESPACE haloconv:: FILE haloconvConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(haloconvConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/haloconvConfigVersion.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
