add_executable(sweep_standin_worker standin/worker.cpp)
target_compile_options(sweep_standin_worker PRIVATE -O1)
target_link_libraries(sweep_standin_worker PRIVATE haloconv_sweep)

haloconv_test_suite(sweep haloconv_sweep)
target_compile_definitions(test_sweep PRIVATE STANDIN_WORKER="$<TARGET_FILE:sweep_standin_worker>"
                                              PROGRAM="$<TARGET_FILE:haloconv_cli>")
add_dependencies(test_sweep sweep_standin_worker haloconv_cli)
