# Builds with haloconv, or alone against an installed copy: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(haloconv_example_c LANGUAGES C)

if(NOT TARGET haloconv::haloconv)
  find_package(haloconv 0.1 REQUIRED)
endif()

add_executable(example_c edges.c)
target_link_libraries(example_c PRIVATE haloconv::haloconv)
