file(GLOB target_sources CONFIGURE_DEPENDS targets/*.c)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL fuzz.c corpus.c models.c mutate.c wrapped.c
            ${target_sources})
target_include_directories(fuzz_targets PUBLIC .)
target_compile_definitions(fuzz_targets PRIVATE FUZZ_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(fuzz_targets PUBLIC test_support forerun_server
                      -Wl,--wrap=fr_charset_add_unicode,--wrap=getentropy)

add_executable(fuzz_short EXCLUDE_FROM_ALL short.c)
target_link_libraries(fuzz_short PRIVATE fuzz_targets)
if(FORERUN_SANITIZE MATCHES address)
    set_target_properties(fuzz_short PROPERTIES EXCLUDE_FROM_ALL OFF)
    foreach(name gguf safetensors tokenizer jinja gbnf lark regex schema ngram habits reply request
                 prefix manifest image)
        add_test(NAME fuzz_${name} COMMAND fuzz_short ${name})
    endforeach()
endif()

add_executable(fuzz_long EXCLUDE_FROM_ALL long.c)
target_link_libraries(fuzz_long PRIVATE fuzz_targets -fsanitize=fuzzer)
if(FORERUN_FUZZ)
    # Following the branches of arithmetic would only slow it down.
    file(GLOB_RECURSE arithmetic ../../src/backend/*.c ../../src/sample/*.c ../../src/format/??code*.c
         ../../src/format/unpack.c ../../src/format/floats.c ../../src/base/fmath.c)
    set_property(SOURCE ${arithmetic} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND
                 PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()
