# The CUDA kernels, as the static library that `make cuda` links into bin/bora-cuda.
cmake_minimum_required(VERSION 3.22)

# Compiled code for the A100, L40S and H100, and PTX that the driver compiles for newer cards.
set(CMAKE_CUDA_ARCHITECTURES "80-real;89-real;90" CACHE STRING "GPU architectures")
set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")

project(bora LANGUAGES CXX CUDA)

if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  message(FATAL_ERROR "Bora needs CUDA 12.8 or later, and nvcc is ${CMAKE_CUDA_COMPILER_VERSION}")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS kernels/cuda/src/*.cu)
add_library(bora_cuda STATIC ${sources})
target_include_directories(bora_cuda PRIVATE kernels/cuda/src)
set_target_properties(bora_cuda PROPERTIES
  CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON POSITION_INDEPENDENT_CODE ON)
# No fast math: the quantizers must round as their references do.
target_compile_options(bora_cuda PRIVATE -lineinfo -Xptxas=--warn-on-spills -Xfatbin=-compress-all)

# cgo looks in this folder alone, wherever the toolkit is.
find_library(BORA_CUDART libcudart_static.a REQUIRED NO_DEFAULT_PATH
  PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
configure_file(${BORA_CUDART} libcudart_static.a COPYONLY)
