# Builds with haloconv, or alone against an installed copy: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(haloconv_example_mnist LANGUAGES CXX)

if(NOT TARGET haloconv::haloconv)
  find_package(haloconv 0.1 REQUIRED)
endif()
foreach(package CLI11 fmt nlohmann_json ZLIB)
  find_package(${package} REQUIRED)
endforeach()

add_library(mnist_parts STATIC convolution.cpp device.cpp digit.cpp files.cpp host_layers.cpp idx.cpp lenet.cpp pgm.cpp
                               training.cpp weights.cpp)
target_compile_features(mnist_parts PUBLIC cxx_std_20)
target_include_directories(mnist_parts PUBLIC .)
target_link_libraries(mnist_parts PUBLIC haloconv::haloconv fmt::fmt
                      PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB ${CMAKE_DL_LIBS})
# The layers that stay on the host are plain loops, which want the vectoriser.
target_compile_options(mnist_parts PRIVATE -ftree-vectorize -fno-math-errno -fno-trapping-math)

add_executable(mnist main.cpp)
target_compile_definitions(mnist PRIVATE MNIST_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(mnist PRIVATE -O0) # Optimising CLI11 would triple the time to compile it.
target_link_libraries(mnist PRIVATE mnist_parts CLI11::CLI11)
