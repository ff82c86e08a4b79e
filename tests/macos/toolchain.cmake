# Compiles for Apple silicon with zig, for tests/python/project/cross_macos.py.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 22.0.0) # macOS 13
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_C_COMPILER ${CMAKE_CURRENT_LIST_DIR}/cc)
set(CMAKE_AR ${CMAKE_CURRENT_LIST_DIR}/ar CACHE FILEPATH "")
set(CMAKE_RANLIB true CACHE STRING "") # zig's ar writes the index
set(CMAKE_INSTALL_NAME_TOOL true CACHE STRING "") # the installed files are never run
set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
