# The tests of the CUDA back end. They load whichever libcuda.so.1 they find: ctest gives them the
# stand-in, and `make gpu-check` the real one.
file(GLOB programs CONFIGURE_DEPENDS test_*.c)
add_custom_target(gpu_check_programs)
add_dependencies(gpu_check_programs forerun)
foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_dependencies(gpu_check_programs ${name})
    list(APPEND names ${name})
endforeach()

find_path(CUDA_HEADER_FOLDER cuda.h PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADER_FOLDER)
    file(STRINGS ${CUDA_HEADER_FOLDER}/cuda.h new_enough REGEX "cuLaunchKernelEx\\(" LIMIT_COUNT 1)
endif()
if(NOT new_enough OR NOT CMAKE_C_COMPILER_ID STREQUAL GNU)
    message(WARNING "The CUDA kernels will not be tested on the host: that needs GCC, and the "
                    "cuda.h of CUDA 11.8 or later")
    return()
endif()
add_subdirectory(standin)
foreach(name ${names})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
                         LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/standin)
endforeach()
