# The calls that c/support/faults.c stands in front of.
set(fallible
    malloc calloc realloc free fr_arena_alloc fr_arena_text mmap64 munmap pthread_create pthread_join
    open64 openat64 stat64 fstat64 read pread64 write fsync rename renameat)
list(TRANSFORM fallible PREPEND -Wl,--wrap=)
foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    if(name MATCHES "^test_(faults|scale)")
        target_link_libraries(${name} PRIVATE forerun_server ${fallible} -Wl,--wrap=fr_machine_read)
    endif()
endforeach()
target_link_libraries(test_faults_server PRIVATE -Wl,--wrap=fr_runtime_step)
target_link_libraries(test_faults_drafter PRIVATE -Wl,--wrap=fr_catalog_get,--wrap=fr_quantize)
