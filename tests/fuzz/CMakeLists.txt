# libFuzzer needs clang, whatever builds the rest, so these programs have their own compile commands.
find_program(HALOCONV_FUZZ_COMPILER NAMES clang++ clang++-14)
set(flags -std=c++20 -O0 -gline-tables-only -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
          -D_GLIBCXX_ASSERTIONS)
foreach(folder . src kernels include tools)
  list(APPEND flags -I${PROJECT_SOURCE_DIR}/${folder})
endforeach()

if(HALOCONV_FUZZ_COMPILER)
  execute_process(COMMAND ${HALOCONV_FUZZ_COMPILER} -print-runtime-dir OUTPUT_VARIABLE runtime_folder
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  file(GLOB fuzzer_runtime ${runtime_folder}/libclang_rt.fuzzer*.a)
endif()
if(NOT fuzzer_runtime)
  add_test(NAME fuzz CONFIGURATIONS Long COMMAND ${CMAKE_COMMAND} -E echo "Skipped: fuzzing needs clang and libclang-rt-dev")
  set_tests_properties(fuzz PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  add_custom_target(fuzzers)
  return()
endif()

# Sets `objects`. Each source is compiled once, however many fuzzers use it.
function(sanitized_objects)
  set(objects)
  foreach(source IN LISTS ARGN)
    string(MAKE_C_IDENTIFIER ${source} object)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${object}.o)
    list(APPEND objects ${object})
    get_source_file_property(is_known ${object} GENERATED)
    if(NOT is_known)
      add_custom_command(
        OUTPUT ${object} DEPENDS ${PROJECT_SOURCE_DIR}/${source} DEPFILE ${object}.d VERBATIM
        COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${HALOCONV_FUZZ_COMPILER} ${flags} -MD -MF ${object}.d
                -c ${PROJECT_SOURCE_DIR}/${source} -o ${object}
        COMMENT "Building ${source} for fuzzing")
    endif()
  endforeach()
  set(objects ${objects} PARENT_SCOPE)
endfunction()

# Makes build/fuzz_<name> from <name>.cpp, core's text and problem code, and further sources (paths from the project's
# root), and a test that runs it briefly on seeds/<name>/*. The target `fuzzers` builds them all.
function(haloconv_fuzzer name)
  set(core dtype fusion_text overlap problem problem_text settings text validate)
  list(TRANSFORM core REPLACE ".+" src/core/\\0.cpp)
  sanitized_objects(tests/fuzz/${name}.cpp ${core} ${ARGN})
  set(program ${PROJECT_BINARY_DIR}/fuzz_${name})
  add_custom_command(
    OUTPUT ${program} DEPENDS ${objects} VERBATIM
    COMMAND ${HALOCONV_FUZZ_COMPILER} ${flags} ${objects} $<TARGET_LINKER_FILE:fmt::fmt>
            $<TARGET_LINKER_FILE:ZLIB::ZLIB> -o ${program})
  set(programs ${programs} ${program} PARENT_SCOPE)

  file(GLOB seeds CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} seeds/${name}/*)
  list(JOIN seeds , seeds)
  add_test(NAME fuzz_${name} CONFIGURATIONS Long WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
           COMMAND ${program} -seed=1 -runs=1500 -entropic=0 -max_len=4096 -timeout=20 -verbosity=0 -seed_inputs=${seeds}
                   -artifact_prefix=${CMAKE_CURRENT_BINARY_DIR}/)
endfunction()

file(GLOB formats CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tools/formats/*.cpp)
list(APPEND formats src/core/files.cpp src/platform/linux/cgroup.cpp src/platform/linux/files.cpp
     src/platform/linux/system.cpp)

haloconv_fuzzer(problem_line)
haloconv_fuzzer(problems ${formats})
haloconv_fuzzer(csv ${formats})
haloconv_fuzzer(benchdnn ${formats})
haloconv_fuzzer(miopen ${formats})
haloconv_fuzzer(cudnn_log ${formats})
haloconv_fuzzer(npy ${formats})
haloconv_fuzzer(idx examples/mnist/idx.cpp examples/mnist/files.cpp)
haloconv_fuzzer(pgm examples/mnist/pgm.cpp examples/mnist/digit.cpp)
set(evaluator tools/sweep/base/value.cpp tools/sweep/base/expression.cpp tools/sweep/base/expression_syntax.cpp)
haloconv_fuzzer(expression ${evaluator})

add_custom_target(fuzzers DEPENDS ${programs})
