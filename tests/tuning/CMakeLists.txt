haloconv_test_suite(tuning haloconv_standins haloconv)
target_compile_options(test_tuning PRIVATE -O0)
