# Parsing the standard library and GoogleTest is a third of the time of a build. scripts/lint reads the
# sources without this, so a missing include still shows.
set(standard_headers <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex> <numeric>
                     <optional> <span> <string> <variant> <vector> <fmt/format.h>)

# The targets must have the same options, and each definition of the first. A source with options of its own goes without.
function(haloconv_share_headers headers first)
  target_precompile_headers(${first} PRIVATE ${headers})
  foreach(target IN ITEMS ${first} ${ARGN})
    if(NOT target STREQUAL first)
      target_precompile_headers(${target} REUSE_FROM ${first})
    endif()
    # For ccache.
    target_compile_options(${target} PRIVATE -fpch-preprocess)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
      if(options)
        set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
      endif()
    endforeach()
  endforeach()
endfunction()

haloconv_share_headers("${standard_headers}" haloconv_internal haloconv_torch haloconv_sweep haloconv_formats
                       haloconv_doctor haloconv_cudnn)
if(NOT HALOCONV_BUILD_TESTS)
  return()
endif()
set(test_headers ${standard_headers} <random> <gmock/gmock.h>)
get_property(suites GLOBAL PROPERTY haloconv_test_suites)
list(REMOVE_ITEM suites test_core ${haloconv_computing_suites})
haloconv_share_headers("${test_headers}" test_core ${suites})
haloconv_share_headers("${test_headers}" ${haloconv_computing_suites})
