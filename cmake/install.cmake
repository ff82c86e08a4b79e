# What `cmake --install` and the wheel contain.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(staging ${PROJECT_BINARY_DIR}/installable)
file(MAKE_DIRECTORY ${staging})

# Joined into one object, the archive can keep its inner names to itself, as the shared library does.
if(APPLE)
    set(join ${CMAKE_C_COMPILER} -r -nostdlib $<TARGET_OBJECTS:forerun_objects> -o forerun.o)
    set(rpath_flag [[ -Wl,-rpath,${libdir}]]) # macOS looks for a library in no folder by itself
else()
    set(join ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:forerun_static> -o forerun.o
        COMMAND ${CMAKE_OBJCOPY} --wildcard --localize-hidden --keep-global-symbol=fr_* forerun.o)
endif()
add_custom_command(
    OUTPUT ${staging}/libforerun.a
    COMMAND ${join}
    COMMAND ${CMAKE_AR} rcs libforerun.a forerun.o
    WORKING_DIRECTORY ${staging}
    DEPENDS forerun_static
    COMMAND_EXPAND_LISTS
    VERBATIM)
add_custom_target(installable ALL DEPENDS ${staging}/libforerun.a)
add_dependencies(installable forerun forerun_shared)

if(NOT CMAKE_CROSSCOMPILING)
    add_custom_command(
        OUTPUT ${staging}/forerun.1 COMMAND forerun --manual > ${staging}/forerun.1 DEPENDS forerun)
    target_sources(installable PRIVATE ${staging}/forerun.1)
    install(FILES ${staging}/forerun.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

install(TARGETS forerun forerun_shared)
install(FILES ${staging}/libforerun.a TYPE LIB)
install(FILES include/forerun.h include/forerun_tools.h TYPE INCLUDE)
install(FILES README.md CHANGELOG.md LICENSE NOTICE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)
install(FILES cli/shells/forerun.bash RENAME forerun
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES cli/shells/forerun.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
install(FILES cli/shells/_forerun DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
if(CMAKE_SYSTEM_NAME STREQUAL Linux) # systemd looks in lib, whatever the libraries' folder is
    install(FILES server/systemd/forerun.service DESTINATION lib/systemd/system)
    install(FILES server/systemd/sysusers.conf RENAME forerun.conf DESTINATION lib/sysusers.d)
endif()

# The package files find the rest from their own place, so an installed tree may be moved.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(private_libraries ${DEPS_LDFLAGS} -lm -pthread -ldl)
list(JOIN private_libraries " " private_flags)
foreach(name forerun.pc forerun-static.pc forerun-config.cmake)
    configure_file(cmake/${name}.in ${staging}/${name} @ONLY)
endforeach()
write_basic_package_version_file(${staging}/forerun-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${staging}/forerun.pc ${staging}/forerun-static.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${staging}/forerun-config.cmake ${staging}/forerun-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/forerun)

# Only pip asks for this component. A wheel holds no links, so the library goes by its soname.
install(PROGRAMS $<TARGET_FILE:forerun> DESTINATION forerun/_built COMPONENT wheel EXCLUDE_FROM_ALL)
install(FILES $<TARGET_FILE:forerun_shared> RENAME $<TARGET_SONAME_FILE_NAME:forerun_shared>
        DESTINATION forerun/_built COMPONENT wheel EXCLUDE_FROM_ALL)

include(cmake/deb.cmake)
