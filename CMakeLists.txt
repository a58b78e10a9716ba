cmake_minimum_required(VERSION 3.21)
project(stoker LANGUAGES C CXX)

option(STOKER_WERROR "Treat compiler warnings as errors" OFF)
option(STOKER_PNG "Decode PNG with libdeflate" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(JPEG)
# Older versions of libdeflate have no CMake package.
find_path(DEFLATE_INCLUDE_DIR libdeflate.h)
find_library(DEFLATE_LIBRARY deflate)

if(JPEG_FOUND)
  # Plain IJG libjpeg can neither crop nor give Pillow's pixels.
  include(CheckSymbolExists)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_symbol_exists(jpeg_crop_scanline "stdio.h;jpeglib.h" STOKER_JPEG_IS_TURBO)
endif()

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE Threads::Threads)
# A contracted multiply-add rounds once where Pillow rounds twice. Nobody reads the
# floating-point flags, and caring for them keeps loops from being vectorised.
target_compile_options(_core PRIVATE -ffp-contract=off -fno-trapping-math -Wall -Wextra -Wshadow
                       $<$<BOOL:${STOKER_WERROR}>:-Werror>)

if(JPEG_FOUND AND STOKER_JPEG_IS_TURBO)
  target_link_libraries(_core PRIVATE JPEG::JPEG)
  target_compile_definitions(_core PRIVATE STOKER_HAS_JPEG)
else()
  message(WARNING "libjpeg-turbo's headers were not found: Pillow will decode progressive JPEG, more slowly.")
endif()

if(STOKER_PNG AND DEFLATE_INCLUDE_DIR AND DEFLATE_LIBRARY)
  target_include_directories(_core SYSTEM PRIVATE ${DEFLATE_INCLUDE_DIR})
  target_link_libraries(_core PRIVATE ${DEFLATE_LIBRARY})
  target_compile_definitions(_core PRIVATE STOKER_HAS_PNG)
else()
  message(WARNING "Building without libdeflate: Pillow will decode PNG, more slowly.")
endif()

install(TARGETS _core LIBRARY DESTINATION stoker)
