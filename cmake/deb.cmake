# `make package`. dpkg-shlibdeps reads the dependencies off the binaries.
set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} forerun Unspecified /)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/deb_layout.cmake)
set(CPACK_PACKAGE_CONTACT "The forerun authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "run open language models on your own machine")
set(CPACK_PACKAGE_DESCRIPTION
"A command, a server with OpenAI's, Anthropic's and llama-server's APIs, and a
C library with its header. Every pass over the weights also checks a tree of
guessed tokens, which never changes the output.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
# For linking the static library.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "libcurl4-openssl-dev, libssl-dev, libpcre2-dev, libutf8proc-dev, libxxhash-dev, \
libpng-dev, libjpeg-dev, libwebp-dev, libgif-dev, libexif-dev")
include(CPack)
