include_directories(SYSTEM ${HALOCONV_CUDNN_INCLUDE} ${HALOCONV_CUDA_INCLUDE})
include_directories(${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/tools)

haloconv_test_suite(cudnn_real haloconv_cudnn_peer haloconv_checking)

add_executable(plain_cudnn_program plain/main.cpp ../trial.cpp)
target_link_libraries(plain_cudnn_program PRIVATE haloconv_internal ${HALOCONV_CUDNN_LIBRARY} ${HALOCONV_CUDART_LIBRARY})
add_test(NAME cudnn_preload COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/plain/run.sh $<TARGET_FILE:plain_cudnn_program>
                                    $<TARGET_FILE:haloconv_cudnn>)
set_tests_properties(cudnn_preload PROPERTIES SKIP_RETURN_CODE 77
                                              ENVIRONMENT HALOCONV_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
