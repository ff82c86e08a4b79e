pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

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
