file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(trust ${sources})
target_compile_options(trust PRIVATE -O0)
target_compile_definitions(trust PRIVATE STANDIN_DRIVER="$<TARGET_SONAME_FILE:standin_driver>"
                                         STANDIN_NVRTC="$<TARGET_FILE:standin_nvrtc>")
target_link_libraries(trust PRIVATE haloconv_test_support)
target_link_options(trust PRIVATE LINKER:--wrap=write) # See disk.cpp.
add_dependencies(trust standin_driver standin_nvrtc)

function(trust_test name)
  add_test(NAME trust_${name} COMMAND trust ${ARGN})
  set_tests_properties(trust_${name} PROPERTIES SKIP_RETURN_CODE 3 TIMEOUT 600)
endfunction()

function(trust_catches name report)
  trust_test(catches_${name} ${ARGN})
  set_tests_properties(trust_catches_${name} PROPERTIES PASS_REGULAR_EXPRESSION "FAILED.*${report}")
endfunction()

trust_test(cold cold card=idle nvrtc=real)
trust_test(kill kill card=idle nvrtc=real)
trust_test(full_disk full-disk card=idle nvrtc=real)
trust_test(out_of_memory out-of-memory card=emulated)
trust_test(growth growth card=idle)
trust_test(every_family random card=idle count=1000)
set_tests_properties(trust_every_family PROPERTIES FAIL_REGULAR_EXPRESSION "accepts none")
trust_test(every_stream repeats card=idle count=20)

# The emulator compiles each kernel, so it gets the family whose kernels are few and small.
set(emulated card=emulated family=general)
trust_test(random random ${emulated} count=50)
trust_test(repeats repeats ${emulated} count=3)
trust_catches(a_wrong_element "elements are wrong" random ${emulated} count=50 plant=wrong-bit)
trust_catches(a_changed_bit "other bits" repeats ${emulated} count=20 plant=wrong-bit)
trust_catches(a_leak "heap grew" growth card=idle count=20000 family=general plant=leak)
