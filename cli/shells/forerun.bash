# The command itself knows what may come next. It fails where that is a file.
_forerun() {
    local offers
    COMPREPLY=()
    if ! offers=$("${1/#\~/$HOME}" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null); then
        compopt -o default 2>/dev/null
    elif [ -n "$offers" ]; then
        mapfile -t COMPREPLY <<<"$offers"
        COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
    fi
}
complete -F _forerun forerun
