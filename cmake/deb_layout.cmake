# Run by CPack on the staged files: where Debian's habits differ from a plain install.
set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)
file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
file(RENAME ${share}/doc/forerun/LICENSE ${share}/doc/forerun/copyright)
file(CREATE_LINK copyright ${share}/doc/forerun/LICENSE SYMBOLIC)
if(EXISTS ${share}/man/man1/forerun.1)
    execute_process(COMMAND gzip -9n ${share}/man/man1/forerun.1 COMMAND_ERROR_IS_FATAL ANY)
endif()
