haloconv_test_suite(cpu haloconv_test_support)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_test(NAME cpu_vector_symbols
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/vector_symbols.sh ${CMAKE_NM} $<TARGET_FILE:haloconv_internal>)
endif()
