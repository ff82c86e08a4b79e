# The command itself knows what may come next. It fails where that may be a file.
_forerun() {
    local offers files word words=() last=-1 takes_files=
    # bash splits a name at its colons, and will replace only the part after the last.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
        if ((last >= 0)) && [[ $word == : || ${words[last]} == *: ]]; then
            words[last]+=$word
        else
            words[++last]=$word
        fi
    done
    COMPREPLY=()
    offers=$("${1/#\~/$HOME}" --complete "${words[@]}" 2>/dev/null) || takes_files=1
    if [ -z "$offers" ]; then
        [ -z "$takes_files" ] || compopt -o default 2>/dev/null
        return 0
    fi
    mapfile -t COMPREPLY <<<"$offers"
    COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
    word=${words[last]}
    [[ $COMP_WORDBREAKS != *:* ]] || COMPREPLY=("${COMPREPLY[@]#"${word%"${word##*:}"}"}")
    if [ -n "$takes_files" ] && files=$(compgen -f -- "$word"); then
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY <<<"$files"
        compopt -o filenames 2>/dev/null
    fi
}
complete -F _forerun forerun
