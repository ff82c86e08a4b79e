# For work on the drafters: see docs/internals/speculation.md.
set(simulated time fr_now_ms fr_model_read_weights fr_runner_pass fr_runner_keep fr_copy_page)
list(TRANSFORM simulated PREPEND -Wl,--wrap=)
add_executable(replay examples.c machine.c replay.c trace.c)
target_link_libraries(replay PRIVATE forerun_static ${simulated})
set_target_properties(replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
