haloconv_test_suite(doctor haloconv_standins nlohmann_json::nlohmann_json)
target_compile_definitions(test_doctor PRIVATE HALOCONV_PROGRAM="$<TARGET_FILE:haloconv_cli>")
add_dependencies(test_doctor haloconv_cli)
