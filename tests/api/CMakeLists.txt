haloconv_test_suite(api haloconv)
# A test replays the log with the program.
add_dependencies(test_api haloconv_cli)
target_compile_definitions(test_api PRIVATE HALOCONV_PROGRAM_FOLDER="$<TARGET_FILE_DIR:haloconv_cli>")
