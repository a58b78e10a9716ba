cmake_minimum_required(VERSION 3.21)
project(stoker LANGUAGES C CXX)

option(STOKER_WERROR "Treat compiler warnings as errors" OFF)
option(STOKER_SEEK_POINTS "Decode baseline JPEG with stoker's entropy stage and seek points" ON)
option(STOKER_PNG "Decode PNG with libdeflate" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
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
  include(CheckCSourceCompiles)
  check_c_source_compiles("
    #include <jconfig.h>
    #define SERIES (LIBJPEG_TURBO_VERSION_NUMBER / 1000)
    #if SERIES != 2000 && SERIES != 2001 && SERIES != 3001
    #error
    #endif
    int main(void) { return 0; }" STOKER_JPEG_IS_TESTED)
endif()

set(remedy "reinstall stoker against libjpeg-turbo 2.0, 2.1 or 3.1 with its header jpegint.h")
if(NOT STOKER_SEEK_POINTS)
  set(why_no_seek_points "built with STOKER_SEEK_POINTS=OFF: reinstall stoker without it")
elseif(NOT (JPEG_FOUND AND STOKER_JPEG_IS_TURBO))
  set(why_no_seek_points "built without libjpeg-turbo: ${remedy}")
elseif(NOT EXISTS "${JPEG_INCLUDE_DIR}/jpegint.h")
  # Only this header declares the inverse DCT. One from another installation would not do.
  set(why_no_seek_points "this libjpeg-turbo came without its private header: ${remedy}")
elseif(NOT STOKER_JPEG_IS_TESTED)
  set(why_no_seek_points "this version of libjpeg-turbo is untested: ${remedy}")
endif()

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE Threads::Threads)
# A contracted multiply-add rounds once where Pillow rounds twice. Nobody reads the
# floating-point flags, and caring for them keeps loops from being vectorised.
target_compile_options(_core PRIVATE -ffp-contract=off -fno-trapping-math -Wall -Wextra -Wshadow
                       $<$<BOOL:${STOKER_WERROR}>:-Werror>)

if(JPEG_FOUND AND STOKER_JPEG_IS_TURBO)
  target_link_libraries(_core PRIVATE JPEG::JPEG)
  target_compile_definitions(_core PRIVATE STOKER_HAS_JPEG)
else()
  message(WARNING "libjpeg-turbo's headers were not found: Pillow will decode JPEG, more slowly.")
endif()

if(STOKER_PNG AND DEFLATE_INCLUDE_DIR AND DEFLATE_LIBRARY)
  target_include_directories(_core SYSTEM PRIVATE ${DEFLATE_INCLUDE_DIR})
  target_link_libraries(_core PRIVATE ${DEFLATE_LIBRARY})
  target_compile_definitions(_core PRIVATE STOKER_HAS_PNG)
else()
  message(WARNING "Building without libdeflate: Pillow will decode PNG, more slowly.")
endif()

if(why_no_seek_points)
  message(STATUS "No JPEG seek points: ${why_no_seek_points}.")
  target_compile_definitions(_core PRIVATE "STOKER_WHY_NO_SEEK_POINTS=\"${why_no_seek_points}\"")
else()
  target_compile_definitions(_core PRIVATE STOKER_HAS_SEEK_POINTS)
endif()

install(TARGETS _core LIBRARY DESTINATION stoker)
