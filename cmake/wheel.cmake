# What a Python wheel holds besides the package: the library, and the program among its scripts.
add_custom_target(haloconv_wheel)
add_dependencies(haloconv_wheel haloconv haloconv_cli)

# A wheel cannot hold the links that versioned names need.
set_property(TARGET haloconv PROPERTY VERSION)
set_property(TARGET haloconv PROPERTY SOVERSION)
install(TARGETS haloconv LIBRARY DESTINATION haloconv COMPONENT wheel RUNTIME DESTINATION haloconv COMPONENT wheel)
install(TARGETS haloconv_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
