# Finds the system's libraries, as PkgConfig::DEPS and PkgConfig::COMMAND_DEPS.

# pkg-config's name, then Debian's, then Homebrew's.
set(needed_libraries
    libcurl:libcurl4-openssl-dev:curl libcrypto:libssl-dev:openssl@3 libpcre2-8:libpcre2-dev:pcre2
    libutf8proc:libutf8proc-dev:utf8proc libxxhash:libxxhash-dev:xxhash libedit:libedit-dev:libedit
    zlib:zlib1g-dev:zlib libpng:libpng-dev:libpng libjpeg:libjpeg-dev:jpeg-turbo
    libwebpdemux:libwebp-dev:webp libexif:libexif-dev:libexif libevent_pthreads:libevent-dev:libevent)

# Homebrew links no formula into its prefix that macOS has too, and macOS's libedit is too old.
function(search_homebrew)
    find_program(FORERUN_BREW brew)
    if(NOT FORERUN_BREW)
        return()
    endif()
    execute_process(COMMAND ${FORERUN_BREW} --prefix OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
    list(TRANSFORM needed_libraries REPLACE ".*:" "" OUTPUT_VARIABLE kegs)
    list(APPEND kegs giflib marked/libexec)
    list(TRANSFORM kegs PREPEND ${prefix}/opt/)
    set(CMAKE_PREFIX_PATH ${CMAKE_PREFIX_PATH} ${kegs} PARENT_SCOPE)
endfunction()

# Names every missing package at once, with a way to install them. pip shows this too.
function(check_dependencies)
    find_package(PkgConfig QUIET)
    if(NOT PKG_CONFIG_FOUND)
        set(missing pkg-config:pkg-config:pkgconf)
    endif()
    foreach(names ${needed_libraries})
        string(REGEX MATCH "^[^:]+" module ${names})
        if(PKG_CONFIG_FOUND)
            pkg_check_modules(HAVE_${module} QUIET ${module})
        endif()
        if(NOT HAVE_${module}_FOUND)
            list(APPEND missing ${names})
        endif()
    endforeach()
    find_package(GIF 5 QUIET) # only Debian gives it a file for pkg-config
    if(NOT GIF_FOUND)
        list(APPEND missing giflib:libgif-dev:giflib)
    endif()
    # The page's Markdown lexer, which server/embed.cmake builds in.
    find_file(FORERUN_MARKED NAMES marked.min.js marked.umd.js
              PATH_SUFFIXES share/javascript/marked lib/node_modules/marked/lib
              DOC "marked, version 4 or later, as a script for browsers")
    if(NOT EXISTS "${FORERUN_MARKED}")
        list(APPEND missing "marked (or name marked.min.js with -DFORERUN_MARKED=FILE):libjs-marked:marked")
    endif()
    if(NOT missing)
        return()
    endif()

    set(advice "On Debian or Ubuntu:\n  sudo apt-get install")
    set(column "\\1")
    if(APPLE)
        set(advice "With Homebrew:\n  brew install")
        set(column "\\2")
    endif()
    list(TRANSFORM missing REPLACE ".*:(.*):(.*)" "${column}" OUTPUT_VARIABLE packages)
    list(TRANSFORM missing REPLACE ":.*" "")
    list(JOIN missing ", " missing)
    list(JOIN packages " " packages)
    message(FATAL_ERROR "forerun needs the development files of: ${missing}\n${advice} ${packages}\n")
endfunction()

if(APPLE)
    set(CMAKE_FIND_FRAMEWORK LAST) # Mono's, for one, holds the headers of an older giflib
    search_homebrew()
endif()
check_dependencies()

find_package(PkgConfig REQUIRED)
pkg_check_modules(COMMAND_DEPS REQUIRED IMPORTED_TARGET libedit zlib libevent libevent_pthreads)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET libcurl>=7.84 libcrypto libpcre2-8 libutf8proc libxxhash
                  libpng libjpeg libwebpdemux libwebp libexif)
target_link_libraries(PkgConfig::DEPS INTERFACE GIF::GIF)
if(APPLE)
    cmake_path(GET GIF_LIBRARY PARENT_PATH gif_folder)
    target_link_libraries(PkgConfig::DEPS INTERFACE iconv)
    list(APPEND DEPS_LDFLAGS -liconv -L${gif_folder})
endif()
list(APPEND DEPS_LDFLAGS -lgif)
