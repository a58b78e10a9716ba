cmake_minimum_required(VERSION 3.21)

# Visual Studio comes with clang-cl as an option. Its own compiler cannot build the kernels.
if(CMAKE_GENERATOR MATCHES "^Visual Studio" AND NOT CMAKE_GENERATOR_TOOLSET)
  set(CMAKE_GENERATOR_TOOLSET ClangCL)
  message(STATUS "stoker needs clang-cl. If no compiler is found below, add \"C++ Clang tools for "
                 "Windows\" in the Visual Studio Installer.")
endif()

project(stoker LANGUAGES C CXX)

# On Windows, MSVC lacks vector types, GCC misaligns AVX registers on the stack, and a Clang before
# 19 hides the AVX2 intrinsics from a program that must also run without them.
if(WIN32 AND NOT (CMAKE_CXX_COMPILER_ID STREQUAL "Clang"
                  AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 19))
  message(FATAL_ERROR
    "On Windows, stoker needs Clang 19 or later, and the compiler is ${CMAKE_CXX_COMPILER_ID} "
    "${CMAKE_CXX_COMPILER_VERSION}. In the Visual Studio Installer, update Visual Studio and add "
    "\"C++ Clang tools for Windows\". Then set CC and CXX to clang-cl and install stoker again.")
endif()
if(APPLE AND CMAKE_OSX_DEPLOYMENT_TARGET AND CMAKE_OSX_DEPLOYMENT_TARGET VERSION_LESS 11)
  message(FATAL_ERROR
    "stoker needs macOS 11 or later, and the build is for ${CMAKE_OSX_DEPLOYMENT_TARGET}. "
    "Set MACOSX_DEPLOYMENT_TARGET=11.0 and install stoker again.")
endif()

option(STOKER_WERROR "Treat compiler warnings as errors" OFF)
option(STOKER_PNG "Decode PNG with libdeflate" ON)
option(STOKER_DIGESTS "Also build the digest driver in tests/digests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(JPEG)
# Older versions of libdeflate have no CMake package.
find_path(DEFLATE_INCLUDE_DIR libdeflate.h)
find_library(DEFLATE_LIBRARY NAMES deflate deflatestatic)

if(JPEG_FOUND)
  # Plain IJG libjpeg can neither crop nor give Pillow's pixels.
  include(CheckSymbolExists)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_symbol_exists(jpeg_crop_scanline "stdio.h;jpeglib.h" STOKER_JPEG_IS_TURBO)
endif()

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})

# What the module and the digest driver are both built with.
add_library(settings INTERFACE)
target_link_libraries(_core PRIVATE settings)
target_link_libraries(settings INTERFACE Threads::Threads)

# A contracted multiply-add rounds once where Pillow rounds twice. Nobody reads the
# floating-point flags, and caring for them keeps loops from being vectorised.
set(options -ffp-contract=off -fno-trapping-math -Wall -Wextra -Wshadow)
if(MSVC)
  # clang-cl reads bare options as MSVC's, and would optimise less than on other systems.
  list(TRANSFORM options PREPEND /clang:)
  list(APPEND options /utf-8 /EHsc $<$<CONFIG:Release>:/clang:-O3>)
  target_compile_definitions(settings INTERFACE _CRT_SECURE_NO_WARNINGS _CRT_NONSTDC_NO_WARNINGS)
  # Without this, locking crashes if another package has loaded an older msvcp140.dll.
  add_compile_definitions(_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
endif()
target_compile_options(settings INTERFACE ${options} $<$<BOOL:${STOKER_WERROR}>:-Werror>)

if(JPEG_FOUND AND STOKER_JPEG_IS_TURBO)
  target_link_libraries(settings INTERFACE JPEG::JPEG)
  target_compile_definitions(settings INTERFACE STOKER_HAS_JPEG)
else()
  message(WARNING "libjpeg-turbo's headers were not found: Pillow will decode progressive JPEG, more slowly.")
endif()

if(STOKER_PNG AND DEFLATE_INCLUDE_DIR AND DEFLATE_LIBRARY)
  target_include_directories(settings SYSTEM INTERFACE ${DEFLATE_INCLUDE_DIR})
  target_link_libraries(settings INTERFACE ${DEFLATE_LIBRARY})
  target_compile_definitions(settings INTERFACE STOKER_HAS_PNG)
else()
  message(WARNING "Building without libdeflate: Pillow will decode PNG, more slowly.")
endif()

if(STOKER_DIGESTS)
  add_subdirectory(tests/digests)
endif()

install(TARGETS _core LIBRARY DESTINATION stoker)
