pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Stands for checks that this machine cannot build, so that the report lists them.
function(add_skipped_test name reason)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${reason}")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: ")
endfunction()

if(FORERUN_CUDA AND NOT TARGET cuda_kernels)
    add_skipped_test(cuda_kernels "needs an nvcc that can compile the CUDA kernels")
endif()

file(GLOB support_sources CONFIGURE_DEPENDS c/support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC c)
target_link_libraries(test_support PUBLIC forerun_static PkgConfig::CMOCKA)

# c/test_*.c are cmocka programs. drivers/*.c let the Python tests reach below the public header.
file(GLOB programs CONFIGURE_DEPENDS c/test_*.c drivers/*.c)
foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    if(name MATCHES "^test_")
        add_test(NAME ${name} COMMAND ${name})
    endif()
endforeach()

target_link_libraries(test_response_store PRIVATE forerun_server)

# That this links shows that the front ends need only base/ and what the library exports.
add_executable(forerun_on_shared $<TARGET_OBJECTS:forerun_command> $<TARGET_OBJECTS:forerun_server>
               $<FILTER:$<TARGET_OBJECTS:forerun_objects>,INCLUDE,/src/base/>)
target_link_libraries(forerun_on_shared PRIVATE forerun_shared PkgConfig::COMMAND_DEPS)
add_dependencies(forerun_on_shared forerun)
add_test(NAME forerun_on_shared COMMAND forerun_on_shared --version)

# The command, with tiny models in its catalog of drafters.
add_executable(small_catalog c/small_catalog.c)
target_link_libraries(small_catalog PRIVATE forerun_command -Wl,--wrap=fr_catalog_get)
set_target_properties(small_catalog PROPERTIES OUTPUT_NAME forerun RUNTIME_OUTPUT_DIRECTORY small_catalog)

# The command, with faults for its self-tests to find.
add_executable(faulty_machine c/faulty_machine.c)
target_link_libraries(faulty_machine PRIVATE forerun_command
                      -Wl,--wrap=fr_project,--wrap=fr_attend,--wrap=fr_keep_path,--wrap=uname
                      -Wl,--wrap=fr_timed_shape,--wrap=fr_backend_read_rate)

add_library(heap_probe MODULE c/heap_probe.c)
target_link_libraries(heap_probe PRIVATE Threads::Threads)

# One harness checks and times every tier: natively, through SIMDe, and for ARM64 under qemu.
set(harness kernels/check.c kernels/harness.c kernels/timing.c)
add_executable(check_kernels ${harness})
target_include_directories(check_kernels PRIVATE c)
target_link_libraries(check_kernels PRIVATE forerun_static)
add_test(NAME check_kernels COMMAND check_kernels)

# Estimates a step on many cores, from the time that is spent in and between these calls.
set(metered pool_run project project_gated attend rms_norm runner_pass speculator_propose
    speculator_observe request_accept)
list(TRANSFORM metered PREPEND -Wl,--wrap=fr_)
add_executable(scaling kernels/scaling.c)
target_link_libraries(scaling PRIVATE forerun_static ${metered})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_library(emulated_tiers OBJECT kernels/emulated_avx512.c kernels/emulated_avxvnni.c)
    target_include_directories(emulated_tiers PRIVATE ../include ../src)
    # SIMDe does the instructions' wrapping arithmetic in signed integers.
    target_compile_options(emulated_tiers PRIVATE -O1 -Wno-psabi -fwrapv)
    set_source_files_properties(kernels/emulated_avxvnni.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
    target_link_libraries(check_kernels PRIVATE emulated_tiers)
    target_link_libraries(test_same_answer PRIVATE emulated_tiers -Wl,--wrap=fr_kernels_find)
else()
    add_skipped_test(check_kernels_x86 "needs an x86-64 processor")
endif()

# Simulates a hybrid processor.
target_link_libraries(test_machine PRIVATE -Wl,--wrap=fr_on_efficiency_core)

# Simulates the clock.
target_link_libraries(test_same_answer PRIVATE -Wl,--wrap=fr_now_ms,--wrap=fr_runner_pass)

# Counts the allocations in a pass.
target_link_libraries(test_step PRIVATE -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=mmap64)

# Breaks the disk, too.
target_link_libraries(test_experts PRIVATE -Wl,--wrap=malloc,--wrap=calloc,--wrap=pread64)

include(faults.cmake)
if(CMAKE_CROSSCOMPILING_EMULATOR)
    include(arm64.cmake)
    return()
endif()

add_subdirectory(cuda)
add_subdirectory(fuzz)
