# Each library comes from the system if it is there. Otherwise a pinned release is downloaded, so that
# `pip install` needs nothing but a compiler.
find_package(Threads REQUIRED)
find_package(fmt QUIET)
find_package(CLI11 QUIET)
find_package(nlohmann_json QUIET)
find_package(ZLIB QUIET)
find_path(HALOCONV_KISSFFT_INCLUDE kissfft.hh PATH_SUFFIXES kissfft)

# Sets `source` to the downloaded folder. The project's own CMake files, with their tests and installs, stay unused.
function(haloconv_download name repository tag)
  include(FetchContent)
  message(STATUS "${name} is not installed: downloading ${tag}")
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON
                               SOURCE_SUBDIR unused)
  FetchContent_MakeAvailable(${name})
  set(source ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

function(haloconv_download_headers target name repository tag)
  haloconv_download(${name} ${repository} ${tag})
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${source}/include)
endfunction()

if(NOT TARGET fmt::fmt-header-only)
  haloconv_download_headers(fmt::fmt-header-only fmt fmtlib/fmt 9.1.0)
  target_compile_definitions(fmt::fmt-header-only INTERFACE FMT_HEADER_ONLY=1)
  set(fmt_VERSION 9.1.0)
endif()
if(NOT TARGET CLI11::CLI11)
  haloconv_download_headers(CLI11::CLI11 cli11 CLIUtils/CLI11 v2.4.1)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  haloconv_download_headers(nlohmann_json::nlohmann_json nlohmann_json nlohmann/json v3.11.3)
endif()
set(source ${HALOCONV_KISSFFT_INCLUDE})
if(NOT source)
  haloconv_download(kissfft mborgerding/kissfft 131.1.0)
endif()
add_library(haloconv_kissfft INTERFACE)
target_include_directories(haloconv_kissfft SYSTEM INTERFACE ${source})
if(NOT TARGET ZLIB::ZLIB AND NOT WIN32) # Only the sweep tool uses it.
  haloconv_download(zlib madler/zlib v1.3.1)
  file(GLOB zlib_sources ${source}/*.c)
  add_library(haloconv_zlib STATIC ${zlib_sources})
  target_compile_definitions(haloconv_zlib PRIVATE HAVE_UNISTD_H)
  target_compile_options(haloconv_zlib PRIVATE -w)
  target_include_directories(haloconv_zlib SYSTEM PUBLIC ${source})
  add_library(ZLIB::ZLIB ALIAS haloconv_zlib)
endif()

# The shared fmt is quicker to build against, but a wheel must run where it is not installed.
option(HALOCONV_STANDALONE "Link no shared library but the system's own" OFF)
add_library(haloconv_fmt INTERFACE)
if(TARGET fmt::fmt AND NOT HALOCONV_STANDALONE)
  target_link_libraries(haloconv_fmt INTERFACE fmt::fmt)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT WIN32 AND fmt_VERSION MATCHES "^(9|10|11)\\.")
  # As headers alone, fmt would be compiled into every file, which doubles the time of a build.
  add_library(haloconv_fmt_once STATIC ${PROJECT_SOURCE_DIR}/src/fmt_once.cpp)
  target_link_libraries(haloconv_fmt_once PRIVATE fmt::fmt-header-only)
  # Each function must stay in the object, under its own name.
  target_compile_options(haloconv_fmt_once PRIVATE -fkeep-inline-functions -fno-inline-functions-called-once -fno-ipa-sra
                                                   -fno-ipa-cp)
  target_include_directories(haloconv_fmt SYSTEM
                             INTERFACE $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(haloconv_fmt INTERFACE haloconv_fmt_once)
else()
  target_link_libraries(haloconv_fmt INTERFACE fmt::fmt-header-only)
endif()
