haloconv_test_suite(tuning haloconv_standins haloconv_test_support haloconv)
target_compile_options(test_tuning PRIVATE -O0)

add_executable(plan_time ${PROJECT_SOURCE_DIR}/bench/plan_time.cpp)
target_include_directories(plan_time PRIVATE ..)
target_link_libraries(plan_time PRIVATE haloconv_internal)
