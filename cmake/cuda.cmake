# Compiles the GPU's kernels and embeds them in the library. The host side needs no toolkit.
#
# FORERUN_CUDA is ON, OFF, or AUTO for whenever nvcc is found. FORERUN_CUDA_ARCHITECTURES is a list
# such as "80;90", or "all". Left empty, it is this machine's GPU; without one, only PTX is kept,
# which the driver compiles at first use.
if(FORERUN_TESTS OR FORERUN_SANITIZE OR CMAKE_CROSSCOMPILING)
    set(FORERUN_CUDA OFF CACHE STRING "Build the CUDA kernels: ON, OFF or AUTO")
endif()
set(FORERUN_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF or AUTO")
set(FORERUN_CUDA_ARCHITECTURES "" CACHE STRING "Compute capabilities, such as 80;90, or all")
if(NOT FORERUN_CUDA)
    return()
endif()

set(oldest_toolkit 12.8)
find_program(NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
set(toolkit 0)
if(NVCC)
    execute_process(COMMAND ${NVCC} --version OUTPUT_VARIABLE about)
    string(REGEX REPLACE ".*release ([0-9.]+).*" "\\1" toolkit "${about}")
endif()
if(NOT toolkit VERSION_GREATER_EQUAL oldest_toolkit)
    if(NOT FORERUN_CUDA STREQUAL AUTO)
        message(FATAL_ERROR "FORERUN_CUDA needs nvcc ${oldest_toolkit} or later")
    elseif(NVCC)
        message(WARNING "Building without CUDA: ${NVCC} is older than ${oldest_toolkit}")
    endif()
    return()
endif()

set(architectures ${FORERUN_CUDA_ARCHITECTURES})
if(architectures STREQUAL all)
    set(architectures 80 90 100 120) # the code for 80 also runs on 86 and 89
elseif(NOT architectures)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE found ERROR_QUIET)
    string(REGEX MATCH "^([89]|1[0-9])\\.[0-9]" found "${found}")
    string(REPLACE "." "" architectures "${found}")
endif()

# The source has only two forms, before and from 90, so it is translated at most twice.
set(codes_80 "")
set(codes_90 "")
foreach(architecture ${architectures})
    if(architecture LESS 90)
        list(APPEND codes_80 sm_${architecture})
    else()
        list(APPEND codes_90 sm_${architecture})
    endif()
endforeach()
set(targets "")
if(codes_90)
    list(JOIN codes_90 "," codes)
    list(APPEND targets "-gencode=arch=compute_90,code=[compute_90,${codes}]")
endif()
if(codes_80 OR NOT codes_90)
    list(PREPEND codes_80 compute_80)
    list(JOIN codes_80 "," codes)
    list(APPEND targets "-gencode=arch=compute_80,code=[${codes}]")
endif()

# As on the CPU, the compiler may not fuse, approximate or flush.
set(flags -std=c++17 --fmad=false --prec-div=true --prec-sqrt=true --ftz=false
          -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include -Xfatbin=-compress-all)
if(FORERUN_WERROR)
    list(APPEND flags -Werror=all-warnings)
endif()

set(folder ${PROJECT_BINARY_DIR}/generated/cuda)
file(MAKE_DIRECTORY ${folder})

# nvcc refuses compilers, C libraries and GPUs that are newer than itself. That must not stop a build
# that did not ask for it.
set(trial ${NVCC} -fatbin ${flags} ${targets} -o ${folder}/trial.fatbin ${folder}/trial.cu)
if(FORERUN_CUDA STREQUAL AUTO AND NOT "${toolkit};${trial}" STREQUAL "${FORERUN_CUDA_PROVEN}")
    file(WRITE ${folder}/trial.cu "#include <math.h>\n__global__ void trial() {}\n")
    execute_process(COMMAND ${trial} RESULT_VARIABLE failed OUTPUT_VARIABLE why ERROR_VARIABLE why)
    if(failed)
        message(WARNING "Building without CUDA: ${NVCC} cannot compile an empty kernel:\n${why}")
        return()
    endif()
    set(FORERUN_CUDA_PROVEN "${toolkit};${trial}" CACHE INTERNAL "")
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS src/backend/cuda/kernels/*.cu)
set(fatbins "")
set(embedded "")
set(images "")
foreach(source ${kernel_sources})
    get_filename_component(name ${source} NAME_WE)
    set(fatbin ${folder}/${name}.fatbin)
    add_custom_command(
        OUTPUT ${fatbin}
        COMMAND ${NVCC} -fatbin ${flags} ${targets} -MD -MF ${fatbin}.d -o ${fatbin} ${source}
        DEPENDS ${source}
        DEPFILE ${fatbin}.d
        VERBATIM)
    list(APPEND fatbins ${fatbin})
    string(APPEND embedded "EMBED(${name}, \"${fatbin}\");\n")
    list(APPEND images fr_image_${name})
endforeach()
list(JOIN images ", " images)
string(REGEX MATCHALL "(sm|compute)_[0-9a-z]+" built_for "${targets}")
list(REMOVE_DUPLICATES built_for)
list(JOIN built_for " " built_for)
file(CONFIGURE OUTPUT ${folder}/images.inc
     CONTENT "${embedded}static const void *const IMAGES[] = {${images}};
#define ORIGIN \"this build's kernels are for ${built_for}, and need a driver for CUDA ${toolkit}\"
")

add_custom_target(cuda_kernels DEPENDS ${fatbins})
add_dependencies(forerun_objects cuda_kernels)
set_source_files_properties(src/backend/cuda/device.c PROPERTIES
    COMPILE_DEFINITIONS FR_CUDA_IMAGES="${folder}/images.inc" OBJECT_DEPENDS "${fatbins}")
