enable_language(CXX)

# The stand-in makes its own checks, so it is built the same with or without sanitizers.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow)
if(FORERUN_WERROR)
    add_compile_options(-Werror)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_compile_options(-fcf-protection=none) # a shadow stack would not follow the fibers
endif()
include_directories(. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

add_library(standin_driver OBJECT driver.c memory.c streams.c threads.c warp.c)
target_include_directories(standin_driver SYSTEM PRIVATE ${CUDA_HEADER_FOLDER})
target_compile_options(standin_driver PRIVATE -O3)
add_library(standin_access OBJECT access.c)
target_compile_options(standin_access PRIVATE -O2)

function(add_standin name folder)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
    add_library(${name}_kernels OBJECT ${ARGN})
    target_compile_options(${name}_kernels PRIVATE
        -std=c++17 -O1 -fno-exceptions -fno-strict-aliasing -Wno-unknown-pragmas
        -include ${CMAKE_CURRENT_SOURCE_DIR}/intrinsics.cuh
        -fsanitize=thread,alignment,bounds -fno-sanitize-recover=all
        --param=tsan-instrument-func-entry-exit=0)
    # access.c relies on this order.
    add_library(${name} SHARED $<TARGET_OBJECTS:standin_driver> $<TARGET_OBJECTS:standin_access>
                $<TARGET_OBJECTS:${name}_kernels>)
    target_link_libraries(${name} PRIVATE Threads::Threads m ubsan)
    set_target_properties(${name} PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/kernels/*.cu)
add_standin(cuda_standin . ${kernels})

if(NOT FORERUN_SANITIZE)
    add_standin(faulty_standin faulty faulty.cu)
    add_executable(test_standin test_standin.c)
    target_include_directories(test_standin SYSTEM PRIVATE ${CUDA_HEADER_FOLDER})
    target_link_libraries(test_standin PRIVATE faulty_standin PkgConfig::CMOCKA)
    add_test(NAME test_standin COMMAND test_standin)
endif()
