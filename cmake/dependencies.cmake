# Names every missing system library at once, with a way to install them. pip shows this too.
function(check_dependencies)
    # pkg-config's name, then Debian's.
    set(libraries
        libcurl:libcurl4-openssl-dev libcrypto:libssl-dev libpcre2-8:libpcre2-dev
        libutf8proc:libutf8proc-dev libxxhash:libxxhash-dev libedit:libedit-dev zlib:zlib1g-dev
        libpng:libpng-dev libjpeg:libjpeg-dev libwebpdemux:libwebp-dev libgif:libgif-dev
        libexif:libexif-dev libevent_pthreads:libevent-dev)
    find_package(PkgConfig QUIET)
    if(NOT PKG_CONFIG_FOUND)
        set(missing pkg-config)
        set(packages pkg-config)
    endif()
    foreach(pair ${libraries})
        string(REPLACE ":" ";" pair ${pair})
        list(POP_FRONT pair module package)
        if(PKG_CONFIG_FOUND)
            pkg_check_modules(HAVE_${module} QUIET ${module})
        endif()
        if(NOT HAVE_${module}_FOUND)
            list(APPEND missing ${module})
            list(APPEND packages ${package})
        endif()
    endforeach()
    # The page's Markdown lexer, which server/embed.cmake builds in.
    find_file(FORERUN_MARKED NAMES marked.min.js marked.umd.js
              PATH_SUFFIXES share/javascript/marked lib/node_modules/marked/lib
              DOC "marked, version 4 or later, as a script for browsers")
    if(NOT EXISTS "${FORERUN_MARKED}")
        list(APPEND missing "marked (or name marked.min.js with -DFORERUN_MARKED=FILE)")
        list(APPEND packages libjs-marked)
    endif()
    if(missing)
        list(JOIN missing ", " missing)
        list(JOIN packages " " packages)
        message(FATAL_ERROR "forerun needs the development files of: ${missing}\n"
                            "On Debian or Ubuntu:\n  sudo apt-get install ${packages}\n")
    endif()
endfunction()
check_dependencies()
