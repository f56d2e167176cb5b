# The CUDA kernels, as the static library that `make cuda` links into bin/bora-cuda.
cmake_minimum_required(VERSION 3.22)

# Compiled code for the A100, L40S and H100, and PTX that the driver compiles for newer cards.
set(CMAKE_CUDA_ARCHITECTURES "80-real;89-real;90" CACHE STRING "GPU architectures")
set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")

project(bora LANGUAGES CXX CUDA)

if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  message(FATAL_ERROR "Bora needs CUDA 12.8 or later, and nvcc is ${CMAKE_CUDA_COMPILER_VERSION}")
endif()

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(kernels/cuda/src)
# No fast math: the quantizers must round as their references do.
add_compile_options(-lineinfo -Xptxas=--warn-on-spills -Xfatbin=-compress-all)

# wgmma exists only under sm_90a, which no other card runs, so its file is a target of its own.
# Without CUTLASS that file only says that the product is absent.
add_library(bora_hopper OBJECT kernels/cuda/src/hopper/wgmma.cu)
option(BORA_WGMMA "Build Hopper's wgmma product if CUTLASS is found" ON)
cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH nvcc_folder)
find_path(CUTLASS_INCLUDE_DIR cutlass/gemm/collective/collective_builder.hpp
  HINTS ${nvcc_folder}/../include)
if(BORA_WGMMA AND CUTLASS_INCLUDE_DIR AND CMAKE_CUDA_ARCHITECTURES MATCHES "90")
  message(STATUS "Hopper's wgmma product is built, with the CUTLASS in ${CUTLASS_INCLUDE_DIR}")
  set_target_properties(bora_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
  target_include_directories(bora_hopper SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
  # CUTLASS's assertions are calls, and a call in a kernel serializes its wgmma instructions.
  target_compile_definitions(bora_hopper PRIVATE BORA_CUTLASS NDEBUG CUTLASS_ENABLE_GDC_FOR_SM90)
  target_compile_options(bora_hopper PRIVATE --expt-relaxed-constexpr)
else()
  message(STATUS "Hopper's wgmma product is left out: it needs BORA_WGMMA, architecture 90 and "
    "CUTLASS's headers, which -DCUTLASS_INCLUDE_DIR names")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS kernels/cuda/src/*.cu)
list(FILTER sources EXCLUDE REGEX "/kernels/cuda/src/hopper/")
add_library(bora_cuda STATIC ${sources} $<TARGET_OBJECTS:bora_hopper>)

# cgo looks in this folder alone, wherever the toolkit is.
find_library(BORA_CUDART libcudart_static.a REQUIRED NO_DEFAULT_PATH
  PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
configure_file(${BORA_CUDART} libcudart_static.a COPYONLY)
