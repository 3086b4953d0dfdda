haloconv_test_suite(tuning haloconv_standins haloconv_test_support haloconv)

foreach(benchmark plan_time sharing_cost)
  add_executable(${benchmark} ${PROJECT_SOURCE_DIR}/bench/${benchmark}.cpp)
  target_include_directories(${benchmark} PRIVATE ..)
  target_link_libraries(${benchmark} PRIVATE haloconv_internal)
endforeach()
