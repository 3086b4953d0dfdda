haloconv_test_suite(kernels)

# These cards' kernels differ little from a neighbour's, so scripts/trust compiles them.
set(seldom *sm_61:*sm_86:*sm_89:*sm_100)
set_property(TEST kernels APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-${seldom})
add_test(NAME architectures COMMAND test_kernels --gtest_filter=${seldom} CONFIGURATIONS Long)
