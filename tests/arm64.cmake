# What `make test-arm64` builds and runs. The report counts a name once, so these have their own.
add_custom_target(arm64)
add_dependencies(arm64 installable check_kernels test_same_answer)

function(add_emulated_test name processor program)
    add_test(NAME arm64_${name}
             COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} -cpu ${processor} $<TARGET_FILE:${program}> ${ARGN})
endfunction()

# The Cortex-A72 is the Raspberry Pi 4's, and has no dot product.
set(processors cortex-a72 neoverse-n1 max)
set(tiers portable neon i8mm)
foreach(processor tier IN ZIP_LISTS processors tiers)
    add_emulated_test(${processor}_picks_${tier} ${processor} check_kernels --fastest)
    set_tests_properties(arm64_${processor}_picks_${tier} PROPERTIES PASS_REGULAR_EXPRESSION "^${tier}\n")
endforeach()

add_emulated_test(check_kernels max check_kernels)

# Plain decoding runs on i8mm and must give the stored hashes. Each tier is then compared with it.
add_emulated_test(same_answer max test_same_answer
    every_machine_gives_the_stored_bits on_every_tier_and_kv_type whatever_rounding_the_host_program_set)
