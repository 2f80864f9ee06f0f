cmake_minimum_required(VERSION 3.24)
project(fastregion LANGUAGES NONE)

# From the environment, which pip hands on. build_backend.py reads the same switch.
#   FASTREGION_CUDA=ON fails if the kernels cannot be built, and OFF skips them. By default they are built if they can be.
#   FASTREGION_STRICT=ON makes warnings and register spills errors.
#   CUDAARCHS overrides the GPUs to build for.
set(wanted "$ENV{FASTREGION_CUDA}")
if(wanted STREQUAL "OFF")
  return()
endif()

if(NOT DEFINED ENV{CUDAARCHS})
  # sm_80 code runs on sm_86 and sm_89 too, and later GPUs compile the PTX of sm_90.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
if(NOT wanted STREQUAL "ON")
  include(CheckLanguage)
  check_language(CXX)
  check_language(CUDA)
  if(NOT CMAKE_CXX_COMPILER OR NOT CMAKE_CUDA_COMPILER)
    message(WARNING "No working C++ and CUDA compilers were found, so fastregion will work on the CPU only.")
    return()
  endif()
endif()
enable_language(CXX)
enable_language(CUDA)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static) # so that the module imports beside any torch, and with no driver
set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS csrc/*.cu csrc/*.cpp)
pybind11_add_module(_cuda NO_EXTRAS ${sources})
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_options(_cuda PRIVATE LINKER:--exclude-libs,ALL) # keeps our runtime's symbols apart from torch's
if("$ENV{FASTREGION_STRICT}" STREQUAL "ON")
  target_compile_options(_cuda PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Werror>
    $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings -Xptxas=--warn-on-spills -Xptxas=--warning-as-error
                               -Xcompiler=-Wall -Xcompiler=-Wextra -Xcompiler=-Werror>)
endif()
install(TARGETS _cuda DESTINATION fastregion)
