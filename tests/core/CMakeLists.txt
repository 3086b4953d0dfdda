haloconv_test_suite(core)
