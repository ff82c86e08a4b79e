cmake_minimum_required(VERSION 3.20)
project(forerun VERSION 0.1.0 LANGUAGES C)

option(FORERUN_TESTS "Build the C tests" OFF)
option(FORERUN_FUZZ "Link the fuzz targets with libFuzzer, which needs clang" OFF)
option(FORERUN_WERROR "Treat warnings as errors" OFF)
set(FORERUN_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Output must not depend on the compiler's choices, so it may never fuse a multiply and an add.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-UNDEBUG) # a broken invariant stops the program, rather than change an answer
if(FORERUN_WERROR)
    add_compile_options(-Werror)
endif()
if(FORERUN_SANITIZE)
    add_compile_options(-fsanitize=${FORERUN_SANITIZE} -fno-sanitize-recover=all -g1)
    add_compile_definitions(FR_UNTUNED)
    add_link_options(-fsanitize=${FORERUN_SANITIZE})
endif()
if(FORERUN_FUZZ)
    # clang also reports NULL + 0, which every compiler defines, and so does the next C standard.
    add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow)
endif()

find_package(Threads REQUIRED)
include(cmake/dependencies.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)

# Only a tier's own file gets its instructions, so one binary runs on every processor.
list(FILTER library_sources EXCLUDE REGEX "/(avx2|avxvnni|avx512|neon|i8mm)/[^/]*$")
function(add_tier name)
    set(source ${PROJECT_SOURCE_DIR}/src/backend/cpu/${name}/kernels.c)
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${ARGN}")
    set(library_sources ${library_sources} ${source} PARENT_SCOPE)
endfunction()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_tier(avx2 -mavx2 -mfma -mf16c)
    add_tier(avxvnni -mavx2 -mavxvnni -mfma -mf16c)
    add_tier(avx512 -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    add_compile_options(-fsigned-char) # as on x86-64 and macOS, so that text is read alike
    add_tier(neon -march=armv8.2-a+dotprod)
    add_tier(i8mm -march=armv8.2-a+dotprod+i8mm)
endif()

# Sanitized tests spend most of their time here, so only this is worth optimising further.
if(FORERUN_SANITIZE)
    file(GLOB tier_sources src/backend/cpu/portable.c src/backend/cpu/*/kernels.c)
    set_property(SOURCE ${tier_sources} APPEND PROPERTY COMPILE_OPTIONS -O2)
endif()

add_library(forerun_objects OBJECT ${library_sources})
target_include_directories(forerun_objects PUBLIC include src)
target_link_libraries(forerun_objects PUBLIC PkgConfig::DEPS Threads::Threads m ${CMAKE_DL_LIBS})
include(cmake/cuda.cmake)
include(cmake/templates.cmake)
embed_templates(${PROJECT_BINARY_DIR}/generated)

add_library(forerun_static STATIC)
add_library(forerun_shared SHARED)
foreach(library forerun_static forerun_shared)
    target_link_libraries(${library} PUBLIC forerun_objects)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME forerun)
endforeach()
# The file's name starts with the soname, so it never replaces the one that older programs load.
set_target_properties(forerun_shared PROPERTIES VERSION 1.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH} SOVERSION 1)

file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS server/*.c)
add_library(forerun_server STATIC ${server_sources})
include(server/embed.cmake)
embed_page(${PROJECT_BINARY_DIR}/generated/page_files.inc)
target_include_directories(forerun_server PUBLIC . PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(forerun_server PUBLIC forerun_static PkgConfig::COMMAND_DEPS)

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS cli/*.c)
add_library(forerun_command OBJECT ${command_sources})
target_link_libraries(forerun_command PUBLIC forerun_server)
add_executable(forerun)
target_link_libraries(forerun PRIVATE forerun_command)

add_executable(example_answer examples/answer.c)
target_link_libraries(example_answer PRIVATE forerun_shared)

include(cmake/install.cmake)

if(FORERUN_TESTS)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(tools/replay)
endif()
