# Only these files are compiled for more than the baseline; which of them runs is decided at run time.
set(vector_folder ${CMAKE_CURRENT_LIST_DIR})
set_property(SOURCE ${vector_folder}/portable.cpp ${vector_folder}/avx2.cpp ${vector_folder}/avx512.cpp
             APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=fast)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set_property(SOURCE ${vector_folder}/avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mf16c)
  set_property(SOURCE ${vector_folder}/avx512.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx512f -mfma)
endif()
