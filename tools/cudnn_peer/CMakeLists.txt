add_library(haloconv_cudnn_peer STATIC backend.cpp peer.cpp)
target_include_directories(haloconv_cudnn_peer PUBLIC ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(haloconv_cudnn_peer PUBLIC haloconv_internal)
