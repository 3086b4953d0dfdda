haloconv_test_suite(mnist mnist_parts ZLIB::ZLIB)
add_dependencies(test_mnist mnist)
target_compile_definitions(test_mnist PRIVATE MNIST_PROGRAM="$<TARGET_FILE:mnist>" SOURCE_ROOT="${PROJECT_SOURCE_DIR}")
